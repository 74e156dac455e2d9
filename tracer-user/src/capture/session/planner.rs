//! Decides whether a scan that is due is made, and whether a thread is to wait for it.

use std::time::{Duration, Instant};

use foldhash::HashMap;

use super::budget::{Budget, Worth, time_needed};
use super::table::Company;
use crate::capture::options::{Options, ScanChoice};
use crate::capture::process::{Cost, TracedProcess};
use crate::model::{Occasion, Skipped};

/// Before its first scan, a process is expected to take this long for each module, and for each megabyte that it has written.
const MODULE_COST: Duration = Duration::from_micros(60);
const MEGABYTE_COST: Duration = Duration::from_micros(600);
/// A scan beside the job costs about as much as this many first passes, if it makes no more than it must.
const PASSES_BESIDE: u32 = 3;
/// The CPU time of one scan for passes that could be done without. It is ample for a heap of 20 MiB.
const SPARE_TIME: Duration = Duration::from_millis(150);
/// A thread waits longer than this only for a scan that cannot be made beside the job.
const LONG_PAUSE: Duration = Duration::from_millis(50);
/// With fewer rounds than this to spend, they go only to those that grow steadily.
const AMPLE_ROUNDS: u32 = 3;
/// A scan that was due and not made is due again once the process has run this many times as long.
const SOON: f64 = 1.1;
/// A look by time costs the job nothing, where one at a boundary makes it wait.
const SOON_AT_A_BOUNDARY: f64 = 1.5;

pub enum Decision {
    /// A thread may wait this long for it.
    InPause(Duration),
    Beside,
    /// There is nothing to learn yet.
    Wait,
    Skip(Skipped),
}

pub struct Planner {
    /// For the time that threads of the job wait.
    pub pauses: Budget,
    /// For the tracer's CPU time while none does.
    pub beside: Budget,
    is_nonstop: bool,
    has_named_function: bool,
    started: Instant,
    /// That of the last scan of each executable, from which its other ranks start.
    costs: HashMap<String, Cost>,
}

impl Planner {
    pub fn new(options: &Options) -> Self {
        let is_unlimited = options.scan != ScanChoice::Auto;
        Self {
            pauses: Budget::for_pauses(is_unlimited),
            beside: Budget::for_work_beside(is_unlimited),
            is_nonstop: options.scan == ScanChoice::Nonstop,
            has_named_function: options.iteration.is_some(),
            started: Instant::now(),
            costs: HashMap::default(),
        }
    }

    /// What its next first pass should take.
    pub fn cost(&self, process: &TracedProcess) -> Cost {
        let resident_bytes = process.proc.anonymous_bytes();
        let time = match (process.schedule.last_cost, self.costs.get(&process.executable)) {
            (Some(own), _) => own.scaled(resident_bytes).max(own.time),
            (None, Some(other)) => other.scaled(resident_bytes),
            (None, None) => MODULE_COST * process.module_count() as u32 + MEGABYTE_COST * (resident_bytes >> 20) as u32,
        };
        Cost { time, resident_bytes }
    }

    pub fn learn(&mut self, process: &mut TracedProcess, cost: Cost) {
        process.schedule.last_cost = Some(cost);
        self.costs.insert(process.executable.clone(), cost);
    }

    pub fn decide(&self, process: &mut TracedProcess, occasion: Occasion, company: &Company) -> Decision {
        if process.has_lost_events() {
            return Decision::Skip(Skipped::LostEvents);
        }
        let is_decided = occasion == Occasion::End || process.schedule.is_owed() || self.is_nonstop;
        if !is_decided && !process.has_grown(occasion, self.has_named_function) {
            return Decision::Wait;
        }
        let worth = match occasion {
            _ if company.all > 1 && process.may_be_a_helper(self.started.elapsed()) => Worth::Slight,
            Occasion::Time if self.has_named_function && !process.has_iterations() => Worth::Slight,
            Occasion::Time | Occasion::Boundary => Worth::InLoop,
            Occasion::End => Worth::Last,
        };
        let kept_for = match worth {
            Worth::Last if process.schedule.grows_steadily() => 0,
            Worth::Last => company.growing,
            Worth::Slight | Worth::InLoop => company.scanned,
        };
        let (cost, elapsed) = (self.cost(process).time, self.started.elapsed());
        let is_wanted = is_decided || process.schedule.grows_steadily();
        let suffices = |granted: Duration, cost: Duration| {
            granted >= time_needed(cost) && (is_wanted || granted >= cost * kept_for * AMPLE_ROUNDS)
        };
        let in_pause = self.pauses.grant(elapsed, worth, cost * kept_for);
        let fits_pause = process.can_pause() && suffices(in_pause, cost);
        let fits_beside =
            worth != Worth::Slight && suffices(self.beside.grant(elapsed, worth, Duration::ZERO), cost * PASSES_BESIDE);
        let is_long = cost > LONG_PAUSE && worth != Worth::Last && !self.pauses.is_unlimited;
        if fits_pause && !(is_long && fits_beside) {
            Decision::InPause(in_pause)
        } else if fits_beside {
            Decision::Beside
        } else if is_wanted {
            Decision::Skip(Skipped::TooSlow)
        } else {
            Decision::Wait
        }
    }

    /// How long a thread may wait for a scan that was begun beside the job.
    pub fn brief_pause(&self) -> Duration {
        self.pauses.grant(self.started.elapsed(), Worth::Last, Duration::ZERO) / 2
    }

    /// How long a scan beside the job may work.
    pub fn time_beside(&self) -> Duration {
        self.beside.grant(self.started.elapsed(), Worth::Last, Duration::ZERO)
    }

    /// How much of that may go to passes that could be done without.
    pub fn spare_time(&self, company: &Company) -> Duration {
        let share = self.time_beside() / (AMPLE_ROUNDS * company.scanned.max(1));
        if self.beside.is_unlimited { share } else { share.min(SPARE_TIME) }
    }

    /// Sets the time of the scan after one that was due.
    pub fn plan_next(&self, process: &mut TracedProcess, occasion: Occasion, is_made: bool, company: &Company) {
        let times = match occasion {
            Occasion::End => return process.end_scans(),
            _ if self.is_nonstop => 1.0,
            _ if is_made => {
                let (round, elapsed) = (self.cost(process).time * company.scanned, self.started.elapsed());
                self.pauses.spacing(elapsed, round).max(self.beside.spacing(elapsed, round * PASSES_BESIDE))
            }
            Occasion::Boundary => SOON_AT_A_BOUNDARY,
            Occasion::Time => SOON,
        };
        process.put_off_scan(times);
    }
}
