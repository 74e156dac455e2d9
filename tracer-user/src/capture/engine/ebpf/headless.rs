//! Processes whose main thread has ended before the others.
//!
//! The kernel ties probes to the main thread. Before Linux 6.6 it removes them as that ends. Later kernels keep them
//! only until any tracer next detaches from the same code, in whichever process. They cannot be put back, so the
//! recording has to say when they have gone.

use std::fs::File;

use super::Ebpf;
use crate::capture::engine::Processes;
use crate::model::{Ending, Topic};

const GAP: &str =
    "the main thread ended before the others, and the kernel then removed the probes. Use --engine preload";

impl Ebpf {
    /// Checks the probes of a process that runs.
    pub(super) fn check_if_headless(&self, processes: &mut dyn Processes, pid: u32) {
        let Some(probed) = self.probed.get(&pid) else { return };
        // A thread can end by a system call of its own, which no probe sees.
        if probed.counters.is_headless.get() == 0 && !probed.proc.is_headless() {
            return;
        }
        probed.counters.is_headless.set(1);
        let has_lost_a_probe =
            |memory: File| probed.attached.values().any(|attached| attached.has_lost_a_probe(&memory));
        if !self.linker.multi || File::open(probed.proc.living().path("mem")).is_ok_and(has_lost_a_probe) {
            processes.note(pid, Topic::Gap, GAP.to_owned());
        }
    }

    /// A process that has exited without meeting the probe on its way out had lost that, and so the others.
    pub(super) fn check_headless_end(&self, processes: &mut dyn Processes, pid: u32, ending: Ending) {
        let Some(probed) = self.probed.get(&pid).filter(|probed| probed.counters.is_headless.get() != 0) else {
            return;
        };
        let counters = &probed.counters;
        let should_have_waited =
            matches!(ending, Ending::Exited(_)) && counters.holds.get() != 0 && counters.closed.get() == 0;
        if !self.linker.multi || (should_have_waited && !probed.has_reached_its_end) {
            processes.note(pid, Topic::Gap, GAP.to_owned());
        }
    }
}
