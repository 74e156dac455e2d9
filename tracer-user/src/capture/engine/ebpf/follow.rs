//! How the engine learns of new processes, programs and libraries: from threads that wait for it, or by looking.

use anyhow::Result;
use tracer_common::pause::Point;
use tracer_common::waiting::Reason;

use super::Ebpf;
use super::doorman::Waiter;
use crate::capture::engine::{Pause, Processes};
use crate::capture::os::procfs::{self, Proc};
use crate::model::{Note, Topic};

/// Why a thread may not have waited.
const WHY_UNHELD: &str = "leakrank was stopped, or could not hold it. Use --engine preload";

impl Ebpf {
    /// Follows our child `pid`, and all that it starts, from its next `exec`.
    pub fn follow(&self, pid: u32) -> Result<()> {
        self.births.as_ref().map_or(Ok(()), |births| births.follow(pid))
    }

    /// Attaches to running processes and their descendants, and holds none.
    pub fn join(&mut self, processes: &mut dyn Processes, pids: &[u32]) {
        self.roots = pids.to_vec();
        self.look_for_newcomers(processes);
    }

    /// Does what each thread waits for, and lets it go on unless it waits for a scan.
    pub(super) fn serve_waiters(&mut self, processes: &mut dyn Processes) {
        for waiter in self.doormen.take_waiters() {
            // All that it sent before it began to wait is in the ring by now.
            self.drain(processes);
            let pid = self.pid_of_tag.get(&waiter.ledger).copied();
            match (waiter.reason, pid) {
                (Reason::Newborn, _) => self.receive_newborn(processes, waiter),
                (Reason::Libraries, Some(pid)) => {
                    let needed = self.refresh(processes, pid, false);
                    if !self.doormen.release(waiter) {
                        let gap = |path| format!("{path} ran before it had its probes: {WHY_UNHELD}");
                        needed.into_iter().for_each(|path| processes.note(pid, Topic::Gap, gap(path)));
                    }
                }
                (Reason::Pause(point), Some(pid)) => self.receive_pause(processes, Pause { pid, point }, waiter),
                _ => {
                    pid.and_then(|pid| self.probed.get(&pid)).inspect(|probed| probed.counters.is_ahead.set(0));
                    self.doormen.release(waiter);
                }
            }
        }
        self.doormen.review_priority();
    }

    fn receive_newborn(&mut self, processes: &mut dyn Processes, waiter: Waiter) {
        let pid = waiter.thread;
        let program = Proc::of(pid).executable();
        if program.is_some() {
            processes.watch(pid);
            self.begin(processes, pid, self.births.is_none());
        }
        if !self.doormen.release(waiter) {
            match program {
                Some(program) if self.probed.contains_key(&pid) => {
                    processes.note(pid, Topic::Gap, format!("{program} ran before it had its probes: {WHY_UNHELD}"));
                }
                Some(_) => {}
                None => processes
                    .note_on_job(Note { topic: Topic::Gap, text: format!("a process ran untraced: {WHY_UNHELD}") }),
            }
        }
    }

    fn receive_pause(&mut self, processes: &mut dyn Processes, pause: Pause, waiter: Waiter) {
        // With the older kind of link, a child that shares its parent's memory meets its probes. Its end is not the parent's.
        let own = self.probed.get_mut(&pause.pid).filter(|probed| probed.proc.thread(waiter.thread).exists());
        let Some(probed) = own else {
            self.doormen.release(waiter);
            return;
        };
        if pause.point == Point::End {
            probed.has_reached_its_end = true;
            processes.read_peak_rss(pause.pid);
        }
        self.paused.push((pause, waiter));
    }

    /// Lets go of the threads whose pause is one of those.
    pub(super) fn end_pauses(&mut self, is_over: impl Fn(Pause) -> bool) {
        for (_, waiter) in self.paused.extract_if(.., |(pause, _)| is_over(*pause)) {
            self.doormen.release(waiter);
        }
        self.doormen.review_priority();
    }

    /// For a process whose threads do not wait.
    pub(super) fn libraries_changed(&mut self, processes: &mut dyn Processes, pid: u32) {
        if self.probed.get(&pid).is_none_or(|probed| probed.is_closing) {
            return;
        }
        // Its loader's first word is also the first that is heard of an `exec`.
        if processes.has_new_program(pid) {
            self.begin(processes, pid, true);
        } else {
            self.refresh(processes, pid, false);
        }
    }

    pub(super) fn release_if_due(&mut self, processes: &mut dyn Processes) {
        let is_due = self.release_after.is_some_and(|after| self.started.elapsed() >= after);
        if is_due && !self.doormen.has_queue() && !processes.pids().is_empty() && self.births.take().is_some() {
            self.roots = processes.pids();
            self.probed.values().for_each(|probed| probed.counters.holds.set(0));
        }
    }

    pub(super) fn look_for_newcomers(&mut self, processes: &mut dyn Processes) {
        if self.tables.control.tickets.missed.get() != 0 {
            let text = "the kernel did not hold a new process, which may have run untraced".to_owned();
            processes.note_on_job(Note { topic: Topic::Gap, text });
        }
        if self.roots.is_empty() {
            return;
        }
        self.roots = procfs::family(&self.roots);
        for pid in self.roots.clone() {
            if Proc::of(pid).executable().is_some()
                && (processes.executable(pid).is_none() || processes.has_new_program(pid))
            {
                processes.watch(pid);
                self.begin(processes, pid, true);
            }
        }
        self.roots.retain(|&pid| processes.executable(pid).is_some());
    }
}
