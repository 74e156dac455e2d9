//! Small jobs for the unit tests. Each runs for 100 iterations in one second, unless it is [`Timed`].

use std::sync::Arc;

use xxhash_rust::xxh3::xxh3_64;

use super::job::build::Builder;
use super::{Job, Series, Settings, Site};
use crate::recording::{
    ARENA, Amount, Beat, Ending, Frame, History, Holder, Identity, MemorySample, Moment, Occasion, Process,
    ProcessFile, Progress, RankClaim, Reading, Regions, Root, RootKind, Scan, SiteScan, Stack, StackEnd, Totals,
};

const ITERATIONS: u64 = 100;
pub const MIB: u64 = 1 << 20;

/// `value` at each boundary from 1 to `end`.
pub fn series(end: u64, value: impl Fn(u64) -> u64) -> Series {
    Series::new(1, end, (1..=end).map(|at| (at, value(at) as f64)))
}

/// Innermost first. A frame is `function`, in the executable, `function@module` or, for Python's,
/// `function@file:line`.
pub fn stack(frames: &[&str]) -> Stack {
    let frame = |text: &&str| {
        let (function, module) = text.split_once('@').unwrap_or((text, "/work/app"));
        let offset = xxh3_64(function.as_bytes()) as u32;
        let (module, line) = module.split_once(':').map_or((module, None), |(file, line)| (file, line.parse().ok()));
        let (function, path) = (Some(function.into()), line.map(|_| module.into()));
        Arc::new(Frame {
            function,
            module_path: module.into(),
            path,
            line,
            offset: offset ^ line.unwrap_or(0),
            ..Frame::default()
        })
    };
    let id = xxh3_64(frames.join(" ").as_bytes());
    Stack { id, frames: frames.iter().map(frame).collect(), end: StackEnd::Complete, ..Stack::default() }
}

/// A site that holds `bytes`, in one block, on entry to each iteration and after the last.
pub fn site(frames: &[&str], bytes: impl Fn(u64) -> u64) -> History {
    let reading =
        |at| Reading { at: Moment::Iteration(at), bytes: bytes(at), blocks: bytes(at).min(1), floor: bytes(at) };
    let mut readings: Vec<Reading> = (1..=ITERATIONS + 1).map(reading).collect();
    readings.dedup_by_key(|reading| reading.bytes);
    let totals = Totals { live: readings[readings.len() - 1], allocations: 1, ..Totals::default() };
    History { stack: Arc::new(stack(frames)), totals, readings, ..History::default() }
}

/// A site of Python's, in a function of its own, that has `bytes` in arenas of 1 MiB.
pub fn arena_site(function: &str, bytes: impl Fn(u64) -> u64) -> History {
    let frames = [&format!("{function}@/work/{function}.py:1"), "<module>@/work/run.py:9"];
    let mut history = site(&frames, bytes);
    history.stack = Arc::new(Stack { allocator: ARENA.to_owned(), ..stack(&frames) });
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
        sites: sites.into_iter().collect(),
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
    job_of_files(processes.into_iter().map(ProcessFile::from_released))
}

pub fn job_of_files(files: impl IntoIterator<Item = ProcessFile>) -> Job {
    let mut builder = Builder::new(&Settings::default());
    files.into_iter().for_each(|file| builder.add(file));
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
pub fn scanned(sites: Vec<History>, iterations: &[u64], seen: impl Fn(u32, u64) -> Seen) -> ProcessFile {
    let count = sites.len() as u32;
    let mut file = ProcessFile::from_released(rank(0, 1, sites));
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
    pub last_allocation: u64,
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
            ..Totals::default()
        };
        let history = History {
            stack: Arc::new(stack(&[name])),
            born: Moment::Tick(beats[0].tick),
            totals,
            ..History::default()
        };
        Self { history, last_allocation, beats }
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
        history.readings = ticks.clone().into_iter().zip(1..).map(reading).collect();
        history.totals.live = history.readings[history.readings.len() - 1];
        history.totals.peak_bytes = history.totals.live.bytes;
        Self { history, beats: Vec::new(), ..Self::scratch(name, ticks) }
    }
}

/// Rank `number` of two, with no named function, which reaches `MPI_Finalize` after so many `ticks`.
pub fn timed_rank(number: u32, ticks: u64, sites: Vec<Timed>) -> ProcessFile {
    let mut process = rank(number, 2, sites.iter().map(|site| site.history.clone()));
    process.identity.iteration_function = None;
    process.progress = Progress { ticks, iterations: 0, finalized: true, ..process.progress };
    let mut file = ProcessFile::from_released(process);
    file.sites = file.sites.with_last_allocations(sites.iter().map(|site| site.last_allocation).collect());
    file.rhythm.beats =
        (0..).zip(sites).map(|(index, site)| (index, site.beats)).filter(|(_, beats)| !beats.is_empty()).collect();
    file
}

/// The site whose innermost function is `name`.
pub fn named<'a>(job: &'a Job, name: &str) -> &'a Site {
    job.sites.iter().find(|site| site.stack.frames[0].name() == name).unwrap()
}
