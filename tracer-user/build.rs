//! Builds the preload library, which the binary carries inside itself, and generates the recording's messages.

use std::env;
use std::path::PathBuf;
use std::process::Command;

fn main() {
    generate_messages();
    build_preload_library();
}

fn generate_messages() {
    const SCHEMA: &str = "../docs/recording.proto";
    let schema = protox::compile([SCHEMA], ["../docs"]).expect("the recording's schema is sound");
    prost_build::compile_fds(schema).expect("the messages can be generated");
    println!("cargo::rerun-if-changed={SCHEMA}");
}

fn build_preload_library() {
    let variable = |name: &str| env::var(name).unwrap_or_else(|_| panic!("cargo sets {name}"));
    let (out, target) = (PathBuf::from(variable("OUT_DIR")), variable("TARGET"));
    assert!(
        target.starts_with("x86_64-") && target.contains("linux-gnu"),
        "leakrank runs on x86-64 Linux with glibc, not on {target}"
    );

    // A build of its own keeps the standard library out of its dependencies and gives it its own panic strategy.
    let status = Command::new(variable("CARGO"))
        .args(["build", "--locked", "--package", "tracer-preload", "--features", "standalone", "--profile", "preload"])
        .args(["--target", &target, "--target-dir"])
        .arg(&out)
        .env_remove("RUSTC_WORKSPACE_WRAPPER")
        .env_remove("CARGO_ENCODED_RUSTFLAGS")
        .env_remove("RUSTFLAGS")
        .status()
        .expect("cargo can be run");
    assert!(status.success(), "the preload library did not build");

    println!("cargo::rustc-env=PRELOAD_LIBRARY={}", out.join(target).join("preload/libtracer_preload.so").display());
    for source in ["../tracer-preload", "../tracer-common"] {
        println!("cargo::rerun-if-changed={source}");
    }
}
