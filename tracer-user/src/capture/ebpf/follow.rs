//! How the engine learns of new processes, programs and libraries: by holding them, or by looking.

use super::Ebpf;
use super::ptrace::{self, Follower, Stop};
use crate::capture::job::Job;
use crate::capture::procfs::{self, Proc};
use crate::capture::traced::Traced;
use crate::recording::Topic;

impl Ebpf {
    /// Follows our child `pid`, and all that it starts, from its next `exec`.
    pub fn seize(&mut self, pid: u32) -> anyhow::Result<()> {
        ptrace::seize(pid)?;
        self.follower = Some(Follower::new(pid));
        Ok(())
    }

    /// Attaches to running processes and their descendants, and stops none.
    pub fn join(&mut self, job: &mut Job, pids: &[u32]) {
        self.roots = pids.to_vec();
        self.look_for_newcomers(job);
    }

    /// Handles a stop and lets the thread go on. Returns whether job control has stopped it.
    pub(super) fn follow(&mut self, job: &mut Job, thread: u32, status: i32) -> bool {
        let Some(mut stop) = self.follower.as_mut().and_then(|follower| follower.classify(thread, status)) else {
            return true;
        };
        let is_released = !self.roots.is_empty();
        match stop {
            Stop::Forked | Stop::Execed if !is_released => self.begin(job, thread, false),
            Stop::Held => {
                // The probe's event is in the ring by now, and says which process has a new library.
                self.drain(job);
                let held = |pid: &u32| {
                    job.processes
                        .get(pid)
                        .and_then(|traced| traced.counters.as_ref())
                        .map_or(0, |counters| counters.held.get())
                };
                let mut owed: Vec<_> =
                    self.probed.iter_mut().filter(|(pid, probed)| probed.holds_seen < held(pid)).collect();
                owed.sort_by_key(|(pid, _)| **pid != thread);
                match owed.first_mut() {
                    Some((_, probed)) => probed.holds_seen += 1,
                    None if is_released => {}
                    // Urgent data on a socket, and so the job's own.
                    None => stop = Stop::Signalled(libc::WSTOPSIG(status)),
                }
            }
            Stop::Exiting => {
                job.processes.get_mut(&thread).into_iter().for_each(Traced::read_peak_rss);
                self.thread_ends(job, thread);
            }
            _ => {}
        }
        self.follower.iter_mut().for_each(|follower| follower.resume(thread, stop));
        stop == Stop::Suspended
    }

    pub(super) fn libraries_changed(&mut self, job: &mut Job, pid: u32) {
        if self.roots.is_empty() || !has_new_program(job, pid) {
            self.refresh(job, pid, false);
        } else if self.probed.contains_key(&pid) {
            self.begin(job, pid, true);
        }
    }

    pub(super) fn release_if_due(&mut self, job: &mut Job) {
        let is_due =
            job.options.release_after.is_some_and(|after| self.started.elapsed() >= after) && !job.processes.is_empty();
        let Some(follower) = self.follower.as_mut().filter(|follower| is_due && !follower.is_released()) else {
            return;
        };
        job.processes.values().filter_map(|traced| traced.counters.as_ref()).for_each(|counters| counters.holds.set(0));
        follower.release();
        self.roots = job.processes.keys().copied().collect();
        self.roots.iter().for_each(|&pid| job.watch(pid));
    }

    pub(super) fn look_for_newcomers(&mut self, job: &mut Job) {
        if self.roots.is_empty() {
            return;
        }
        self.roots = procfs::family(&self.roots);
        for pid in self.roots.clone() {
            if Proc::of(pid).executable().is_some() && (!job.processes.contains_key(&pid) || has_new_program(job, pid))
            {
                job.watch(pid);
                self.begin(job, pid, true);
            }
        }
        self.roots.retain(|pid| job.processes.contains_key(pid));
    }
}

fn has_new_program(job: &Job, pid: u32) -> bool {
    job.processes.get(&pid).is_some_and(|traced| traced.has_new_program())
}

/// Return probes make a system call of their own since Linux 6.11, and until these releases a filter could kill it.
fn return_probes_meet_seccomp(release: &str) -> bool {
    let mut numbers =
        release.split(|letter: char| !letter.is_ascii_digit()).map(|number| number.parse::<u32>().unwrap_or(0));
    matches!([(); 3].map(|()| numbers.next().unwrap_or(0)), [6, 11, _] | [6, 12, ..14] | [6, 13, ..3])
}

pub(super) fn warn_of_seccomp(job: &mut Job, pid: u32) {
    let at_risk =
        nix::sys::utsname::uname().is_ok_and(|system| return_probes_meet_seccomp(&system.release().to_string_lossy()));
    if let Some(traced) = job
        .processes
        .get_mut(&pid)
        .filter(|traced| at_risk && procfs::field(&traced.process.text("status"), "Seccomp:") == Some("2"))
    {
        let text = "the job runs under a seccomp filter, which on this kernel may kill it at a return probe. \
                    Use --engine preload, or Linux 6.12.14, 6.13.3 or later";
        crate::say(format_args!("warning: {text}"));
        traced.note(Topic::Advice, text.to_owned());
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_kernels_whose_filters_see_return_probes_are_at_risk() {
        let at_risk = ["6.1.0-28-amd64", "6.11.0-9-generic", "6.12.13", "6.12.14", "6.13.2", "6.14.0"]
            .map(super::return_probes_meet_seccomp);
        assert_eq!(at_risk, [false, true, true, false, true, false]);
    }
}
