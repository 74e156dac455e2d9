//! The tracer's loop: serve the engine, keep the clocks, write the recording, and notice the end.

use std::io;
use std::os::fd::RawFd;
use std::sync::Arc;
use std::task::Poll;
use std::time::{Duration, Instant};

use rustix::process::{WaitOptions, wait};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;

use super::sampler::Sampler;
use super::scanner::Scanner;
use super::signals::{Inbox, Relay};
use super::slowdown::SlowdownWatch;
use super::table::ProcessTable;
use crate::capture::engine::{Engine, NoEngine, Processes as _};
use crate::capture::os::exits;
use crate::capture::room::{Room, Use};
use crate::model::Ending;

/// The recording is at most this far behind the job, and the time that writing takes.
const FLUSH_EVERY: Duration = Duration::from_secs(1);
/// The first flushes come sooner, so that symbols are read while the job starts and not after it has ended.
const FIRST_FLUSH: Duration = Duration::from_millis(125);
/// After the command has ended, its children have this long to end too.
const LINGER: Duration = Duration::from_secs(1);

/// What ends a session.
pub enum Until {
    /// The end of our child, to which signals are passed on.
    Exit { child: u32, relay: Relay },
    /// A signal, this time, or the end of all processes.
    Interrupted(Option<Instant>),
}

pub struct Session {
    pub engine: Box<dyn Engine>,
    pub processes: ProcessTable,
    pub sampler: Sampler,
    pub scanner: Scanner,
    pub slowdown: SlowdownWatch,
    pub room: Arc<Room>,
    pub inbox: Inbox,
    pub until: Until,
}

#[derive(Default)]
struct ChildState {
    ending: Option<Ending>,
    is_stopped: bool,
}

async fn any_readable(descriptors: &[AsyncFd<RawFd>]) {
    let poll = |context: &mut std::task::Context<'_>| {
        let mut outcome = Poll::Pending;
        for descriptor in descriptors {
            if let Poll::Ready(ready) = descriptor.poll_read_ready(context) {
                ready.into_iter().for_each(|mut ready| ready.clear_ready());
                outcome = Poll::Ready(());
            }
        }
        outcome
    };
    std::future::poll_fn(poll).await;
}

impl Session {
    /// Returns how the child ended, if there is one.
    pub fn run(&mut self) -> io::Result<Option<Ending>> {
        let ending = tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(self.serve())?;
        let pids = self.processes.pids();
        self.scanner.leave(&mut *self.engine, &mut self.processes, &pids);
        self.reap(&mut ChildState::default());
        self.processes.pids().into_iter().for_each(|pid| self.end(pid, Ending::Left));
        self.engine.leave(&mut self.processes);
        Ok(ending)
    }

    fn end(&mut self, pid: u32, ending: Ending) {
        self.engine.end(&mut self.processes, pid, ending);
        self.processes.end(pid, ending);
    }

    /// Gives back all the memory that it can. Threads that wait for memory go on when the engine is dropped, so that then comes last.
    fn stop_counting(&mut self) {
        let engine = Some(std::mem::replace(&mut self.engine, Box::new(NoEngine)));
        let engine = engine.filter(|engine| engine.has_threads_waiting_for_memory());
        self.processes.stop_counting();
        if engine.is_some() {
            self.scanner.wait_for_its_memory(&mut *self.engine, &mut self.processes);
        }
    }

    async fn serve(&mut self) -> io::Result<Option<Ending>> {
        // SAFETY: the descriptors belong to parts of `self`, which keep them open for as long as they are watched.
        let watch = |descriptor| unsafe { AsyncFd::register_with_interest(descriptor, Interest::READABLE) };
        let own = [
            self.inbox.descriptor(),
            self.processes.exits.descriptor(),
            self.scanner.descriptor(),
            self.room.descriptor(),
        ];
        let mut watched = own.into_iter().chain(self.engine.descriptors()).map(watch).collect::<Result<Vec<_>, _>>()?;
        let mut is_counting = true;
        let (started, mut child) = (Instant::now(), ChildState::default());
        let (mut next_tick, mut next_flush) = (started, started + FIRST_FLUSH);
        let mut deadline = if let Until::Interrupted(deadline) = self.until { deadline } else { None };
        loop {
            while let Some(signal) = self.inbox.next() {
                match &mut self.until {
                    Until::Exit { relay, .. } => relay.received(signal),
                    Until::Interrupted(_) => deadline = Some(started),
                }
            }
            if is_counting && self.room.is_short_for(Use::Counting) {
                is_counting = false;
                watched.truncate(own.len());
                self.stop_counting();
            }
            let has_more = self.reap(&mut child);
            self.engine.service(&mut self.processes);
            let is_scanning = self.scanner.step(&mut *self.engine, &mut self.processes);

            let now = Instant::now();
            if child.ending.is_some() {
                deadline.get_or_insert(now + LINGER);
            }
            let may_end = child.ending.is_some() || matches!(self.until, Until::Interrupted(_));
            let is_over = || self.processes.is_empty() && !self.engine.expects_newcomers();
            if may_end && (is_over() || deadline.is_some_and(|deadline| deadline <= now)) {
                return Ok(child.ending);
            }
            if now >= next_tick || self.processes.has_newcomer {
                next_tick = now + self.processes.tick(now);
                self.processes.sample_memory(&self.sampler, now);
            }
            self.slowdown.look(&mut self.processes);
            if now >= next_flush {
                self.processes.begin_survey();
                self.engine.survey(&mut self.processes);
                self.processes.flush();
                self.slowdown.after_survey(&mut self.processes, now);
                next_flush = Instant::now() + (now - started).min(FLUSH_EVERY);
            }
            let next_signal = match &mut self.until {
                Until::Exit { child: pid, relay } if child.ending.is_none() => relay.pass_on(*pid, child.is_stopped),
                _ => None,
            };
            if !has_more && !is_scanning {
                let wake =
                    [next_signal, deadline, self.processes.exits.next_poll(), self.scanner.next_step(&self.processes)];
                let wake = wake.into_iter().flatten().fold(next_tick.min(next_flush), Instant::min);
                _ = tokio::time::timeout_at(wake.into(), any_readable(&watched)).await;
            }
        }
    }

    /// Handles processes that have stopped or ended. Returns true if more are waiting: a job that never stops
    /// forking must not starve the clocks.
    fn reap(&mut self, state: &mut ChildState) -> bool {
        const BATCH: usize = 16;
        let child = if let Until::Exit { child, .. } = self.until { child } else { 0 };
        while let Some((pid, ending)) = self.processes.exits.next_ended() {
            if pid != child {
                self.end(pid, ending);
            }
        }
        let of_any_thread = WaitOptions::NOHANG
            | WaitOptions::UNTRACED
            | WaitOptions::CONTINUED
            | WaitOptions::from_bits_retain(libc::__WALL as u32);
        for _ in 0..BATCH {
            let Ok(Some((pid, status))) = wait(of_any_thread) else { return false };
            let (pid, status) = (pid.as_raw_pid() as u32, status.as_raw());
            if libc::WIFEXITED(status) || libc::WIFSIGNALED(status) {
                self.end(pid, exits::ending(status));
                state.ending = state.ending.or((pid == child).then(|| exits::ending(status)));
            } else if pid == child {
                // The stops that an old kernel's eBPF needs have an event in the upper half.
                state.is_stopped = libc::WIFSTOPPED(status) && status >> 16 == 0;
            }
        }
        true
    }
}
