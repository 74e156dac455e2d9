//! Where the CPU time that tracing adds goes, by `perf`. Unlike wall time, shares of one run do not drift.

use std::collections::BTreeMap;

use crate::Bench;

/// Samples a second on each core.
const RATE: f64 = 2000.0;

/// A part's name, the thread that it runs on, and a word from its call chain. The first that fits is taken.
type Part = (&'static str, &'static str, &'static str);

/// Ends the kernel's name for the probes' program.
const PROGRAM: &str = "_leakrank ";

const EBPF_PAIR: [Part; 7] = [
    ("the probes: reading the job's stack", "churn", "bpf_probe_read_user"),
    ("the probes: hash maps", "churn", "htab_"),
    ("the probes: unwinding", "churn", "_step "),
    ("the probes: counting, and pairing calls", "churn", PROGRAM),
    ("the kernel's traps", "churn", "uprobe"),
    ("the kernel's traps", "churn", "exc_int3"),
    ("the job, and the processor's way in and out of traps", "churn", ""),
];

const PRELOAD_PAIR: [Part; 5] = [
    ("the library: finding the site", "churn", "tracer_preload::site::"),
    ("the library: adding the block, and counting it", "churn", "wrappers::count "),
    ("the library: removing the block", "churn", "Blocks::take"),
    ("the library: counting the free, and wrappers", "churn", "libleakrank"),
    ("the job", "churn", ""),
];

const LAMMPS: [Part; 11] = [
    ("ranks: the probes", "lmp", PROGRAM),
    ("ranks: the kernel's traps", "lmp", "uprobe"),
    ("ranks: the kernel's traps", "lmp", "exc_int3"),
    ("ranks: the preloaded library", "lmp", "libleakrank"),
    ("tracer: the verifier", "leakrank", "bpf_check"),
    ("tracer: copying counters from the kernel", "leakrank", "bpf_map_do_batch"),
    ("tracer: unwind rows", "leakrank", "gimli::read::cfi"),
    ("tracer: unwind rows", "leakrank", "Rows::place"),
    ("tracer: libraries, events and the clock", "leakrank", ""),
    ("tracer: symbols and the recording", "writer", ""),
    ("tracer: RSS and PSS", "sampler", ""),
];

/// When a sample was taken, in seconds, and its part, if it has one.
type Sample = (f64, Option<&'static str>);

/// Milliseconds in each part.
type Column = BTreeMap<&'static str, f64>;

fn samples(bench: &Bench, engine: &str, job: &str, parts: &[Part]) -> Vec<Sample> {
    let script = bench.lab.run(&format!(
        "rm -rf rec && perf record -q -N -e cpu-clock -F {RATE} -g -o samples -- leakrank run -q -o rec --engine {engine} \
         -- {job} >/dev/null && perf script -i samples --no-inline -F comm,time,ip,sym,dso"
    ));
    let classify = |sample: &str| {
        let mut words = sample.split_whitespace();
        let (thread, time) = (words.next()?, words.next()?.trim_end_matches(':').parse().ok()?);
        Some((time, parts.iter().find(|part| thread == part.1 && sample.contains(part.2)).map(|part| part.0)))
    };
    script.split("\n\n").filter_map(classify).collect()
}

/// The time in each part, divided by `units`.
fn sum(samples: &[Sample], units: f64) -> Column {
    let mut sums = Column::new();
    samples.iter().filter_map(|sample| sample.1).for_each(|part| *sums.entry(part).or_default() += 1e3 / RATE / units);
    sums
}

fn print(title: &str, parts: &[Part], columns: &[(String, Column)]) {
    let row = |name: &str, cell: &dyn Fn(&(String, Column)) -> String| {
        println!("| {name} | {} |", columns.iter().map(cell).collect::<Vec<_>>().join(" | "));
    };
    println!("\n## {title}\n");
    row("part", &|column| column.0.clone());
    row("---", &|_| "---".to_owned());
    for name in parts.chunk_by(|a, b| a.0 == b.0).map(|same| same[0].0) {
        row(name, &|column| format!("{:.1}", column.1.get(name).unwrap_or(&0.0)));
    }
    row("all", &|column| format!("{:.1}", column.1.values().sum::<f64>()));
}

pub fn run(bench: &mut Bench) {
    bench.lab.build("churn");
    for (engine, parts, pairs) in [("ebpf", &EBPF_PAIR[..], 2e6), ("preload", &PRELOAD_PAIR, 3e7)] {
        let pairs = if bench.quick { pairs / 10.0 } else { pairs };
        let pair = sum(&samples(bench, engine, &format!("./churn {pairs} 16"), parts), pairs / 1e6);
        print(&format!("A malloc and its free under {engine}, at depth 16"), parts, &[("ns".to_owned(), pair)]);
    }

    let mut columns = Vec::new();
    for (engine, limit) in [("ebpf", 1.03), ("preload", 1.01)] {
        let melt = |steps| samples(bench, engine, &format!("mpirun.openmpi -np 2 {}", bench.melt(steps)), &LAMMPS);
        columns.push((format!("{engine}: start and exit"), sum(&melt(0), 1.0)));
        if !bench.quick {
            let long = melt(bench.melt_steps(90.0));
            let steady = &long[long.len() / 3..long.len() * 19 / 20];
            let each_second = sum(steady, steady[steady.len() - 1].0 - steady[0].0);
            // Ranks wait for each other, so at worst every millisecond of it stalls the whole job.
            let slowdown = 1.0 + each_second.values().sum::<f64>() / 1e3;
            bench.at_most(&format!("{engine} in LAMMPS's loop, by the profile"), slowdown, limit);
            columns.push((format!("{engine}: each second of the loop"), each_second));
        }
    }
    print("Milliseconds of CPU time that tracing adds to LAMMPS on 2 ranks", &LAMMPS, &columns);
}
