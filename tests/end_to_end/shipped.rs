//! What is committed in built form matches its source.

use crate::support::*;

#[test]
fn the_compiled_probes_are_not_stale() {
    let directory = repository("tracer-user/probes");
    let now = Lab::default().run(&format!("sh '{}/checksums.sh'", directory.display()));
    assert_eq!(now, std::fs::read_to_string(directory.join("checksums.txt")).unwrap(), "run `cargo xtask probes`");
}

#[test]
fn the_chart_library_is_the_locked_release() {
    let lab = lab!("$P/../../tracer-user/web/node_modules");
    for (ours, theirs) in [
        ("uPlot.iife.min.js", "dist/uPlot.iife.min.js"),
        ("uPlot.min.css", "dist/uPlot.min.css"),
        ("uPlot.LICENSE", "LICENSE"),
    ] {
        lab.run(&format!("cd $P/../../tracer-user/web; cmp vendor/{ours} node_modules/uplot/{theirs}"));
    }
}

#[test]
fn every_command_has_examples_and_a_manual_page() {
    let lab = Lab::default();
    lab.run("leakrank manuals share");
    for command in ["run", "attach", "report", "ranks", "flamegraph", "export", "diff", "check", "top", "doctor"] {
        expect(
            &lab,
            &format!("leakrank {command} --help; test -s share/man/man1/leakrank-{command}.1"),
            0,
            &[&format!("Examples: leakrank {command}")],
        );
    }
}

/// Cargo chooses the package, and then finds no crates in the empty registry that it is given here. The build that would
/// follow is the one that made the binary under test.
#[test]
fn the_readmes_install_command_finds_one_package() {
    let lab = lab!("git");
    let readme = std::fs::read_to_string(repository("README.md")).unwrap();
    let command = readme.lines().find(|line| line.starts_with("cargo install")).unwrap().split('#').next().unwrap();
    lab.run(
        "mkdir copy; tar -C $P/../.. --exclude=target --exclude=.git --exclude=node_modules -c . | tar -xC copy --no-same-owner
         cd copy; git init -q; git add -A; git -c user.name=test -c user.email=test@localhost commit -qm all",
    );
    let no_crates = "--config \"source.crates-io.replace-with='none'\" --config \"source.none.directory='$LAB/none'\"";
    let install = format!("mkdir none; cd copy; CARGO_HOME=$LAB/cargo {command} {no_crates}");
    expect(&lab, &install, 101, &["Installing leakrank v", "no matching package"]);
}
