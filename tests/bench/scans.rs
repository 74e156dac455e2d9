//! What a pointer scan of a large heap takes, and that the scans of an ordinary run keep to their budget.

use serde_json::Value;

use crate::Bench;

/// A name, the mode of `large_heap`, and its size.
const HEAPS: [(&str, &str, u64); 3] = [
    ("10 million blocks in a list", "list", 10_000_000),
    ("the same, with a random pointer each", "tangle", 10_000_000),
    ("4 GiB of arrays of numbers", "numbers", 4096),
];
/// Each is set beside one that is this many times smaller.
const SMALLER: u64 = 4;

fn report_of(bench: &Bench, arguments: &str) -> Value {
    let report = bench
        .lab
        .run(&format!("rm -rf rec; leakrank run -q -o rec {arguments} > printed; leakrank report rec --format json"));
    serde_json::from_str(&report).expect("the report is JSON")
}

/// The main processes of a traced command.
fn traced(bench: &Bench, arguments: &str) -> Vec<Value> {
    let report = report_of(bench, arguments);
    report["processes"].as_array().into_iter().flatten().filter(|process| process["role"] != "other").cloned().collect()
}

fn seconds(process: &Value, field: &str) -> f64 {
    process["scans"][field].as_f64().unwrap_or(f64::NAN)
}

pub fn run(bench: &mut Bench) {
    bench.lab.build("large_heap");
    println!("\n## Pointer scans\n\n| heap | engine | a quarter of it, s | all of it, s |\n|---|---|---|---|");
    for engine in if bench.quick { &["preload"][..] } else { &["preload", "ebpf"] } {
        for (name, mode, size) in HEAPS {
            let [part, whole] = [size / SMALLER, size].map(|size| {
                let process =
                    &traced(bench, &format!("--engine {engine} --scan always -- ./large_heap {mode} {size}"))[0];
                assert_eq!(process["scans"]["at_end"], true, "{name} was not scanned whole");
                seconds(process, "longest_seconds")
            });
            println!("| {name} | {engine} | {part:.2} | {whole:.2} |");
            bench.at_most(&format!("scan of {name}, {engine}: seconds"), whole, 2.0);
            // A quarter more than in proportion is within the noise of two single runs.
            bench.at_most(&format!("scan of {name}, {engine}: against a quarter"), whole / part, 1.25 * SMALLER as f64);
        }
    }
    let job = format!("-- mpirun.openmpi -np 2 {}", bench.melt(bench.melt_steps(3.0)));
    for (name, arguments) in [("LAMMPS", &*job), ("a growing list", "-- ./large_heap list 3000000 3")] {
        let ranks = traced(bench, &format!("--engine preload {arguments}"));
        let stopped: f64 = ranks.iter().map(|rank| seconds(rank, "stopped_seconds")).sum();
        let allowed = 0.2 + 0.01 * ranks[0]["seconds"].as_f64().unwrap_or(f64::NAN);
        bench.at_most(&format!("scans of {name}, against 1% of the run and 0.2 s"), stopped / allowed, 1.0);
    }
    bench.lab.build_with("mpicc.openmpi", "roots.c", "roots", "-DWITH_MPI");
    let report = report_of(bench, "--engine preload -- mpirun.openmpi -np 32 ./roots growing");
    let is_named =
        report["findings"].as_array().into_iter().flatten().any(|finding| finding["held_by"]["name"] == "history");
    bench.at_most("holders missed on 32 ranks of one tracer, by default", f64::from(!is_named), 0.0);
}
