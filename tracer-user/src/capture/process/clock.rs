//! The time clock of one process, which the tracer keeps for the engine.

use std::time::{Duration, Instant};

use tracer_common::clock::{TICK_MILLIS, boundary_after, tick_of};
use tracer_common::tally::Process;

pub struct Clock {
    started: Instant,
    /// The length of the observed window so far.
    pub ticks: u64,
    /// The last tick at which no iteration had begun.
    pub first_iteration_tick: u64,
    /// The window has closed.
    pub has_stopped: bool,
}

impl Clock {
    pub fn start() -> Self {
        Self { started: Instant::now(), ticks: 0, first_iteration_tick: 0, has_stopped: false }
    }

    /// Leaves out a time in which the job waited for a scan, and which would look like a stall in its loop.
    pub fn leave_out(&mut self, time: Duration) {
        self.started += time;
    }

    /// Returns the ticks until the next boundary, unless the process counts iterations alone or is not being observed.
    pub fn advance(&mut self, now: Instant, counters: Option<&Process>) -> Option<u64> {
        if self.has_stopped {
            return None;
        }
        self.ticks = self.ticks.max(now.saturating_duration_since(self.started).as_millis() as u64 / TICK_MILLIS);
        let counters = counters?;
        self.has_stopped = counters.closed.get() != 0;
        if counters.calls.get() == 0 {
            self.first_iteration_tick = self.ticks;
        }
        tick_of(counters.now())?;
        counters.tick.set(self.ticks);
        Some(boundary_after(self.ticks) - self.ticks)
    }
}
