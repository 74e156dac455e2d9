//! Small jobs for the unit tests. Each runs for 100 iterations, in one second.

use std::sync::Arc;

use xxhash_rust::xxh3::xxh3_64;

use super::job::build::Builder;
use super::{Job, Series, Settings, Site};
use crate::recording::{
    Ending, Frame, History, Identity, Moment, Process, ProcessFile, Progress, RankClaim, Reading, Stack, StackEnd,
    Totals,
};

const ITERATIONS: u64 = 100;

/// `value` at each boundary from 1 to `end`.
pub fn series(end: u64, value: impl Fn(u64) -> u64) -> Series {
    Series::new(1, end, (1..=end).map(|at| (at, value(at) as f64)))
}

/// Innermost first. A frame is `function`, in the executable, or `function@module`.
pub fn stack(frames: &[&str]) -> Stack {
    let frame = |text: &&str| {
        let (function, module) = text.split_once('@').unwrap_or((text, "/work/app"));
        let offset = xxh3_64(function.as_bytes()) as u32;
        Arc::new(Frame { function: Some(function.into()), module_path: module.into(), offset, ..Frame::default() })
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

pub fn job(processes: impl IntoIterator<Item = Process>) -> Job {
    let mut builder = Builder::new(&Settings::default());
    processes.into_iter().for_each(|process| builder.add(ProcessFile::from_released(process)));
    builder.finish()
}

/// The site whose innermost function is `name`.
pub fn named<'a>(job: &'a Job, name: &str) -> &'a Site {
    job.sites.iter().find(|site| site.stack.frames[0].name() == name).unwrap()
}
