//! The open files of a recording, and what happens when the disk refuses them.
//!
//! No loss can go unseen. A file gets its last record only once the rest is known to be stored, and each process is named
//! in its parent's file. The first file stands in for parents that have ended, and stays open to the end.

use std::fs::File;
use std::io::{self, Write as _};
use std::sync::Arc;
use std::time::Instant;

use foldhash::HashMap;

use crate::capture::arch::Code;
use crate::capture::arch::loops::can_repeat;
use crate::capture::objects::Symbols;
use crate::capture::os::descriptors;
use crate::capture::python::{NamedFrame, Names};
use crate::capture::room::{Room, trim_heap};
use crate::capture::scan::Snapshot;
use crate::model::{Address, Ending, Header, Identity, Note, Scan, Topic};
use crate::recording::{Claim, NewSite, Update, Writer};

/// While the disk is full, this much is kept for each process in case room is made.
const BACKLOG_BYTES: usize = 16 << 20;

/// The code of a watched site is looked at once it has allocated so often, which a loop that can be judged does.
const RECURS: u64 = 5;

const NAMES_LEFT_OUT: &str = "some functions were not named, because the job was close to its memory limit. \
                              `leakrank symbolize` on the recording adds their names";

/// Numbers the programs that a tracer has seen. A process gets a new one at each `exec`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ProgramId(pub u64);

/// Something to be added to a process's file.
pub enum News {
    Site(NewSite),
    /// It comes before the first site that has it.
    PythonFrame(NamedFrame),
    /// Its pointers have yet to be followed.
    Scan(Scan, Box<Snapshot>),
    Update(Update),
    LargeScanBegins,
    /// Counting has ended for want of room.
    NoMoreSites,
}

pub struct Files {
    pub symbols: Symbols,
    claim: Claim,
    open: HashMap<ProgramId, OpenFile>,
    /// The program that each pid runs.
    programs: HashMap<u32, ProgramId>,
    /// The program whose file was made first.
    first: Option<ProgramId>,
    failure: Option<io::Error>,
}

#[derive(Default)]
struct OpenFile {
    /// `None` until it can be made.
    file: Option<File>,
    writer: Writer,
    python: Names,
    pid: u32,
    /// What it says of others. Each new program says that again, since a reader takes the last one's records alone.
    children: Vec<u32>,
    notes_on_job: Vec<Note>,
    /// Known, and not written yet.
    ending: Option<Ending>,
}

impl Files {
    pub fn new(claim: Claim, room: Arc<Room>) -> Self {
        Self {
            symbols: Symbols::new(room),
            claim,
            open: HashMap::default(),
            programs: HashMap::default(),
            first: None,
            failure: None,
        }
    }

    pub fn begin(&mut self, program: ProgramId, replaces: Option<ProgramId>, header: Header, identity: Identity) {
        if replaces.is_none() {
            let parent = header.parent_pid.and_then(|pid| self.programs.get(&pid).copied()).or(self.first);
            if let Some(parent) = parent.and_then(|parent| self.open.get_mut(&parent)) {
                parent.children.push(identity.pid);
                parent.writer.update(Update::Children(vec![identity.pid]));
            }
        }
        if self.first == replaces {
            self.first = Some(program);
        }
        self.programs.insert(identity.pid, program);
        let mut open = replaces.and_then(|old| self.open.remove(&old)).unwrap_or_default();
        (open.pid, open.python) = (identity.pid, Names::default());
        open.writer.begin(header, identity);
        if !open.children.is_empty() {
            open.writer.update(Update::Children(open.children.clone()));
        }
        open.notes_on_job.iter().for_each(|note| open.writer.update(Update::Note(note.clone())));
        self.open.insert(program, open);
        self.write(program);
    }

    /// Each is written once.
    pub fn note_on_job(&mut self, note: Note) {
        let Some(first) = self.first else { return };
        if let Some(open) = self.open.get_mut(&first).filter(|open| !open.notes_on_job.contains(&note)) {
            open.notes_on_job.push(note.clone());
            open.writer.update(Update::Note(note));
            self.write(first);
        }
    }

    pub fn queue(&mut self, program: ProgramId, update: Update) {
        if let Some(open) = self.open.get_mut(&program) {
            open.writer.update(update);
        }
    }

