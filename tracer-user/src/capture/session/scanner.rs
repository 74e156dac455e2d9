//! Decides whether a scan that is due is made, and makes it.

use std::time::{Duration, Instant};

use foldhash::HashMap;
use tracer_common::pause::Point;

use super::budget::{Budget, Worth, cost_after_cut, time_needed};
use super::sampler::thread_time;
use super::table::{Company, ProcessTable};
use crate::capture::engine::{Engine, Pause};
use crate::capture::options::{Options, ScanChoice};
use crate::capture::process::{Cost, TracedProcess};
use crate::capture::scan::{Deadline, Memory, Paused, Snapshot, Stopper, Sweeper};
use crate::recording::{Occasion, Skipped};

/// Before its first scan, a process is expected to take this long for each module, and for each megabyte that it has written.
const MODULE_COST: Duration = Duration::from_micros(60);
const MEGABYTE_COST: Duration = Duration::from_micros(600);
/// With fewer rounds than this to spend, they go only to those that grow steadily.
const AMPLE_ROUNDS: u32 = 3;
/// A thread that is in the way gets this long to move on, so many times.
const RETRY_AFTER: Duration = Duration::from_micros(500);
const ATTEMPTS: u32 = 8;
/// A scan that was due and not made is due again once the process has run this many times as long.
const SOON: f64 = 1.1;
const SOON_AT_A_BOUNDARY: f64 = 1.5;

/// A scan that is due.
#[derive(Clone, Copy)]
struct Due {
    pid: u32,
    occasion: Occasion,
    paused: Option<Paused>,
}

enum Decision {
    Scan(Deadline),
    /// There is nothing to learn yet.
    Wait,
    Skip(Skipped),
}

pub struct Scanner {
    pub stopper: Stopper,
    sweeper: Sweeper,
    budget: Budget,
    started: Instant,
    has_named_function: bool,
    /// That of the last scan of each executable, from which its other ranks start.
    costs: HashMap<String, Cost>,
}

impl Scanner {
    pub fn new(options: &Options) -> Self {
        Self {
            stopper: Stopper::default(),
            sweeper: Sweeper::default(),
            budget: Budget { is_unlimited: options.scan == ScanChoice::Always, spent: Duration::ZERO },
            started: Instant::now(),
            has_named_function: options.iteration.is_some(),
            costs: HashMap::default(),
        }
    }

    /// Deals with one scan that is due. Returns whether there was any: its threads then wait for the session's loop.
    pub fn step(&mut self, engine: &mut dyn Engine, table: &mut ProcessTable) -> bool {
        let at_pause = |Pause { pid, point, thread }| {
            let occasion = if point == Point::End { Occasion::End } else { Occasion::Boundary };
            Due { pid, occasion, paused: Some(thread) }
        };
        let by_time = || Some(Due { pid: table.due_for_a_scan()?, occasion: Occasion::Time, paused: None });
        let Some(due) = engine.pause().map(at_pause).or_else(by_time) else { return false };
        if self.attempt(engine, table, due) && due.paused.is_some() {
            engine.resume(due.pid);
        }
        true
    }

    /// The last scan of a process that outlives the tracer.
    pub fn on_leaving(&mut self, engine: &mut dyn Engine, table: &mut ProcessTable, pid: u32) -> bool {
        self.attempt(engine, table, Due { pid, occasion: Occasion::End, paused: None })
    }

    /// Returns false if it is to be tried again.
    fn attempt(&mut self, engine: &mut dyn Engine, table: &mut ProcessTable, due: Due) -> bool {
        table.tick(Instant::now());
        let company = table.company();
        let Some(process) = table.get_mut(due.pid).filter(|process| !process.schedule.is_over()) else { return true };
        if process.schedule.attempts != 0 {
            std::thread::sleep(RETRY_AFTER);
        }
        let resident_bytes = process.proc.anonymous_bytes();
        let cost = self.expected_cost(process, resident_bytes);
        let round = cost * company.scanned;
        let outcome = match self.decide(process, due.occasion, cost, &company) {
            Decision::Wait => None,
            Decision::Skip(reason) => Some(Err(reason)),
            Decision::Scan(deadline) => {
                Some(self.timed_scan(engine, table, due, deadline, Cost { time: cost, resident_bytes }))
            }
        };
        let Some(process) = table.get_mut(due.pid) else { return true };
        let schedule = &mut process.schedule;
        schedule.attempts += 1;
        if matches!(outcome, Some(Err(Skipped::Busy))) && schedule.attempts < ATTEMPTS {
            return false;
        }
        schedule.attempts = 0;
        let is_made = matches!(outcome, Some(Ok(_)));
        // An end that could not be scanned may have been that of a child which shares its memory.
        let has_ended = due.occasion == Occasion::End && (is_made || process.has_closed());
        if has_ended || matches!(outcome, Some(Err(Skipped::NotAllowed | Skipped::LostEvents))) {
            process.schedule.end();
        }
        // A look by time costs the job nothing, where one at a boundary makes it wait.
        let times = if due.occasion == Occasion::Boundary { SOON_AT_A_BOUNDARY } else { SOON };
        process.put_off_scan(if is_made { self.budget.spacing(self.started.elapsed(), round) } else { times });
        match outcome {
            Some(Ok((snapshot, stopped))) => table.write_scan(due.pid, due.occasion, snapshot, stopped),
            Some(Err(reason)) => process.skip_scan(reason),
            None => {}
        }
        true
    }

