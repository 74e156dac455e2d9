//! Reading the recordings of large jobs.

use leakrank_tests::synthetic;

use crate::Bench;
use crate::measure::once;

pub fn run(bench: &mut Bench) {
    let sites = if bench.quick { 200 } else { 2000 };
    [400, 1024, 4096]
        .into_iter()
        .for_each(|ranks| synthetic::job(&bench.lab.path(&format!("job{ranks}")), ranks, sites));
    println!(
        "\n## Reading {sites} sites on each rank\n\n| command | 400 ranks, s | 4,096 ranks, s | MiB |\n|---|---|---|---|"
    );
    for command in ["report", "ranks"] {
        let [small, large] =
            [400, 4096].map(|ranks| once(&bench.lab, &format!("leakrank {command} job{ranks}"), |_| {}));
        println!("| {command} | {:.2} | {:.2} | {:.0} |", small.wall, large.wall, large.memory);
        bench.at_most(&format!("{command}: 4,096 ranks against 400"), large.wall / small.wall, 12.0);
        bench.at_most(&format!("{command}: 4,096 ranks, seconds"), large.wall, 10.0);
        bench.at_most(&format!("{command}: 4,096 ranks, MiB"), large.memory, 1024.0);
    }
    let page = once(&bench.lab, "leakrank report job1024 --format html -o rec.html", |_| {});
    bench.at_most("HTML report of 1,024 ranks, MB", page.recording / 1e3, 10.0);
    let script = leakrank_tests::lab::repository("tracer-user/web/walk-through.mjs");
    let seen = bench.lab.run(&format!("node '{}' \"$(command -v chromium)\" rec.html", script.display()));
    let ready = serde_json::from_str::<serde_json::Value>(&seen).ok().and_then(|seen| seen["readyMillis"].as_f64());
    bench.at_most("HTML report of 1,024 ranks, seconds until usable", ready.unwrap_or(f64::NAN) / 1e3, 3.0);
}
