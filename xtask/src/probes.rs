//! Builds the probes. The result is committed, so that building leakrank needs no BPF tools.

use std::process::Command;

use anyhow::{Context as _, Result};

use crate::setup;
use crate::shell::{command, output, run};

/// Prints the checksums of the probes and of all that they are built from. A test runs it too.
const CHECKSUMS: &str = "tracer-user/probes/checksums.sh";

/// A cargo command for the probes' crate. Stable Rust has no `core` for BPF, so it is built from source.
pub fn cargo(verb: &str) -> Result<Command> {
    let (source, root) = (setup::rust_source()?, std::env::current_dir()?);
    let mut flags = [
        "--cfg=bpf_target_arch=\"x86_64\"",
        "-Cdebuginfo=2",
        "-Clink-arg=--btf",
        // Additions that return the sum (Linux 5.12).
        "-Ctarget-cpu=v3",
        // Otherwise each small fill becomes a call of a loop over bytes.
        "-Clink-arg=--disable-expand-memcpy-in-order",
    ]
    .map(String::from)
    .to_vec();
    let registry =
        std::env::var("CARGO_HOME").or_else(|_| std::env::var("HOME").map(|home| format!("{home}/.cargo")))?;
    let crates = std::fs::read_dir(format!("{registry}/registry/src"))
        .into_iter()
        .flatten()
        .flatten()
        .map(|index| (index.path(), "crates"));
    flags.extend(
        crates
            .chain([(root.clone(), "leakrank"), (source.clone(), "rust")])
            .map(|(path, name)| format!("--remap-path-prefix={}={name}", path.display())),
    );
    let mut cargo =
        command(&format!("cargo {verb} --release --locked --target bpfel-unknown-none -Zbuild-std=core --target-dir"));
    cargo.arg(root.join("target/probes")).current_dir("tracer-ebpf");
    cargo
        .env("RUSTC_BOOTSTRAP", "1")
        .env("__CARGO_TESTS_ONLY_SRC_ROOT", source)
        .env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f"));
    Ok(cargo)
}

pub fn build() -> Result<()> {
    let linker = setup::bpf_linker()?;
    run(cargo("build")?.env("PATH", setup::path_with(&linker)))?;
    run(&mut command(
        "llvm-objcopy-22 --strip-debug target/probes/bpfel-unknown-none/release/libprobes.so tracer-user/probes/probes.o",
    ))?;
    let sums = output(command("sh").arg(CHECKSUMS)).context("the checksums cannot be taken")?;
    Ok(std::fs::write("tracer-user/probes/checksums.txt", sums + "\n")?)
}
