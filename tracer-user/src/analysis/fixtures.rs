//! Small jobs for the unit tests. Each runs for 100 iterations in one second, unless it is [`Timed`].

use std::sync::Arc;

use xxhash_rust::xxh3::xxh3_64;

use super::job::build::Builder;
use super::{Job, Series, Settings, Site};
use crate::model::{
    ARENA, Allocator, Amount, Beat, Ending, Frame, Function, Holder, Identity, Kind, Language, MemorySample, Moment,
    Occasion, Process, Progress, RankClaim, Reading, Regions, Root, RootKind, Scan, SiteScan, Sites, SitesBuilder,
    Stack, StackEnd, Totals, TreeBuilder,
};

const ITERATIONS: u64 = 100;
pub const MIB: u64 = 1 << 20;

/// `value` at each boundary from 1 to `end`.
pub fn series(end: u64, value: impl Fn(u64) -> u64) -> Series {
    Series::new(1, end, (1..=end).map(|at| (at, value(at) as f64)))
}

/// `function`, in the executable, `function@module` or, for Python's, `function@file:line`.
pub fn frame(text: &str) -> Frame {
    let (function, module) = text.split_once('@').unwrap_or((text, "/work/app"));
    let (module, line) = module.split_once(':').map_or((module, None), |(file, line)| (file, line.parse().ok()));
    Frame {
        names: Some(Function::new(function.into())),
        language: if line.is_some() { Language::Python } else { Language::Native },
        module_path: module.into(),
        path: line.map(|_| module.into()),
        line,
        offset: xxh3_64(function.as_bytes()) as u32 ^ line.unwrap_or(0),
        inlined: false,
    }
}

pub fn stack_of(id: u64, frames: impl IntoIterator<Item = Frame>, allocator: &str) -> Stack {
    let mut builder = TreeBuilder::default();
    let calls: Vec<u32> = frames.into_iter().map(|frame| builder.add_frames([frame])).collect();
    let leaf = builder.add_stack(&calls, Allocator::named(allocator.to_owned()));
    Stack::new(id, Kind::Heap, StackEnd::Complete, &builder.finish(), leaf)
}

/// Innermost first.
pub fn stack(frames: &[&str]) -> Stack {
    stack_of(xxh3_64(frames.join(" ").as_bytes()), frames.iter().copied().map(frame), "")
}

pub fn arena_stack(frames: &[&str]) -> Stack {
    stack_of(stack(frames).id, frames.iter().copied().map(frame), ARENA)
}

/// What one site did, in a form that a test can change.
#[derive(Clone, Default)]
pub struct History {
    pub stack: Stack,
    pub born: Moment,
    pub totals: Totals,
    pub readings: Vec<Reading>,
}

fn sites_of(histories: impl IntoIterator<Item = History>) -> Sites {
    let mut builder = SitesBuilder::default();
    for History { stack, born, totals, readings } in histories {
        let site = builder.add_site();
        builder.set_stack(site, stack);
        builder.set_birth(site, born);
        builder.set_totals(site, totals);
        readings.into_iter().for_each(|reading| builder.add_reading(site, reading));
    }
    builder.finish()
}

/// A site that holds `bytes`, in one block, on entry to each iteration and after the last.
pub fn site(frames: &[&str], bytes: impl Fn(u64) -> u64) -> History {
    let reading =
        |at| Reading { at: Moment::Iteration(at), bytes: bytes(at), blocks: bytes(at).min(1), floor: bytes(at) };
    let mut readings: Vec<Reading> = (1..=ITERATIONS + 1).map(reading).collect();
    readings.dedup_by_key(|reading| reading.bytes);
    let totals = Totals { live: readings[readings.len() - 1], allocations: 1, ..Totals::default() };
    History { stack: stack(frames), totals, readings, ..History::default() }
}

/// A site of Python's, in a function of its own, that has `bytes` in arenas of 1 MiB.
pub fn arena_site(function: &str, bytes: impl Fn(u64) -> u64) -> History {
    let frames = [&format!("{function}@/work/{function}.py:1"), "<module>@/work/run.py:9"];
    let mut history = site(&frames, bytes);
    history.stack = arena_stack(&frames);
    history.totals.smallest = 1 << 20;
    history
}

pub fn rank(rank: u32, size: u32, sites: impl IntoIterator<Item = History>) -> Process {
    Process {
        identity: Identity {
            pid: 100 + rank,
            executable: "/work/app".to_owned(),
            rank: Some(RankClaim { launcher: "PMI".to_owned(), rank, size: Some(size), world: 0 }),
            iteration_function: Some("step".to_owned()),
            ..Identity::default()
        },
        progress: Progress { ticks: 100, iterations: ITERATIONS, in_mpi: true, ..Progress::default() },
        ending: Some(Ending::Exited(0)),
        sites: sites_of(sites),
        ..Process::default()
    }
}

