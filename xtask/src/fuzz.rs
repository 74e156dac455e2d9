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

/// With a target named, the flags below do not reach build scripts.
const BUILD: &str =
    "--release --package leakrank-fuzz --features link --target x86_64-unknown-linux-gnu --target-dir target/fuzz";
/// libFuzzer steers by these counters. What is fuzzed has no unsafe code, so a sanitizer would only need the nightly compiler.
const FLAGS: &str = "--cfg fuzzing -Cdebug-assertions -Ccodegen-units=1 -Cpasses=sancov-module \
    -Cllvm-args=-sanitizer-coverage-level=4 -Cllvm-args=-sanitizer-coverage-inline-8bit-counters \
    -Cllvm-args=-sanitizer-coverage-pc-table -Cllvm-args=-sanitizer-coverage-trace-compares";
/// Where an input that fails is left.
const FINDINGS: &str = "fuzz/artifacts/";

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
    setup::packages("g++")?;
    std::fs::create_dir_all(FINDINGS)?;
    let is_chosen = |campaign: &&Campaign| names.is_empty() || names.iter().any(|name| name == campaign.name);
    for Campaign { name, target, seeds } in CAMPAIGNS.iter().filter(is_chosen) {
        let corpus = Path::new("target/fuzz/corpus").join(name);
        std::fs::create_dir_all(&corpus)?;
        copy_seeds(seeds.as_ref(), &corpus)?;
        let mut fuzz = command(&format!("cargo run {BUILD} --example {target}"));
        fuzz.env("RUSTFLAGS", FLAGS)
            .arg("--")
            .arg(corpus)
            .arg("-timeout=10")
            .arg(format!("-artifact_prefix={FINDINGS}"));
        run_command(fuzz.arg(format!("-max_total_time={seconds}")).arg(format!("-max_len={LONGEST_INPUT}")))?;
    }
    Ok(())
}
