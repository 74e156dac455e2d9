//! What the readings of a process's resident memory need to know of it.

use tracer_common::tally::Process;

use super::TracedProcess;
use crate::capture::os::smaps::OwnTables;
use crate::model::Moment;

/// What the ledger says at the moment when the kernel's accounts are read.
#[derive(Clone, Copy)]
pub struct HeapSample {
    pub at: Moment,
    pub live: u64,
    /// The part of that in blocks which probably lie outside the allocator's arenas.
    pub large_blocks: u64,
    pub own_tables: OwnTables,
    /// The window has closed.
    pub is_last: bool,
}

/// The readings so far.
#[derive(Default)]
pub struct Sampling {
    pub peak_rss: u64,
    has_one_in_loop: bool,
    has_last: bool,
}

impl TracedProcess {
    pub fn read_peak_rss(&mut self) {
        self.sampling.peak_rss =
            self.sampling.peak_rss.max(self.proc.peak_rss().saturating_sub(self.own_tables().total()));
    }

    pub(super) fn own_tables(&self) -> OwnTables {
        let of = |counters: &Process| OwnTables {
            shared: counters.shared_tables.get(),
            unshared: counters.own_tables.get(),
        };
        self.counters().map(of).unwrap_or_default()
    }

    /// `None` once the last has been taken, which is the first after the window has closed.
    pub fn sample_heap(&mut self) -> Option<HeapSample> {
        if std::mem::replace(&mut self.sampling.has_last, self.clock.has_stopped) {
            return None;
        }
        self.sampling.has_one_in_loop = self.is_in_named_loop();
        Some(HeapSample {
            at: self.sites.moment(self.counters().map_or(self.clock.ticks, Process::now)),
            live: self.counters().map_or(0, |counters| counters.heap.get()),
            large_blocks: self.sites.large_blocks(),
            own_tables: self.own_tables(),
            is_last: self.clock.has_stopped,
        })
    }

    fn is_in_named_loop(&self) -> bool {
        self.counters().is_some_and(|counters| counters.calls.get() != 0)
    }

    /// Whether its named loop has just begun, or its window has just closed. Its growth is measured between the two.
    pub fn wants_sample(&self) -> bool {
        !self.sampling.has_last
            && (self.clock.has_stopped || (self.is_in_named_loop() && !self.sampling.has_one_in_loop))
    }
}
