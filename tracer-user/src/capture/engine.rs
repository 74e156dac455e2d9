//! What the session needs of an engine.

use std::os::fd::RawFd;

use super::job::Job;
use crate::recording::Ending;

pub trait Engine {
    /// Becomes readable when [`Engine::service`] has work that should not wait for the timer.
    fn descriptor(&self) -> RawFd;

    /// Takes the events that have arrived, and answers any process that is waiting.
    fn service(&mut self, job: &mut Job);

    /// Handles a wait status, other than the end, of a child or a tracee. Returns true if it has been stopped by
    /// job control.
    fn stopped(&mut self, job: &mut Job, thread: u32, status: i32) -> bool;

    /// Brings every site's counters up to date, and looks for what no event tells of.
    fn survey(&mut self, job: &mut Job);

    /// Takes the last counters of a process, or forgets a thread.
    fn end(&mut self, job: &mut Job, pid: u32, ending: Ending);
}
