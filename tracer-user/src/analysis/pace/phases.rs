//! Cuts a process's run into the phases that are judged, and chooses the main one. All else is start-up, teardown or a stall.

use std::collections::BTreeSet;

use super::cohorts::SHORTEST_TICKS;
use super::loops::{self, Loop, weight};
use super::span::Span;
use super::startup::{Births, Hint};
use crate::analysis::Window;
use crate::analysis::judge::{Axis, without_copies};
use crate::model::{Ending, MILLIS_PER_TICK, Moment, Process};

/// What comes last is what the job is for, unless a loop before it weighs this many times as much.
const EARLIER_LOOP: f64 = 8.0;
/// A loop before the main one is part of start-up if it has under this share of its weight, and fewer repetitions than this.
const SLIGHT: f64 = 0.05;
const MANY_REPETITIONS: u64 = 50;
/// Work that no loop paces, after the last loop, takes its place if it weighs this many times as much. Reading the input
/// can be the only loop that allocates.
const LATER_WORK: f64 = 4.0;
/// The same before the first loop, where it is most likely start-up, and in a killed job, where it is most likely a stall.
const UNLIKELY_WORK: f64 = 20.0;
/// A stretch in which the heap falls to this share of itself is teardown.
const TORN_DOWN: f64 = 0.75;

/// What the user has set aside: iterations, or seconds on the time clock.
#[derive(Clone, Copy, Default)]
pub struct Limits {
    pub warmup: Option<f64>,
    pub until: Option<f64>,
}

pub struct Phase {
    pub axis: Axis,
    /// How many repetitions its loop has, the limits aside. Zero if it has no loop that was found.
    pub repetitions: u64,
    /// The indexes of the sites that allocate once in each, in order.
    pub pacers: Vec<u32>,
    weight: f64,
}

pub struct Phases {
    /// In the order in which they ran. Never empty.
    pub all: Vec<Phase>,
    pub main: usize,
}

impl Phases {
    /// The one phase of a process whose iterations were counted.
    pub fn of_iterations(file: &Process, limits: Limits) -> Self {
        let start = limits.warmup.map_or(1, |iterations| (iterations as u64).saturating_add(1));
        let end = limits.until.map_or(u64::MAX, |iterations| iterations as u64).min(file.progress.iterations);
        let boundaries = file.header.clock.boundaries(false);
        let axis = Axis::of_iterations(Window::between(start, end, false, boundaries), boundaries);
        Self { all: vec![Phase { axis, repetitions: 0, pacers: Vec::new(), weight: 0.0 }], main: 0 }
    }

    /// Those of a process on the time clock. `hints` has one for each site.
    pub fn in_time(file: &Process, hints: &[Hint], limits: Limits) -> Self {
        let ticks = |seconds: f64| (seconds * 1e3) as u64 / MILLIS_PER_TICK;
        let births = Births::of(file, hints);
        let start_up = if file.identity.attached { 1 } else { births.end_of_startup(file.progress.ticks) };
        let allowed = Span {
            start: limits.warmup.map_or(0, ticks),
            end: limits.until.map_or(u64::MAX, ticks).min(file.progress.ticks),
        };
        let work = Span {
            start: limits.warmup.map_or(start_up, ticks),
            end: start_of_teardown(file).map_or(allowed.end, |tick| tick.min(allowed.end)),
        };
        let found = loops::find(file, hints, &births);
        let (Some(first), Some(last)) = (found.first(), found.last()) else {
            return Self { all: vec![unpaced(file, work)], main: 0 };
        };
        let before = unpaced(file, Span { end: first.span.start.min(work.end), ..work });
        let after = unpaced(file, Span { start: last.span.end.max(allowed.start), ..work });
        let paced: Vec<Phase> = found.into_iter().filter_map(|each| paced(file, each, allowed)).collect();
        if paced.is_empty() {
            return Self { all: vec![unpaced(file, work)], main: 0 };
        }
        Self::of_loops(file, paced).with_unpaced(file, before, after)
    }

