//! The linters, the tests and the benchmark.

use anyhow::Result;

use crate::shell::{cache, command, is_root, run as run_command};
use crate::{dist, probes, setup};

const BUILD: &str = "--release --locked --workspace";
const LINTS: [&str; 10] = [
    "cargo fmt --all --check",
    "cargo fmt --check --manifest-path tracer-ebpf/Cargo.toml",
    "cargo fmt --check --manifest-path fuzz/Cargo.toml",
    "cargo clippy --locked --manifest-path fuzz/Cargo.toml --examples --target-dir target/fuzz \
     --config build.rustflags=['--cfg=fuzzing'] -- -D warnings",
    "rustfmt --check --edition 2024 tests/programs/forgets.rs",
    "cargo clippy --locked --workspace --all-targets -- -D warnings",
    "cargo clippy --locked --package tracer-preload --features standalone --profile preload -- -D warnings",
    "clippy-driver -D warnings --edition 2024 --emit metadata --out-dir target tests/programs/forgets.rs",
    "pyflakes3 tests/programs tests/apps",
    "shellcheck .ci/run tracer-user/probes/checksums.sh tests/end_to_end/two_hosts.sh tests/end_to_end/slurm.sh \
     tests/end_to_end/on_stack.sh tests/recordings/record.sh tests/replays/record.sh \
     tests/programs/in_cgroup.sh xtask/guest-init.sh",
];

fn prepare(more: &str) -> Result<()> {
    setup::packages(&[setup::DEMO, setup::TESTS, more].join(" "))?;
    setup::web_tools()
}

/// Builds `targets`, and runs a cargo command whose programs need root to load probes.
fn privileged(targets: &str, verb: &str, arguments: &[String]) -> Result<()> {
    run_command(&mut command(&format!("cargo build {BUILD} {targets}")))?;
    let mut cargo = command(verb);
    if !is_root() {
        eprintln!("Loading probes needs root, so this runs under sudo.");
        let path = std::env::var("PATH")?;
        cargo
            .arg("--config")
            .arg(format!("target.'cfg(all())'.runner = ['sudo', '-E', 'env', {:?}]", format!("PATH={path}")));
    }
    cargo.env("LEAKRANK_CACHE", cache("")?);
    run_command(cargo.arg("--").args(arguments).env("LEAKRANK", std::fs::canonicalize("target/release/leakrank")?))
}

pub fn run() -> Result<()> {
    prepare("")?;
    setup::pythons()?;
    setup::newest_glibc()?;
    setup::rust_component("rustfmt", "cargo fmt --version")?;
    setup::rust_component("clippy", "cargo clippy --version")?;
    LINTS.iter().try_for_each(|lint| run_command(&mut command(lint)))?;
    run_command(command("sh -c").arg("shellcheck tests/apps/*.sh"))?;
    run_command(probes::cargo("clippy")?.args(["--", "-D", "warnings"]))?;
    ["npx eslint .", "npx tsc"]
        .iter()
        .try_for_each(|lint| run_command(command(lint).current_dir("tracer-user/web")))?;
    privileged("--bins --tests", &format!("cargo test {BUILD}"), &[])
}

pub fn stacks() -> Result<()> {
    prepare("flang-19 python3-pip")?;
    setup::stacks()?;
    dist::run()?;
    let only = ["--ignored", "--test-threads=1", "stacks::"].map(String::from);
    privileged("--bins --tests", &format!("cargo test {BUILD}"), &only)
}

pub fn bench(arguments: &[String]) -> Result<()> {
    prepare(setup::BENCH)?;
    setup::memray()?;
    setup::frameworks()?;
    privileged("--bins", "cargo run --release --locked --package leakrank-tests --example bench", arguments)
}