/// Reads a process's memory in each iteration. `bytes` gives its live heap, and what is resident in `region`.
pub fn with_resident(
    process: Process,
    bytes: impl Fn(u64) -> (u64, u64),
    region: fn(&mut Regions) -> &mut u64,
) -> Process {
    let sample = |at: u64| {
        let ((heap, rss), mut regions) = (bytes(at), Regions::default());
        *region(&mut regions) = rss;
        let regions = Some(regions);
        MemorySample {
            uptime: 10 * at,
            at: Moment::Iteration(at),
            heap,
            rss,
            pss: rss,
            regions,
            ..MemorySample::default()
        }
    };
    Process { memory: (1..=ITERATIONS).map(sample).collect(), ..process }
}

pub fn job(processes: impl IntoIterator<Item = Process>) -> Job {
    let mut builder = Builder::new(&Settings::default());
    processes.into_iter().for_each(|file| builder.add(file));
    builder.finish()
}

/// What a scan finds of a site, in blocks of ten bytes. Sites are named by their index.
#[derive(Default)]
pub struct Seen {
    pub held: u64,
    pub lost: u64,
    /// The name of the global that holds it.
    pub global: &'static str,
    pub through: Vec<u32>,
    pub lost_with: Option<u32>,
}

/// One rank, scanned on entry to each of `iterations`, or at its end for one beyond the last. `seen` takes a site's
/// index and the iteration.
pub fn scanned(sites: Vec<History>, iterations: &[u64], seen: impl Fn(u32, u64) -> Seen) -> Process {
    let count = sites.len() as u32;
    let mut file = rank(0, 1, sites);
    for &iteration in iterations {
        for site in 0..count {
            let Seen { held, lost, global, through, lost_with } = seen(site, iteration);
            let [held, lost] = [held, lost].map(|blocks| Amount { blocks, bytes: 10 * blocks });
            let root = Root {
                kind: RootKind::Global,
                name: global.into(),
                module: "/work/app".into(),
                file: String::new(),
                line: 0,
            };
            let holder = Some(Holder { root: Arc::new(root), through });
            file.scans.add_site(site, SiteScan { held, lost, holder, lost_with });
        }
        let occasion = if iteration > ITERATIONS { Occasion::End } else { Occasion::Boundary };
        file.scans.add(Scan { occasion, iteration: iteration.min(ITERATIONS), ..Scan::default() });
    }
    file.scans.sort();
    file
}

/// A site on the time clock.
pub struct Timed {
    pub history: History,
    pub beats: Vec<Beat>,
}

impl Timed {
    /// One that allocates 10,000 bytes in each of `ticks`, and frees them at once.
    pub fn scratch(name: &str, ticks: impl IntoIterator<Item = u64>) -> Self {
        let mut beats: Vec<Beat> =
            ticks.into_iter().zip(0..).map(|(tick, allocations)| Beat { tick, allocations }).collect();
        let (allocations, last_allocation) = (beats.len() as u64, beats[beats.len() - 1].tick + 1);
        beats.dedup_by_key(|beat| beat.tick);
        let live = Reading { at: Moment::Tick(last_allocation), ..Reading::default() };
        let totals = Totals {
            live,
            allocations,
            allocated_bytes: 10_000 * allocations,
            peak_bytes: 10_000,
            last_allocation,
            ..Totals::default()
        };
        let history =
            History { stack: stack(&[name]), born: Moment::Tick(beats[0].tick), totals, ..History::default() };
        Self { history, beats }
    }

    /// One that keeps them.
    pub fn keeps(name: &str, ticks: impl IntoIterator<Item = u64> + Clone) -> Self {
        let reading = |(tick, blocks): (u64, u64)| Reading {
            at: Moment::Tick(tick + 1),
            bytes: 10_000 * blocks,
            blocks,
            floor: 10_000 * (blocks - 1),
        };
        let mut history = Self::scratch(name, ticks.clone()).history;
        history.readings = ticks.into_iter().zip(1..).map(reading).collect();
        history.totals.live = history.readings[history.readings.len() - 1];
        history.totals.peak_bytes = history.totals.live.bytes;
        Self { history, beats: Vec::new() }
    }
}

/// Rank `number` of two, with no named function, which reaches `MPI_Finalize` after so many `ticks`.
pub fn timed_rank(number: u32, ticks: u64, sites: Vec<Timed>) -> Process {
    let mut process = rank(number, 2, sites.iter().map(|site| site.history.clone()));
    process.identity.iteration_function = None;
    process.progress = Progress { ticks, iterations: 0, finalized: true, ..process.progress };
    process.rhythm.beats =
        (0..).zip(sites).map(|(index, site)| (index, site.beats)).filter(|(_, beats)| !beats.is_empty()).collect();
    process
}

/// The site whose innermost function is `name`.
pub fn named<'a>(job: &'a Job, name: &str) -> &'a Site {
    job.sites.iter().find(|site| site.stack.frame(0).is_some_and(|frame| frame.name() == name)).unwrap()
}
