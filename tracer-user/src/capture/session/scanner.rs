//! Makes the scans: at once while a thread waits, if there is time for that, and else beside the job.

use std::io;
use std::os::fd::RawFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tracer_common::pause::Point;

use super::background::{Background, Done, Task};
use super::budget::cost_after_cut;
use super::planner::{Decision, Planner};
use super::sampler::thread_time;
use super::table::ProcessTable;
use crate::capture::engine::{Engine, Pause};
use crate::capture::options::Options;
use crate::capture::process::{Cost, TracedProcess};
use crate::capture::room::{Room, Use};
use crate::capture::scan::{Deadline, Knowledge, Scan};
use crate::capture::writer::ProgramId;
use crate::model;
use crate::model::{Occasion, Skipped};

/// What a scan and the search after it take for each live block, with a pointer or two in each.
const BYTES_PER_BLOCK: u64 = 64;
/// A pass that could be done without is made only if there is time for this many, since others must follow it.
const PASSES_IN_HAND: u32 = 4;
const SEARCH_POLL: Duration = Duration::from_millis(5);

/// A scan that has begun.
struct Begun {
    pid: u32,
    program: ProgramId,
    record: model::Scan,
    expected: Cost,
}

pub struct Scanner {
    planner: Planner,
    knowledge: Knowledge,
    room: Arc<Room>,
    background: Background,
    /// The one that is in the background.
    running: Option<Begun>,
}

impl Scanner {
    pub fn new(options: &Options, room: Arc<Room>) -> io::Result<Self> {
        let (planner, knowledge) = (Planner::new(options), Knowledge::default());
        Ok(Self { planner, knowledge, room, background: Background::start()?, running: None })
    }

    /// Becomes readable when [`Scanner::step`] has work.
    pub fn descriptor(&self) -> RawFd {
        self.background.descriptor()
    }

    /// When it has work at the latest, apart from what the clocks bring.
    pub fn next_step(&self, table: &ProcessTable) -> Option<Instant> {
        let (from, _) = table.first_owed_a_scan().filter(|_| self.running.is_none())?;
        // The last scan keeps its memory until the writer has searched it.
        Some(if self.knowledge.is_in_use() { from.max(Instant::now() + SEARCH_POLL) } else { from })
    }

    /// Does the most urgent thing that there is to do. Returns whether there was any.
    pub fn step(&mut self, engine: &mut dyn Engine, table: &mut ProcessTable) -> bool {
        if let Some(done) = self.background.take() {
            self.collect(engine, table, done);
        } else if let Some(pause) = engine.pauses().into_iter().min_by_key(|pause| !self.is_running(pause.pid)) {
            self.use_pause(engine, table, pause);
            engine.resume(pause);
        } else if let Some(pid) = table.due_for_a_scan(self.running.as_ref().map(|begun| begun.pid)) {
            self.consider(engine, table, pid, Occasion::Time, false);
        } else if self.next_step(table).is_some_and(|from| from <= Instant::now()) {
            table.first_owed_a_scan().into_iter().for_each(|(_, pid)| self.scan_beside(engine, table, pid));
        } else {
            return false;
        }
        true
    }

    /// Makes the last scans of the processes that outlive the tracer.
    pub fn leave(&mut self, engine: &mut dyn Engine, table: &mut ProcessTable, pids: &[u32]) {
        pids.iter().for_each(|&pid| table.with(pid, |process| process.allow_no_pauses()));
        for &pid in pids {
            engine.pauses().into_iter().for_each(|pause| engine.resume(pause));
            self.hurry(engine, table, pid, self.planner.time_beside());
            self.consider(engine, table, pid, Occasion::End, false);
        }
    }

    /// Waits until the last scan, and the search after it, have given their memory back.
    pub fn wait_for_its_memory(&mut self, engine: &mut dyn Engine, table: &mut ProcessTable) {
        /// A thread of the job waits meanwhile, and few searches take longer.
        const PATIENCE: Duration = Duration::from_secs(3);
        let started = Instant::now();
        if let Some(pid) = self.running.as_ref().map(|begun| begun.pid) {
            self.hurry(engine, table, pid, PATIENCE);
        }
        while self.knowledge.is_in_use() && started.elapsed() < PATIENCE {
            std::thread::sleep(SEARCH_POLL);
        }
    }

