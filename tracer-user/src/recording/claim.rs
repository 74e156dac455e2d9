//! Claiming a directory for a job.
//!
//! The names of files alone say which job a directory holds, so tracers on many hosts share it without locks and without
//! reading each other's files. Each takes a fixed number of operations, however many files the others have made.

use std::fs::{self, DirBuilder, File};
use std::io;
use std::mem::MaybeUninit;
use std::os::unix::fs::{DirBuilderExt as _, OpenOptionsExt as _};
use std::path::{Path, PathBuf};

use rustix::fs::RawDir;

use super::directory::Error;
use super::files::{EXTENSION, is_process_file, list};
use super::runs::LATER_RUN;

/// A rank looks at the names that fit in so many bytes: some 500, which is one request to a network file system.
const GLANCE_BYTES: usize = 32 << 10;

/// Where a job goes if its directory holds another run.
#[derive(Clone, Copy)]
pub enum Fallback {
    /// Nowhere: it is refused.
    None,
    /// To a directory inside that one.
    Inside,
    /// To one beside it, with a number.
    Beside,
}

/// Who asks for a directory.
pub struct Claimant {
    /// The job's tag.
    pub job: u32,
    /// The tracer's own, if each rank has a tracer.
    pub rank: Option<u32>,
    pub host: String,
}

/// One tracer's right to write in a directory.
pub struct Claim {
    pub directory: PathBuf,
    /// What the names of its files start with, but for the first.
    prefix: String,
    /// The file whose creation staked the claim, until a process takes it.
    first: Option<(PathBuf, File)>,
    files: u32,
}

impl Claim {
    /// All ranks of a job find the same directories taken, and so come to the same one.
    pub fn new(wanted: &Path, fallback: Fallback, claimant: &Claimant) -> Result<Self, Error> {
        let (mut directory, mut run) = (wanted.to_owned(), 1);
        loop {
            if let Some(claim) = Self::of(&directory, claimant).map_err(|error| Error::Unwritable(directory, error))? {
                return Ok(claim);
            }
            run += 1;
            directory = match fallback {
                Fallback::None => return Err(Error::Taken(wanted.to_owned())),
                Fallback::Inside => wanted.join(format!("{LATER_RUN}{:08x}-{run}", claimant.job)),
                Fallback::Beside => format!("{}-{run}", wanted.display()).into(),
            };
        }
    }

    /// `None` if the directory holds another run.
    fn of(directory: &Path, Claimant { job, rank, host }: &Claimant) -> io::Result<Option<Self>> {
        let job = format!("{job:08x}-");
        let has_other_job = || -> io::Result<bool> {
            let names = if rank.is_some() { first_names(directory)? } else { list(directory)? };
            Ok(names.iter().any(|name| !name.starts_with(&job)))
        };
        DirBuilder::new().recursive(true).mode(0o700).create(directory)?;
        if has_other_job()? {
            return Ok(None);
        }
        // An earlier run may have had the same tag, and then it has a file of this very name.
        let place = format!("{job}{}-", rank.map_or("all".to_owned(), |rank| format!("r{rank}")));
        let path = directory.join(format!("{place}0{EXTENSION}"));
        let file = match create(&path) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => return Ok(None),
            created => created?,
        };
        let host = host.replace(|letter: char| !letter.is_ascii_alphanumeric(), "_");
        let prefix = format!("{place}{host}-{:08x}-", crate::random() as u32);
        let claim = Self { directory: directory.to_owned(), prefix, first: Some((path, file)), files: 0 };
        // Of two jobs that start together, at least one sees the other's file now, and withdraws.
        Ok((!has_other_job()?).then_some(claim))
    }

    /// Makes the file of one more process.
    pub fn next_file(&mut self) -> io::Result<File> {
        if let Some((_, first)) = self.first.take() {
            return Ok(first);
        }
        self.files += 1;
        create(&self.directory.join(format!("{}{}{EXTENSION}", self.prefix, self.files)))
    }
}

impl Drop for Claim {
    /// A tracer that recorded nothing leaves nothing.
    fn drop(&mut self) {
        if let Some((path, _)) = &self.first {
            _ = fs::remove_file(path);
        }
    }
}

fn create(path: &Path) -> io::Result<File> {
    File::options().append(true).create_new(true).mode(0o600).open(path)
}

/// The processes' files among the names that one system call gives.
fn first_names(directory: &Path) -> io::Result<Vec<String>> {
    let mut room = vec![MaybeUninit::uninit(); GLANCE_BYTES];
    let (mut entries, mut names) = (RawDir::new(File::open(directory)?, &mut room), Vec::new());
    while let Some(entry) = entries.next() {
        names.push(entry?.file_name().to_string_lossy().into_owned());
        if entries.is_buffer_empty() {
            break;
        }
    }
    names.retain(|name| is_process_file(name));
    Ok(names)
}
