//! One program in one process, from its start to its last record.

mod clock;
mod counts;
mod coverage;
mod early;
mod idle;
mod interpreter;
mod resources;
mod scanning;
mod schedule;
mod sites;
mod stacks;
mod start_up;
mod survey;
mod time_spent;
mod watched;

use std::ops::Deref;
use std::rc::Rc;
use std::time::{Duration, Instant};

use tracer_common::events::{Message, SiteEvent};
use tracer_common::tally::{self, Process, Tally};

use self::clock::Clock;
use self::coverage::Coverage;
pub use self::coverage::{LibraryChanges, NewModule};
use self::idle::IdleWatch;
use self::interpreter::Interpreter;
use self::resources::Resources;
pub use self::schedule::Cost;
use self::schedule::Schedule;
use self::sites::SiteTable;
use self::survey::Surveys;
pub use self::time_spent::ThreadTimes;
use self::watched::Watched;
use super::objects::Objects;
use super::options::Options;
use super::os::Proc;
use super::os::smaps::OwnTables;
use super::plan::Plans;
use super::scan::Counters;
use super::writer::{Feed, News, ProgramId};
use crate::recording::{Ending, Loss, Moment, Note, Progress, Skipped, Topic, Update};

/// Why counting has ended.
pub const NO_ROOM: &str = "the job was close to its memory limit, and leakrank gave its own memory back. \
                           Raise the limit, or add --sample 512KiB";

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
    notes: Vec<Note>,
    notes_written: usize,
    peak_rss: u64,
    own_tables_written: u64,
    /// It may have called `MPI_Init` before it was traced.
    is_assumed_in_mpi: bool,
    has_sample_in_loop: bool,
    has_last_sample: bool,
    /// It was running before it was traced.
    is_attached: bool,
    /// The room has run out.
    has_stopped_counting: bool,
    pub schedule: Schedule,
    /// Since this was last taken.
    new_allocations: u64,
    /// When it was last read.
    system_millis: u64,
    /// How long it has waited for pointer scans, or others have that it may have waited for.
    time_in_scans: Duration,
    /// What its file last said of a scan that was not made.
    skipped_scan: Option<Skipped>,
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
            notes: Vec::new(),
            notes_written: 0,
            peak_rss: 0,
            own_tables_written: 0,
            is_assumed_in_mpi: false,
            has_sample_in_loop: false,
            has_last_sample: false,
            is_attached,
            has_stopped_counting: false,
            schedule,
            new_allocations: 0,
            system_millis: 0,
            time_in_scans: Duration::ZERO,
            skipped_scan: None,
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

    /// Each note is written once.
    pub fn note(&mut self, topic: Topic, text: String) {
        let note = Note { topic, text };
        if !self.notes.contains(&note) {
            self.notes.push(note);
        }
    }

    pub fn assume_in_mpi(&mut self) {
        self.is_assumed_in_mpi = true;
    }

    pub fn read_peak_rss(&mut self) {
        self.peak_rss = self.peak_rss.max(self.proc.peak_rss().saturating_sub(self.own_tables().total()));
    }

    fn own_tables(&self) -> OwnTables {
        let of = |counters: &Process| OwnTables {
            shared: counters.shared_tables.get(),
            unshared: counters.own_tables.get(),
        };
        self.counters().map(of).unwrap_or_default()
    }

    pub fn object_numbers(&self) -> impl Iterator<Item = u32> {
        self.coverage.modules.iter().map(|loaded| loaded.object.number)
    }

    /// Finds what it has loaded and unloaded. `own_code` is an address in a library of the engine's, which is left alone.
    pub fn look_at_libraries(
        &mut self,
        objects: &mut Objects,
        plans: &mut Plans,
        options: &Options,
        own_code: Option<u64>,
    ) -> Option<LibraryChanges> {
        let counters = self.counters.clone()?;
        let changes = self.coverage.modules.refresh(&self.proc, &self.executable, objects);
        // Another library may take an unloaded one's addresses, so the engine must forget what it knew of them.
        if !changes.removed.is_empty() || counters.salt.get() == 0 {
            counters.salt.set(crate::random());
        }
        self.forget_interpreter_among(&changes.removed);
        let mut added = Vec::new();
        changes.gaps.into_iter().for_each(|gap| self.note(Topic::Gap, gap));
        for new in changes.added {
            let is_own = own_code.is_some_and(|address| new.loaded.contains(address));
            if is_own {
                self.sites.own_object = new.loaded.object.number;
            }
            let plan = if is_own { Rc::default() } else { plans.of(&new.loaded.object, options) };
            let mut module = self.coverage.admit(new, &plan, &self.executable, options.iteration.is_some());
            if let Some(build) = &plan.python {
                self.admit_interpreter(&mut module, build);
            }
            module.loaded.object.release_pages();
            added.push(module);
        }
        added.iter().for_each(|module| self.sites.start_up.add_module(module));
        Some(LibraryChanges { removed: changes.removed, added, table_length: self.coverage.modules.table_length() })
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
        self.time_in_scans += time;
    }

    /// `None` once the last has been taken, which is the first after the window has closed.
    pub fn sample_heap(&mut self) -> Option<HeapSample> {
        if std::mem::replace(&mut self.has_last_sample, self.clock.has_stopped) {
            return None;
        }
        self.has_sample_in_loop = self.is_in_named_loop();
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
        !self.has_last_sample && (self.clock.has_stopped || (self.is_in_named_loop() && !self.has_sample_in_loop))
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
                self.new_allocations = self.new_allocations.wrapping_add(allocations.saturating_sub(before));
            }
            self.sites.update_heap(key, tally, peak);
        }
    }

    /// Brings its file up to date.
    pub fn flush(&mut self) {
        self.tick(Instant::now());
        if let Some(counters) = &self.counters {
            self.watched.seat_largest_crowd(&counters.watched, self.clock.ticks, |key| self.sites.allocations(key));
        }
        let everything = self.surveys.are_counts_due(self.clock.ticks);
        self.tell_changes(everything);
        self.sites.news.write();
    }

    /// Gives back the memory of its sites. Their counts stay as the last survey found them.
    pub fn stop_counting(&mut self) {
        if !self.schedule.is_over() {
            self.end_scans();
            self.skip_scan(Skipped::NoRoom);
        }
        self.note(Topic::Gap, format!("counting ended early: {NO_ROOM}"));
        self.tell_changes(false);
        (self.has_stopped_counting, self.resources) = (true, Resources::default());
        self.sites.forget();
        self.sites.news.write();
    }

    /// Ends its file, once the engine has handed over its last tallies.
    pub fn finish(mut self, ending: Ending, options: &Options) {
        if let Some(calls) = self.counters().map(|counters| counters.calls.get()) {
            let is_explained = self.notes.iter().any(|note| note.topic == Topic::Iteration);
            let mut function = options.iteration.as_ref().map(|iteration| &*iteration.function);
            if let Some(name) = function.take_if(|_| self.may_count_python_functions())
                && calls == 0
                && !is_explained
            {
                self.note_function_not_entered(name);
            }
            if options.python_objects {
                self.note_any_arenas();
            }
            for Note { topic, text } in
                self.coverage.what_is_missing(&self.executable, function, calls == 0 && !is_explained)
            {
                self.note(topic, text);
            }
        }
        if ending == Ending::Left {
            self.read_peak_rss();
        }
        self.tick(Instant::now());
        self.tell_changes(true);
        self.sites.news.push(News::Update(Update::End(ending)));
        self.sites.news.write();
    }

    fn tell_changes(&mut self, everything: bool) {
        self.resources.update(&mut self.sites);
        if self.counters().is_some_and(|counters| (1..counters.inits.get()).contains(&counters.inits_at_close.get())) {
            let text = "MPI was started again after its last session had ended, which is where tracing ends. \
                        Record again with --ignore-sessions";
            self.note(Topic::Gap, text.to_owned());
        }
        self.sites.tell_changes(everything);
        let (own_tables, progress) = (self.own_tables().total(), self.progress());
        let news = &mut self.sites.news;
        news.extend(self.idle.take_news().into_iter().map(Update::Idle).map(News::Update));
        news.extend(self.notes[self.notes_written..].iter().cloned().map(Update::Note).map(News::Update));
        self.notes_written = self.notes.len();
        if std::mem::replace(&mut self.own_tables_written, own_tables) != own_tables {
            news.push(News::Update(Update::TracerMemory(own_tables)));
        }
        news.push(News::Update(Update::Progress(progress)));
    }

    fn progress(&self) -> Progress {
        let mut progress = Progress {
            ticks: self.clock.ticks,
            first_iteration_tick: self.clock.first_iteration_tick,
            finalized: self.clock.has_stopped,
            peak_rss: self.peak_rss,
            in_mpi: self.is_assumed_in_mpi,
            ..Progress::default()
        };
        if let Some(counters) = self.counters() {
            progress.iterations = tracer_common::clock::iteration(counters.calls.get(), counters.every.get());
            progress.peak_heap = counters.peak.get();
            progress.in_mpi |= counters.inits.get() != 0;
            progress.set_lost(Loss::RingFull, counters.lost(tally::Loss::Ring));
            progress.set_lost(Loss::BlocksFull, counters.lost(tally::Loss::Blocks));
            progress.set_lost(Loss::SitesFull, counters.lost(tally::Loss::Sites));
            progress.set_lost(Loss::UnpairedCalls, counters.lost(tally::Loss::Calls));
        }
        progress
    }
}
