//! What one process's resident pages are, and whether they climb.

use serde::Serialize;

use crate::analysis::Window;
use crate::recording::{Cgroup, MemorySample, ProcessFile, Regions, SharedMapping};

/// The most readings that are kept of one process.
const KEPT: usize = 96;
/// Resident memory climbs if it gains this many bytes...
const CLIMB_BYTES: f64 = 2.0 * 1024.0 * 1024.0;
/// ...and this share of itself...
const CLIMB_SHARE: f64 = 0.1;
/// ...after this share of the run, in which pages are first touched.
const WARM_UP: f64 = 0.15;
/// A live heap that gains more than this share of the climb is not flat, and its sites tell the story.
const FLAT_HEAP: f64 = 0.15;

/// A part of resident memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part {
    LiveHeap,
    /// Free space and bookkeeping in the allocator's arenas.
    Allocator,
    OtherAnonymous,
    Shared,
    Files,
    Stacks,
}

impl Part {
    pub const ALL: [Self; 6] =
        [Self::LiveHeap, Self::Allocator, Self::OtherAnonymous, Self::Shared, Self::Files, Self::Stacks];
}

/// What a process's resident memory is, in bytes. The split of the anonymous part is an estimate.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Parts {
    pub live_heap: u64,
    pub allocator: u64,
    pub other_anonymous: u64,
    pub shared: u64,
    pub files: u64,
    pub stacks: u64,
}

impl Parts {
    fn of(heap: u64, regions: &Regions) -> Self {
        let outside = regions.large_blocks.min(heap).min(regions.anonymous);
        let inside = (heap - outside).min(regions.arenas);
        // What fits in neither is in another allocator's mappings, or was never touched.
        let outside = (heap - inside).min(regions.anonymous);
        let Regions { shared, files, stacks, .. } = *regions;
        Self {
            live_heap: inside + outside,
            allocator: regions.arenas - inside,
            other_anonymous: regions.anonymous - outside,
            shared,
            files,
            stacks,
        }
    }

    pub fn bytes(&self, part: Part) -> u64 {
        match part {
            Part::LiveHeap => self.live_heap,
            Part::Allocator => self.allocator,
            Part::OtherAnonymous => self.other_anonymous,
            Part::Shared => self.shared,
            Part::Files => self.files,
            Part::Stacks => self.stacks,
        }
    }
}

/// Resident memory that climbs while the live heap does not.
#[derive(Clone, Debug)]
pub struct Climb {
    pub rss_growth: u64,
    pub heap_growth: i64,
    /// The part that grew most.
    pub part: Part,
}

impl Climb {
    pub fn is_fragmentation(&self) -> bool {
        self.part == Part::Allocator
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Point {
    pub uptime: u64,
    /// On the process's clock.
    pub at: u64,
    pub heap: u64,
    pub rss: u64,
    pub pss: u64,
}

/// One process's memory.
#[derive(Debug, Default)]
pub struct Footprint {
    pub points: Vec<Point>,
    /// The highest of each figure.
    pub most: MemorySample,
    pub last_pss: u64,
    /// At the highest reading that has them.
    pub parts: Option<Parts>,
    pub climb: Option<Climb>,
    pub cgroup: Option<Cgroup>,
    pub shared: Vec<SharedMapping>,
}

impl Footprint {
    pub(super) fn of(file: &mut ProcessFile, window: Window) -> Self {
        let samples = &file.memory;
        let most = |figure: fn(&MemorySample) -> u64| samples.iter().map(figure).max().unwrap_or(0);
        let (rss, pss) = (most(|sample| sample.rss).max(file.progress.peak_rss), most(|sample| sample.pss));
        let point = |sample: &MemorySample| Point {
            uptime: sample.uptime,
            at: window.position(sample.at),
            heap: sample.heap,
            rss: sample.rss,
            pss: sample.pss,
        };
        let detailed = samples.iter().filter(|sample| sample.regions.is_some());
        let cgroups = samples.iter().filter_map(|sample| sample.cgroup);
        Self {
            points: samples
                .chunks(samples.len().div_ceil(KEPT).max(1))
                .filter_map(|chunk| chunk.iter().max_by_key(|sample| sample.rss))
                .map(point)
                .collect(),
            most: MemorySample {
                rss,
                pss,
                uss: most(|sample| sample.uss),
                swap: most(|sample| sample.swap),
                huge: most(|sample| sample.huge),
                ..MemorySample::default()
            },
            last_pss: samples.last().map_or(0, |sample| sample.pss),
            parts: detailed.max_by_key(|sample| sample.rss).and_then(parts),
            climb: climb(samples, window),
            cgroup: cgroups.reduce(|earlier, later| Cgroup { usage: earlier.usage.max(later.usage), ..later }),
            shared: std::mem::take(&mut file.shared),
        }
    }
}

fn parts(sample: &MemorySample) -> Option<Parts> {
    Some(Parts::of(sample.heap, sample.regions.as_ref()?))
}

fn climb(samples: &[MemorySample], window: Window) -> Option<Climb> {
    let at = |share: f64| window.start + ((window.end - window.start) as f64 * share) as u64;
    let inside: Vec<&MemorySample> = samples
        .iter()
        .filter(|sample| (at(WARM_UP)..=window.end.saturating_add(1)).contains(&window.position(sample.at)))
        .collect();
    let highest = (0..inside.len()).max_by_key(|&index| inside[index].rss)?;
    let inside = &inside[..=highest];
    let (first, last) = (inside[0], inside[highest]);
    let rise = last.rss as f64 - first.rss as f64;
    // One jump is a phase of the program. A climb takes several, which may be uneven, and goes on to the end.
    let jumps: Vec<f64> = inside.windows(2).map(|pair| pair[1].rss as f64 - pair[0].rss as f64).collect();
    let is_gradual =
        jumps.iter().filter(|&&jump| jump >= 0.01 * rise).count() >= 3 && jumps.iter().all(|&jump| jump <= 0.7 * rise);
    let halfway = inside.iter().rfind(|sample| window.position(sample.at) <= at(0.6)).unwrap_or(&first);
    let goes_on =
        is_gradual && last.rss as f64 - halfway.rss as f64 >= 0.1 * rise && window.position(last.at) >= at(0.7);
    let lowest_heap = |part: &[&MemorySample]| part.iter().map(|sample| sample.heap).min().unwrap_or(0) as i64;
    let heap_growth = lowest_heap(&inside[highest * 3 / 4..]) - lowest_heap(&inside[..=highest / 4]);
    if window.is_short()
        || !goes_on
        || rise < CLIMB_BYTES.max(CLIMB_SHARE * first.rss as f64)
        || heap_growth as f64 > FLAT_HEAP * rise
    {
        return None;
    }
    let before = samples
        .iter()
        .rev()
        .filter(|sample| sample.uptime <= first.uptime)
        .chain(inside.iter().copied())
        .find_map(parts)?;
    let after = inside.iter().rev().copied().find_map(parts)?;
    let part = Part::ALL.into_iter().max_by_key(|&part| after.bytes(part) as i64 - before.bytes(part) as i64)?;
    Some(Climb { rss_growth: rise as u64, heap_growth, part })
}
