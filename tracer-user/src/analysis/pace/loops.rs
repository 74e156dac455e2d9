//! Chooses, among a process's cohorts, the loops that its run is made of.

use super::cohorts::{Cohort, cohorts};
use super::span::Span;
use super::startup::{Births, Hint};
use super::timeline::Timeline;
use crate::analysis::judge::Cut;
use crate::model::Process;

/// Only so many cohorts are tried, the weightiest first. Those of a real loop are among the first few.
const MOST_TRIED: usize = 200;
/// A thread that keeps time or drives progress goes on through start-up and stalls, so its sites weigh this much less.
const OTHER_THREAD: f64 = 0.1;

pub struct Loop {
    pub count: u64,
    pub span: Span,
    /// The indexes of the sites that allocate once in each repetition, in order.
    pub pacers: Vec<u32>,
    /// How many sites recur in it, at any rate.
    pub sites: usize,
    pub is_on_main_thread: bool,
    pub cuts: Vec<Cut>,
}

/// How much of a run something is, given how many sites it has. The root keeps a short phase of many sites from
/// outweighing a long one of few.
pub fn weight(span: Span, sites: usize, is_on_main_thread: bool) -> f64 {
    span.ticks() as f64 * (sites as f64).sqrt() * if is_on_main_thread { 1.0 } else { OTHER_THREAD }
}

struct Search<'a> {
    file: &'a Process,
    hints: &'a [Hint],
    births: &'a Births,
    /// The weightiest first.
    cohorts: Vec<Cohort>,
}

/// In the order in which they ran. No two ran at once.
pub fn find(file: &Process, hints: &[Hint], births: &Births) -> Vec<Loop> {
    // Sampled counts are estimates, and no two are alike.
    if file.identity.sample != 0 {
        return Vec::new();
    }
    let mut cohorts = cohorts(&file.sites, |index| hints[index].in_mpi_init);
    let order = |cohort: &Cohort| (weight(cohort.span, cohort.support, cohort.is_on_main_thread), cohort.sites.len());
    cohorts.sort_by(|a, b| order(b).partial_cmp(&order(a)).unwrap_or(std::cmp::Ordering::Equal));
    let search = Search { file, hints, births, cohorts };

    let mut loops: Vec<Loop> = Vec::new();
    let is_free = |loops: &[Loop], cohort: &Cohort| loops.iter().all(|found| !run_at_once(found.span, cohort.span));
    for cohort in search.tried() {
        if is_free(&loops, cohort) && search.is_a_loop(cohort) {
            let widest = search.widest_around(cohort).filter(|wider| is_free(&loops, wider)).unwrap_or(cohort);
            loops.push(search.loop_of(search.outermost_around(widest)));
        }
    }
    loops.sort_by_key(|found| found.span);
    loops
}

/// One phase can begin in the tick in which another ends.
fn run_at_once(a: Span, b: Span) -> bool {
    const PARTS: u64 = 10;
    a.overlap(b).ticks() > a.ticks().min(b.ticks()) / PARTS
}

impl Search<'_> {
    fn tried(&self) -> impl Iterator<Item = &Cohort> {
        self.cohorts.iter().take(MOST_TRIED)
    }

    /// The cohorts that run with `cohort`, itself among them.
    fn family<'a>(&'a self, cohort: &'a Cohort) -> impl Iterator<Item = &'a Cohort> {
        self.cohorts.iter().filter(|other| other.runs_with(cohort))
    }

    fn family_size(&self, cohort: &Cohort) -> usize {
        self.family(cohort).map(|other| other.sites.len()).sum()
    }

    fn is_a_loop(&self, cohort: &Cohort) -> bool {
        !self.births.go_on_through(cohort.span, self.family_size(cohort))
            && !Timeline::of(cohort, self.file).is_some_and(|timeline| timeline.dies_away())
    }

    /// A cohort can be a part of a loop's body that only runs for a while. This finds the loop that goes on around it.
    fn widest_around(&self, inner: &Cohort) -> Option<&Cohort> {
        /// Outside the part, the loop keeps at least this share of its mean pace. A site that start-up only borrows does not.
        const PACE: f64 = 0.3;
        /// A cohort with this many times the sites of a wider one...
        const MANY_TIMES: usize = 10;
        /// ...and that misses less than this share of its time is no part. The other began a little early, as a parser does.
        const A_LITTLE: f64 = 0.25;
        let goes_on_around = |wider: &&Cohort| {
            let shared = wider.span.overlap(inner.span);
            let is_around = wider.is_on_main_thread == inner.is_on_main_thread
                && !wider.runs_with(inner)
                && shared.matches(inner.span, inner.count);
            let time_outside = 1.0 - shared.ticks() as f64 / wider.span.ticks() as f64;
            let keeps_pace = |timeline: Timeline| 1.0 - timeline.share_within(shared) >= PACE * time_outside;
            let is_no_part = time_outside < A_LITTLE && inner.support >= MANY_TIMES * wider.support;
            is_around && !is_no_part && Timeline::of(wider, self.file).is_some_and(keeps_pace) && self.is_a_loop(wider)
        };
        self.tried().find(goes_on_around)
    }

    /// The cohort that paces the other ranks, or else the outermost of the loops around `cohort`.
    fn outermost_around<'a>(&'a self, cohort: &'a Cohort) -> &'a Cohort {
        let paces_others = |other: &&Cohort| other.sites.iter().any(|&index| self.hints[index as usize].paces);
        if let Some(agreed) = self.family(cohort).find(paces_others) {
            return agreed;
        }
        let mut inner = cohort;
        while let Some(outer) = self.family(cohort).find(|outer| self.encloses(outer, inner) && self.is_a_loop(outer)) {
            inner = outer;
        }
        inner
    }

    /// By their counts alone, a loop around another is just like a task at every 50th step. But a round begins before its
    /// first step does, and a task is a small part of the code.
    fn encloses(&self, outer: &Cohort, inner: &Cohort) -> bool {
        /// A cohort whose count does not divide the inner one's must have one site for this many, or it may be chance.
        const SITES_FOR_ONE: usize = 10;
        /// Each round has at least this many steps, on average.
        const FEWEST_STEPS: f64 = 1.5;
        if (inner.count as f64) < FEWEST_STEPS * outer.count as f64 {
            return false;
        }
        let begins_first = outer.sites[0] < inner.sites[0];
        let is_no_chance = inner.count.is_multiple_of(outer.count) || outer.support * SITES_FOR_ONE >= inner.support;
        let sites_inside = || {
            let inside = self.family(outer).filter(|other| other.count > outer.count + 1);
            inside.map(|other| other.sites.len()).sum::<usize>()
        };
        is_no_chance && (begins_first || outer.support * 2 >= sites_inside())
    }

    fn loop_of(&self, cohort: &Cohort) -> Loop {
        let timeline = Timeline::of(cohort, self.file).unwrap_or_else(|| Timeline::even(cohort));
        let in_step = self.cohorts.iter().filter(|other| other.is_in_step_with(cohort));
        let mut pacers: Vec<u32> = in_step.flat_map(|other| &other.sites).copied().collect();
        pacers.sort_unstable();
        Loop {
            count: cohort.count,
            span: cohort.span,
            pacers,
            sites: self.family_size(cohort),
            is_on_main_thread: cohort.is_on_main_thread,
            cuts: timeline.cuts(cohort.count, self.file.header.clock.boundaries(true)),
        }
    }
}
