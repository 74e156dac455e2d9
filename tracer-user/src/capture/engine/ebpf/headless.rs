//! Processes whose main thread has ended before the others.
//!
//! The kernel ties probes to the main thread. Before Linux 6.6 it removes them as that ends. Later kernels keep them
//! only until any tracer next detaches from the same code, in whichever process. They cannot be put back, so the
//! recording has to say when they have gone.

use std::fs::File;

use super::{Ebpf, ptrace};
use crate::capture::engine::Processes;
use crate::capture::os::procfs::Stat;
use crate::recording::Topic;

impl Ebpf {
    /// Handles a thread that is stopped at its end, and may be the last chance to read its process's memory.
    pub(super) fn thread_ends(&mut self, processes: &mut dyn Processes, thread: u32) {
        if let Some(probed) = self.probed.get_mut(&thread)
            && probed.proc.stat(Stat::Threads).is_some_and(|threads| threads > 1)
            && ptrace::leaves_threads_behind(&probed.proc)
        {
            probed.is_headless = true;
            if !self.linker.multi {
                let text = "the main thread ended before the others, and kernels before 6.6 then remove the probes";
                processes.note(thread, Topic::Gap, text.to_owned());
            }
        }
        self.check_headless(processes);
    }

    /// Finds such processes where ptrace does not tell of them.
    pub(super) fn look_for_headless(&mut self, processes: &mut dyn Processes) {
        if !self.roots.is_empty() {
            for probed in self.probed.values_mut() {
                probed.is_headless |= probed.proc.is_headless();
            }
        }
        self.check_headless(processes);
    }

    fn check_headless(&self, processes: &mut dyn Processes) {
        for (&pid, probed) in self.probed.iter().filter(|(_, probed)| probed.is_headless && self.linker.multi) {
            if let Ok(memory) = File::open(probed.proc.living().path("mem"))
                && probed.attached.values().any(|attached| attached.has_lost_a_probe(&memory))
            {
                let text = "the main thread ended before the others, and the kernel then removed the probes. Use --engine preload";
                processes.note(pid, Topic::Gap, text.to_owned());
            }
        }
    }
}
