//! Fuzzes all that leakrank reads from files.

use std::path::Path;

use anyhow::Result;

use crate::setup;
use crate::shell::{command, run as run_command};

struct Campaign {
    name: &'static str,
    target: &'static str,
    /// A file, or a directory whose `.lrk` files count.
    seeds: &'static str,
}

const CAMPAIGNS: [Campaign; 4] = [
    Campaign { name: "format-1", target: "recording", seeds: "tests/recordings/v1" },
    Campaign { name: "format-2", target: "recording", seeds: "tests/recordings/v2" },
    Campaign { name: "suppressions", target: "suppressions", seeds: "fuzz/seed.supp" },
    Campaign { name: "baseline", target: "baseline", seeds: "tests/recordings/v1.baseline" },
];

/// Longer inputs take more time and reach no more code. A recording that is cut off here still opens.
const LONGEST_INPUT: u32 = 8 << 10;

fn copy_seeds(path: &Path, corpus: &Path) -> Result<()> {
    if !path.is_dir() {
        std::fs::copy(path, corpus.join(path.file_name().unwrap_or_default()))?;
        return Ok(());
    }
    for entry in std::fs::read_dir(path)? {
        let path = entry?.path();
        if path.is_dir() || path.extension().is_some_and(|extension| extension == "lrk") {
            copy_seeds(&path, corpus)?;
        }
    }
    Ok(())
}

/// Runs the campaigns that are named, or all, and stops at the first finding.
pub fn run(names: &[String], seconds: u32) -> Result<()> {
    let cargo_fuzz = setup::cargo_fuzz()?;
    let is_chosen = |campaign: &&Campaign| names.is_empty() || names.iter().any(|name| name == campaign.name);
    for Campaign { name, target, seeds } in CAMPAIGNS.iter().filter(is_chosen) {
        let corpus = Path::new("target/fuzz/corpus").join(name);
        std::fs::create_dir_all(&corpus)?;
        copy_seeds(seeds.as_ref(), &corpus)?;
        // What is fuzzed has no unsafe code, so a sanitizer would only need the nightly compiler.
        let mut fuzz = command(&format!("cargo fuzz run --sanitizer none --target-dir target/fuzz {target}"));
        fuzz.env("PATH", setup::path_with(&cargo_fuzz)).arg(corpus).args(["--", "-timeout=10"]);
        run_command(fuzz.arg(format!("-max_total_time={seconds}")).arg(format!("-max_len={LONGEST_INPUT}")))?;
    }
    Ok(())
}
