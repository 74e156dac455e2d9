//! Keeps the reading and writing of tallies in proportion to what has changed.

use tracer_common::tally::{Process, Tally};

/// Counts of allocations alone are written when the run has grown longer by one part in this many.
const COUNTS_EVERY: u64 = 64;

#[derive(Default)]
pub struct Surveys {
    /// The process's clock at the last survey, and at the one before.
    last_at: u64,
    previous_at: u64,
    /// A site whose stretch ended by this value of the clock has not been touched since it was last read.
    read_until: u64,
    /// The heap's peak at the last survey.
    peak: u64,
    counts_written_at: u64,
}

impl Surveys {
    /// The last survey reads every site. Returns whether the heap has reached a new peak.
    pub fn begin(&mut self, counters: &Process, is_last: bool) -> bool {
        // A thread may have read the clock before the last survey and counted after it, so one more is allowed for.
        self.read_until = if is_last { 0 } else { self.previous_at };
        self.previous_at = self.last_at;
        self.last_at = counters.now();
        let peak = counters.peak.get();
        std::mem::replace(&mut self.peak, peak) != peak
    }

    pub fn may_have_changed(&self, tally: &Tally) -> bool {
        tally.until.get() > self.read_until
    }

    /// Whether it is time to write the sites that have only allocated and freed alike. If so, they must be.
    pub fn are_counts_due(&mut self, ticks: u64) -> bool {
        let is_due = ticks > self.counts_written_at + self.counts_written_at / COUNTS_EVERY;
        if is_due {
            self.counts_written_at = ticks;
        }
        is_due
    }
}
