//! Claiming a directory for a job.
//!
//! A file is named `JOB-RANK-HOST-TRACER-NUMBER.lrk`. The names alone say which job and ranks a directory holds, so
//! tracers on many hosts share it without locks and without reading each other's files.

use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::fs::{DirBuilderExt as _, OpenOptionsExt as _};
use std::path::{Path, PathBuf};

use super::directory::{EXTENSION, Error, list};

/// One tracer's right to write in a directory.
pub struct Claim {
    directory: PathBuf,
    prefix: String,
    /// The file whose creation staked the claim, until a process takes it.
    first: Option<File>,
    files: u32,
}

impl Claim {
    /// `rank` is the tracer's own. If `job` is only a guess, a second tracer of the same rank means another job.
    pub fn new(directory: &Path, job: u32, is_guess: bool, rank: Option<u32>, host: &str) -> Result<Self, Error> {
        let unwritable = |error| Error::Unwritable(directory.to_owned(), error);
        let job = format!("{job:08x}-");
        let place = format!("{job}{}-", rank.map_or("all".to_owned(), |rank| format!("r{rank}")));
        let host = host.replace(|letter: char| !letter.is_ascii_alphanumeric(), "_");
        let prefix = format!("{place}{host}-{:08x}-", crate::random() as u32);
        let is_taken = || {
            let foreign = |name: &String| {
                !name.starts_with(&job) || (is_guess && name.starts_with(&place) && !name.starts_with(&prefix))
            };
            list(directory).map(|names| names.iter().any(foreign)).map_err(unwritable)
        };
        DirBuilder::new().recursive(true).mode(0o700).create(directory).map_err(unwritable)?;
        if is_taken()? {
            return Err(Error::Taken(directory.to_owned()));
        }
        let mut claim = Self { directory: directory.to_owned(), prefix: prefix.clone(), first: None, files: 0 };
        claim.first = Some(claim.next_file().map_err(unwritable)?);
        // Of two jobs that start together, at least one sees the other's file now, and withdraws.
        if is_taken()? { Err(Error::Taken(directory.to_owned())) } else { Ok(claim) }
    }

    fn path(&self, number: u32) -> PathBuf {
        self.directory.join(format!("{}{number}{EXTENSION}", self.prefix))
    }

    /// Makes the file of one more process.
    pub fn next_file(&mut self) -> io::Result<File> {
        if let Some(first) = self.first.take() {
            return Ok(first);
        }
        self.files += 1;
        File::options().append(true).create_new(true).mode(0o600).open(self.path(self.files - 1))
    }
}

impl Drop for Claim {
    /// A tracer that recorded nothing leaves nothing.
    fn drop(&mut self) {
        if self.first.is_some() {
            _ = fs::remove_file(self.path(0));
        }
    }
}
