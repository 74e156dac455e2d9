//! How the engine learns of new processes, programs and libraries: by holding them, or by looking.

use nix::unistd::Pid;
use tracer_common::kernel::HOLD_SIGNAL;
use tracer_common::pause::Point;

use super::ptrace::{self, Follower, Stop};
use super::{Ebpf, Probed};
use crate::capture::arch::registers::undo_interruption;
use crate::capture::engine::{Pause, Processes};
use crate::capture::os::procfs::{self, Proc};
use crate::capture::scan::Paused;
use crate::recording::Topic;

impl Ebpf {
    /// Follows our child `pid`, and all that it starts, from its next `exec`.
    pub fn seize(&mut self, pid: u32) -> anyhow::Result<()> {
        ptrace::seize(pid)?;
        self.follower = Some(Follower::new(pid));
        Ok(())
    }

    /// Attaches to running processes and their descendants, and stops none.
    pub fn join(&mut self, processes: &mut dyn Processes, pids: &[u32]) {
        self.roots = pids.to_vec();
        self.look_for_newcomers(processes);
    }

    /// Handles a stop and lets the thread go on. Returns whether job control has stopped it.
    pub(super) fn follow(&mut self, processes: &mut dyn Processes, thread: u32, status: i32) -> bool {
        let Some(mut stop) = self.follower.as_mut().and_then(|follower| follower.classify(thread, status)) else {
            return true;
        };
        let is_released = self.follower.as_ref().is_some_and(Follower::is_released);
        match stop {
            Stop::Forked | Stop::Execed if !is_released => self.begin(processes, thread, false),
            Stop::Held => {
                // The probe's event is in the ring by now, and says which process has a new library.
                self.drain(processes);
                let mut owed: Vec<_> = self
                    .probed
                    .iter_mut()
                    .filter(|(_, probed)| probed.holds_seen < probed.counters.held.get())
                    .collect();
                owed.sort_by_key(|(pid, _)| **pid != thread);
                match owed.first_mut() {
                    Some((_, probed)) => probed.holds_seen += 1,
                    None if is_released => {}
                    // Urgent data on a socket, and so the job's own.
                    None => stop = Stop::Signalled(libc::WSTOPSIG(status)),
                }
                if stop == Stop::Held {
                    // A signal that was blocked can arrive in a wait that unblocks it.
                    undo_interruption(Pid::from_raw(thread as i32));
                    if self.keeps_for_a_scan(thread) {
                        return false;
                    }
                }
            }
            Stop::Exiting => {
                processes.read_peak_rss(thread);
                self.thread_ends(processes, thread);
            }
            _ => {}
        }
        self.follower.iter_mut().for_each(|follower| follower.resume(thread, stop));
        stop == Stop::Suspended
    }

    /// Whether a thread that has been held is to stay so until its process has been scanned.
    fn keeps_for_a_scan(&mut self, thread: u32) -> bool {
        let has_thread = |probed: &Probed| probed.proc.path(&format!("task/{thread}")).exists();
        let pause = self.probed.iter().find_map(|(&pid, probed)| {
            let point = probed.counters.pauses.waiting().filter(|_| has_thread(probed))?;
            probed.counters.pauses.reached.set(0);
            Some(Pause { pid, point, thread: Paused::AtProbe(thread) })
        });
        // A child that shares its parent's memory meets its probes, and its end is not the parent's.
        if pause.is_none()
            && !self.probed.contains_key(&thread)
            && let Some(parent) = Proc::of(thread).parent().and_then(|(pid, _)| self.probed.get(&pid))
            && parent.counters.pauses.waiting() == Some(Point::End)
            && parent.counters.closed.get() == 0
        {
            parent.counters.pauses.reached.set(0);
            parent.counters.pauses.at_end.set(1);
        }
        self.pauses.extend(pause);
        pause.is_some()
    }

    /// Lets go of the first thread that waits for a scan of `pid`.
    pub(super) fn end_pause(&mut self, pid: u32) {
        let pause = self.pauses.extract_if(.., |pause| pause.pid == pid).next();
        if let (Some(Pause { thread: Paused::AtProbe(thread), .. }), Some(follower)) = (pause, &mut self.follower) {
            follower.resume(thread, Stop::Held);
        }
    }

    /// A job that has blocked the signal by which a thread pauses is scanned by time instead.
    pub(super) fn review_pauses(&self, processes: &mut dyn Processes) {
        for (&pid, probed) in &self.probed {
            processes.allow_pauses(pid, !probed.proc.blocks(HOLD_SIGNAL));
        }
    }

    pub(super) fn libraries_changed(&mut self, processes: &mut dyn Processes, pid: u32) {
        if self.probed.get(&pid).is_none_or(|probed| probed.is_closing) {
            return;
        }
        // Where nothing holds the process, its loader's first word is also the first that is heard of an `exec`.
        if !self.roots.is_empty() && processes.has_new_program(pid) {
            self.begin(processes, pid, true);
        } else {
            self.refresh(processes, pid, false);
        }
    }

    /// A process can have only one ptracer, and a sanitizer wants to be its own.
    pub(super) fn release_for_sanitizer(&mut self, processes: &mut dyn Processes, pid: u32) {
        let (Some(follower), Some(probed)) = (&mut self.follower, self.probed.get(&pid)) else { return };
        probed.counters.holds.set(0);
        follower.release_process(&probed.proc);
        processes.watch(pid);
        let text = "the program's sanitizer needs ptrace for itself, so a child that lives for less than a second can be missed. \
                    --engine preload has no such limit";
        processes.note(pid, Topic::Advice, text.to_owned());
        if !self.roots.contains(&pid) {
            self.roots.push(pid);
        }
    }

    pub(super) fn release_if_due(&mut self, processes: &mut dyn Processes) {
        let is_due = self.release_after.is_some_and(|after| self.started.elapsed() >= after);
        let Some(follower) = self.follower.as_mut().filter(|follower| is_due && !follower.is_released()) else {
            return;
        };
        self.roots = processes.pids();
        if self.roots.is_empty() {
            return;
        }
        self.probed.values().for_each(|probed| probed.counters.holds.set(0));
        self.roots.iter().for_each(|&pid| processes.allow_pauses(pid, false));
        follower.release();
        self.roots.iter().for_each(|&pid| processes.watch(pid));
    }

    pub(super) fn look_for_newcomers(&mut self, processes: &mut dyn Processes) {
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
