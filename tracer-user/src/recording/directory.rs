//! Finding a recording's files, and reading them a few at a time.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::mpsc;

use anyhow::Context as _;

use super::files::{Copies, EXTENSION, Start, copies, list, read};
use super::format::{self, blocks};
use super::names::{self, WantedNames};
use super::runs::{later_runs, latest_run};
use crate::model::{AddedNames, Note, Process, Topic};

/// More readers than this gain nothing, since analysis takes their results one at a time.
const READERS: usize = 4;
/// A file this large can have 150,000 sites, which take 15 MB once read. Such files are not read ahead.
const LARGE_FILE: u64 = 512 << 10;

/// Why a recording cannot be opened or made.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The directory cannot be listed.
    #[error("cannot read the recording {0}: {1}. {advice}", advice = advice(.1, "Name the directory that `leakrank run` wrote"))]
    Unreadable(PathBuf, io::Error),
    /// It holds no process's file.
    #[error("{0} is not a recording: it has no {EXTENSION} file. Name the directory that `leakrank run` wrote")]
    Empty(PathBuf),
    /// No file holds anything.
    #[error("every file in {0} is empty, unreadable or damaged beyond use. Copy it again, or record the job again")]
    Ruined(PathBuf),
    /// A file is from a later release.
    #[error("{0} has format version {1}, and this leakrank reads up to {max}. Install a newer leakrank", max = blocks::NEWEST_VERSION)]
    TooNew(PathBuf, u32),
    /// The directory cannot be written.
    #[error("cannot write the recording in {0}: {1}. Name another directory with -o")]
    Unwritable(PathBuf, io::Error),
    /// It holds another job.
    #[error("{0} already holds the recording of another job. Remove it, or name another directory with -o")]
    Taken(PathBuf),
}

fn advice(error: &io::Error, otherwise: &'static str) -> &'static str {
    match error.raw_os_error() {
        Some(libc::EACCES) => "A recording is private to the user who made it: ask for a copy, or for `chmod -R go+rX`",
        Some(libc::EMFILE) => "Raise `ulimit -n`",
        _ => otherwise,
    }
}

/// A recording that has been found, and not yet read.
pub struct Recording {
    pub(crate) directory: PathBuf,
    names: Vec<String>,
    /// The files that are left out as copies, by the name of their original.
    copies: Copies,
    has_large_file: bool,
    added_names: AddedNames,
    /// Their file is damaged, or cannot be read.
    pub(crate) has_lost_names: bool,
    /// The runs that found the directory taken.
    pub(crate) later_runs: Vec<PathBuf>,
    /// The directory that was asked for, if this is a later run inside it.
    pub(crate) first_run: Option<PathBuf>,
}

impl Recording {
    /// Lists the files, and checks that this release can read them.
    pub fn open(directory: &Path) -> Result<Self, Error> {
        let mut names = list(directory).map_err(|error| Error::Unreadable(directory.to_owned(), error))?;
        names.sort();
        if names.is_empty() {
            return Err(Error::Empty(directory.to_owned()));
        }
        let (mut any_sound, mut refusal, mut starts) = (false, None, Vec::new());
        for name in &names {
            let path = directory.join(name);
            let start = match Start::of(&path) {
                Ok(start) => start,
                Err(error) if matches!(error.raw_os_error(), Some(libc::EACCES | libc::EMFILE)) => {
                    refusal = Some(Error::Unreadable(path, error));
                    continue;
                }
                Err(_) => continue,
            };
            match blocks::version_in(&start.bytes) {
                Some(version) if version > blocks::NEWEST_VERSION => return Err(Error::TooNew(path, version)),
                Some(_) => any_sound = true,
                None => any_sound = any_sound || read(&path).is_ok_and(|bytes| !blocks::find(&bytes).is_empty()),
            }
            starts.push((name.as_str(), start));
        }
        if !any_sound {
            return Err(refusal.unwrap_or_else(|| Error::Ruined(directory.to_owned())));
        }
        let has_large_file = starts.iter().any(|(_, start)| start.file_bytes >= LARGE_FILE);
        let copies = copies(directory, starts);
        names.retain(|name| !copies.values().flatten().any(|copy| copy == name));
        let (added_names, is_whole) = names::read(directory);
        Ok(Self {
            directory: directory.to_owned(),
            names,
            copies,
            has_large_file,
            added_names,
            has_lost_names: !is_whole,
            later_runs: later_runs(directory),
            first_run: None,
        })
    }

    /// Opens the latest of the runs in `directory`.
    pub(crate) fn open_latest(directory: &Path) -> Result<Self, Error> {
        let latest = latest_run(directory);
        Ok(Self { first_run: (latest != directory).then(|| directory.to_owned()), ..Self::open(&latest)? })
    }

    /// How many processes it has.
    pub(crate) fn file_count(&self) -> usize {
        self.names.len()
    }

    /// Hands each process to `visit`, always in the same order. Only a few are in memory at a time.
    /// A file that is damaged gives what it still holds, with a note.
    pub fn read(&self, visit: impl FnMut(Process)) {
        if self.has_large_file {
            return self.names.iter().map(|name| self.file(name)).for_each(visit);
        }
        let readers = std::thread::available_parallelism().map_or(1, usize::from).min(READERS).min(self.names.len());
        std::thread::scope(|scope| {
            let start = |first: usize| {
                let (sender, receiver) = mpsc::sync_channel(2);
                let mut names = self.names.iter().skip(first).step_by(readers);
                scope.spawn(move || names.try_for_each(|name| sender.send(self.file(name)).ok()));
                receiver
            };
            let receivers: Vec<_> = (0..readers).map(start).collect();
            let in_turn = receivers.iter().cycle().take(self.names.len());
            in_turn.filter_map(|receiver| receiver.recv().ok()).for_each(visit);
        });
    }

    /// The frames that debug files could say more about.
    pub(crate) fn wanted_names(&self) -> WantedNames {
        let mut wanted = WantedNames::new();
        self.read(|file| {
            for code in file.modules.into_iter().filter(|code| !code.without_line.is_empty()) {
                wanted.entry(code.module).or_default().extend(code.without_line);
            }
        });
        wanted
    }

    /// Stores `more` beside the names that were added before.
    pub(crate) fn add_names(&self, more: AddedNames) -> anyhow::Result<()> {
        let mut all = self.added_names.clone();
        more.into_iter().for_each(|(build, frames)| all.entry(build).or_default().extend(frames));
        names::write(&self.directory, &all, &self.directory.join(&self.names[0])).with_context(|| {
            format!(
                "cannot add names to {}, which is unchanged. Try a copy of it that you may write to",
                self.directory.display()
            )
        })
    }

    fn file(&self, name: &str) -> Process {
        let mut file = match read(&self.directory.join(name)) {
            Ok(bytes) => format::read(name, &bytes, &self.added_names),
            Err(error) => {
                let text = format!("{name} cannot be read: {error}. {}", advice(&error, "Copy it again, or remove it"));
                Process { notes: vec![Note { topic: Topic::Gap, text }], ..Process::named(name) }
            }
        };
        for copy in self.copies.get(name).into_iter().flatten() {
            file.notes
                .push(Note { topic: Topic::Advice, text: format!("{copy} is a copy of {name}, and was left out") });
        }
        file
    }
}
