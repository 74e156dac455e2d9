//! How the engine learns of new processes, programs and libraries: by holding them, or by looking.

use super::Ebpf;
use super::ptrace::{self, Follower, Stop};
use crate::capture::engine::Processes;
use crate::capture::os::procfs::{self, Proc};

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
        let is_released = !self.roots.is_empty();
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
