//! What a pointer scan needs to know of a process, and what it leaves there.

use std::time::{Duration, Instant};

use tracer_common::clock::{self, TICK_MILLIS};
use tracer_common::pause::Point;
use tracer_common::tally::Loss;

use super::TracedProcess;
use super::schedule::Level;
use crate::capture::scan::{self, Knowledge, Source};
use crate::capture::writer::News;
use crate::model::{Occasion, Scan, Skipped};
use crate::recording::Update;

/// A process that has run this long is no passing command of a script.
const HELPER_TICKS: u64 = 50;
/// A forked worker that has lived for one part in this many of the run is not about to be replaced.
const WORKER_PARTS: u32 = 4;
/// A start-up that lasts longer than this may be all that there is.
const LONG_START_UP: Duration = Duration::from_secs(5);
/// The scan of a heap of so many blocks takes as much memory as the names of a start-up's frames. The two are kept apart...
const MANY_BLOCKS: u64 = 100_000;
/// ...while Python imports, and else for this long.
const LONG_START_UP_OF_MANY: Duration = Duration::from_secs(30);
/// A scan by time waits for a thread to allocate for one part in this many of the run so far...
const PATIENCE_PARTS: u32 = 10;
/// ...and at most this long.
const MOST_PATIENCE: Duration = Duration::from_millis(200);

impl TracedProcess {
    fn age(&self) -> Duration {
        Duration::from_millis(self.clock.ticks * TICK_MILLIS)
    }

    pub fn has_iterations(&self) -> bool {
        self.counters().is_some_and(|counters| counters.calls.get() != 0)
    }

    /// `elapsed` is the length of the whole run so far.
    pub fn may_be_a_helper(&self, elapsed: Duration) -> bool {
        let is_in_mpi = self.counters().is_some_and(|counters| counters.inits.get() != 0);
        let is_passing_worker = || self.age() * WORKER_PARTS < elapsed && self.proc.is_forked_copy();
        !is_in_mpi && !self.has_iterations() && (self.clock.ticks < HELPER_TICKS || is_passing_worker())
    }

    /// Whether blocks may be missing from its ledger. What only those point to would seem lost.
    pub fn has_lost_events(&self) -> bool {
        self.counters().is_some_and(|counters| Loss::ALL.into_iter().any(|cause| counters.lost(cause) != 0))
    }

    pub fn can_pause(&self) -> bool {
        self.counters().is_some_and(|counters| self.schedule.pauses(counters))
    }

    /// As of the last survey.
    pub fn live_blocks(&self) -> u64 {
        self.sites.live_blocks()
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
        let (has_new_sites, is_importing) = (self.sites.start_up.goes_on(), self.sites.python.is_importing);
        let is_starting_up = has_new_sites || is_importing || awaits_function;
        let patience = match self.live_blocks() {
            ..MANY_BLOCKS => LONG_START_UP,
            _ if has_new_sites && is_importing => Duration::MAX,
            _ => LONG_START_UP_OF_MANY,
        };
        let counts = has_grown && (!is_starting_up || self.has_iterations() || self.age() >= patience);
        self.schedule.rises += u32::from(counts);
        counts
    }

    pub fn module_count(&self) -> usize {
        self.coverage.modules.table_length()
    }

    /// Puts the next scan off until it has run `times` as long.
    pub fn put_off_scan(&mut self, times: f64) {
        if let Some(counters) = &self.counters {
            if self.schedule.is_owed() {
                counters.pauses.due(Point::Allocation).set(0);
            }
            self.schedule.put_off(counters, self.clock.ticks, times);
            self.schedule.arm(counters);
        }
    }

    /// Decides on a scan. If it is to be `in_pause`, the next thread to allocate is asked to wait for it.
    pub fn owe_scan(&mut self, in_pause: bool) {
        let patience = if in_pause { (self.age() / PATIENCE_PARTS).min(MOST_PATIENCE) } else { Duration::ZERO };
        self.schedule.owed_from = Some(Instant::now() + patience);
        self.counters().inspect(|counters| counters.pauses.due(Point::Allocation).set(in_pause.into()));
    }

    /// The tracer is about to leave.
    pub fn allow_no_pauses(&mut self) {
        if let Some(counters) = self.counters() {
            counters.holds.set(0);
            Point::ALL.into_iter().for_each(|point| counters.pauses.due(point).set(0));
        }
    }

    pub fn end_scans(&mut self) {
        self.schedule.end();
        self.counters().inspect(|counters| Point::ALL.into_iter().for_each(|point| counters.pauses.due(point).set(0)));
    }

    pub fn begin_scan(&mut self, source: Box<dyn Source>, knowledge: Knowledge) -> Result<scan::Scan, Skipped> {
        let counters = self.counters.clone().filter(|_| !self.has_new_program()).ok_or(Skipped::Busy)?;
        let has_unknown_blocks = self.is_attached || self.proc.is_forked_copy();
        let subject = self.coverage.subject(&self.proc, &self.executable, has_unknown_blocks, &self.sites.arena_sites);
        self.schedule.scans += 1;
        if self.live_blocks() >= MANY_BLOCKS {
            self.sites.news.push(News::LargeScanBegins);
            self.sites.news.write();
        }
        scan::Scan::begin(subject, source, counters, knowledge, self.schedule.scans)
    }

    /// The record of a scan that begins now.
    pub fn scan_record(&self, occasion: Occasion) -> Scan {
        let iteration =
            self.counters().map_or(0, |counters| clock::iteration(counters.calls.get(), counters.every.get()));
        Scan { occasion, tick: self.clock.ticks, iteration, ..Scan::default() }
    }

    pub fn skip_scan(&mut self, reason: Skipped) {
        if matches!(reason, Skipped::NotAllowed | Skipped::LostEvents) {
            self.end_scans();
        }
        // A scan that the process's end breaks off must not hide why its last one was not made, which the user can act on.
        if reason == Skipped::Busy && self.reported.skipped_scan.is_some() {
            return;
        }
        if self.reported.skipped_scan.replace(reason) != Some(reason) {
            self.sites.news.push(News::Update(Update::SkippedScan(reason)));
        }
    }

    pub fn write_scan(&mut self, record: Scan, scan: scan::Scan) {
        if self.has_lost_events() {
            return self.skip_scan(Skipped::LostEvents);
        }
        if self.has_stopped_counting {
            return self.skip_scan(Skipped::NoRoom);
        }
        self.reported.skipped_scan = None;
        let snapshot = scan.finish(|key| self.sites.number(key));
        self.sites.news.push(News::Scan(record, Box::new(snapshot)));
        self.tell_changes(false);
        self.sites.news.write();
    }
}
