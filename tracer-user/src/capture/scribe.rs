//! The thread that names frames and writes the files, so that no slow disk or large symbol table holds up the job.

use std::fs::File;
use std::io::{self, Write as _};
use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;

use foldhash::{HashMap, HashSet};
use tracer_common::arch::frame_parts;
use xxhash_rust::xxh3::xxh3_64;

use super::object::Object;
use super::privilege::Caller;
use super::symbols::Symbols;
use crate::recording::{self, Claim, Encoder, Identity, Kind, Moment, Note, Record, StackEnd, Topic};

/// While the disk is full, this much is kept for each process in case room is made.
const BACKLOG_BYTES: usize = 16 << 20;

pub struct NewSite {
    pub number: u32,
    pub kind: Kind,
    pub allocator: &'static str,
    pub frames: Vec<u64>,
    pub end: StackEnd,
    pub born: Moment,
}

pub enum Entry {
    Record(Record<'static>),
    Site(NewSite),
}

pub enum Message {
    Object(Arc<Object>),
    /// A program starts, in a new process or in that of the program `replaces`.
    Begin {
        serial: u64,
        replaces: Option<u64>,
        identity: Box<Identity>,
    },
    /// Written at once.
    Entries(u64, Vec<Entry>),
    /// Written with the next entries.
    Later(u64, Record<'static>),
    Finish,
}

pub struct Scribe {
    sender: mpsc::Sender<Message>,
    thread: JoinHandle<Option<io::Error>>,
}

impl Scribe {
    /// Starts the thread, which has only the caller's rights, and claims the directory from it.
    pub fn start(
        caller: Caller,
        claim: impl FnOnce() -> Result<Claim, recording::Error> + Send + 'static,
    ) -> anyhow::Result<Self> {
        let ((sender, messages), (answer, claimed)) = (mpsc::channel(), mpsc::channel::<anyhow::Result<()>>());
        let thread = std::thread::Builder::new().name("scribe".into()).spawn(move || {
            match caller.limit_thread().map_err(Into::into).and_then(|()| Ok(claim()?)) {
                Ok(claim) => {
                    _ = answer.send(Ok(()));
                    Desk { claim, symbols: Symbols::default(), files: HashMap::default(), failure: None }
                        .work(&messages)
                }
                Err(error) => answer.send(Err(error)).ok().and(None),
            }
        })?;
        claimed.recv()??;
        Ok(Self { sender, thread })
    }

    pub fn sender(&self) -> mpsc::Sender<Message> {
        self.sender.clone()
    }

    pub fn send(&self, message: Message) {
        // If the thread has died, `finish` says so.
        _ = self.sender.send(message);
    }

    /// Waits until all is written. Returns the error if something could not be.
    pub fn finish(self) -> Option<io::Error> {
        self.send(Message::Finish);
        self.thread.join().unwrap_or_else(|_| Some(io::Error::other("the thread that writes it failed")))
    }
}

struct Desk {
    claim: Claim,
    symbols: Symbols,
    files: HashMap<u64, Output>,
    failure: Option<io::Error>,
}

/// One process's file.
#[derive(Default)]
struct Output {
    /// `None` until it can be made.
    file: Option<File>,
    encoder: Encoder,
    modules: HashSet<u32>,
    frames: HashMap<u64, u32>,
    ids: HashSet<u64>,
}

impl Desk {
    fn work(mut self, messages: &mpsc::Receiver<Message>) -> Option<io::Error> {
        for message in messages {
            match message {
                Message::Object(object) => self.symbols.add(object),
                Message::Begin { serial, replaces, identity } => {
                    let Output { file, mut encoder, .. } =
                        replaces.and_then(|old| self.files.remove(&old)).unwrap_or_default();
                    encoder.push(&Record::Identity(identity));
                    self.files.insert(serial, Output { file, encoder, ..Output::default() });
                    self.write(serial, Vec::new());
                }
                Message::Entries(serial, entries) => self.write(serial, entries),
                Message::Later(serial, record) => {
                    _ = self.files.get_mut(&serial).map(|output| output.encoder.push(&record))
                }
                Message::Finish => break,
            }
            self.symbols.rest_if_idle();
        }
        // The process is about to end, and freeing the debug information would only delay that.
        std::mem::forget(self.symbols);
        self.failure
    }

    fn write(&mut self, serial: u64, entries: Vec<Entry>) {
        let Some(output) = self.files.get_mut(&serial) else { return };
        let is_last = matches!(entries.last(), Some(Entry::Record(Record::End(_))));
        let sites = entries.iter().filter_map(|entry| if let Entry::Site(site) = entry { Some(site) } else { None });
        self.symbols.prepare(sites.flat_map(|site| site.frames.iter().copied()));
        for entry in entries {
            match entry {
                Entry::Record(record) => output.encoder.push(&record),
                Entry::Site(site) => output.push_site(&site, &self.symbols),
            }
        }
        if let Err(error) = output.write(&mut self.claim) {
            let overflows = output.encoder.bytes().len() > BACKLOG_BYTES;
            if overflows {
                output.encoder.bytes().clear();
                let text = format!("part of the recording could not be written: {error}");
                output.encoder.push(&Record::Note(Note { topic: Topic::Gap, text }));
            }
            if overflows || is_last {
                self.failure = Some(error);
            }
        }
        if is_last {
            self.files.remove(&serial);
        }
    }
}

impl Output {
    fn push_site(&mut self, site: &NewSite, symbols: &Symbols) {
        let mut identity = vec![site.kind as u8];
        let mut frames = Vec::with_capacity(site.frames.len());
        for &frame in &site.frames {
            let (module, offset) = frame_parts(frame);
            let object = symbols.object(module);
            identity.extend(object.map_or(0, |object| object.build).to_le_bytes());
            identity.extend(offset.to_le_bytes());
            if let Some(object) = object.filter(|_| self.modules.insert(module)) {
                self.encoder.push(&Record::Module { number: module, path: object.path.as_str().into() });
            }
            let number = self.frames.len() as u32;
            frames.push(*self.frames.entry(frame).or_insert_with(|| {
                self.encoder.push(&Record::Frame { number, module, offset, symbols: symbols.of(frame) });
                number
            }));
        }
        let mut id = xxh3_64(&identity);
        // One call through a pointer can reach two of the allocator's functions.
        while !self.ids.insert(id) {
            identity.extend(site.allocator.bytes().chain([0]));
            id = xxh3_64(&identity);
        }
        let NewSite { number, kind, allocator, end, born, .. } = *site;
        self.encoder.push(&Record::Site { number, id, kind, allocator: allocator.into(), frames, end, born });
    }

    fn write(&mut self, claim: &mut Claim) -> io::Result<()> {
        let file = match &mut self.file {
            Some(file) => file,
            none => none.insert(claim.next_file()?),
        };
        let bytes = self.encoder.bytes();
        while !bytes.is_empty() {
            match file.write(bytes)? {
                0 => return Err(io::ErrorKind::WriteZero.into()),
                written => _ = bytes.drain(..written),
            }
        }
        Ok(())
    }
}
