//! How soon the tracer tells of a slowdown, and how near its figure is.

use crate::Bench;
use crate::measure::once;

pub fn run(bench: &mut Bench) {
    bench.lab.build("paced");
    println!("\n## The line about slowdown\n\n| engine | work | true | told | after, s |\n|---|---|---|---|---|");
    for (engine, work) in [
        ("ebpf", "sums 300"),
        ("ebpf", "sums 1000"),
        ("ebpf", "sums 3000"),
        ("ebpf", "reads 50000"),
        ("preload", "sums 1"),
    ] {
        let untraced = once(&bench.lab, &format!("./paced {work} 1"), |_| {}).printed;
        let traced =
            once(&bench.lab, &format!("leakrank run -v -q -o rec --engine {engine} -- ./paced {work} 3"), |_| {})
                .printed;
        // The log's last line before the warning has the time.
        let log = bench.lab.run("grep -B1 'tracing now' errors || true");
        let number_after = |start: &str| log.split_once(start)?.1.split([' ', ']']).next()?.parse::<f64>().ok();
        let [told, seconds] = ["about ", "["].map(|start| number_after(start).unwrap_or(f64::NAN));
        let truth = traced / untraced;
        println!("| {engine} | {work} | {truth:.1} | {told} | {seconds:.1} |");
        bench.at_most(&format!("error of the slowdown told, {engine}, {work}"), (told / truth - 1.0).abs(), 0.3);
        bench.at_most(&format!("seconds until it is told, {engine}, {work}"), seconds, 2.0);
    }
}
