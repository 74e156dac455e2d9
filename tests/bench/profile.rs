//! Where the CPU time that tracing adds to LAMMPS goes, by `perf`. Unlike wall time, shares of one run do not drift.

use std::collections::BTreeMap;

use crate::Bench;

/// Samples a second on each core.
const RATE: f64 = 2000.0;

/// The parts, each with the thread that it runs on and a word from its call chain. The first that fits is taken.
const PARTS: [(&str, &str, &str); 12] = [
    ("ranks: the probes' own code", "lmp", "bpf_prog_"),
    ("ranks: the kernel's traps", "lmp", "uprobe"),
    ("ranks: the kernel's traps", "lmp", "exc_int3"),
    ("ranks: the preloaded library", "lmp", "libleakrank"),
    ("tracer: the verifier", "leakrank", "bpf_check"),
    ("tracer: copying counters from the kernel", "leakrank", "bpf_map_do_batch"),
    ("tracer: unwind rows", "leakrank", "gimli::read::cfi"),
    ("tracer: unwind rows", "leakrank", "Rows::place"),
    ("tracer: holds, libraries and events", "leakrank", ""),
    ("tracer: symbols and the recording", "scribe", ""),
    ("tracer: RSS and PSS", "sampler", ""),
    (JOB, "", ""),
];
const JOB: &str = "the job itself";

/// The time and the part of each sample of a traced run.
fn samples(bench: &Bench, engine: &str, steps: u32) -> Vec<(f64, &'static str)> {
    let job = format!("mpirun.openmpi -np 2 {}", bench.melt(steps));
    let script = bench.lab.run(&format!(
        "rm -rf rec && perf record -q -N -e cpu-clock -F {RATE} -g -o samples -- leakrank run -q -o rec --engine {engine} -- {job} \
         && perf script -i samples --no-inline -F comm,time,ip,sym,dso"
    ));
    let classify = |sample: &str| {
        let mut words = sample.split_whitespace();
        let (thread, time) = (words.next()?, words.next()?.trim_end_matches(':').parse().ok()?);
        let part = PARTS.iter().find(|part| thread.starts_with(part.1) && sample.contains(part.2))?;
        Some((time, part.0))
    };
    script.split("\n\n").filter_map(classify).collect()
}

/// Milliseconds in each part.
fn sum(samples: &[(f64, &'static str)]) -> BTreeMap<&'static str, f64> {
    let mut sums = BTreeMap::new();
    samples.iter().for_each(|(_, part)| *sums.entry(*part).or_default() += 1e3 / RATE);
    sums
}

pub fn run(bench: &mut Bench) {
    let steps = bench.melt_steps(if bench.quick { 4.0 } else { 60.0 });
    let mut columns = Vec::new();
    for engine in ["ebpf", "preload"] {
        let long = samples(bench, engine, steps);
        let steady = &long[long.len() / 4..long.len() * 9 / 10];
        let (seconds, mut each_second) = (steady[steady.len() - 1].0 - steady[0].0, sum(steady));
        each_second.values_mut().for_each(|millis| *millis /= seconds);
        columns.extend([sum(&samples(bench, engine, 0)), each_second]);
    }
    println!(
        "\n## Milliseconds of CPU time that tracing adds to LAMMPS on 2 ranks, {steps} steps\n\n\
         | part | eBPF: start and exit | each second after | preload: start and exit | each second after |\n|---|---|---|---|---|"
    );
    columns.iter_mut().for_each(|column| _ = column.remove(JOB));
    let row = |name: &str, figures: Vec<f64>| {
        println!("| {name} | {:.0} | {:.1} | {:.0} | {:.1} |", figures[0], figures[1], figures[2], figures[3]);
    };
    for same in PARTS.chunk_by(|a, b| a.0 == b.0).filter(|same| same[0].0 != JOB) {
        row(same[0].0, columns.iter().map(|column| column.get(same[0].0).copied().unwrap_or(0.0)).collect());
    }
    let totals: Vec<f64> = columns.iter().map(|column| column.values().sum()).collect();
    row("all", totals.clone());
    // Ranks wait for each other, so at worst every millisecond of it stalls the whole job.
    bench.at_most("eBPF in LAMMPS's loop, by the profile", 1.0 + totals[1] / 1e3, 1.03);
    bench.at_most("preload in LAMMPS's loop, by the profile", 1.0 + totals[3] / 1e3, 1.01);
}
