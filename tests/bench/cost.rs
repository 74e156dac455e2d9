//! What tracing costs, beside other tools.

use std::collections::HashMap;

use crate::Bench;
use crate::measure::{Run, Runs, interleaved};

const LSAN: &str = "env LD_PRELOAD=liblsan.so.0 LSAN_OPTIONS=exitcode=0:log_path=rec:malloc_context_size=256";

/// Each tool's name, what to put before the program, and about how many microseconds a pair takes under it.
fn tools() -> Vec<(&'static str, String, f64)> {
    let leakrank = |flags: &str| format!("leakrank run -q -o rec {flags} --");
    vec![
        ("untraced", String::new(), 0.15),
        ("eBPF", leakrank("--engine ebpf"), 8.0),
        ("empty probes", leakrank("--engine ebpf --empty-probes placed"), 6.0),
        ("empty probes at the symbols", leakrank("--engine ebpf --empty-probes symbols"), 15.0),
        ("preload", leakrank("--engine preload"), 0.4),
        ("preload --sample 512KiB", leakrank("--sample 512KiB"), 0.15),
        ("heaptrack", "heaptrack -o rec.$$".into(), 2.0),
        ("heaptrack --raw", "heaptrack --raw -o rec.$$".into(), 2.0),
        ("valgrind", "valgrind -q --leak-check=full --log-file=rec.%p".into(), 5.0),
        ("LeakSanitizer, whole stacks", format!("{LSAN}:fast_unwind_on_malloc=0"), 8.0),
        ("LeakSanitizer, frame pointers", LSAN.into(), 0.3),
        ("jemalloc", "env LD_PRELOAD=libjemalloc.so.2".into(), 0.15),
        (
            "jemalloc's profiler, 512 KiB",
            "env LD_PRELOAD=libjemalloc.so.2 MALLOC_CONF=prof:true,lg_prof_sample:19,prof_final:true,prof_prefix:rec"
                .into(),
            0.15,
        ),
    ]
}

