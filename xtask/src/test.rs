//! The linters, the tests and the benchmark.

use std::process::Command;

use anyhow::Result;

use crate::shell::{cache, command, is_root, run as run_command};
use crate::{dist, probes, setup};

const BUILD: &str = "--release --locked --workspace --exclude leakrank-fuzz";
/// The end-to-end tests that read kept files or the source, and need no privilege and no program to trace.
const QUICK: [&str; 5] = ["replays::", "kept::", "newer_files::", "layout::", "synthetic_series"];
const LINTS: [&str; 8] = [
    "cargo fmt --all --check",
    "cargo fmt --check --manifest-path tracer-ebpf/Cargo.toml",
    "rustfmt --check --edition 2024 tests/programs/forgets.rs",
    // In the profile of the tests, so that the two share what build scripts make.
    "cargo clippy --release --locked --workspace --all-targets -- -D warnings",
    "cargo clippy --locked --package tracer-preload --features standalone --profile preload -- -D warnings",
    "clippy-driver -D warnings --edition 2024 --emit metadata --out-dir target tests/programs/forgets.rs",
    "pyflakes3 tests/programs tests/apps",
    "shellcheck .ci/run tracer-user/probes/checksums.sh tests/end_to_end/two_hosts.sh tests/end_to_end/slurm.sh \
     tests/end_to_end/on_stack.sh tests/recordings/record.sh tests/replays/record.sh \
     tests/programs/in_cgroup.sh xtask/guest-init.sh",
];

fn prepare(more: &str) -> Result<()> {
    setup::packages(&[setup::DEMO, setup::LINTERS, setup::TESTS, more].join(" "))?;
    setup::web_tools()
}

/// Builds the binary and the tests, and returns a cargo command whose programs are told where the binary is.
fn with_binary(verb: &str) -> Result<Command> {
    run_command(&mut command(&format!("cargo build {BUILD} --bins --tests")))?;
    let mut cargo = command(verb);
    cargo.env("LEAKRANK_CACHE", cache("")?).env("LEAKRANK", std::fs::canonicalize("target/release/leakrank")?);
    // One more than the cores fills the time in which a test waits. More than that only makes ranks wait for each other.
    cargo.env("RUST_TEST_THREADS", (std::thread::available_parallelism()?.get() + 1).to_string());
    if verb.starts_with("cargo test") {
        // A rank that spins would take its core from the other tests.
        cargo.env("OMPI_MCA_mpi_yield_when_idle", "1");
    }
    Ok(cargo)
}

/// Runs a cargo command whose programs need root to load probes.
fn privileged(verb: &str, arguments: &[String]) -> Result<()> {
    let mut cargo = with_binary(verb)?;
    if !is_root() {
        eprintln!("Loading probes needs root, so this runs under sudo.");
        let path = std::env::var("PATH")?;
        cargo
            .arg("--config")
            .arg(format!("target.'cfg(all())'.runner = ['sudo', '-E', 'env', {:?}]", format!("PATH={path}")));
    }
    run_command(cargo.arg("--").args(arguments))
}

fn lint() -> Result<()> {
    setup::rust_component("rustfmt", "cargo fmt --version")?;
    setup::rust_component("clippy", "cargo clippy --version")?;
    LINTS.iter().try_for_each(|lint| run_command(&mut command(lint)))?;
    run_command(command("sh -c").arg("shellcheck tests/apps/*.sh"))?;
    run_command(probes::cargo("clippy")?.args(["--", "-D", "warnings"]))?;
    ["npx eslint .", "npx tsc"].iter().try_for_each(|lint| run_command(command(lint).current_dir("tracer-user/web")))
}

pub fn run() -> Result<()> {
    prepare("")?;
    setup::pythons()?;
    setup::newest_glibc()?;
    lint()?;
    privileged(&format!("cargo test {BUILD}"), &[])
}

pub fn quick() -> Result<()> {
    setup::packages(setup::LINTERS)?;
    setup::web_tools()?;
    lint()?;
    run_command(&mut with_binary(&format!("cargo test {BUILD} --lib"))?)?;
    run_command(with_binary(&format!("cargo test {BUILD} --test end_to_end --"))?.args(QUICK))
}

pub fn stacks() -> Result<()> {
    prepare("flang-19 python3-pip")?;
    setup::stacks()?;
    dist::run()?;
    let only = ["--ignored", "--test-threads=1", "stacks::"].map(String::from);
    privileged(&format!("cargo test {BUILD}"), &only)
}

pub fn bench(arguments: &[String]) -> Result<()> {
    prepare(setup::BENCH)?;
    setup::memray()?;
    setup::frameworks()?;
    privileged("cargo run --release --locked --package leakrank-tests --example bench", arguments)
}
