//! What the tracer itself uses: CPU, memory and disk.

use crate::Bench;
use crate::measure::{field, map_bytes, once};

const RANKS: f64 = 2.0;

pub fn run(bench: &mut Bench) {
    let steps = if bench.quick { 300 } else { 800 };
    println!(
        "\n## The tracer of LAMMPS melt on 2 ranks\n\n| engine | CPU in steady state, % a rank | user space, MiB | kernel, MiB | recording, kB a rank | after 10 times as long |\n|---|---|---|---|---|---|"
    );
    for engine in ["ebpf", "preload"] {
        let line = |steps| {
            format!(
                "leakrank run -q -o rec --engine {engine} -- mpirun.openmpi -np 2 {} -screen none",
                bench.lab.lammps("melt/in.melt", steps)
            )
        };
        let short = once(&bench.lab, &line(steps), |_| {});
        let mut samples = Vec::new();
        let long = once(&bench.lab, &line(steps * 10), |pid| {
            let read = |name: &str| std::fs::read_to_string(format!("/proc/{pid}/{name}")).unwrap_or_default();
            let threads = std::fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
            let nanos: f64 = threads
                .filter_map(|thread| field(&read(&format!("task/{}/schedstat", thread.file_name().display())), ""))
                .sum();
            // Pages of files are the page cache's, and the ring is counted with the maps.
            let own =
                ["RssAnon:", "RssShmem:"].iter().filter_map(|key| field(&read("status"), key)).sum::<f64>() / 1024.0;
            samples.push((std::time::Instant::now(), nanos, own, map_bytes(pid) / 1048576.0));
        });
        let (from, to) = (
            samples[samples.len() / 2],
            samples[(samples.len() * 9 / 10).max(samples.len() / 2 + 1).min(samples.len() - 1)],
        );
        let cpu = (to.1 - from.1) / (to.0 - from.0).as_nanos() as f64 * 100.0 / RANKS;
        println!(
            "| {engine} | {cpu:.2} | {:.1} | {:.1} | {:.0} | {:.0} |",
            from.2,
            from.3,
            short.recording / RANKS,
            long.recording / RANKS
        );
        bench.at_most(&format!("{engine} tracer CPU, % of a core for each rank"), cpu, 1.0);
        bench.at_most(&format!("{engine} tracer memory, MiB for each rank"), (from.2 + from.3) / RANKS, 40.0);
        bench.at_most(&format!("{engine} recording, MB for each rank"), short.recording / RANKS / 1e3, 1.0);
        bench.at_most(&format!("{engine} recording of a run 10 times as long"), long.recording / short.recording, 2.0);
    }
}

/// What the preload engine's ledger takes for each live block.
pub fn ledger(bench: &mut Bench) {
    bench.lab.build("crowded");
    for blocks in [1_000_000, 10_000_000] {
        let resident =
            |prefix: &str| once(&bench.lab, &format!("{prefix} ./crowded {blocks} 1"), |_| {}).printed * 1024.0;
        let each = (resident("leakrank run -q -o rec --engine preload --") - resident("")) / f64::from(blocks);
        bench.at_most(&format!("preload ledger, bytes for each of {blocks} blocks"), each, 48.0);
    }
}