    fn of_loops(file: &Process, mut all: Vec<Phase>) -> Self {
        let last_work = (1..all.len()).rfind(|&phase| !is_teardown(file, &all[phase])).unwrap_or(0);
        let teardown = all.split_off(last_work + 1);
        let outweighs = |main: usize, earlier: usize| all[earlier].weight > EARLIER_LOOP * all[main].weight;
        let main = (0..all.len()).rev().reduce(|main, earlier| if outweighs(main, earlier) { earlier } else { main });
        let main = main.unwrap_or(0);
        let main_weight = all[main].weight;
        // What looks like a long teardown may be the job's work, which uses up its input. So it is judged too.
        all.extend(teardown.into_iter().filter(|late| late.weight > main_weight));
        let slight = SLIGHT * main_weight;
        let start_up = all.extract_if(..main, |early| early.weight < slight && early.repetitions < MANY_REPETITIONS);
        Self { main: main - start_up.count(), all }
    }

    /// Adds the work before the first loop and after the last, where that is more than start-up and teardown.
    fn with_unpaced(mut self, file: &Process, before: Phase, after: Phase) -> Self {
        let was_killed = !matches!(file.ending, Some(Ending::Exited(0) | Ending::Left));
        if !after.axis.is_short() && !is_teardown(file, &after) {
            if after.weight > self.main().weight * if was_killed { UNLIKELY_WORK } else { LATER_WORK } {
                self.main = self.all.len();
            }
            self.all.push(after);
        }
        if before.weight > self.main().weight * UNLIKELY_WORK {
            self.all.insert(0, before);
            self.main = 0;
        }
        self
    }

    pub fn main(&self) -> &Phase {
        &self.all[self.main]
    }

    /// The main phase's window or, if that has no loop and so may be a stall, that of the loop before it.
    pub fn last_work(&self) -> Window {
        self.all[..=self.main].iter().rfind(|phase| phase.repetitions != 0).unwrap_or(self.main()).axis.window
    }
}

/// `None` if the limits leave too little of the loop.
fn paced(file: &Process, mut found: Loop, allowed: Span) -> Option<Phase> {
    found.cuts.retain(|cut| (allowed.start..=allowed.end).contains(&cut.tick));
    let span = found.span.overlap(allowed);
    let axis = Axis::of_repetitions(found.cuts, file.header.clock.boundaries(true))?;
    let weight = weight(span, found.sites, found.is_on_main_thread);
    let is_enough = span.ticks() >= SHORTEST_TICKS && !axis.is_short();
    is_enough.then_some(Phase { axis, repetitions: found.count, pacers: found.pacers, weight })
}

fn unpaced(file: &Process, span: Span) -> Phase {
    let boundaries = file.header.clock.boundaries(true);
    let axis = Axis::of_time(Window::between(span.start, span.end, true, boundaries), &file.rhythm.idle, boundaries);
    Phase { weight: axis.length() as f64, axis, repetitions: 0, pacers: Vec::new() }
}

fn is_teardown(file: &Process, phase: &Phase) -> bool {
    let (mut first, mut last) = (0.0, 0.0);
    for series in file.sites.iter().map(|site| phase.axis.bytes(site)) {
        first += series.at(series.start);
        last += series.at(series.end);
    }
    last < TORN_DOWN * first
}

/// The last tick before a run's teardown: frees, and no repeated allocation, that go on until its end.
fn start_of_teardown(file: &Process) -> Option<u64> {
    /// A site that allocates more often than this is at work, and not writing a last line.
    const ONCE_OR_TWICE: u64 = 2;
    /// With no free for this share of the run, the program is computing, and not shutting down.
    const LONGEST_PAUSE: f64 = 0.1;
    let at_work = file.sites.iter().filter(|site| site.totals.allocations > ONCE_OR_TWICE);
    let last_work = at_work.map(|site| site.totals.last_allocation).max().filter(|&tick| tick != 0)?;
    let mut frees: BTreeSet<u64> = BTreeSet::new();
    for site in file.sites.iter() {
        for (before, reading) in without_copies(site).zip(without_copies(site).skip(1)) {
            if let Moment::Tick(tick) = reading.at
                && tick >= last_work
                && reading.blocks < before.blocks
            {
                frees.insert(tick);
            }
        }
    }
    let pause = (LONGEST_PAUSE * file.progress.ticks as f64) as u64;
    let mut start = None;
    for &tick in frees.iter().rev() {
        if start.unwrap_or(file.progress.ticks).saturating_sub(tick) > pause {
            break;
        }
        start = Some(tick);
    }
    start.map(|tick| tick.saturating_sub(1))
}