    fn is_running(&self, pid: u32) -> bool {
        self.running.as_ref().is_some_and(|begun| begun.pid == pid)
    }

    fn has_room_for(&self, process: &TracedProcess) -> bool {
        self.room.allows(Use::Scans, process.live_blocks() * BYTES_PER_BLOCK)
    }

    fn use_pause(&mut self, engine: &mut dyn Engine, table: &mut ProcessTable, Pause { pid, point }: Pause) {
        let (started, company) = (Instant::now(), table.company());
        let Some(process) = table.get_mut(pid).filter(|process| !process.schedule.is_over()) else { return };
        let occasion = match point {
            Point::Allocation => Occasion::Time,
            Point::Boundary => Occasion::Boundary,
            // Other threads must not be left to run on once the destructors have done their work.
            Point::Exit if process.proc.threads().len() == 1 => return,
            Point::Exit | Point::End => Occasion::End,
        };
        if self.is_running(pid) && occasion != Occasion::End {
            if occasion == Occasion::Boundary {
                self.planner.plan_next(process, occasion, false, &company);
            }
            self.background.offer_pause(self.planner.brief_pause());
            let waited = self.charge(table, started);
            self.running.iter_mut().for_each(|begun| begun.record.stopped_micros += waited);
        } else if point != Point::Allocation || process.schedule.is_owed() {
            self.hurry(engine, table, pid, self.planner.brief_pause());
            self.charge(table, started);
            self.consider(engine, table, pid, occasion, true);
        }
    }

    /// Waits up to `most` for the scan in the background, if it is of `pid`.
    fn hurry(&mut self, engine: &mut dyn Engine, table: &mut ProcessTable, pid: u32, most: Duration) {
        if let Some(done) = self.is_running(pid).then(|| self.background.hurry(most)).flatten() {
            self.collect(engine, table, done);
        }
    }

    /// Books a wait of the job's, and returns its microseconds.
    fn charge(&mut self, table: &mut ProcessTable, started: Instant) -> u64 {
        let waited = started.elapsed();
        self.planner.pauses.spent += waited;
        table.stop_clocks_for(waited);
        waited.as_micros() as u64
    }

    fn consider(
        &mut self,
        engine: &mut dyn Engine,
        table: &mut ProcessTable,
        pid: u32,
        occasion: Occasion,
        is_paused: bool,
    ) {
        table.tick(Instant::now());
        let (company, is_running) = (table.company(), self.is_running(pid));
        let Some(process) = table.get_mut(pid).filter(|process| !process.schedule.is_over()) else { return };
        match self.planner.decide(process, occasion, &company) {
            _ if is_running => process.skip_scan(Skipped::TooSlow),
            // More time, which the report would advise, does not help then.
            Decision::Beside | Decision::Skip(Skipped::TooSlow) if !self.has_room_for(process) => {
                process.skip_scan(Skipped::NoRoom);
            }
            Decision::InPause(granted) if is_paused => {
                return self.scan_at_once(engine, table, pid, occasion, Some(granted));
            }
            Decision::InPause(_) => return process.owe_scan(true),
            Decision::Beside if occasion != Occasion::End => {
                self.planner.plan_next(process, occasion, true, &company);
                return process.owe_scan(false);
            }
            Decision::Beside if !is_paused => return self.scan_at_once(engine, table, pid, occasion, None),
            Decision::Beside => process.skip_scan(Skipped::TooSlow),
            Decision::Skip(reason) => process.skip_scan(reason),
            Decision::Wait => {}
        }
        self.planner.plan_next(process, occasion, false, &company);
    }

    fn begin(
        &mut self,
        engine: &dyn Engine,
        table: &mut ProcessTable,
        pid: u32,
        occasion: Occasion,
    ) -> Option<(Scan, Begun)> {
        let company = table.company();
        let process = table.get_mut(pid)?;
        let scan = match engine.source(pid) {
            Some(source) if self.has_room_for(process) => process.begin_scan(source, self.knowledge.clone()),
            _ => Err(Skipped::NoRoom),
        };
        self.planner.plan_next(process, occasion, scan.is_ok(), &company);
        let begun = Begun {
            pid,
            program: process.program,
            record: process.scan_record(occasion),
            expected: self.planner.cost(process),
        };
        Some((scan.inspect_err(|&reason| process.skip_scan(reason)).ok()?, begun))
    }

