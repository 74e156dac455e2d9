//! The two engines, and all that passes between one and the session.

pub mod ebpf;
pub mod preload;

use std::os::fd::RawFd;

use tracer_common::events::Message;
use tracer_common::pause::Point;
use tracer_common::tally::Tally;

use super::process::LibraryChanges;
use super::scan::{Counters, Source};
use crate::model::{Ending, Note, Topic, Track};

/// A thread that waits for its process to be scanned.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Pause {
    pub pid: u32,
    pub point: Point,
}

/// What the session needs of an engine.
pub trait Engine {
    /// What it tracks beside the heap without being asked.
    fn default_tracks(&self) -> &'static [Track];

    /// One becomes readable when [`Engine::service`] has work that should not wait for the timer.
    fn descriptors(&self) -> Vec<RawFd>;

    /// Takes the events that have arrived, and answers any process that is waiting.
    fn service(&mut self, processes: &mut dyn Processes);

    /// Hands over the tallies that may have changed, and looks for what no event tells of.
    fn survey(&mut self, processes: &mut dyn Processes);

    /// Whether threads wait until the tracer has given its memory back.
    fn has_threads_waiting_for_memory(&self) -> bool {
        false
    }

    /// Whether a process that has not begun is known to be on its way.
    fn expects_newcomers(&self) -> bool;

    /// The session is over, and all processes have ended.
    fn leave(&mut self, processes: &mut dyn Processes);

    /// Each stays among these until it is resumed, or its thread gives up.
    fn pauses(&self) -> Vec<Pause>;

    fn resume(&mut self, pause: Pause);

    /// What a scan reads a process's ledger through. `None` if it has none.
    fn source(&self, pid: u32) -> Option<Box<dyn Source>>;

    /// Hands over the last tallies of a process.
    fn end(&mut self, processes: &mut dyn Processes, pid: u32, ending: Ending);
}

/// Takes the place of an engine whose memory has had to be given back.
pub struct NoEngine;

impl Engine for NoEngine {
    fn default_tracks(&self) -> &'static [Track] {
        &[]
    }

    fn descriptors(&self) -> Vec<RawFd> {
        Vec::new()
    }

    fn service(&mut self, _: &mut dyn Processes) {}

    fn survey(&mut self, _: &mut dyn Processes) {}

    fn expects_newcomers(&self) -> bool {
        false
    }

    fn leave(&mut self, _: &mut dyn Processes) {}

    fn pauses(&self) -> Vec<Pause> {
        Vec::new()
    }

    fn resume(&mut self, _: Pause) {}

    fn source(&self, _: u32) -> Option<Box<dyn Source>> {
        None
    }

    fn end(&mut self, _: &mut dyn Processes, _: u32, _: Ending) {}
}

/// What an engine may ask of the session, and tell it. Whatever is said of a pid that has not begun is dropped.
pub trait Processes {
    /// Starts on the program that `pid` now runs, in place of any before it. `open` makes its ledger, or says why it
    /// cannot, and is not called for a launcher. Returns whether there is a ledger.
    fn begin(&mut self, pid: u32, attached: bool, open: &mut dyn FnMut() -> Result<Counters, String>) -> bool;

    /// Those that have begun and not ended.
    fn pids(&self) -> Vec<u32>;

    /// `None` if it has not begun.
    fn executable(&self, pid: u32) -> Option<&str>;

    /// Whether it has replaced the program that was begun with another.
    fn has_new_program(&self, pid: u32) -> bool;

    /// Asks for [`Engine::end`] to be called for a process whose end no wait status will tell of.
    fn watch(&mut self, pid: u32);

    /// What it has loaded and unloaded since the last look. `own_code` is an address in a library of the engine's own,
    /// in which nothing is to be traced. `None` if it has no ledger.
    fn look_at_libraries(&mut self, pid: u32, own_code: Option<u64>) -> Option<LibraryChanges>;

    /// It may have called `MPI_Init` before it was traced.
    fn assume_in_mpi(&mut self, pid: u32);

    fn deliver(&mut self, pid: u32, message: Message);

    /// Must come before the last tallies of a program are handed over.
    fn begin_last_survey(&mut self, pid: u32);

    fn take_tally(&mut self, pid: u32, site: u64, tally: &Tally);

    /// It is about to lose its memory, and with it the kernel's record of how much that was.
    fn read_peak_rss(&mut self, pid: u32);

    fn note(&mut self, pid: u32, topic: Topic, text: String);

    /// For what concerns a process that has no file.
    fn note_on_job(&mut self, note: Note);
}
