//! Processes whose main thread has ended before the others.
//!
//! The kernel ties probes to the main thread. Before Linux 6.6 it removes them as that ends. Later kernels keep them
//! only until any tracer next detaches from the same code, in whichever process. They cannot be put back, so the
//! recording has to say when they have gone.

use std::fs::File;

use super::{Ebpf, ptrace};
use crate::capture::job::Job;
use crate::recording::Topic;

impl Ebpf {
    /// Handles a thread that is stopped at its end, and may be the last chance to read its process's memory.
    pub(super) fn thread_ends(&mut self, job: &mut Job, thread: u32) {
        if let Some((traced, probed)) = job.processes.get_mut(&thread).zip(self.probed.get_mut(&thread))
            && traced.process.stat(20).is_some_and(|threads| threads > 1)
            && ptrace::leaves_threads_behind(&traced.process)
        {
            probed.is_headless = true;
            if !self.linker.multi {
                let text = "the main thread ended before the others, and kernels before 6.6 then remove the probes";
                traced.note(Topic::Gap, text.to_owned());
            }
        }
        self.check_headless(job);
    }

    /// Finds such processes where ptrace does not tell of them.
    pub(super) fn look_for_headless(&mut self, job: &mut Job) {
        if !self.roots.is_empty() {
            for (pid, probed) in &mut self.probed {
                probed.is_headless |= job.processes.get(pid).is_some_and(|traced| traced.process.is_headless());
            }
        }
        self.check_headless(job);
    }

    fn check_headless(&self, job: &mut Job) {
        for (pid, probed) in self.probed.iter().filter(|(_, probed)| probed.is_headless && self.linker.multi) {
            if let Some(traced) = job.processes.get_mut(pid)
                && let Ok(memory) = File::open(traced.process.living().path("mem"))
                && probed.attached.values().any(|attached| attached.has_lost_a_probe(&memory))
            {
                let text = "the main thread ended before the others, and the kernel then removed the probes. Use --engine preload";
                traced.note(Topic::Gap, text.to_owned());
            }
        }
    }
}