    fn expected_cost(&self, process: &TracedProcess, resident_bytes: u64) -> Duration {
        match (process.schedule.last_cost, self.costs.get(&process.executable)) {
            (Some(own), _) => own.scaled(resident_bytes).max(own.time),
            (None, Some(other)) => other.scaled(resident_bytes),
            (None, None) => MODULE_COST * process.module_count() as u32 + MEGABYTE_COST * (resident_bytes >> 20) as u32,
        }
    }

    fn decide(&self, process: &mut TracedProcess, occasion: Occasion, cost: Duration, company: &Company) -> Decision {
        if process.has_lost_events() {
            return Decision::Skip(Skipped::LostEvents);
        }
        let worth = match occasion {
            _ if company.all > 1 && process.may_be_a_helper() => Worth::Slight,
            Occasion::Time if self.has_named_function && !process.has_iterations() => Worth::Slight,
            Occasion::Time | Occasion::Boundary => Worth::InLoop,
            Occasion::End => Worth::Last,
        };
        let kept_for = match worth {
            Worth::Last if process.schedule.grows_steadily() => 0,
            Worth::Last => company.growing,
            Worth::Slight | Worth::InLoop => company.scanned,
        };
        let round = cost * kept_for;
        let granted = self.budget.grant(self.started.elapsed(), worth, round);
        // A second try needs no second look.
        if occasion != Occasion::End && process.schedule.attempts == 0 {
            let has_grown = process.has_grown(occasion, self.has_named_function);
            let is_ample = granted.is_none_or(|granted| granted >= round * AMPLE_ROUNDS);
            if !has_grown || !(is_ample || process.schedule.grows_steadily()) {
                return Decision::Wait;
            }
        }
        match granted {
            Some(granted) if granted < time_needed(cost) => Decision::Skip(Skipped::TooSlow),
            _ => Decision::Scan(Deadline(granted.map(|granted| Instant::now() + granted))),
        }
    }

    /// Also returns for how long the process was stopped.
    fn timed_scan(
        &mut self,
        engine: &mut dyn Engine,
        table: &mut ProcessTable,
        due: Due,
        deadline: Deadline,
        expected: Cost,
    ) -> Result<(Snapshot, Duration), Skipped> {
        let (started, cpu) = (Instant::now(), thread_time());
        let snapshot = self.scan(engine, table, due, deadline);
        // Time spent waiting for a core says nothing of the next scan, but the job stands still through it too.
        let (stopped, worked) = (started.elapsed(), thread_time() - cpu);
        log::debug!(
            "pid {}: {:?} scan in {stopped:.1?} ({worked:.1?} of CPU), {:?}",
            due.pid,
            due.occasion,
            snapshot.as_ref().err()
        );
        self.budget.spent += stopped;
        table.stop_clocks_for(stopped);
        let time = match snapshot {
            Ok(_) => Some(worked),
            Err(Skipped::CutShort) => Some(cost_after_cut(expected.time, worked)),
            Err(_) => None,
        };
        if let Some((process, time)) = table.get_mut(due.pid).zip(time) {
            process.schedule.last_cost = Some(Cost { time, ..expected });
            self.costs.insert(process.executable.clone(), Cost { time, ..expected });
        }
        snapshot.map(|snapshot| (snapshot, stopped))
    }

    fn scan(
        &mut self,
        engine: &mut dyn Engine,
        table: &mut ProcessTable,
        due: Due,
        deadline: Deadline,
    ) -> Result<Snapshot, Skipped> {
        let process = table.get_mut(due.pid).ok_or(Skipped::Busy)?;
        let program = process.program;
        let stopped = self.stopper.stop(&process.proc, due.paused, &mut process.schedule.sleepers)?;
        // Now that nothing runs, this brings word of every site and library.
        engine.service(table);
        let is_settled = |process: &&mut TracedProcess| process.program == program && process.is_settled();
        let process = table.get_mut(due.pid).filter(is_settled).ok_or(Skipped::Busy)?;
        let memory = Memory::open(stopped.any)?;
        let ledger = engine.blocks(due.pid, &memory, deadline, &mut process.site_numbers())?;
        self.sweeper.sweep(&process.subject(), (&stopped, due.paused), &memory, ledger, deadline)
    }
}
