//! Series of known shape, labelled by construction, and how the classifier does on them.

use std::collections::BTreeMap;

use fastrand::Rng;
use leakrank::analysis::{Job, Settings, Verdict};
use leakrank::model::{Moment, Reading, Totals};
use leakrank::recording::Recording;
use tracer_common::clock;

use crate::format_2::Draft;
use crate::format_2::wire::{self, record::Body};

/// The shapes that are leaks come first.
const LEAKS: usize = 9;
const SHAPES: [&str; 18] = [
    "steady",
    "steady after a pool",
    "one block in many iterations",
    "beneath churn",
    "stairs",
    "doubling",
    "rising sawtooth",
    "starts late",
    "freed at shutdown",
    "one-time pool",
    "warm-up",
    "bounded cache",
    "ring of results",
    "largest message yet",
    "noise around a level",
    "backlog that drains",
    "replaced from other sites",
    "pool at chance moments",
];

/// Bytes and blocks at the end of an iteration.
type Held = (f64, f64);

struct Case {
    /// What the site holds after each iteration.
    held: Vec<Held>,
    /// A second site of the same process.
    other: Vec<Held>,
    smallest: f64,
    /// False if a series of the opposite label could look just the same.
    decidable: bool,
}

fn between(rng: &mut Rng, low: f64, high: f64) -> f64 {
    low + (high - low) * rng.f64()
}

/// A number whose logarithm is uniform.
fn scale(rng: &mut Rng, low: f64, high: f64) -> f64 {
    between(rng, low.ln(), high.max(low).ln()).exp().round()
}

/// Runs `step` for each iteration. It is given the iteration's number, from 0, and what is held.
fn simulate(length: usize, mut step: impl FnMut(f64, &mut Held)) -> Vec<Held> {
    let mut held = (0.0, 0.0);
    (0..length).map(|index| (step(index as f64, &mut held), held).1).collect()
}

fn add(held: &mut Held, size: f64, count: f64) {
    *held = (held.0 + size * count, held.1 + count);
}

fn leak(shape: &str, rng: &mut Rng, length: usize, size: f64) -> (Vec<Held>, bool) {
    let (n, is_noisy) = (length as f64, rng.bool());
    let jitter = |rng: &mut Rng| if is_noisy { rng.u32(0..4).into() } else { 1.0 };
    match shape {
        "steady" | "freed at shutdown" => {
            let frees = |i: f64| shape != "steady" && i == n - 1.0;
            (simulate(length, |i, held| if frees(i) { *held = (0.0, 0.0) } else { add(held, size, jitter(rng)) }), true)
        }
        "steady after a pool" => {
            let (pool, until) = (scale(rng, 10.0, 1e4), (n * between(rng, 0.0, 0.2)).ceil());
            (simulate(length, |i, held| add(held, size, jitter(rng) + if i < until { pool } else { 0.0 })), true)
        }
        "one block in many iterations" | "stairs" => {
            let period = if shape == "stairs" { scale(rng, 2.0, n / 3.0) } else { 50.0 };
            let (phase, is_random) = ((rng.f64() * period).floor(), is_noisy && shape != "stairs");
            let held = simulate(length, |i, held| {
                add(held, size, f64::from(if is_random { rng.f64() * period < 1.0 } else { i % period == phase }))
            });
            // Two steps are a pool as well, and so are a few dozen at random moments.
            (held, n / period >= if is_random { 50.0 } else { 4.2 })
        }
        "beneath churn" => {
            let (small, always) = (scale(rng, 1.0, 64.0), rng.bool());
            let churn = |rng: &mut Rng| if always || rng.bool() { (scale(rng, 1e5, 8e6), 1.0) } else { (0.0, 0.0) };
            (
                simulate(length, |i, held| {
                    *held = [churn(rng)].map(|(bytes, blocks)| (bytes + small * i, blocks + i))[0]
                }),
                true,
            )
        }
        "doubling" => {
            let (factor, each, mut capacity) =
                (if rng.bool() { 2.0 } else { 1.5 }, scale(rng, 1.0, 50.0), scale(rng, 2.0, 16.0));
            let grow = |i: f64, held: &mut Held| {
                while capacity < (i + 1.0) * each {
                    capacity = (capacity * factor).ceil();
                }
                *held = (capacity * size, 1.0);
            };
            (simulate(length, grow), true)
        }
        "rising sawtooth" => {
            let period = scale(rng, 3.0, n / 3.0);
            let (phase, kept) = ((rng.f64() * period).floor(), scale(rng, 1.0, period / 2.0));
            let blocks = |i: f64| (i + phase) % period + ((i + phase) / period).floor() * kept;
            (simulate(length, |i, held| *held = (blocks(i) * size, blocks(i))), n / period >= 5.0)
        }
        _ => {
            let start = between(rng, 0.2, 0.9);
            // Growth in the last fifth alone may be a pool that is still filling.
            (
                simulate(length, |i, held| add(held, size, if i >= start * n { jitter(rng) } else { 0.0 })),
                start <= 0.8 && (!is_noisy || (1.0 - start) * n >= 40.0),
            )
        }
    }
}

