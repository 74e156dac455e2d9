//! What a malloc and its free cost under each tool.

use std::collections::HashMap;

use crate::Bench;
use crate::measure::interleaved;
use crate::tools::tools;

pub fn run(bench: &mut Bench) {
    bench.lab.build("churn");
    let cases: &[(u32, u32)] =
        if bench.quick { &[(16, 1)] } else { &[(4, 1), (16, 1), (64, 1), (4, 2), (16, 2), (64, 2)] };
    for &(depth, threads) in cases {
        let (tools, rounds) = (tools(), if depth == 16 && !bench.quick { 7 } else { 2 });
        let micros_each = if depth == 16 && !bench.quick { 1e6 } else { 0.4e6 };
        let pairs = |micros: f64| (micros_each / micros * 16.0 / f64::from(depth.max(16))).round();
        let lines: Vec<String> = tools
            .iter()
            .map(|(_, prefix, micros)| format!("{prefix} ./churn {} {depth} {threads}", pairs(*micros)))
            .collect();
        let all = interleaved(&bench.lab, &lines, rounds);
        // The same commands with one pair give the CPU time of starting and ending, which is not a cost for each pair.
        let idle = interleaved(
            &bench.lab,
            &tools.iter().map(|(_, prefix, _)| format!("{prefix} ./churn 1")).collect::<Vec<_>>(),
            rounds.div_ceil(2),
        );
        println!(
            "\n## churn, depth {depth}, {threads} threads\n\n| tool | ns/pair | ± | CPU ns/pair | memory, MiB | recording, kB |\n|---|---|---|---|---|---|"
        );
        let mut each: HashMap<&str, (f64, f64)> = HashMap::new();
        for (((name, _, micros), runs), idle) in tools.iter().zip(&all).zip(&idle) {
            let (wall, cpu) = (
                runs.median(|run| run.printed),
                (runs.median(|run| run.cpu) - idle.median(|run| run.cpu)) * 1e9 / pairs(*micros),
            );
            let (memory, recording) = (runs.median(|run| run.memory), runs.median(|run| run.recording));
            println!(
                "| {name} | {wall:.0} | {:.0} | {cpu:.0} | {memory:.0} | {recording:.0} |",
                runs.spread(|run| run.printed)
            );
            each.insert(name, (wall, cpu));
        }
        let added = |name: &str| (each[name].0 - each["untraced"].0, each[name].1 - each["untraced"].1);
        if depth == 16 {
            bench.at_most(
                &format!("preload against heaptrack, added wall time, {threads} threads"),
                added("preload").0 / added("heaptrack").0,
                0.1,
            );
            bench.at_most(
                &format!("preload against heaptrack, added CPU time, {threads} threads"),
                added("preload").1 / added("heaptrack").1,
                0.1,
            );
        }
        if (depth, threads) == (16, 1) {
            bench.at_most("eBPF against empty probes", each["eBPF"].0 / each["empty probes"].0, 1.25);
            bench.at_most(
                "eBPF against empty probes at the symbols",
                each["eBPF"].0 / each["empty probes at the symbols"].0,
                0.5,
            );
            bench.at_most(
                "--sample 512KiB against untraced",
                each["preload --sample 512KiB"].0 / each["untraced"].0,
                1.1,
            );
        }
    }
}
