//! When a process is next to be scanned for pointers.

use std::time::{Duration, Instant};

use tracer_common::clock::{self, EARLY_ITERATIONS};
use tracer_common::pause::Point;
use tracer_common::tally::Process;

/// A process has hardly begun before this tick.
const FIRST_TICK: u64 = 5;
/// Scans come after one, two and four whole iterations, whatever comes later. Five are then enough to show a rise.
const DOUBLING_ITERATIONS: u64 = 4;
/// While a process pauses at its boundaries, time brings a scan only once it has run this many times as long as at the
/// last. Its loop has then stalled, or has ended.
const OVERDUE: f64 = 4.0;
/// At fewer looks than this, every rank grows, as it fills its pools.
const STEADY_RISES: u32 = 4;

/// How far a process had grown.
#[derive(Clone, Copy, Default)]
pub struct Level {
    pub heap: u64,
    /// How often one of its sites had held more than ever before.
    pub records: u64,
}

/// What a scan took, for a process of some size.
#[derive(Clone, Copy)]
pub struct Cost {
    pub time: Duration,
    pub resident_bytes: u64,
}

impl Cost {
    /// What one would take for another size.
    pub fn scaled(self, resident_bytes: u64) -> Duration {
        self.time.mul_f64(resident_bytes as f64 / self.resident_bytes.max(1) as f64)
    }
}

pub struct Schedule {
    /// The iteration on whose entry it is to pause.
    next_iteration: u64,
    next_tick: u64,
    /// Its window has ended, or scans cannot work in it.
    is_over: bool,
    /// A scan has been decided on. From this time it is made beside the job, unless a thread has paused for it.
    pub owed_from: Option<Instant>,
    /// How many have begun.
    pub scans: u64,
    /// At the last look.
    pub level: Level,
    /// At how many looks it has grown in its loop.
    pub rises: u32,
    pub last_cost: Option<Cost>,
}

impl Schedule {
    pub fn new(is_scanned: bool) -> Self {
        Self {
            next_iteration: 2,
            next_tick: FIRST_TICK,
            is_over: !is_scanned,
            owed_from: None,
            scans: 0,
            level: Level::default(),
            rises: 0,
            last_cost: None,
        }
    }

    pub fn is_over(&self) -> bool {
        self.is_over
    }

    pub fn grows_steadily(&self) -> bool {
        self.rises >= STEADY_RISES
    }

    pub fn is_owed(&self) -> bool {
        self.owed_from.is_some()
    }

    pub fn end(&mut self) {
        (self.is_over, self.owed_from) = (true, None);
    }

    pub fn pauses(&self, counters: &Process) -> bool {
        !self.is_over && counters.holds.get() != 0
    }

    /// Tells the engine where the process is to pause.
    pub fn arm(&self, counters: &Process) {
        let at_call = (self.next_iteration - 1).saturating_mul(counters.every.get()).saturating_add(1);
        for (point, count) in [(Point::Boundary, at_call), (Point::Exit, 1), (Point::End, 1)] {
            counters.pauses.due(point).set(if self.pauses(counters) { count } else { 0 });
        }
    }

    /// Whether it is time for a scan, wherever the process is.
    pub fn is_due(&self, counters: &Process, tick: u64) -> bool {
        !self.is_over && !self.is_owed() && counters.closed.get() == 0 && tick >= self.next_tick
    }

    /// Puts the next scan off until the process has run `times` as long.
    pub fn put_off(&mut self, counters: &Process, tick: u64, times: f64) {
        self.owed_from = None;
        let later = |steps: u64, times: f64| ((steps as f64 * times).ceil() as u64).max(steps + 1);
        let iteration = clock::iteration(counters.calls.get(), counters.every.get());
        let whole = iteration.saturating_sub(1);
        if iteration >= self.next_iteration {
            self.next_iteration = 1 + later(whole, if whole < DOUBLING_ITERATIONS { 2.0 } else { times });
        }
        // A function that runs only a few times may not be the loop's.
        let has_boundaries = self.pauses(counters) && iteration > EARLY_ITERATIONS;
        self.next_tick = later(tick.max(FIRST_TICK), if has_boundaries && times > 1.0 { OVERDUE } else { times });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pauses_come_early_at_first_and_then_ever_further_apart() {
        let (counters, mut schedule) = (Process::default(), Schedule::new(true));
        counters.every.set(10);
        counters.holds.set(1);
        let calls = [(); 6].map(|()| {
            schedule.arm(&counters);
            counters.calls.set(counters.pauses.due(Point::Boundary).get());
            schedule.put_off(&counters, 100, 3.0);
            counters.calls.get()
        });
        assert_eq!(calls, [11, 21, 41, 121, 361, 1081]);
        assert!(!schedule.is_due(&counters, 399) && schedule.is_due(&counters, 400));
        schedule.end();
        schedule.arm(&counters);
        assert!(counters.pauses.words().all(|word| word.get() == 0));
    }
}
