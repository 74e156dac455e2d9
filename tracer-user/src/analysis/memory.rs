//! All of a job's memory: what each process's resident pages are, and what the processes of a host add up to.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde::Serialize;

use super::{Job, Member, Window};
use crate::recording::{Cgroup, MemorySample, Process, Regions, SharedMapping};

/// The most readings that are kept of one process.
const KEPT: usize = 96;
/// Resident memory climbs if it gains this many bytes and this share, after the first quarter of the run.
const CLIMB: (f64, f64) = (2.0 * 1024.0 * 1024.0, 0.1);

/// What a process's resident memory is, in bytes. The split of the anonymous part is an estimate.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Parts {
    pub live_heap: u64,
    /// Free space and bookkeeping in the allocator's arenas.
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

    pub fn named(&self) -> [(&'static str, u64); 6] {
        [
            ("live heap", self.live_heap),
            ("held by the allocator", self.allocator),
            ("other anonymous mappings", self.other_anonymous),
            ("shared memory", self.shared),
            ("files", self.files),
            ("stacks", self.stacks),
        ]
    }
}

/// Resident memory that climbs while the live heap does not.
#[derive(Clone, Debug, Serialize)]
pub struct Climb {
    pub rss_growth: u64,
    pub heap_growth: i64,
    /// The part that grew most.
    pub part: &'static str,
    pub fragmentation: bool,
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
    pub(super) fn of(process: &mut Process, window: Window) -> Self {
        let samples = &process.memory;
        let most = |figure: fn(&MemorySample) -> u64| samples.iter().map(figure).max().unwrap_or(0);
        let (rss, pss) = (most(|sample| sample.rss).max(process.progress.peak_rss), most(|sample| sample.pss));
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
            shared: std::mem::take(&mut process.shared),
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
        .filter(|sample| (at(0.15)..=window.end.saturating_add(1)).contains(&window.position(sample.at)))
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
        || rise < CLIMB.0.max(CLIMB.1 * first.rss as f64)
        || heap_growth as f64 > 0.15 * rise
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
    let (index, (part, _)) = after
        .named()
        .into_iter()
        .enumerate()
        .max_by_key(|&(index, (_, bytes))| bytes as i64 - before.named()[index].1 as i64)?;
    Some(Climb { rss_growth: rise as u64, heap_growth, part, fragmentation: index == 1 })
}

/// What the job's processes on one host added up to, when their summed RSS was highest.
#[derive(Debug, Serialize)]
pub struct Host {
    pub host: String,
    pub processes: usize,
    pub summed_rss: u64,
    pub summed_pss: u64,
    pub memory: u64,
    pub cgroup: Option<Cgroup>,
    /// Summed over the processes, those that make most of the difference first.
    pub shared: Vec<SharedMapping>,
}

pub fn hosts(job: &Job) -> Vec<Host> {
    let mut hosts: BTreeMap<&str, Vec<&Member>> = BTreeMap::new();
    job.processes
        .iter()
        .filter(|member| !member.footprint.points.is_empty())
        .for_each(|member| hosts.entry(&member.identity.host).or_default().push(member));
    hosts.into_iter().map(|(name, members)| host(name, &members)).collect()
}

fn host(name: &str, members: &[&Member]) -> Host {
    // Each reading holds until the next, and the last until the process's window closes.
    let mut changes: Vec<(u64, [i64; 3])> = Vec::new();
    for member in members {
        let mut held = [0; 3];
        let points = &member.footprint.points;
        let end = member
            .identity
            .started
            .saturating_add(member.progress.ticks * tracer_common::clock::TICK_MILLIS)
            .max(points[points.len() - 1].uptime + 1);
        for (at, now) in
            points.iter().map(|point| (point.uptime, [point.rss as i64, point.pss as i64, 1])).chain([(end, [0; 3])])
        {
            changes.push((at, [0, 1, 2].map(|index| now[index] - held[index])));
            held = now;
        }
    }
    changes.sort_by_key(|(at, _)| *at);
    let mut total = [0i64; 3];
    let add = |moment: &[(u64, [i64; 3])]| {
        moment.iter().for_each(|(_, change)| total = [0, 1, 2].map(|index| total[index].saturating_add(change[index])));
        total
    };
    let mut sums: Vec<[i64; 3]> = changes.chunk_by(|a, b| a.0 == b.0).map(add).collect();
    // While processes come and go their shares add up to too much, so of the highest readings the lower middle
    // one is taken.
    let highest = sums.iter().map(|sum| sum[0]).max().unwrap_or(0);
    sums.retain(|sum| sum[0] as f64 >= 0.98 * highest as f64);
    sums.sort_by_key(|sum| sum[1]);
    let [summed_rss, summed_pss, processes] =
        sums.get(sums.len().saturating_sub(1) / 2).copied().unwrap_or_default().map(|sum| sum.max(0) as u64);

    let mut by_name: BTreeMap<&str, (u64, u64)> = BTreeMap::new();
    for mapping in members.iter().flat_map(|member| &member.footprint.shared) {
        let sums = by_name.entry(&mapping.name).or_default();
        *sums = (sums.0.saturating_add(mapping.rss), sums.1.saturating_add(mapping.pss));
    }
    let mut shared: Vec<_> =
        by_name.into_iter().map(|(name, (rss, pss))| SharedMapping { name: name.to_owned(), rss, pss }).collect();
    shared.sort_by_key(|mapping| Reverse(mapping.rss.saturating_sub(mapping.pss)));
    shared.truncate(5);
    let cgroup = members
        .iter()
        .filter_map(|member| member.footprint.cgroup)
        .max_by_key(|cgroup| (cgroup.oom_kills, cgroup.usage));
    Host {
        host: name.to_owned(),
        processes: processes as usize,
        summed_rss,
        summed_pss,
        memory: members[0].identity.host_memory,
        cgroup,
        shared,
    }
}

/// Why the two sums differ, and the settings that change which one a batch system sees.
pub const EXPLANATION: &str = "Summed RSS counts a shared page once for every process that maps it, and is what a MaxRSS gathered from /proc \
    gives; summed PSS splits each such page among its users, and is the memory really in use. In Slurm, JobAcctGatherParams=UsePss or \
    JobAcctGatherType=jobacct_gather/cgroup stops the double counting.";
