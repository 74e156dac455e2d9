//! Groups the sites that allocated equally often over the same stretch of time. Each group may be a loop's body.

use super::span::Span;
use crate::model::{Kind, Moment, SiteLog, Sites, Stack};

/// Fewer repetitions than this show no shape.
pub const FEWEST_REPETITIONS: u64 = 10;
/// A shorter loop has too few readings to be judged.
pub const SHORTEST_TICKS: u64 = 20;
/// A witness has allocated at least this many times the most that it ever held.
const TURNOVER: u64 = 5;
/// The same for one that resizes blocks. A list that grows by an eighth at a time, as Python's do, comes to 9 by growing
/// alone, and calls the allocator ever less often.
const RESIZING_TURNOVER: u64 = 20;

/// A site that allocates and frees again and again. One that only gains is no witness of a loop: against its own count,
/// every cache that fills would look like a steady leak.
#[derive(Clone, Copy)]
pub struct Witness {
    /// Sites are numbered in the order in which they first ran.
    pub index: u32,
    pub count: u64,
    pub span: Span,
    pub is_on_main_thread: bool,
}

impl Witness {
    pub fn of(index: u32, site: SiteLog<'_>) -> Option<Self> {
        let (totals, Moment::Tick(start)) = (site.totals, site.born) else { return None };
        let span = Span { start, end: site.totals.last_allocation };
        let turnover = if site.stack.allocator().name().contains("realloc") { RESIZING_TURNOVER } else { TURNOVER };
        let gives_back =
            totals.allocated_bytes / turnover >= totals.peak_bytes && totals.live.blocks <= totals.allocations / 2;
        let recurs = totals.allocations >= FEWEST_REPETITIONS && span.ticks() >= SHORTEST_TICKS;
        let is_witness = site.stack.kind == Kind::Heap && gives_back && recurs;
        is_witness.then(|| Self {
            index,
            count: totals.allocations,
            span,
            is_on_main_thread: is_on_main_thread(site.stack),
        })
    }
}

/// The stack of any other thread starts in the C library.
pub fn is_on_main_thread(stack: &Stack) -> bool {
    let starts_threads = |module: &str| ["libc.", "libc-", "libpthread"].iter().any(|name| module.starts_with(name));
    !stack.frames().last().is_some_and(|outermost| starts_threads(outermost.module()))
}

pub struct Cohort {
    /// How often each of its sites allocated.
    pub count: u64,
    pub span: Span,
    /// Their indexes, in order.
    pub sites: Vec<u32>,
    pub is_on_main_thread: bool,
    /// Its sites and those of the cohorts that are one repetition ahead of it or behind.
    pub support: usize,
}

impl Cohort {
    /// Whether the two run through the same stretch on the same kind of thread, as nested loops do.
    pub fn runs_with(&self, other: &Self) -> bool {
        self.is_on_main_thread == other.is_on_main_thread && self.span.matches(other.span, self.count.min(other.count))
    }

    /// Whether the two differ by no more than a first or a last repetition.
    pub fn is_in_step_with(&self, other: &Self) -> bool {
        self.count.abs_diff(other.count) <= 1 && self.runs_with(other)
    }
}

/// In the order of their counts. `is_start_up` tells by its index whether a site is known to be no part of a loop.
pub fn cohorts(sites: &Sites, is_start_up: impl Fn(usize) -> bool) -> Vec<Cohort> {
    let candidates = sites.iter().enumerate().filter(|&(index, _)| !is_start_up(index));
    let mut witnesses: Vec<Witness> = candidates.filter_map(|(index, site)| Witness::of(index as u32, site)).collect();
    witnesses.sort_by_key(|witness| witness.count);
    let mut all: Vec<Cohort> = witnesses.chunk_by(|a, b| a.count == b.count).flat_map(split_by_span).collect();
    for index in 0..all.len() {
        let cohort = &all[index];
        let near = all[all.partition_point(|other| other.count + 1 < cohort.count)..].iter();
        let near = near.take_while(|other| other.count <= cohort.count + 1);
        all[index].support = near.filter(|other| other.is_in_step_with(cohort)).map(|other| other.sites.len()).sum();
    }
    all
}

/// Two phases can have the same number of steps.
fn split_by_span(witnesses: &[Witness]) -> Vec<Cohort> {
    let mut groups: Vec<Vec<Witness>> = Vec::new();
    for &witness in witnesses {
        let fits = |group: &&mut Vec<Witness>| {
            group[0].is_on_main_thread == witness.is_on_main_thread
                && group[0].span.matches(witness.span, witness.count)
        };
        match groups.iter_mut().find(fits) {
            Some(group) => group.push(witness),
            None => groups.push(vec![witness]),
        }
    }
    groups.iter().map(|group| cohort(group)).collect()
}

fn cohort(group: &[Witness]) -> Cohort {
    let median = |tick: fn(&Witness) -> u64| {
        *group.iter().map(tick).collect::<Vec<u64>>().select_nth_unstable(group.len() / 2).1
    };
    Cohort {
        count: group[0].count,
        span: Span { start: median(|witness| witness.span.start), end: median(|witness| witness.span.end) },
        sites: group.iter().map(|witness| witness.index).collect(),
        is_on_main_thread: group[0].is_on_main_thread,
        support: 0,
    }
}
