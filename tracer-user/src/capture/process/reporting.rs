//! Brings a process's file up to date, and ends it.

use std::time::Instant;

use super::TracedProcess;
use super::resources::Resources;
use crate::capture::options::Options;
use crate::capture::writer::News;
use crate::model::{Ending, Loss, Note, Progress, Skipped, Topic};
use crate::recording::Update;

/// Why counting has ended.
pub const NO_ROOM: &str = "the job was close to its memory limit, and leakrank gave its own memory back. \
                           Raise the limit, or add --sample 512KiB";

/// What its file has been told, so that nothing is said twice.
#[derive(Default)]
pub struct Reported {
    notes: Vec<Note>,
    /// The later ones wait for the next news.
    notes_written: usize,
    own_tables: u64,
    /// Why the last scan that was due was not made.
    pub skipped_scan: Option<Skipped>,
}

impl TracedProcess {
    /// Each note is written once.
    pub fn note(&mut self, topic: Topic, text: String) {
        let note = Note { topic, text };
        if !self.reported.notes.contains(&note) {
            self.reported.notes.push(note);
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
            let is_explained = self.reported.notes.iter().any(|note| note.topic == Topic::Iteration);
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

    pub(super) fn tell_changes(&mut self, everything: bool) {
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
        news.extend(
            self.reported.notes[self.reported.notes_written..].iter().cloned().map(Update::Note).map(News::Update),
        );
        self.reported.notes_written = self.reported.notes.len();
        if std::mem::replace(&mut self.reported.own_tables, own_tables) != own_tables {
            news.push(News::Update(Update::TracerMemory(own_tables)));
        }
        news.push(News::Update(Update::Progress(progress)));
    }

    fn progress(&self) -> Progress {
        let mut progress = Progress {
            ticks: self.clock.ticks,
            first_iteration_tick: self.clock.first_iteration_tick,
            finalized: self.clock.has_stopped,
            peak_rss: self.sampling.peak_rss,
            in_mpi: self.is_assumed_in_mpi,
            ..Progress::default()
        };
        if let Some(counters) = self.counters() {
            progress.iterations = tracer_common::clock::iteration(counters.calls.get(), counters.every.get());
            progress.peak_heap = counters.peak.get();
            progress.in_mpi |= counters.inits.get() != 0;
            progress.lost = Loss::ALL.map(|cause| counters.lost(cause));
        }
        progress
    }
}
