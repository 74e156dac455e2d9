//! The thread that names frames and writes the files, so that no slow disk or large symbol table holds up the job.

mod feed;
mod files;

use std::io;
use std::path::PathBuf;
use std::sync::{Arc, mpsc};
use std::thread::JoinHandle;
use std::time::Duration;

pub use self::feed::Feed;
use self::files::Files;
pub use self::files::{News, ProgramId};
use super::launch::privilege::Caller;
use super::objects::Object;
use super::room::Room;
use crate::model::{Header, Identity, Note};
use crate::recording::{self, Claim, Update};

/// While debug information is in memory, this is how often it is asked whether that has to go.
const REST_CHECK_EVERY: Duration = Duration::from_millis(10);

enum Message {
    Object(Arc<Object>),
    ForgetObject(u32),
    NoteOnJob(Note),
    Begin {
        program: ProgramId,
        replaces: Option<ProgramId>,
        header: Header,
        identity: Box<Identity>,
    },
    /// Unless it is to be written at once, it waits for the next that is.
    News {
        program: ProgramId,
        news: Vec<News>,
        at_once: bool,
        done: mpsc::Sender<()>,
    },
    Queue(ProgramId, Update),
    Finish,
}

/// Hands work to the thread. If that has died, [`WriterThread::finish`] says so.
#[derive(Clone)]
pub struct Outbox(mpsc::Sender<Message>);

impl Outbox {
    /// Makes an object known, before any site that has frames in it.
    pub fn add_object(&self, object: Arc<Object>) {
        _ = self.0.send(Message::Object(object));
    }

    /// Closes an object, after the last site that has frames in it.
    pub fn forget_object(&self, number: u32) {
        _ = self.0.send(Message::ForgetObject(number));
    }

    /// Writes a note that belongs to no process that has a file.
    pub fn note_on_job(&self, note: Note) {
        _ = self.0.send(Message::NoteOnJob(note));
    }

    /// A program starts, in a new process or in that of the program `replaces`.
    pub fn begin(&self, program: ProgramId, replaces: Option<ProgramId>, header: Header, identity: Identity) {
        _ = self.0.send(Message::Begin { program, replaces, header, identity: Box::new(identity) });
    }

    pub fn feed(&self, program: ProgramId) -> Feed {
        Feed::new(self.clone(), program)
    }

    /// Leaves `update` to be written with the next news.
    pub fn queue(&self, program: ProgramId, update: Update) {
        _ = self.0.send(Message::Queue(program, update));
    }
}

pub struct WriterThread {
    pub outbox: Outbox,
    /// The one that it has claimed.
    pub directory: PathBuf,
    thread: JoinHandle<Option<io::Error>>,
}

impl WriterThread {
    /// Starts the thread, which has only the caller's rights, and claims the directory from it.
    pub fn start(
        caller: Caller,
        room: Arc<Room>,
        claim: impl FnOnce() -> Result<Claim, recording::Error> + Send + 'static,
    ) -> anyhow::Result<Self> {
        let (sender, messages) = mpsc::channel();
        let (answer, claimed) = mpsc::channel::<anyhow::Result<PathBuf>>();
        let thread = std::thread::Builder::new().name("writer".into()).spawn(move || {
            match caller.limit_thread().map_err(Into::into).and_then(|()| Ok(claim()?)) {
                Ok(claim) => {
                    _ = answer.send(Ok(claim.directory.clone()));
                    serve(Files::new(claim, room), &messages)
                }
                Err(error) => {
                    _ = answer.send(Err(error));
                    None
                }
            }
        })?;
        Ok(Self { outbox: Outbox(sender), directory: claimed.recv()??, thread })
    }

    /// Waits until all is written. Returns the error if something could not be.
    pub fn finish(self) -> Option<io::Error> {
        _ = self.outbox.0.send(Message::Finish);
        self.thread.join().unwrap_or_else(|_| Some(io::Error::other("the thread that writes it failed")))
    }
}

fn serve(mut files: Files, messages: &mpsc::Receiver<Message>) -> Option<io::Error> {
    loop {
        files.symbols.rest_if_due();
        let patience = if files.symbols.is_resting() { Duration::MAX } else { REST_CHECK_EVERY };
        let message = match messages.recv_timeout(patience) {
            Ok(message) => message,
            Err(mpsc::RecvTimeoutError::Timeout) => continue,
            Err(mpsc::RecvTimeoutError::Disconnected) => break,
        };
        match message {
            Message::Object(object) => files.symbols.add(object),
            Message::Begin { program, replaces, header, identity } => files.begin(program, replaces, header, *identity),
            Message::News { program, news, at_once, done } => {
                files.add(program, news);
                if at_once {
                    files.write(program);
                }
                _ = done.send(());
            }
            Message::Queue(program, update) => files.queue(program, update),
            Message::ForgetObject(number) => files.symbols.forget(number),
            Message::NoteOnJob(note) => files.note_on_job(note),
            Message::Finish => break,
        }
    }
    files.finish()
}