fn no_leak(shape: &str, rng: &mut Rng, length: usize, size: f64) -> (Vec<Held>, bool) {
    let n = length as f64;
    match shape {
        "one-time pool" => {
            let (start, lasts) =
                ((n * if rng.bool() { 0.0 } else { between(rng, 0.0, 0.7) }).floor(), scale(rng, 1.0, n / 20.0));
            (simulate(length, |i, held| add(held, size, f64::from((start..start + lasts).contains(&i)))), true)
        }
        "warm-up" | "ring of results" => {
            let (until, varies) = (scale(rng, 2.0, n * 0.9), rng.bool());
            let mut ring = std::collections::VecDeque::new();
            let step = |i: f64, held: &mut Held| {
                if i < until || shape != "warm-up" {
                    ring.push_back(if varies { (size * between(rng, 0.5, 1.5)).ceil() } else { size });
                    add(held, ring[ring.len() - 1], 1.0);
                }
                if ring.len() as f64 > until {
                    add(held, ring.pop_front().unwrap_or(0.0), -1.0);
                }
            };
            (simulate(length, step), until <= 0.75 * n)
        }
        "bounded cache" => {
            // Over the run, the chance of a miss falls by a factor of e to this power.
            let (decay, lookups) = (scale(rng, 5.0, 400.0) / 10.0, scale(rng, 1.0, 8.0));
            let entries = (n * lookups / decay).ceil();
            let step = |_, held: &mut Held| {
                (0..lookups as u32).for_each(|_| add(held, size, f64::from(rng.f64() * entries >= held.1)))
            };
            let held = simulate(length, step);
            // Until it is nearly full, a cache is a leak to anyone who sees only its curve.
            let is_nearly_full = held[length - 1].1 >= 0.85 * entries;
            (held, is_nearly_full)
        }
        "largest message yet" => {
            let has_tail = rng.bool();
            let message =
                |rng: &mut Rng| (size * 100.0 * if has_tail { -(1.0 - rng.f64()).ln() } else { rng.f64() }).ceil();
            (simulate(length, |_, held| *held = (held.0.max(message(rng)), 1.0)), true)
        }
        "noise around a level" => {
            let (level, memory, mut offset) = (scale(rng, 5.0, 1e4), 1.0 - 1.0 / scale(rng, 1.0, n / 10.0), 0.0);
            let step = |_, held: &mut Held| {
                offset = offset * memory + between(rng, -1.0, 1.0) * (1.0 - memory * memory).sqrt();
                *held = [(level * (1.0 + 0.3 * offset)).max(0.0).round()].map(|blocks| (blocks * size, blocks))[0];
            };
            (simulate(length, step), true)
        }
        "backlog that drains" => {
            let (period, is_regular) = (scale(rng, 3.0, n / 2.0), rng.bool());
            let mut drains_at = (rng.f64() * period).floor();
            let step = |i: f64, held: &mut Held| {
                add(held, size, if is_regular { 1.0 } else { rng.u32(0..4).into() });
                if i >= drains_at {
                    (*held, drains_at) =
                        ((0.0, 0.0), i + if is_regular { period } else { period * between(rng, 0.5, 1.5) });
                }
            };
            (simulate(length, step), n / period >= 3.0)
        }
        "replaced from other sites" => {
            let is_noisy = rng.bool();
            (simulate(length, |_, held| add(held, size, if is_noisy { rng.u32(0..3).into() } else { 1.0 })), true)
        }
        _ => {
            // A free list grows whenever more is in flight than ever before.
            let (slab, mut most) = (scale(rng, 1.0, 8.0), 0f64);
            let step = |_, held: &mut Held| {
                most = most.max((0..24).filter(|_| rng.bool()).count() as f64);
                *held = [(most / slab).ceil()].map(|slabs| (slabs * size, slabs))[0];
            };
            (simulate(length, step), true)
        }
    }
}

