//! The repository's chores, one command each.

mod demo;
mod dist;
mod fuzz;
mod kernel;
mod probes;
mod setup;
mod shell;
mod test;

use anyhow::Result;
use clap::Parser;

#[derive(Parser)]
enum Task {
    /// Install what is missing, build, and trace a small MPI job that leaks
    Demo,
    /// Install what is missing, then run the linters and all tests
    Test {
        /// Only the linters, the unit tests and the replays of kept recordings, which need no root
        #[arg(long, conflicts_with_all = ["kernel", "stacks"])]
        quick: bool,
        /// Instead, boot Debian 12's kernel under QEMU and trace programs there
        #[arg(long)]
        kernel: bool,
        /// Instead, install newer MPI libraries, flang and RHEL 8's C library, and test with those
        #[arg(long, conflicts_with = "kernel")]
        stacks: bool,
    },
    /// Measure cost and accuracy, beside other tools
    Bench {
        /// Passed to the benchmark: --quick, or the names of the parts to run
        #[arg(allow_hyphen_values = true)]
        arguments: Vec<String>,
    },
    /// Fuzz the readers of recordings, suppressions and baselines
    Fuzz {
        /// Which to fuzz, if not all
        #[arg(value_parser = ["format-1", "format-2", "suppressions", "baseline"])]
        names: Vec<String>,
        /// How long each runs
        #[arg(long, default_value_t = 600)]
        seconds: u32,
    },
    /// Compile the eBPF probes, and replace the copy that the binary is built with
    Probes,
    /// Build a tarball and a Debian package in target/dist
    Dist,
}

fn main() -> Result<()> {
    std::env::set_current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/.."))?;
    match Task::parse() {
        Task::Demo => demo::run(),
        Task::Test { quick: true, .. } => test::quick(),
        Task::Test { kernel: true, .. } => kernel::run(),
        Task::Test { stacks: true, .. } => test::stacks(),
        Task::Test { .. } => test::run(),
        Task::Bench { arguments } => test::bench(&arguments),
        Task::Fuzz { names, seconds } => fuzz::run(&names, seconds),
        Task::Probes => probes::build(),
        Task::Dist => dist::run(),
    }
}
