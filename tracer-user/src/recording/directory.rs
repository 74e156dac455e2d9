//! The directory: claiming it for a job, and reading it back.
//!
//! A file is named `JOB-RANK-HOST-TRACER-NUMBER.lrk`. The names alone say which job and ranks a directory holds, so
//! tracers on many hosts share it without locks and without reading each other's files.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Read as _};
use std::os::unix::fs::{DirBuilderExt as _, OpenOptionsExt as _};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, mpsc};

use super::{Note, Process, Topic, block, reader};

const EXTENSION: &str = ".lrk";
/// More readers than this gain nothing, since analysis takes their results one at a time.
const READERS: usize = 4;

/// Why a recording cannot be opened or made.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The directory cannot be listed.
    #[error("cannot read the recording {0}: {1}. Name the directory that `leakrank run` wrote")]
    Unreadable(PathBuf, io::Error),
    /// It holds no process's file.
    #[error("{0} is not a recording: it has no {EXTENSION} file. Name the directory that `leakrank run` wrote")]
    Empty(PathBuf),
    /// No file holds anything.
    #[error("every file in {0} is empty, unreadable or damaged beyond use. Copy it again, or record the job again")]
    Ruined(PathBuf),
    /// A file is from a later release.
    #[error("{0} has format version {1}, and this leakrank reads up to {max}. Install a newer leakrank", max = block::VERSION)]
    TooNew(PathBuf, u32),
    /// The directory cannot be written.
    #[error("cannot write the recording in {0}: {1}. Name another directory with -o")]
    Unwritable(PathBuf, io::Error),
    /// It holds another job.
    #[error("{0} already holds the recording of another job. Remove it, or name another directory with -o")]
    Taken(PathBuf),
}

fn list(directory: &Path) -> io::Result<Vec<String>> {
    let names = fs::read_dir(directory)?.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()));
    names
        .filter(|name| name.as_ref().map_or(true, |name| name.ends_with(EXTENSION) && !name.starts_with('.')))
        .collect()
}

/// One tracer's right to write in a directory.
pub(crate) struct Claim {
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

/// A recording that has been found, and not yet read.
pub struct Recording {
    directory: PathBuf,
    names: Vec<String>,
}

impl Recording {
    /// Lists the files, and checks that this release can read them.
    pub fn open(directory: &Path) -> Result<Self, Error> {
        let mut names = list(directory).map_err(|error| Error::Unreadable(directory.to_owned(), error))?;
        if names.is_empty() {
            return Err(Error::Empty(directory.to_owned()));
        }
        names.sort();
        let mut any_sound = false;
        for path in names.iter().map(|name| directory.join(name)) {
            let mut header = [0; 16];
            match File::open(&path).and_then(|mut file| file.read_exact(&mut header)).map(|()| block::version(&header))
            {
                Ok(Some(version)) if version > block::VERSION => return Err(Error::TooNew(path, version)),
                Ok(Some(_)) => any_sound = true,
                Ok(None) => {
                    any_sound = any_sound || fs::read(&path).is_ok_and(|bytes| !block::decode(&bytes).blocks.is_empty())
                }
                Err(error) if error.kind() == io::ErrorKind::PermissionDenied && names.len() == 1 => {
                    return Err(Error::Unreadable(path, error));
                }
                Err(_) => {}
            }
        }
        if any_sound {
            Ok(Self { directory: directory.to_owned(), names })
        } else {
            Err(Error::Ruined(directory.to_owned()))
        }
    }

    /// How many processes it has.
    pub fn file_count(&self) -> usize {
        self.names.len()
    }

    /// Hands each process to `visit`, always in the same order. Only a few are in memory at a time.
    /// A file that is damaged gives what it still holds, with a note.
    pub fn read(&self, mut visit: impl FnMut(Process)) {
        self.lend(|process| visit(std::mem::take(process)));
    }

    /// Like [`Recording::read`], but what `visit` leaves goes back to the thread that read it, to be freed. Freeing
    /// it here would contend for that thread's arena.
    pub(crate) fn lend(&self, mut visit: impl FnMut(&mut Process)) {
        let catalogue = Mutex::default();
        let readers = std::thread::available_parallelism().map_or(1, usize::from).min(READERS).min(self.names.len());
        std::thread::scope(|scope| {
            let start = |first: usize| {
                let ((sender, receiver), (giver, returned)) = (mpsc::sync_channel(2), mpsc::channel::<Process>());
                let (mut names, catalogue) = (self.names.iter().skip(first).step_by(readers), &catalogue);
                scope.spawn(move || {
                    names.try_for_each(|name| {
                        returned.try_iter().for_each(drop);
                        sender.send(self.process(name, catalogue)).ok()
                    })
                });
                (receiver, giver)
            };
            let lines: Vec<_> = (0..readers).map(start).collect();
            for (receiver, giver) in lines.iter().cycle().take(self.names.len()) {
                if let Ok(mut process) = receiver.recv() {
                    visit(&mut process);
                    _ = giver.send(process);
                }
            }
        });
    }

    fn process(&self, name: &str, catalogue: &Mutex<reader::Catalogue>) -> Process {
        match fs::read(self.directory.join(name)) {
            Ok(bytes) => reader::parse(name, &bytes, catalogue),
            Err(error) => {
                let note = Note { topic: Topic::Gap, text: format!("{name} cannot be read: {error}") };
                Process { file: name.to_owned(), notes: vec![note], ..Process::default() }
            }
        }
    }
}
