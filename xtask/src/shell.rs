//! Running other programs.

use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Context as _, Result, ensure};

/// A command from words that hold no spaces.
pub fn command(line: &str) -> Command {
    let mut words = line.split_whitespace();
    let mut command = Command::new(words.next().unwrap_or_default());
    command.args(words);
    // Cargo has set these for xtask. Some build scripts watch them, and would run again after each plain `cargo build`.
    let is_ours = |name: &str| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_");
    for (name, _) in std::env::vars_os().filter(|(name, _)| name.to_str().is_some_and(is_ours)) {
        command.env_remove(name);
    }
    command
}

/// Shows a command and runs it. It must succeed.
pub fn run(command: &mut Command) -> Result<()> {
    let words: Vec<_> =
        [command.get_program()].into_iter().chain(command.get_args()).map(|word| word.to_string_lossy()).collect();
    let line = words.join(" ");
    eprintln!("$ {line}");
    let status = command.status().with_context(|| format!("cannot run `{line}`"))?;
    ensure!(status.success(), "`{line}` failed: {status}");
    Ok(())
}

/// What a command prints, if it succeeds.
pub fn output(command: &mut Command) -> Option<String> {
    let done = command.stderr(Stdio::null()).output().ok().filter(|done| done.status.success())?;
    Some(String::from_utf8_lossy(&done.stdout).trim().to_owned())
}

pub fn is_root() -> bool {
    output(&mut command("id -u")).as_deref() == Some("0")
}

/// A command that needs root.
pub fn as_root(line: &str) -> Command {
    command(&format!("{}{line}", if is_root() { "" } else { "sudo " }))
}

/// A place for tools, outside `target/` so that a clean checkout does not fetch them again.
pub fn cache(name: &str) -> Result<PathBuf> {
    let home = std::env::var_os("HOME").map(|home| PathBuf::from(home).join(".cache"));
    Ok(std::env::var_os("XDG_CACHE_HOME")
        .map(PathBuf::from)
        .or(home)
        .context("HOME is not set")?
        .join("leakrank")
        .join(name))
}

/// An empty directory, by its absolute path.
pub fn fresh_directory(path: &str) -> Result<PathBuf> {
    _ = std::fs::remove_dir_all(path);
    std::fs::create_dir_all(path)?;
    Ok(std::fs::canonicalize(path)?)
}
