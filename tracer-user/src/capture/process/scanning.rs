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
/// A loop that is under way meets no more new sites between two looks than these, and one in so many of all.
const FEW_SITES: usize = 16;
const NEW_SITES_PART: usize = 100;

impl TracedProcess {
    pub fn age(&self) -> Duration {
        Duration::from_millis(self.clock.ticks * TICK_MILLIS)
    }

    pub fn has_iterations(&self) -> bool {
        self.counters().is_some_and(|counters| counters.calls.get() != 0)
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

    fn level(&self) -> Level {
        Level { heap: self.counters().map_or(0, |counters| counters.heap.get()), records: self.sites.records }
    }

    /// Whether anything has grown since the last scan, or the last look by time. `None` at the first look. In mid-step, the heap as a whole
    /// is up or down by chance.
    pub fn has_grown(&mut self, occasion: Occasion) -> Option<bool> {
        let (before, now) = (self.schedule.level, self.level());
        // Growth that start-up brought long ago is no reason for a scan while it sleeps.
        if before.is_none() || occasion == Occasion::Time {
            self.schedule.level = Some(now);
        }
        before.map(|before| now.records > before.records || (occasion == Occasion::Boundary && now.heap > before.heap))
    }

    /// Whether it has met many new sites since the last look, as a program does until it is in its loop.
    pub fn is_starting_up(&mut self) -> bool {
        let (now, before) = (self.sites.count(), self.schedule.sites);
        self.schedule.sites = now;
        now - before > FEW_SITES + now / NEW_SITES_PART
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
        self.coverage.subject(&self.executable, self.is_attached || self.proc.is_forked_copy())
    }

    pub fn skip_scan(&mut self, reason: Skipped) {
        if self.skipped_scan.replace(reason) != Some(reason) {
            self.sites.add_news(News::Update(Update::SkippedScan(reason)));
        }
    }

    /// The news that ends with a scan.
    pub fn news_with_scan(&mut self, occasion: Occasion, snapshot: Snapshot, stopped: Duration) -> Vec<News> {
        self.schedule.level = Some(self.level());
        self.skipped_scan = None;
        let iteration =
            self.counters().map_or(0, |counters| clock::iteration(counters.calls.get(), counters.every.get()));
        let stopped_micros = stopped.as_micros() as u64;
        let scan = Scan { occasion, tick: self.clock.ticks, iteration, stopped_micros, search_micros: 0 };
        self.sites.add_news(News::Scan(scan, Box::new(snapshot)));
        self.news(false)
    }
}
