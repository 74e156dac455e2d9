//! What whole programs cost under each tool.

use std::collections::HashMap;

use crate::Bench;
use crate::measure::{Run, Runs, interleaved};
use crate::tools::{on_ranks, tools};

/// Runs `program` on `ranks` ranks, or alone if that is 0, under the tools whose names `wanted` accepts.
fn compare(
    bench: &Bench,
    title: &str,
    (ranks, program): (u32, &str),
    rounds: usize,
    wanted: impl Fn(&str) -> bool,
) -> HashMap<&'static str, Runs> {
    let tools: Vec<_> = tools().into_iter().filter(|tool| wanted(tool.0)).collect();
    let lines: Vec<String> = tools.iter().map(|tool| on_ranks(&tool.1, ranks, program)).collect();
    let all = interleaved(&bench.lab, &lines, rounds);
    println!(
        "\n## {title}\n\n| tool | wall, s | ± | against untraced | CPU, s | memory, MiB | recording, kB |\n|---|---|---|---|---|---|---|"
    );
    for ((name, ..), runs) in tools.iter().zip(&all) {
        let [wall, cpu, memory, recording] =
            [(|run| run.wall) as fn(&Run) -> f64, |run| run.cpu, |run| run.memory, |run| run.recording]
                .map(|figure| runs.median(figure));
        println!(
            "| {name} | {wall:.2} | {:.2} | {:.3} | {cpu:.2} | {memory:.0} | {recording:.0} |",
            runs.spread(|run| run.wall),
            wall / all[0].median(|run| run.wall)
        );
    }
    tools.iter().map(|tool| tool.0).zip(all).collect()
}

pub fn run(bench: &mut Bench) {
    const ENGINES: [&str; 2] = ["eBPF", "preload"];
    let (quick, rounds) = (bench.quick, if bench.quick { 1 } else { 7 });
    let ours = |name: &str| name == "untraced" || ENGINES.contains(&name);
    let is_tracer = |name: &str| !name.contains("probes") && name != "jemalloc";
    let wall = |runs: &Runs| runs.median(|run| run.wall);

    let start = compare(bench, "LAMMPS, start and exit only, 2 ranks", (2, &bench.melt(0)), rounds, |name| {
        ours(name) || name == "empty probes"
    });
    let peers = compare(bench, "LAMMPS melt, 250 steps, 2 ranks", (2, &bench.melt(250)), rounds.min(3), |name| {
        ["untraced", "heaptrack"].contains(&name) || (!quick && is_tracer(name))
    });
    let steps = bench.melt_steps(if quick { 2.0 } else { 12.0 });
    let long = compare(bench, &format!("LAMMPS melt, {steps} steps, 2 ranks"), (2, &bench.melt(steps)), rounds, ours);
    for (engine, limit) in ENGINES.into_iter().zip([1.03, 1.01]) {
        let added = wall(&start[engine]) - wall(&start["untraced"]);
        bench.at_most(
            &format!("{engine} on LAMMPS against untraced"),
            wall(&long[engine]) / wall(&long["untraced"]),
            limit,
        );
        bench.at_most(
            &format!("{engine} start and exit, against what heaptrack adds"),
            added / (wall(&peers["heaptrack"]) - wall(&peers["untraced"])),
            0.05,
        );
        bench.at_most(&format!("{engine} start and exit, seconds"), added, 0.5);
    }

    bench.lab.build_with("mpicc.openmpi", "ping_pong.c", "ping_pong", "");
    let ping = compare(bench, "MPI ping-pong", (2, "./ping_pong"), rounds.max(2), ours);
    let latency = |name: &str| (ping[name].median(|run| run.printed), ping[name].spread(|run| run.printed));
    for engine in ENGINES {
        let ((traced, noise), (untraced, own_noise)) = (latency(engine), latency("untraced"));
        println!("\n{engine}: {traced:.0} ± {noise:.0} ns a message, against {untraced:.0} ± {own_noise:.0} untraced");
        bench.at_most(
            &format!("{engine} ping-pong latency, against untraced and its noise"),
            traced / untraced,
            1.0 + (noise + own_noise) / untraced,
        );
    }
    if !quick {
        bench.lab.hpcc(1000);
        compare(bench, "HPCC, 2 ranks", (2, "hpcc"), 3, is_tracer);
        bench.lab.build_with("c++", "many_strings.cpp", "strings", "");
        compare(bench, "a C++ map of strings", (0, "./strings 20"), 3, |_| true);
    }
}
