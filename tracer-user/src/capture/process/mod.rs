//! One program in one process, from its start to its last record.

mod clock;
mod coverage;
mod early;
mod idle;
mod interpreter;
mod libraries;
mod reporting;
mod resources;
mod sampling;
mod scanning;
mod schedule;
mod sites;
mod stacks;
mod start_up;
mod survey;
mod time_spent;
mod watched;

use std::ops::Deref;
use std::time::{Duration, Instant};

use tracer_common::events::{Message, SiteEvent};
use tracer_common::tally::{Process, Tally};

use self::clock::Clock;
use self::coverage::Coverage;
pub use self::coverage::{LibraryChanges, NewModule};
use self::idle::IdleWatch;
use self::interpreter::Interpreter;
pub use self::reporting::NO_ROOM;
use self::reporting::Reported;
use self::resources::Resources;
pub use self::sampling::HeapSample;
use self::sampling::Sampling;
pub use self::schedule::Cost;
use self::schedule::Schedule;
use self::sites::SiteTable;
use self::survey::Surveys;
use self::time_spent::Effort;
pub use self::time_spent::ThreadTimes;
use self::watched::Watched;
use super::options::Options;
use super::os::Proc;
use super::scan::Counters;
use super::writer::{Feed, ProgramId};

pub struct TracedProcess {
    pub program: ProgramId,
    pub proc: Proc,
    pub executable: String,
    /// Tells this program from the next that the process runs.
    stamp: Vec<u8>,
    /// `None` if its allocations are not traced.
    counters: Option<Counters>,
    clock: Clock,
    coverage: Coverage,
    interpreter: Option<Interpreter>,
    sites: SiteTable,
    surveys: Surveys,
    watched: Watched,
    idle: IdleWatch,
    resources: Resources,
    reported: Reported,
    sampling: Sampling,
    effort: Effort,
    /// It may have called `MPI_Init` before it was traced.
    is_assumed_in_mpi: bool,
    /// It was running before it was traced.
    is_attached: bool,
    /// The room has run out.
    has_stopped_counting: bool,
    pub schedule: Schedule,
}

impl TracedProcess {
    pub fn new(
        news: Feed,
        pid: u32,
        executable: String,
        counters: Option<Counters>,
        is_attached: bool,
        options: &Options,
    ) -> Self {
        let proc = Proc::of(pid);
        let every = options.calls_per_iteration();
        let schedule = Schedule::new(counters.is_some() && options.why_no_scans().is_none());
        if let Some(counters) = &counters {
            counters.every.set(every);
            schedule.arm(counters);
        }
        let mut process = Self {
            program: news.program,
            stamp: proc.program_stamp(),
            proc,
            executable,
            counters,
            clock: Clock::start(),
            coverage: Coverage::default(),
            interpreter: None,
            sites: SiteTable::new(every, news),
            surveys: Surveys::default(),
            watched: Watched::default(),
            idle: IdleWatch::new(pid),
            resources: Resources::new(options),
            reported: Reported::default(),
            sampling: Sampling::default(),
            effort: Effort::default(),
            is_assumed_in_mpi: false,
            is_attached,
            has_stopped_counting: false,
            schedule,
        };
        if let Some(reason) = options.why_no_scans().filter(|_| process.counters.is_some()) {
            process.skip_scan(reason);
        }
        process
    }

    fn counters(&self) -> Option<&Process> {
        self.counters.as_deref().map(Deref::deref)
    }

    /// Whether the process has replaced this program with another.
    pub fn has_new_program(&self) -> bool {
        let stamp = self.proc.program_stamp();
        !stamp.is_empty() && stamp != self.stamp
    }

    pub fn assume_in_mpi(&mut self) {
        self.is_assumed_in_mpi = true;
    }

    pub fn receive(&mut self, message: Message) {
        match message {
            Message::Site(event) => {
                if let SiteEvent::Beat(beat) = &event {
                    self.watched.hear(beat);
                }
                self.sites.receive(event);
            }
            Message::Python(event) => self.sites.python.receive(&event),
            Message::Resource(event) if self.is_about_an_arena(&event) => {}
            Message::Resource(event) => self.resources.receive(event, &self.proc, &self.coverage, &mut self.sites),
            Message::Notice(_) => {}
        }
    }

    /// Advances the time clock. Returns the ticks until that next matters, if it is the clock in use.
    pub fn tick(&mut self, now: Instant) -> Option<u64> {
        let counters = self.counters.as_deref().map(Deref::deref);
        let wait = self.clock.advance(now, counters)?;
        self.watched.free_silent(&counters?.watched, self.clock.ticks);
        self.idle.look(self.clock.ticks);
        Some(wait)
    }

    pub fn stop_clock_for(&mut self, time: Duration) {
        self.clock.leave_out(time);
        self.effort.time_in_scans += time;
    }

    /// Must come before the engine hands over the tallies of a survey.
    pub fn begin_survey(&mut self, is_last: bool) {
        if let Some(counters) = &self.counters
            && self.surveys.begin(counters, is_last)
        {
            self.sites.note_new_peak();
        }
    }

    /// Takes the counters of a heap site from the engine.
    pub fn take_tally(&mut self, key: u64, tally: &Tally) {
        if self.surveys.may_have_changed(tally) {
            let peak = self.counters().map_or(0, |counters| counters.peak.get());
            let (before, allocations) = (self.sites.allocations(key), tally.allocations.get());
            if allocations != before {
                self.watched.count(key, allocations);
                self.effort.new_allocations =
                    self.effort.new_allocations.wrapping_add(allocations.saturating_sub(before));
            }
            self.sites.update_heap(key, tally, peak);
        }
    }
}
