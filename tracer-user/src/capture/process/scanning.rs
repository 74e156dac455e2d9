//! What a pointer scan needs to know of a process, and what it leaves there.

use std::time::Duration;

use tracer_common::clock::{self, TICK_MILLIS};
use tracer_common::tally::Loss;

use super::TracedProcess;
use super::schedule::Level;
use crate::capture::scan::{Snapshot, Subject};
use crate::capture::writer::News;
use crate::recording::{Occasion, Scan, Skipped, Update};

/// A process that has run this long is no passing command of a script.
const HELPER_TICKS: u64 = 50;
/// A start-up that lasts longer than this may be all that there is.
const LONG_START_UP: Duration = Duration::from_secs(5);

impl TracedProcess {
    fn age(&self) -> Duration {
        Duration::from_millis(self.clock.ticks * TICK_MILLIS)
    }

    pub fn has_iterations(&self) -> bool {
        self.counters().is_some_and(|counters| counters.calls.get() != 0)
    }

    pub fn has_closed(&self) -> bool {
        self.counters().is_some_and(|counters| counters.closed.get() != 0)
    }

    pub fn may_be_a_helper(&self) -> bool {
        let is_in_mpi = self.counters().is_some_and(|counters| counters.inits.get() != 0);
        self.clock.ticks < HELPER_TICKS && !is_in_mpi && !self.has_iterations()
    }

    /// Whether blocks may be missing from its ledger. What only those point to would seem lost.
    pub fn has_lost_events(&self) -> bool {
        let causes = [Loss::Ring, Loss::Blocks, Loss::Sites, Loss::Calls];
        self.counters().is_some_and(|counters| causes.into_iter().any(|cause| counters.lost(cause) != 0))
    }

    /// Whether its ledger has all its blocks at this moment.
    pub fn is_settled(&self) -> bool {
        self.counters().is_some_and(|counters| counters.resizing.get() == 0) && !self.has_new_program()
    }

    pub fn is_due_for_a_scan(&self) -> bool {
        self.counters().is_some_and(|counters| self.schedule.is_due(counters, self.clock.ticks))
    }

    /// Looks whether anything has grown since the last look. Growth in start-up does not count: scans of it would take
    /// all the time that those of the loop need. `awaits_function` says that the loop's is named.
    pub fn has_grown(&mut self, occasion: Occasion, awaits_function: bool) -> bool {
        let now =
            Level { heap: self.counters().map_or(0, |counters| counters.heap.get()), records: self.sites.records };
        let before = std::mem::replace(&mut self.schedule.level, now);
        // In mid-step, the heap as a whole is up or down by chance.
        let has_grown = now.records > before.records || (occasion == Occasion::Boundary && now.heap > before.heap);
        let is_starting_up = self.sites.start_up.goes_on() || self.sites.python.is_importing || awaits_function;
        let counts = has_grown && (!is_starting_up || self.has_iterations() || self.age() >= LONG_START_UP);
        self.schedule.rises += u32::from(counts);
        counts
    }

    pub fn module_count(&self) -> usize {
        self.coverage.modules.table_length()
    }

    /// Puts the next scan off until it has run `times` as long.
    pub fn put_off_scan(&mut self, times: f64) {
        if let Some(counters) = &self.counters {
            self.schedule.put_off(counters, self.clock.ticks, times);
            self.schedule.arm(counters);
        }
    }

    pub fn allow_pauses(&mut self, is_allowed: bool) {
        if let Some(counters) = &self.counters {
            self.schedule.cannot_pause = !is_allowed;
            self.schedule.arm(counters);
        }
    }

    /// Gives a site's number in the file by its key, or one that no site has.
    pub fn site_numbers(&self) -> impl FnMut(u64) -> u32 {
        // A large heap is mostly of few sites.
        let mut last = (0, 0);
        move |key| {
            if last.0 != key {
                last = (key, self.sites.number(key).unwrap_or(i32::MAX as u32));
            }
            last.1
        }
    }

    pub fn subject(&self) -> Subject<'_> {
        self.coverage.subject(&self.executable, self.is_attached || self.proc.is_forked_copy(), &self.sites.arena_sites)
    }

    pub fn skip_scan(&mut self, reason: Skipped) {
        if self.skipped_scan.replace(reason) != Some(reason) {
            self.sites.news.push(News::Update(Update::SkippedScan(reason)));
        }
    }

    pub fn write_scan(&mut self, occasion: Occasion, snapshot: Snapshot, stopped: Duration) {
        self.skipped_scan = None;
        let iteration =
            self.counters().map_or(0, |counters| clock::iteration(counters.calls.get(), counters.every.get()));
        let stopped_micros = stopped.as_micros() as u64;
        let scan = Scan { occasion, tick: self.clock.ticks, iteration, stopped_micros, search_micros: 0 };
        self.sites.news.push(News::Scan(scan, Box::new(snapshot)));
        self.tell_changes(false);
        self.sites.news.write();
    }
}
