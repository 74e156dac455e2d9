//! What the tracer itself uses: CPU, memory and disk.

use std::time::Instant;

use crate::Bench;
use crate::measure::{field, map_bytes, once};

const RANKS: f64 = 2.0;

/// What all of a job's tracers use at one moment.
#[derive(Clone, Copy)]
struct Usage {
    at: Instant,
    cpu_nanos: f64,
    /// MiB.
    user: f64,
    /// MiB.
    kernel: f64,
}

impl Usage {
    /// Of the tracers among `root` and its descendants.
    fn of(root: u32) -> Self {
        let (mut usage, mut pids) = (Self { at: Instant::now(), cpu_nanos: 0.0, user: 0.0, kernel: 0.0 }, vec![root]);
        while let Some(pid) = pids.pop() {
            let read = |name: &str| std::fs::read_to_string(format!("/proc/{pid}/{name}")).unwrap_or_default();
            let threads = std::fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
            let threads: Vec<String> = threads.map(|thread| format!("task/{}", thread.file_name().display())).collect();
            let of_each = |name: &'static str| threads.iter().map(move |thread| read(&format!("{thread}/{name}")));
            pids.extend(of_each("children").collect::<String>().split_whitespace().flat_map(str::parse::<u32>));
            if read("comm") == "leakrank\n" {
                usage.cpu_nanos += of_each("schedstat").filter_map(|text| field(&text, "")).sum::<f64>();
                // Pages of files are the page cache's, and the ring is counted with the maps.
                let status = read("status");
                usage.user +=
                    ["RssAnon:", "RssShmem:"].iter().filter_map(|key| field(&status, key)).sum::<f64>() / 1024.0;
                usage.kernel += map_bytes(pid) / 1048576.0;
            }
        }
        usage
    }
}

pub fn run(bench: &mut Bench) {
    let steps = bench.melt_steps(if bench.quick { 0.4 } else { 2.0 });
    println!(
        "\n## The tracers of LAMMPS melt on 2 ranks, for each rank\n\n\
         | engine | CPU in steady state, % | user space, MiB | kernel, MiB | recording, kB | after 10 times as long |\n|---|---|---|---|---|---|"
    );
    let forms: &[bool] = if bench.quick { &[false] } else { &[false, true] };
    for (engine, &is_per_rank) in
        ["ebpf", "preload"].iter().flat_map(|engine| forms.iter().map(move |form| (engine, form)))
    {
        let (tracer, launcher) = (format!("leakrank run -q -o rec --engine {engine} --"), "mpirun.openmpi -np 2");
        let (name, prefix) = if is_per_rank {
            (format!("{engine}, a tracer for each rank"), format!("{launcher} {tracer}"))
        } else {
            (format!("{engine}, one tracer"), format!("{tracer} {launcher}"))
        };
        let line = |steps| format!("{prefix} {}", bench.melt(steps));
        let short = once(&bench.lab, &line(steps), |_| {}).recording / RANKS;
        let mut samples = Vec::new();
        let long = once(&bench.lab, &line(steps * 10), |pid| samples.push(Usage::of(pid))).recording / RANKS;
        let (from, to) = (samples[samples.len() / 2], samples[samples.len() * 17 / 20]);
        let cpu = (to.cpu_nanos - from.cpu_nanos) / (to.at - from.at).as_nanos() as f64 * 100.0 / RANKS;
        let (user, kernel) = (to.user / RANKS, to.kernel / RANKS);
        println!("| {name} | {cpu:.2} | {user:.1} | {kernel:.1} | {short:.0} | {long:.0} |");
        bench.at_most(&format!("{name}: CPU, % of a core for each rank"), cpu, 1.0);
        bench.at_most(&format!("{name}: memory, MiB for each rank"), user + kernel, 40.0);
        bench.at_most(&format!("{name}: recording, MB for each rank"), short / 1e3, 1.0);
        bench.at_most(&format!("{name}: recording of a run 10 times as long"), long / short, 2.0);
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
