//! Recordings of jobs too large to run here. `tests/recordings/v1-generated` has some of the same files in version 1.

use std::path::Path;

use leakrank::model::{Moment, Reading, Totals};

use crate::format_2::Draft;
use crate::format_2::wire::{self, record::Body};

const ITERATIONS: u64 = 200;
const DEPTH: u32 = 12;

/// The file of one rank of a job. Site 0 leaks on every eighth rank, one site in 50 warms up, and the rest are flat.
/// `name` gives each frame's function.
pub fn rank_file(rank: u32, ranks: u32, sites: u32, name: impl Fn(u32) -> String) -> Vec<u8> {
    let mut file = Draft::of(wire::Identity {
        host: format!("n{}", rank / 128),
        pid: 1000 + rank % 128,
        executable: "/work/app".to_owned(),
        rank: Some(wire::RankClaim { launcher: "PMI".into(), rank, size: Some(ranks), world: 0 }),
        host_memory: 1 << 38,
        ..wire::Identity::default()
    });
    file.push(Body::Module(wire::Module { number: 1, path: "/work/app".into(), ..wire::Module::default() }));
    for number in 0..sites + DEPTH {
        let symbol = wire::Symbol { name: name(number), file: format!("src/part{}.c", number % 40), line: number + 1 };
        file.push(Body::Frame(wire::Frame { number, module: 1, offset: number * 16, symbols: vec![symbol] }));
    }
    for site in 0..sites {
        let frames: Vec<u32> =
            [site, (site / 8 * 7 + 3) % sites].into_iter().chain(sites + site % 4..sites + DEPTH).collect();
        file.add_site(site, u64::from(site) + 1, &frames, Moment::Tick(0));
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
        (0..steps).for_each(|step| file.add_reading(site, reading(step)));
        let live = reading(steps);
        let totals = Totals {
            live,
            peak_bytes: live.bytes,
            at_heap_peak: live.bytes,
            allocations: live.blocks,
            allocated_bytes: live.bytes,
            smallest: size,
            ..Totals::default()
        };
        file.add_totals(site, totals);
        if site % 500 == 20 {
            file.flush();
        }
    }
    for step in 1..=20 {
        let rss = (100 + u64::from(rank % 7) + step.min(5)) << 20;
        let (uptime, iteration) = (step * 100, step * 10);
        file.push(Body::Memory(wire::Memory { uptime, iteration, rss, pss: rss / 2, ..wire::Memory::default() }));
    }
    file.push(Body::Progress(wire::Progress {
        ticks: 200,
        iterations: ITERATIONS,
        peak_heap: 1 << 24,
        in_mpi: true,
        finalized: true,
        ..wire::Progress::default()
    }));
    file.finish(wire::end::How::ExitStatus(0))
}

/// Writes a whole job in `directory`.
pub fn job(directory: &Path, ranks: u32, sites: u32) {
    std::fs::create_dir_all(directory).expect("the directory can be made");
    let write = |rank: u32| {
        let bytes = rank_file(rank, ranks, sites, |number| format!("solver_function_{number}"));
        std::fs::write(directory.join(format!("0-r{rank}-0.lrk")), bytes).expect("the file can be written");
    };
    std::thread::scope(|scope| {
        (0..2).for_each(|half| _ = scope.spawn(move || (half..ranks).step_by(2).for_each(write)))
    });
}
