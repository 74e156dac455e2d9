//! The tracer's own supply of file descriptors.

use std::io;

use anyhow::{Result, ensure};
use nix::sys::resource::{Resource, getrlimit, setrlimit};

use super::Proc;

const ADVICE: &str = "leakrank needs a descriptor for each of the job's processes and libraries: raise `ulimit -Hn`";

/// What the engines and one small process take.
const FEWEST: u64 = 64;

/// Raises the limit as far as it goes, and fails if that is too low to start with.
pub fn raise_limit() -> Result<()> {
    let (_, most) = getrlimit(Resource::RLIMIT_NOFILE)?;
    _ = setrlimit(Resource::RLIMIT_NOFILE, most, most);
    let in_use = std::fs::read_dir(Proc::own().path("fd")).map_or(0, Iterator::count) as u64;
    ensure!(most >= in_use + FEWEST, "only {most} files may be open, and {ADVICE}");
    Ok(())
}

pub fn have_run_out(error: &io::Error) -> bool {
    error.raw_os_error() == Some(libc::EMFILE)
}

/// The error, with the next step if it is that the descriptors have run out.
pub fn explain(error: &io::Error) -> String {
    if have_run_out(error) { format!("{error}. {ADVICE}") } else { error.to_string() }
}
