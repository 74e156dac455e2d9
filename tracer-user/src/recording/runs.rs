//! The runs in one directory. A batch job that finds its directory taken, as after a requeue, records in a directory inside it.

use std::fs;
use std::io::Read as _;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use super::files::{self, list};
use super::format;
use crate::model::AddedNames;

/// How the name of such a directory starts.
pub(super) const LATER_RUN: &str = "run-";
/// A file's header is within this many bytes of its start.
const HEADER_BYTES: u64 = 4096;

/// The directories of the runs that found `directory` taken.
pub(super) fn later_runs(directory: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    let named = entries.filter(|entry| entry.file_name().as_encoded_bytes().starts_with(LATER_RUN.as_bytes()));
    let mut runs: Vec<PathBuf> = named.map(|entry| entry.path()).collect();
    runs.retain(|run| list(run).is_ok_and(|names| !names.is_empty()));
    runs.sort();
    runs
}

/// The directory of the run that started last. That is `directory` itself unless it holds later runs.
pub fn latest_run(directory: &Path) -> PathBuf {
    later_runs(directory).into_iter().max_by_key(|run| start_of(run)).unwrap_or_else(|| directory.to_owned())
}

/// A file's own time does not survive a copy, so it serves only for files whose header has none.
fn start_of(run: &Path) -> Option<SystemTime> {
    let name = list(run).ok()?.into_iter().min()?;
    let (file, mut start) = (files::open(&run.join(&name)).ok()?, Vec::new());
    (&file).take(HEADER_BYTES).read_to_end(&mut start).ok()?;
    match format::read(&name, &start, &AddedNames::new()).header.unix_millis {
        Some(millis) => UNIX_EPOCH.checked_add(Duration::from_millis(millis)),
        None => file.metadata().ok()?.modified().ok(),
    }
}
