//! The open files of a recording, and what happens when the disk refuses them.

use std::fs::File;
use std::io::{self, Write as _};
use std::time::Instant;

use foldhash::HashMap;

use crate::capture::arch::Code;
use crate::capture::arch::loops::can_repeat;
use crate::capture::objects::Symbols;
use crate::capture::python::{NamedFrame, Names};
use crate::capture::scan::Snapshot;
use crate::recording::{Address, Claim, Header, Identity, NewSite, Note, Scan, Topic, Update, Writer};

/// While the disk is full, this much is kept for each process in case room is made.
const BACKLOG_BYTES: usize = 16 << 20;

/// The code of a watched site is looked at once it has allocated so often, which a loop that can be judged does.
const RECURS: u64 = 5;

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
}

pub struct Files {
    pub symbols: Symbols,
    claim: Claim,
    open: HashMap<ProgramId, OpenFile>,
    failure: Option<io::Error>,
}

#[derive(Default)]
struct OpenFile {
    /// `None` until it can be made.
    file: Option<File>,
    writer: Writer,
    python: Names,
}

impl Files {
    pub fn new(claim: Claim) -> Self {
        Self { symbols: Symbols::default(), claim, open: HashMap::default(), failure: None }
    }

    pub fn begin(&mut self, program: ProgramId, replaces: Option<ProgramId>, header: Header, identity: Identity) {
        let mut open = replaces.and_then(|old| self.open.remove(&old)).unwrap_or_default();
        open.writer.begin(header, identity);
        open.python = Names::default();
        self.open.insert(program, open);
        self.write(program, Vec::new());
    }

    pub fn queue(&mut self, program: ProgramId, update: Update) {
        if let Some(open) = self.open.get_mut(&program) {
            open.writer.update(update);
        }
    }

    pub fn write(&mut self, program: ProgramId, news: Vec<News>) {
        let Some(open) = self.open.get_mut(&program) else { return };
        let is_last = matches!(news.last(), Some(News::Update(Update::End(_))));
        let frames = news.iter().flat_map(|news| match news {
            News::Site(site) => site.frames.as_slice(),
            News::PythonFrame(_) | News::Scan(..) | News::Update(_) => &[],
        });
        self.symbols.prepare(frames.copied().filter(|&frame| !Names::is_python(frame)));
        for news in news {
            match news {
                News::Site(site) => open.writer.add_site(&site, &open.python.beside(&self.symbols)),
                News::PythonFrame(frame) => open.python.add(frame),
                News::Scan(scan, snapshot) => {
                    let started = Instant::now();
                    let sites = snapshot.search(&mut self.symbols);
                    let scan = Scan { search_micros: started.elapsed().as_micros() as u64, ..scan };
                    open.writer.update(Update::Scan { scan, sites });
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
        if let Err(error) = open.write(&mut self.claim) {
            let overflows = open.writer.bytes().len() > BACKLOG_BYTES;
            if overflows {
                open.writer.discard();
                let text = format!("part of the recording could not be written: {error}");
                open.writer.update(Update::Note(Note { topic: Topic::Gap, text }));
            }
            if overflows || is_last {
                self.failure = Some(error);
            }
        }
        if is_last {
            self.open.remove(&program);
        }
    }

    /// Returns the error if something could not be written.
    pub fn finish(self) -> Option<io::Error> {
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
    can_repeat(Code::of(object, range.start, range.end - range.start), u64::from(address.offset) + 1)
}

impl OpenFile {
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
