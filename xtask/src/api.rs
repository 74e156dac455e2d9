//! Compares the library's public items with those of the last release.

use std::path::{Path, PathBuf};

use anyhow::Result;

use crate::setup;
use crate::shell::{command, fresh_directory, output, run};

/// Each release keeps all that the one before it had, so only the last needs comparing.
const LAST_RELEASE: &str = "b72a222";

pub fn check() -> Result<()> {
    let Some(source) = source_of(LAST_RELEASE, "cargo-semver-checks")? else { return Ok(()) };
    let released = description(&source)?;
    let current = description(Path::new("."))?;
    let mut compare = std::process::Command::new(setup::semver_checks()?);
    compare.args(["semver-checks", "--release-type", "minor"]);
    run(compare.arg("--baseline-rustdoc").arg(released).arg("--current-rustdoc").arg(current))
}

/// Unpacks a commit, unless that has been done. If the clone lacks it, says that `chore` is skipped.
pub fn source_of(commit: &str, chore: &str) -> Result<Option<PathBuf>> {
    if output(command("git cat-file -e").arg(commit)).is_none() {
        eprintln!("SKIPPED {chore}: it needs commit {commit}. Run it in a clone with all history.");
        return Ok(None);
    }
    let directory = format!("target/released/{commit}");
    if !Path::new(&directory).join("Cargo.lock").exists() {
        let archive = fresh_directory(&directory)?.with_extension("tar");
        run(command("git archive --output").arg(&archive).arg(commit))?;
        run(command("tar -xf").arg(&archive).current_dir(&directory))?;
    }
    Ok(Some(directory.into()))
}

/// Writes rustdoc's JSON for a source tree. cargo-semver-checks could do that itself, but would ignore the lock file.
fn description(source: &Path) -> Result<PathBuf> {
    let mut rustdoc = command(
        "cargo rustdoc --locked --package leakrank --lib --target-dir target/api -- --cap-lints allow \
         -Zunstable-options --output-format json --document-private-items --document-hidden-items",
    );
    run(rustdoc.current_dir(source).env("RUSTC_BOOTSTRAP", "1"))?;
    Ok(source.join("target/api/doc/leakrank.json"))
}
