//! One program in one process, from its start to its last record.

use std::ops::Deref;
use std::rc::Rc;
use std::time::Instant;

use tracer_common::clock::{self, TICK_MILLIS};
use tracer_common::event::{Event, Kind};
use tracer_common::tally::Process;

use super::books::Books;
use super::modules::{Loaded, Modules};
use super::plan::{Plan, Target};
use super::procfs::{self, Proc};
use super::resources::Resources;
use super::writer::{News, ProgramId};
use super::{iteration, memory};
use crate::recording::{MemorySample, Note, Progress, Topic, Update};

/// The counters that an engine shares with the tracer.
pub type Counters = Rc<dyn Deref<Target = Process>>;

/// Counts of allocations alone are written when the run has grown longer by this share.
const COUNTS_EVERY: u64 = 64;

pub struct Traced {
    /// Numbers the programs that this tracer has seen.
    pub serial: ProgramId,
    pub process: Proc,
    pub executable: String,
    stamp: Vec<u8>,
    /// `None` if its allocations are not traced.
    pub counters: Option<Counters>,
    pub modules: Modules,
    pub books: Books,
    pub progress: Progress,
    resources: Resources,
    started: Instant,
    counts_written_at: u64,
    /// The heap's peak at the last survey.
    surveyed_peak: u64,
    /// The clock at the last two surveys.
    survey_clocks: [u64; 2],
    /// The object whose copy of the iteration function is traced.
    marked: Option<u32>,
    has_allocator: bool,
    has_last_sample: bool,
    notes: Vec<Note>,
}

impl Traced {
    pub fn new(serial: ProgramId, process: Proc, executable: String, every: u64) -> Self {
        Self {
            serial,
            stamp: process.program_stamp(),
            process,
            executable,
            counters: None,
            modules: Modules::default(),
            books: Books::new(every),
            progress: Progress::default(),
            resources: Resources::new(every),
            started: Instant::now(),
            counts_written_at: 0,
            surveyed_peak: 0,
            survey_clocks: [0; 2],
            marked: None,
            has_allocator: false,
            has_last_sample: false,
            notes: Vec::new(),
        }
    }

    /// Whether the process has replaced this program with another.
    pub fn has_new_program(&self) -> bool {
        let stamp = self.process.program_stamp();
        !stamp.is_empty() && stamp != self.stamp
    }

    pub fn note(&mut self, topic: Topic, text: String) {
        let note = Note { topic, text };
        if !self.notes.contains(&note) {
            self.notes.push(note.clone());
            self.books.push(Update::Note(note));
        }
    }

