//! What Python programs cost, beside memray.

use leakrank_tests::lab::repository;

use crate::Bench;
use crate::measure::interleaved;

const PYTHON: &str = "/usr/bin/python3";
/// `cargo xtask bench` installs it there.
const MEMRAY: &str = "env PYTHONPATH=${LEAKRANK_CACHE:-$HOME/.cache/leakrank}/memray /usr/bin/python3 -m memray run -q";

/// Each tool's name, leakrank's flags if it is that, and the interpreter's command.
fn tools() -> [(&'static str, Option<&'static str>, String); 8] {
    let memray = |flags: &str| format!("{MEMRAY} {flags} -o rec.$$");
    [
        ("untraced", None, PYTHON.into()),
        ("preload", Some("--engine preload"), PYTHON.into()),
        ("memray --native", None, memray("--native")),
        ("memray", None, memray("")),
        ("preload, with a function named", Some("--engine preload --iteration"), PYTHON.into()),
        ("preload --python-objects", Some("--engine preload --python-objects"), PYTHON.into()),
        ("memray --native --trace-python-allocators", None, memray("--native --trace-python-allocators")),
        ("eBPF", Some("--engine ebpf"), PYTHON.into()),
    ]
}

pub fn run(bench: &mut Bench) {
    let (rounds, length) = if bench.quick { (1, 1) } else { (5, 4) };
    let numpy = format!("$P/numpy_loop.py {}", 25_000 * length);
    let dolfinx = format!("{} {} clean", repository("tests/apps/heat.py").display(), 1000 * length);
    for (name, launcher, script, function) in
        [("a numpy loop", "", numpy, "relax"), ("dolfinx", "mpirun.openmpi -np 2", dolfinx, "solve")]
    {
        let lines = tools().map(|(_, flags, python)| {
            let tracer = flags.map(|flags| flags.replace("--iteration", &format!("--iteration {function}")));
            let tracer = tracer.map(|flags| format!("leakrank run -q -o rec {flags} --")).unwrap_or_default();
            format!("env OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 {tracer} {launcher} sh -c 'exec {python} {script}'")
        });
        // The first run compiles dolfinx's forms.
        bench.lab.run(&lines[0]);
        let all = interleaved(&bench.lab, &lines, rounds);
        let added = |tool: usize| all[tool].median(|run| run.wall) - all[0].median(|run| run.wall);
        println!(
            "\n## Python: {name}\n\n| tool | wall, s | ± | added, s | CPU, s | recording, kB |\n|---|---|---|---|---|---|"
        );
        for (index, ((tool, ..), runs)) in tools().iter().zip(&all).enumerate() {
            let (wall, spread) = (runs.median(|run| run.wall), runs.spread(|run| run.wall));
            let (cpu, size) = (runs.median(|run| run.cpu), runs.median(|run| run.recording));
            println!("| {tool} | {wall:.2} | {spread:.2} | {:.2} | {cpu:.2} | {size:.0} |", added(index));
        }
        bench.at_most(&format!("preload on {name}, against what memray --native adds"), added(1) / added(2), 0.5);
    }
}