    fn deadline(&self, time: Duration) -> Deadline {
        Deadline { at: Instant::now().checked_add(time), room: self.room.clone() }
    }

    /// Scans on the session's own thread, while one of the job's waits for up to `pause`, or else none does.
    fn scan_at_once(
        &mut self,
        engine: &mut dyn Engine,
        table: &mut ProcessTable,
        pid: u32,
        occasion: Occasion,
        pause: Option<Duration>,
    ) {
        let (started, cpu, deadline) =
            (Instant::now(), thread_time(), self.deadline(pause.unwrap_or(self.planner.time_beside())));
        // This brings word of every library that the waiting thread has loaded.
        engine.service(table);
        let Some((mut scan, mut begun)) = self.begin(engine, table, pid, occasion) else { return };
        let first = scan.first_pass(&deadline);
        // Time spent waiting for a core says nothing of the next scan.
        let first_pass = match first {
            Ok(_) => Some(thread_time() - cpu),
            Err(Skipped::CutShort) => Some(cost_after_cut(begun.expected.time, thread_time() - cpu)),
            Err(_) => None,
        };
        self.learn(table, &begun, first_pass);
        let goes_on_beside = first == Ok(false) && occasion != Occasion::End && self.running.is_none();
        let outcome = match first {
            Ok(false) if !goes_on_beside => {
                let has_time =
                    |pass: Duration| deadline.at.is_none_or(|at| Instant::now() + pass * PASSES_IN_HAND < at);
                scan.confirm(&deadline, has_time).and_then(|()| scan.catch_up(&deadline, || ()))
            }
            _ => first.map(drop),
        };
        match pause {
            Some(_) => begun.record.stopped_micros = self.charge(table, started),
            None => self.planner.beside.spent += started.elapsed(),
        }
        if outcome == Err(Skipped::CutShort) && occasion != Occasion::End {
            table.with(pid, |process| process.owe_scan(false));
        }
        if goes_on_beside {
            self.hand_over(table, scan, begun, true);
        } else {
            conclude(engine, table, begun, outcome.map(|()| scan));
        }
    }

    fn scan_beside(&mut self, engine: &dyn Engine, table: &mut ProcessTable, pid: u32) {
        table.tick(Instant::now());
        if let Some((scan, begun)) = self.begin(engine, table, pid, Occasion::Time) {
            self.hand_over(table, scan, begun, false);
        }
    }

    fn hand_over(&mut self, table: &ProcessTable, scan: Scan, begun: Begun, has_first_pass: bool) {
        let (deadline, spare_time) = (self.deadline(Duration::MAX), self.planner.spare_time(&table.company()));
        self.background.begin(Task { scan, has_first_pass, deadline, spare_time });
        self.running = Some(begun);
    }

    fn collect(&mut self, engine: &mut dyn Engine, table: &mut ProcessTable, done: Done) {
        let Some(begun) = self.running.take() else { return };
        self.planner.beside.spent += done.worked;
        log::debug!("pid {}: {:.1?} of CPU beside the job", begun.pid, done.worked);
        self.learn(table, &begun, done.first_pass);
        conclude(engine, table, begun, done.scan);
    }

    fn learn(&mut self, table: &mut ProcessTable, begun: &Begun, first_pass: Option<Duration>) {
        if let Some((process, time)) = table.get_mut(begun.pid).zip(first_pass) {
            self.planner.learn(process, Cost { time, ..begun.expected });
        }
    }
}

fn conclude(engine: &mut dyn Engine, table: &mut ProcessTable, begun: Begun, scan: Result<Scan, Skipped>) {
    log::debug!("pid {}: {:?}, {:?}", begun.pid, begun.record, scan.as_ref().err());
    // This brings word of every site that the scan has met.
    engine.service(table);
    let Some(process) = table.get_mut(begun.pid).filter(|process| process.program == begun.program) else { return };
    match scan {
        Ok(scan) => process.write_scan(begun.record, scan),
        Err(reason) => process.skip_scan(reason),
    }
}