pub fn churn(bench: &mut Bench) {
    bench.lab.build("churn");
    let cases: &[(u32, u32)] =
        if bench.quick { &[(16, 1)] } else { &[(4, 1), (16, 1), (64, 1), (4, 2), (16, 2), (64, 2)] };
    for &(depth, threads) in cases {
        let (tools, rounds) = (tools(), if depth == 16 && !bench.quick { 5 } else { 2 });
        let pairs = |micros: f64| (0.3e6 / micros * 16.0 / f64::from(depth.max(16))).round();
        let lines: Vec<String> = tools
            .iter()
            .map(|(_, prefix, micros)| format!("{prefix} ./churn {} {depth} {threads}", pairs(*micros)))
            .collect();
        let all = interleaved(&bench.lab, &lines, rounds);
        // The same commands with one pair give the CPU time of starting and ending, which is not a cost for each pair.
        let idle = interleaved(
            &bench.lab,
            &tools.iter().map(|(_, prefix, _)| format!("{prefix} ./churn 1")).collect::<Vec<_>>(),
            1,
        );
        println!(
            "\n## churn, depth {depth}, {threads} threads\n\n| tool | ns/pair | ± | CPU ns/pair | memory, MiB | recording, kB |\n|---|---|---|---|---|---|"
        );
        let mut each: HashMap<&str, (f64, f64)> = HashMap::new();
        for (((name, _, micros), runs), idle) in tools.iter().zip(&all).zip(&idle) {
            let (wall, cpu) =
                (runs.median(|run| run.printed), (runs.median(|run| run.cpu) - idle.0[0].cpu) * 1e9 / pairs(*micros));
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
                0.2,
            );
            bench.at_most(
                &format!("preload against heaptrack, added CPU time, {threads} threads"),
                added("preload").1 / added("heaptrack").1,
                0.2,
            );
        }
        if (depth, threads) == (16, 1) {
            bench.at_most("eBPF against empty probes", each["eBPF"].0 / each["empty probes"].0, 1.3);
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

/// Runs `program` on `ranks` ranks, or alone if that is 0, under the tools whose names `wanted` accepts.
fn compare(
    bench: &Bench,
    title: &str,
    (ranks, program): (u32, &str),
    rounds: usize,
    wanted: impl Fn(&str) -> bool,
) -> HashMap<&'static str, Runs> {
    let tools: Vec<_> = tools().into_iter().filter(|tool| wanted(tool.0)).collect();
    let line = |prefix: &String| match ranks {
        0 => format!("{prefix} {program}"),
        _ if prefix.starts_with("leakrank") => format!("{prefix} mpirun.openmpi -np {ranks} {program}"),
        _ => format!("mpirun.openmpi -np {ranks} sh -c 'exec {prefix} {program}'"),
    };
    let all = interleaved(&bench.lab, &tools.iter().map(|tool| line(&tool.1)).collect::<Vec<_>>(), rounds);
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

pub fn programs(bench: &mut Bench) {
    const ENGINES: [&str; 2] = ["eBPF", "preload"];
    let (quick, rounds) = (bench.quick, if bench.quick { 1 } else { 3 });
    let ours = |name: &str| name == "untraced" || ENGINES.contains(&name);
    let wall = |runs: &Runs| runs.median(|run| run.wall);
    let melt = |bench: &Bench, steps| format!("{} -screen none", bench.lab.lammps("melt/in.melt", steps));

    let start = compare(bench, "LAMMPS, start and exit only, 2 ranks", (2, &melt(bench, 0)), rounds, ours);
    let peers = compare(bench, "LAMMPS melt, 250 steps, 2 ranks", (2, &melt(bench, 250)), 1, |name| {
        ["untraced", "heaptrack"].contains(&name) || !(quick || name.contains("probes") || name == "jemalloc")
    });
    let long = compare(bench, "LAMMPS melt, 2 ranks", (2, &melt(bench, if quick { 2000 } else { 6000 })), rounds, ours);
    for (engine, limit) in ENGINES.into_iter().zip([1.03, 1.01]) {
        let added = wall(&start[engine]) - wall(&start["untraced"]);
        bench.at_most(
            &format!("{engine} on LAMMPS against untraced"),
            wall(&long[engine]) / wall(&long["untraced"]),
            limit,
        );
        bench.at_most(
            &format!("{engine} on LAMMPS, start and exit set aside"),
            (wall(&long[engine]) - added) / wall(&long["untraced"]),
            limit,
        );
        bench.at_most(
            &format!("{engine} start and exit, against what heaptrack adds"),
            added / (wall(&peers["heaptrack"]) - wall(&peers["untraced"])),
            0.05,
        );
        bench.at_most(&format!("{engine} start and exit, seconds"), added, 0.5);
    }

    bench.lab.build_with("mpicc.openmpi", "mpi_cases.c", "cases", "");
    let ping = compare(bench, "MPI ping-pong", (2, "./cases ping-pong"), rounds * 2, ours);
    let latency = |name: &str| (ping[name].median(|run| run.printed), ping[name].spread(|run| run.printed));
    for engine in ENGINES {
        let ((traced, noise), (untraced, own_noise)) = (latency(engine), latency("untraced"));
        bench.at_most(
            &format!("{engine} ping-pong latency, against untraced and its noise"),
            traced / untraced,
            1.0 + (noise + own_noise) / untraced,
        );
    }
    if !quick {
        bench.lab.hpcc(1000);
        compare(bench, "HPCC, 2 ranks", (2, "hpcc"), 1, |name| ours(name) || name == "heaptrack --raw");
        bench.lab.build_with("c++", "many_strings.cpp", "strings", "");
        compare(bench, "a C++ map of strings", (0, "./strings 20"), 2, |_| true);
    }
}
