//! What one process's resident pages are.

use serde::Serialize;

use crate::analysis::Window;
use crate::model::{Cgroup, MemorySample, Process, Regions, SharedMapping};

/// The most readings that are kept of one process.
const KEPT: usize = 96;

/// A part of resident memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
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
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Parts {
    pub live_heap: u64,
    pub allocator: u64,
    pub other_anonymous: u64,
    pub shared: u64,
    pub files: u64,
    pub stacks: u64,
}

impl Parts {
    /// `None` if the reading has only the sums.
    pub(super) fn at(sample: &MemorySample) -> Option<Self> {
        let (heap, regions) = (sample.heap, sample.regions.as_ref()?);
        let outside = regions.large_blocks.min(heap).min(regions.anonymous);
        let inside = (heap - outside).min(regions.arenas);
        // What fits in neither is in another allocator's mappings, or was never touched.
        let outside = (heap - inside).min(regions.anonymous);
        let Regions { shared, files, stacks, .. } = *regions;
        Some(Self {
            live_heap: inside + outside,
            allocator: regions.arenas - inside,
            other_anonymous: regions.anonymous - outside,
            shared,
            files,
            stacks,
        })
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
    pub cgroup: Option<Cgroup>,
    pub shared: Vec<SharedMapping>,
}

impl Footprint {
    pub(super) fn of(file: &mut Process, window: Window) -> Self {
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
            parts: detailed.max_by_key(|sample| sample.rss).and_then(Parts::at),
            cgroup: cgroups.reduce(|earlier, later| Cgroup { usage: earlier.usage.max(later.usage), ..later }),
            shared: std::mem::take(&mut file.shared),
        }
    }
}
