//! Notices the stretches in which a process does not run at all.

use std::ops::Range;
use std::time::Duration;

use nix::time::ClockId;
use nix::unistd::Pid;

/// Shorter pauses are a busy machine's doing as often as the program's.
const SHORTEST_TICKS: u64 = 10;

pub struct IdleWatch {
    /// Counts the CPU time of all its threads. `None` if it has already gone.
    cpu: Option<ClockId>,
    used: Option<Duration>,
    /// The ticks through which `used` has stayed the same.
    still: Range<u64>,
    unwritten: Vec<Range<u64>>,
}

impl IdleWatch {
    pub fn new(pid: u32) -> Self {
        let cpu = ClockId::pid_cpu_clock_id(Pid::from_raw(pid as i32)).ok();
        Self { cpu, used: None, still: 0..0, unwritten: Vec::new() }
    }

    pub fn look(&mut self, tick: u64) {
        let Some(used) = self.cpu.and_then(|cpu| cpu.now().ok()).map(Duration::from) else { return };
        if self.used.replace(used) != Some(used) {
            self.still = tick..tick;
            return;
        }
        self.still.end = tick;
        if tick - self.still.start >= SHORTEST_TICKS {
            self.unwritten.pop_if(|last| last.start == self.still.start);
            self.unwritten.push(self.still.clone());
        }
    }

    /// The stretches that are new, or longer, since the last call.
    pub fn take_news(&mut self) -> Vec<Range<u64>> {
        std::mem::take(&mut self.unwritten)
    }
}