    pub fn add(&mut self, program: ProgramId, news: Vec<News>) {
        let Some(open) = self.open.get_mut(&program) else { return };
        let frames = news.iter().flat_map(|news| match news {
            News::Site(site) => site.own_frames.as_slice(),
            _ => &[],
        });
        self.symbols.limit_frames();
        self.symbols
            .prepare(frames.copied().filter(|&frame| !Names::is_python(frame) && !open.writer.has_frame(frame)));
        for news in news {
            match news {
                News::Site(site) => open.writer.add_site(&site, &open.python.beside(&self.symbols)),
                News::PythonFrame(frame) => open.python.add(frame),
                News::Scan(scan, snapshot) => {
                    let started = Instant::now();
                    snapshot.search(&mut self.symbols, |sites| {
                        open.writer
                            .add_scan(Scan { search_micros: started.elapsed().as_micros() as u64, ..scan }, sites);
                    });
                    self.symbols.release_pages();
                    trim_heap();
                }
                News::LargeScanBegins => self.symbols.rest(),
                News::NoMoreSites => {
                    open.python = Names::default();
                    open.writer.forget_sites();
                    self.symbols.forget_frames();
                }
                News::Update(Update::End(ending)) => {
                    open.ending = Some(ending);
                    self.programs.remove(&open.pid);
                }
                News::Update(update) => {
                    if let Update::Beat { site, beat } = update
                        && beat.allocations >= RECURS
                    {
                        open.writer.look_for_loops(site, |address| is_in_loop(&self.symbols, address));
                    }
                    open.writer.update(update);
                }
            }
        }
        if self.symbols.has_left_out_names {
            self.note_on_job(Note { topic: Topic::Advice, text: NAMES_LEFT_OUT.to_owned() });
        }
    }

    pub fn write(&mut self, program: ProgramId) {
        let Some(open) = self.open.get_mut(&program) else { return };
        if let Err(error) = open.write(&mut self.claim)
            && open.writer.bytes().len() > BACKLOG_BYTES
        {
            open.writer.discard();
            let text = format!("part of the recording could not be written: {error}");
            open.writer.update(Update::Note(Note { topic: Topic::Gap, text }));
            self.failure = Some(error);
        }
        if open.ending.is_some() && self.first != Some(program) {
            self.close(program);
        }
    }

    fn close(&mut self, program: ProgramId) {
        let Some(Err(error)) = self.open.remove(&program).map(|open| open.close(&mut self.claim)) else { return };
        let text = format!("the file of a process could not be written: {}", descriptors::explain(&error));
        self.note_on_job(Note { topic: Topic::Gap, text });
        self.failure = Some(error);
    }

    /// Returns the error if something could not be written.
    pub fn finish(mut self) -> Option<io::Error> {
        self.first.into_iter().for_each(|first| self.close(first));
        // The process is about to end, and freeing the debug information would only delay that.
        std::mem::forget(self.symbols);
        self.failure
    }
}

/// Whether the call at `address` may be inside a loop of its function.
fn is_in_loop(symbols: &Symbols, address: Address) -> bool {
    let Some(object) = symbols.object(address.module) else { return true };
    let Some(range) = object.function_range(address.offset.into()) else { return true };
    // A frame's address is that of the call's last byte.
    let repeats = can_repeat(Code::of(object, range.start, range.end - range.start), u64::from(address.offset) + 1);
    object.release_pages();
    repeats
}

impl OpenFile {
    fn close(mut self, claim: &mut Claim) -> io::Result<()> {
        self.write(claim)?;
        // A network file system may tell of a full disk only when a descriptor is closed, whichever that is.
        self.file.iter().filter_map(|file| file.try_clone().ok()).try_for_each(nix::unistd::close)?;
        self.ending.into_iter().for_each(|ending| self.writer.update(Update::End(ending)));
        self.write(claim)?;
        Ok(self.file.into_iter().try_for_each(nix::unistd::close)?)
    }

    fn write(&mut self, claim: &mut Claim) -> io::Result<()> {
        let file = match &mut self.file {
            Some(file) => file,
            none => none.insert(claim.next_file()?),
        };
        let bytes = self.writer.bytes();
        while !bytes.is_empty() {
            match file.write(bytes)? {
                0 => return Err(io::ErrorKind::WriteZero.into()),
                written => _ = bytes.drain(..written),
            }
        }
        Ok(())
    }
}
