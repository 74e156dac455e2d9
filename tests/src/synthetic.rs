//! Recordings of jobs too large to run here.

use std::path::Path;

use leakrank::recording::{
    Encoder, Ending, Identity, Kind, MemorySample, Moment, Progress, RankClaim, Reading, Record, StackEnd, Symbol,
    Totals,
};

use crate::format_2;

const ITERATIONS: u64 = 200;
const DEPTH: u32 = 12;

/// A format version.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs, reason = "the names say it")]
pub enum Version {
    One,
    Two,
}

impl Version {
    /// Every version that leakrank reads.
    pub const ALL: [Self; 2] = [Self::One, Self::Two];

    /// The file that has a block for each list of records.
    pub fn encode(self, blocks: &[Vec<Record<'_>>]) -> Vec<u8> {
        match self {
            Self::One => {
                let mut file = Encoder::default();
                for block in blocks {
                    block.iter().for_each(|record| file.push(record));
                    file.bytes();
                }
                std::mem::take(file.bytes())
            }
            Self::Two => format_2::pack(&format_2::translate(blocks)),
        }
    }
}

/// The file of one rank of a job. Site 0 leaks on every eighth rank, one site in 50 warms up, and the rest are flat.
/// `name` gives each frame's function.
pub fn rank_file(version: Version, rank: u32, ranks: u32, sites: u32, name: impl Fn(u32) -> String) -> Vec<u8> {
    let mut blocks = Vec::new();
    let mut block = Vec::new();
    let claim = RankClaim { launcher: "PMI".into(), rank, size: Some(ranks), world: 0 };
    let (host, executable) = (format!("n{}", rank / 128), "/work/app".to_owned());
    block.push(Record::Identity(Box::new(Identity {
        host,
        pid: 1000 + rank % 128,
        executable,
        rank: Some(claim),
        host_memory: 1 << 38,
        ..Identity::default()
    })));
    block.push(Record::Module { number: 1, path: "/work/app".into() });
    for number in 0..sites + DEPTH {
        let symbol =
            Symbol { name: name(number).into(), file: format!("src/part{}.c", number % 40).into(), line: number + 1 };
        block.push(Record::Frame { number, module: 1, offset: number * 16, symbols: vec![symbol] });
    }
    for site in 0..sites {
        let frames = [site, (site / 8 * 7 + 3) % sites].into_iter().chain(sites + site % 4..sites + DEPTH).collect();
        let (end, born) = (StackEnd::Complete, Moment::Tick(0));
        block.push(Record::Site {
            number: site,
            id: u64::from(site) + 1,
            kind: Kind::Heap,
            allocator: "malloc".into(),
            frames,
            end,
            born,
        });
        let steps = if site == 0 && rank.is_multiple_of(8) {
            ITERATIONS
        } else if site % 50 == 1 {
            10
        } else {
            0
        };
        let size = 64 + u64::from(site) * 8;
        let reading = |step: u64| Reading {
            at: Moment::Iteration(step + 1),
            bytes: size * (step + 1),
            blocks: step + 1,
            floor: 0,
        };
        (0..steps).for_each(|step| block.push(Record::Reading { site, reading: reading(step) }));
        let live = reading(steps);
        let totals = Totals {
            live,
            peak_bytes: live.bytes,
            at_heap_peak: live.bytes,
            allocations: live.blocks,
            allocated_bytes: live.bytes,
            smallest: size,
            ended: 0,
        };
        block.push(Record::Totals { site, totals });
        if site % 500 == 20 {
            // As a flush would, so that the file has several blocks.
            blocks.push(std::mem::take(&mut block));
        }
    }
    for step in 1..=20 {
        let rss = (100 + u64::from(rank % 7) + step.min(5)) << 20;
        block.push(Record::Memory(Box::new(MemorySample {
            uptime: step * 100,
            at: Moment::Iteration(step * 10),
            rss,
            pss: rss / 2,
            ..MemorySample::default()
        })));
    }
    block.push(Record::Progress(Progress {
        ticks: 200,
        iterations: ITERATIONS,
        peak_heap: 1 << 24,
        in_mpi: true,
        finalized: true,
        ..Progress::default()
    }));
    block.push(Record::End(Ending::Exited(0)));
    blocks.push(block);
    version.encode(&blocks)
}

/// Writes a whole job in `directory`, in the version that tracers write.
pub fn job(directory: &Path, ranks: u32, sites: u32) {
    std::fs::create_dir_all(directory).expect("the directory can be made");
    let write = |rank: u32| {
        let bytes = rank_file(Version::Two, rank, ranks, sites, |number| format!("solver_function_{number}"));
        std::fs::write(directory.join(format!("0-r{rank}-0.lrk")), bytes).expect("the file can be written");
    };
    std::thread::scope(|scope| {
        (0..2).for_each(|half| _ = scope.spawn(move || (half..ranks).step_by(2).for_each(write)))
    });
}
