//! The two engines, and all that passes between one and the session.

pub mod ebpf;
pub mod preload;

use std::os::fd::RawFd;

use tracer_common::events::Message;
use tracer_common::pause::Point;
use tracer_common::tally::Tally;

use super::process::{Counters, LibraryChanges};
use super::scan::{self, Deadline, Memory, Paused};
use crate::recording::{Ending, Note, Skipped, Topic, Track};

/// A thread that waits for its process to be scanned.
#[derive(Clone, Copy)]
pub struct Pause {
    pub pid: u32,
    pub point: Point,
    pub thread: Paused,
}

/// What the session needs of an engine.
pub trait Engine {
    /// What it tracks beside the heap without being asked.
    fn default_tracks(&self) -> &'static [Track];

    /// Becomes readable when [`Engine::service`] has work that should not wait for the timer.
    fn descriptor(&self) -> RawFd;

    /// Takes the events that have arrived, and answers any process that is waiting.
    fn service(&mut self, processes: &mut dyn Processes);

    /// Handles a wait status, other than the end, of a child or a tracee. Returns true if it has been stopped by
    /// job control.
    fn stopped(&mut self, processes: &mut dyn Processes, thread: u32, status: i32) -> bool;

    /// Hands over the tallies that may have changed, and looks for what no event tells of.
    fn survey(&mut self, processes: &mut dyn Processes);

    /// Whether a process that has not begun is known to be on its way.
    fn expects_newcomers(&self) -> bool;

    /// The session is over, and all processes have ended.
    fn leave(&mut self, processes: &mut dyn Processes);

    /// The same one until it is resumed.
    fn pause(&self) -> Option<Pause>;

    fn resume(&mut self, pid: u32);

    /// The live blocks of a process whose threads are all stopped. `number` gives a site's number in the file by its key.
    fn blocks(
        &self,
        pid: u32,
        memory: &Memory,
        deadline: Deadline,
        number: &mut dyn FnMut(u64) -> u32,
    ) -> Result<scan::Ledger, Skipped>;

    /// Hands over the last tallies of a process, or forgets a thread.
    fn end(&mut self, processes: &mut dyn Processes, pid: u32, ending: Ending);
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

    /// Whether it may be asked to pause for a scan.
    fn allow_pauses(&mut self, pid: u32, is_allowed: bool);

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
