//! The code keeps the layout that `docs/architecture.md` gives.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use crate::support::*;

/// Each source file under `directory`, by its path from there, without its comments and its unit tests.
fn sources(directory: &str) -> Vec<(PathBuf, String)> {
    fn visit(path: &Path, found: &mut Vec<PathBuf>) {
        if path.is_dir() { files_in(path).iter().for_each(|each| visit(each, found)) } else { found.push(path.into()) }
    }
    let (root, mut paths) = (repository(directory), Vec::new());
    visit(&root, &mut paths);
    let source = |path: &PathBuf| {
        let text = std::fs::read_to_string(path).unwrap();
        let lines = text.lines().take_while(|line| *line != "mod tests {");
        let code: Vec<_> = lines.filter(|line| !line.trim_start().starts_with("//")).collect();
        (path.strip_prefix(&root).unwrap().to_owned(), code.join("\n"))
    };
    paths.iter().map(source).collect()
}

fn leading_word(text: &str) -> &str {
    text.trim_start().split(|letter: char| !letter.is_alphanumeric() && letter != '_').next().unwrap()
}

/// For each module at the top of a crate, the others that it names.
fn imports(directory: &str) -> BTreeMap<String, BTreeSet<String>> {
    let mut imports: BTreeMap<_, BTreeSet<_>> = BTreeMap::new();
    for (path, code) in sources(directory) {
        let module = leading_word(path.to_str().unwrap()).to_owned();
        let named = code.split("crate::").skip(1).flat_map(|rest| match rest.strip_prefix('{') {
            Some(group) => group.split(';').next().unwrap().split(',').map(leading_word).collect(),
            None => vec![leading_word(rest)],
        });
        let others: Vec<_> = named.filter(|name| *name != module).map(str::to_owned).collect();
        imports.entry(module).or_default().extend(others);
    }
    imports
}

#[test]
fn no_crate_has_a_circle_of_imports() {
    for directory in ["tracer-common/src", "tracer-ebpf/src", "tracer-preload/src", "tracer-user/src"] {
        let mut left = imports(directory);
        assert!(left.values().flatten().count() > 10);
        while let Some(leaf) = left.keys().find(|name| !left[*name].iter().any(|other| left.contains_key(other))) {
            left.remove(&leaf.clone());
        }
        assert!(left.is_empty(), "in {directory}, these are in a circle or lead to one: {left:#?}");
    }
}

#[test]
fn each_stage_knows_only_the_recording_and_the_stages_before_it() {
    let imports = imports("tracer-user/src");
    for (stage, allowed) in [
        ("model", &["units"][..]),
        ("recording", &["model", "units"]),
        ("capture", &["model", "recording", "units"]),
        ("analysis", &["model", "recording", "units"]),
        ("output", &["analysis", "model", "recording", "units"]),
    ] {
        let modules = imports[stage].iter().filter(|name| imports.contains_key(*name));
        let strays: Vec<_> = modules.filter(|name| !allowed.contains(&name.as_str())).collect();
        assert!(strays.is_empty(), "{stage} imports {strays:?}");
    }
}

#[test]
fn the_command_line_parser_and_the_instruction_set_each_have_one_folder() {
    // `global_asm!` alone is portable, as long as it holds only the assembler's directives.
    let instructions = ["::asm!(", "naked_asm!(", "qword ptr", "iced_x86", "X86_64"];
    for (words, folder) in [(&["clap"][..], "cli"), (&instructions, "arch/x86_64")] {
        let crates = ["tracer-common/src", "tracer-ebpf/src", "tracer-preload/src", "tracer-user/src"];
        let users =
            crates.into_iter().flat_map(sources).filter(|(_, code)| words.iter().any(|word| code.contains(word)));
        let (inside, outside): (Vec<_>, Vec<_>) =
            users.map(|(path, _)| path).partition(|path| path.to_str().unwrap().contains(folder));
        assert!(!inside.is_empty() && outside.is_empty(), "{words:?} in {outside:?}");
    }
}