fn case(number: usize, rng: &mut Rng, length: usize) -> Case {
    let (shape, size) = (SHAPES[number], scale(rng, 8.0, 1e6));
    let (held, decidable) =
        if number < LEAKS { leak(shape, rng, length, size) } else { no_leak(shape, rng, length, size) };
    let total = held[length - 1];
    let other = held
        .iter()
        .filter(|_| shape.starts_with("replaced"))
        .map(|held| (total.0 - held.0, total.1 - held.1))
        .collect();
    Case { held, other, smallest: if shape == "beneath churn" { 1.0 } else { size }, decidable }
}

/// Adds the site as an engine would have recorded it: read at boundaries only, and only when it has changed.
fn add_site(file: &mut Draft, site: u32, held: &[Held], smallest: f64) {
    let boundaries = std::iter::successors(Some(2), |&at| Some(clock::boundary_after(at)))
        .take_while(|&at| at as usize <= held.len() + 1);
    let reading = |at: u64| {
        let stretch = &held[clock::boundary_before(at - 1).max(2) as usize - 2..at as usize - 1];
        let (bytes, blocks) = stretch[stretch.len() - 1];
        Reading {
            at: Moment::Iteration(at),
            bytes: bytes as u64,
            blocks: blocks as u64,
            floor: stretch.iter().map(|held| held.0 as u64).min().unwrap_or(0),
        }
    };
    let mut readings: Vec<Reading> = boundaries.map(reading).collect();
    readings.dedup_by_key(|reading| (reading.bytes, reading.blocks));
    let totals = Totals {
        live: readings[readings.len() - 1],
        allocations: 1,
        allocated_bytes: smallest as u64,
        smallest: smallest as u64,
        ..Totals::default()
    };
    file.add_site(site, u64::from(site) + 1, &[], Moment::Tick(0));
    readings.into_iter().for_each(|reading| file.add_reading(site, reading));
    file.add_totals(site, totals);
}

/// Which table a series is counted in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Class {
    /// 100 iterations or more, and decidable.
    Long,
    /// 10 to 99 iterations, and decidable.
    Short,
    /// A series of the opposite label could look just the same.
    Undecidable,
}

/// How often each shape got each verdict, in the order of [`Verdict`].
#[derive(Default)]
pub struct Confusion(pub BTreeMap<(Class, bool, &'static str), [u32; 4]>);

impl Confusion {
    /// Judges `count` series. The same seed gives the same table.
    pub fn measure(seed: u64, count: usize) -> Self {
        let (mut rng, mut table) = (Rng::with_seed(seed), Self::default());
        let directory = tempfile::tempdir().expect("a temporary directory");
        for number in (0..SHAPES.len()).cycle().take(count) {
            let length = scale(&mut rng, 10.0, 1e5) as usize;
            let case = case(number, &mut rng, length);
            let mut file = Draft::of(wire::Identity { pid: 1, ..wire::Identity::default() });
            for (site, held) in (0..).zip([&case.held, &case.other]).filter(|(_, held)| !held.is_empty()) {
                add_site(&mut file, site, held, case.smallest);
            }
            file.push(Body::Progress(wire::Progress { iterations: length as u64, ..wire::Progress::default() }));
            let bytes = file.finish(wire::end::How::ExitStatus(0));
            std::fs::write(directory.path().join("one.lrk"), bytes).expect("the directory is ours");
            let recording = Recording::open(directory.path()).expect("the file is sound");
            let verdict = Job::of(&recording, &Settings::default(), |_| {}).sites[0].verdict;
            let class = if !case.decidable {
                Class::Undecidable
            } else if length >= 100 {
                Class::Long
            } else {
                Class::Short
            };
            table.0.entry((class, number < LEAKS, SHAPES[number])).or_default()[verdict as usize] += 1;
        }
        table
    }

    /// The share of a class's series that got `verdict`: of its leaks, of its others, or of all.
    pub fn share(&self, class: Class, is_leak: Option<bool>, verdict: Verdict) -> f64 {
        let rows = self
            .0
            .iter()
            .filter(|(key, _)| key.0 == class && is_leak.is_none_or(|is_leak| key.1 == is_leak))
            .map(|(_, counts)| counts);
        let (got, all) =
            rows.fold((0, 0), |(got, all), counts| (got + counts[verdict as usize], all + counts.iter().sum::<u32>()));
        f64::from(got) / f64::from(all)
    }
}