    /// What to trace in an object that has just been loaded. A named iteration function is taken from the first
    /// object that has it, since a later one of the same name is another function or a wrapper's target.
    pub fn targets<'a>(&mut self, loaded: &Loaded, plan: &'a Plan, is_named: bool) -> Vec<&'a Target> {
        let number = loaded.object.number;
        self.has_allocator |= plan.is_allocator;
        if plan.is_allocator && !plan.is_libc && loaded.object.path != self.executable {
            self.resources.allocators.push(number);
        }
        let is_taken =
            self.modules.iter().any(|other| Some(other.object.number) == self.marked && other.object.number != number);
        let marks = if is_named && is_taken { &[][..] } else { &plan.marks };
        if !marks.is_empty() {
            self.marked = Some(number);
        }
        plan.targets.iter().chain(marks).collect()
    }

    pub fn event(&mut self, kind: Kind, event: &Event) {
        match kind {
            Kind::Call | Kind::HandlesBefore | Kind::HandlesAfter => {
                self.resources.event(
                    kind,
                    event,
                    &self.modules,
                    || self.process.living().text("maps"),
                    &mut self.books,
                );
            }
            _ => self.books.event(kind, event),
        }
    }

    /// Advances the time clock. Returns the ticks until that next matters, if it is the clock in use.
    pub fn tick(&mut self, now: Instant) -> Option<u64> {
        if self.progress.finalized {
            return None;
        }
        let ticks = now.saturating_duration_since(self.started).as_millis() as u64 / TICK_MILLIS;
        self.progress.ticks = ticks;
        let counters = self.counters.as_ref()?;
        self.progress.finalized = counters.closed.get() != 0;
        if counters.calls.get() == 0 {
            self.progress.first_iteration_tick = ticks;
            counters.tick.set(ticks);
            return Some(clock::boundary_after(ticks) - ticks);
        }
        None
    }

    /// The ledger's half of a reading of memory. The first after the window has closed is the last.
    pub fn sample(&mut self) -> Option<memory::Request> {
        let counters = self.counters.as_ref();
        let at = self.books.moment(counters.map_or(self.progress.ticks, |counters| counters.now()));
        let sample =
            MemorySample { at, heap: counters.map_or(0, |counters| counters.heap.get()), ..MemorySample::default() };
        let request = memory::Request {
            serial: self.serial,
            process: self.process.clone(),
            sample,
            large_blocks: self.books.large_blocks,
            is_last: self.progress.finalized,
        };
        (!std::mem::replace(&mut self.has_last_sample, self.progress.finalized)).then_some(request)
    }

    /// The most that its live heap has been.
    pub fn heap_peak(&self) -> u64 {
        self.counters.as_ref().map_or(0, |counters| counters.peak.get())
    }

    pub fn wants_last_sample(&self) -> bool {
        self.progress.finalized && !self.has_last_sample
    }

    pub fn read_peak_rss(&mut self) {
        let status = self.process.living().text("status");
        self.progress.peak_rss =
            self.progress.peak_rss.max(procfs::field(&status, "VmHWM:").map_or(0, procfs::kilobytes));
    }

    /// Must come before each survey of the sites' counters. All but the last pass over the sites that have not been
    /// touched since the one before.
    pub fn begin_survey(&mut self, is_last: bool) {
        let Some(counters) = &self.counters else { return };
        // A thread may have read the clock before the last survey and counted after it, so one more is allowed for.
        let [older, newer] = self.survey_clocks;
        self.survey_clocks = [newer, counters.now()];
        self.books.surveyed_at = if is_last { 0 } else { older };
        let peak = counters.peak.get();
        if std::mem::replace(&mut self.surveyed_peak, peak) != peak {
            self.books.note_new_peak();
        }
    }

    /// The records that bring the file up to date.
    pub fn flush(&mut self, is_last: bool) -> Vec<News> {
        self.tick(Instant::now());
        if let Some(counters) = &self.counters {
            self.progress.iterations = clock::iteration(counters.calls.get(), counters.every.get());
            self.progress.peak_heap = counters.peak.get();
            self.progress.lost = counters.lost.each_ref().map(|count| count.get());
            self.progress.in_mpi |= counters.inits.get() != 0;
        }
        self.resources.update(&mut self.books);
        let ticks = self.progress.ticks;
        let everything = is_last || ticks > self.counts_written_at + self.counts_written_at / COUNTS_EVERY;
        if everything {
            self.counts_written_at = ticks;
        }
        let mut entries = self.books.take(everything);
        entries.push(News::Update(Update::Progress(self.progress)));
        entries
    }

    /// Notes what was looked for and never came.
    pub fn note_what_is_missing(&mut self, iteration_function: Option<&str>) {
        let Some(calls) = self.counters.as_ref().map(|counters| counters.calls.get()) else { return };
        if !self.has_allocator
            && self.modules.iter().any(|loaded| loaded.object.path == self.executable && loaded.object.is_static())
        {
            let text = format!(
                "no malloc was found in {}. If it is static and stripped, trace a copy that has its symbols",
                self.executable
            );
            self.note(Topic::Gap, text);
        }
        match iteration_function {
            Some(name) if self.marked.is_none() => {
                let mut objects: Vec<_> = self.modules.iter().map(|loaded| &*loaded.object).collect();
                objects.sort_by_key(|object| object.path != self.executable);
                let text = iteration::not_found(name, &objects);
                self.note(Topic::Iteration, text);
            }
            Some(name) if calls == 0 && !self.notes.iter().any(|note| note.topic == Topic::Iteration) => self.note(
                Topic::Iteration,
                format!("the iteration function `{name}` was never entered, so the clock is time. If the loop does call it, it was inlined there: mark it noinline"),
            ),
            _ => {}
        }
    }
}
