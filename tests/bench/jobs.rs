//! What tracing costs real applications, beside heaptrack.

use leakrank_tests::apps::{APPS, App};
use leakrank_tests::lab::repository;

use crate::Bench;
use crate::measure::{Runs, once};
use crate::tools::{on_ranks, prefix_of};

/// The scripts of the applications, which between them are Fortran, C++ and Python, and allocate from hardly to always.
const SCRIPTS: [&str; 5] = ["qe", "openfoam", "cp2k", "gromacs", "dolfinx"];
const SAMPLED: &str = "preload --sample 512KiB";
const PEER: &str = "heaptrack --raw";
const TOOLS: [&str; 4] = ["untraced", "preload", SAMPLED, PEER];

/// Untraced, in seconds.
const SHORT: f64 = 2.5;
const LONG: f64 = 11.0;

/// An application whose input is ready.
struct Job<'a> {
    bench: &'a Bench,
    steps: u64,
    /// The command of one rank.
    rank: String,
}

impl<'a> Job<'a> {
    /// The script is given, in place of a tracer, a command that only writes down what it was to run.
    fn prepare(bench: &'a Bench, app: &App, steps: u64) -> Self {
        let script = repository(&format!("tests/apps/{}.sh", app.script));
        let scribe = r#"bash -c 'export -p > variables; printf "%q " "${@:3}" > rank'"#;
        let rank = bench.lab.run(&format!(
            "rm -rf input && mkdir input && cd input && export OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 && \
             sh '{}' {steps} {scribe} >/dev/null && cat rank",
            script.display()
        ));
        Self { bench, steps, rank }
    }

    /// With as many steps as take about `seconds`.
    fn lasting(bench: &'a Bench, app: &App, seconds: f64) -> Self {
        let time = |steps| Job::prepare(bench, app, steps).measure(&["untraced"], 2)[0].least(|run| run.wall);
        let (few, many) = (app.steps / 10, app.steps * 3 / 2);
        let (start, end) = (time(few), time(many));
        let steps = few as f64 + (seconds - start) / (end - start) * (many - few) as f64;
        Self::prepare(bench, app, (steps as u64).max(few))
    }

    /// A command that runs it on a fresh copy of its input.
    fn command(&self, tool: &str) -> String {
        let line = on_ranks(&prefix_of(tool).replace(" rec", " ../rec"), 2, &self.rank);
        std::fs::write(self.bench.lab.path("job"), format!(". input/variables; cd work; exec {line}"))
            .expect("the lab is ours");
        self.bench.lab.run("rm -rf work rec*; cp -a input work");
        "bash job".to_owned()
    }

    fn measure(&self, tools: &[&str], rounds: usize) -> Vec<Runs> {
        let mut all = vec![Runs::default(); tools.len()];
        for _ in 0..rounds {
            tools
                .iter()
                .zip(&mut all)
                .for_each(|(tool, runs)| runs.0.push(once(&self.bench.lab, &self.command(tool), |_| {})));
        }
        all
    }

    /// The tracer's peak RSS in MB, and the runs of `report`.
    fn tracer_and_report(&self) -> (f64, Runs) {
        let watch =
            "while now=$(grep VmHWM /proc/$!/status); do peak=$now; sleep 0.01; done 2>/dev/null; wait $!; echo $peak";
        let peak = self.bench.lab.run(&format!("{} >/dev/null & {watch}", self.command("preload")));
        let kibibytes = crate::measure::field(&peak, "VmHWM:").expect("the tracer has run");
        self.bench.lab.run("rm -rf kept; mv rec kept");
        let report = Runs((0..3).map(|_| once(&self.bench.lab, "leakrank report kept", |_| {})).collect());
        (kibibytes * 1024.0 / 1e6, report)
    }
}

/// Prints an application's row, and returns each tool's wall time against the first's.
fn row(app: &App, job: &Job<'_>, all: &[Runs]) -> Vec<f64> {
    let (wall, cpu) = (all[0].median(|run| run.wall), all[0].median(|run| run.cpu));
    let cell = |runs: &Runs| {
        let (times, spread) = (runs.median(|run| run.wall) / wall, runs.spread(|run| run.wall) / wall);
        format!("{times:.2} ± {spread:.2} ({:.2})", runs.median(|run| run.cpu) / cpu)
    };
    let cells: Vec<String> = all[1..].iter().map(cell).collect();
    println!(
        "| {}, {} steps | {wall:.1} ± {:.1} ({cpu:.1}) | {} |",
        app.name,
        job.steps,
        all[0].spread(|run| run.wall),
        cells.join(" | ")
    );
    all.iter().map(|runs| runs.median(|run| run.wall) / wall).collect()
}

fn heading(title: &str, tools: &[&str]) {
    println!("\n## {title}: seconds, and times those (CPU time in brackets)\n");
    println!("| application | {} |\n|---|{}", tools.join(" | "), "---|".repeat(tools.len()));
}

pub fn run(bench: &mut Bench) {
    let apps = SCRIPTS.map(|script| APPS.iter().find(|app| app.script == script).expect("it is one of them"));
    let (mut targets, mut notes) = (Vec::new(), Vec::new());
    let mut look_at_size = |job: &Job<'_>, length: &str, untraced: &Runs| {
        let (peak, reports) = job.tracer_and_report();
        let report = reports.median(|run| run.wall);
        notes.push(format!("CP2K, {length}: the tracer peaks at {peak:.0} MB, and `report` takes {report:.1} s."));
        [
            (format!("the tracer's peak on CP2K, {length}, MB"), peak, 150.0),
            (format!("`report` on CP2K, {length}, MiB"), reports.median(|run| run.memory), 120.0),
            (
                format!("`report` on CP2K, {length}, against the untraced run"),
                report / untraced.median(|run| run.wall),
                0.5,
            ),
        ]
    };

    heading("Short runs", &[&TOOLS[..], &["eBPF"]].concat());
    let mut told = Vec::new();
    for app in apps {
        let job = Job::lasting(bench, app, SHORT);
        let mut all = job.measure(&TOOLS, if bench.quick { 1 } else { 5 });
        if !bench.quick {
            all.extend(job.measure(&["eBPF"], 1));
            told.push(format!(
                "{} under eBPF: {}",
                app.name,
                bench.lab.run("grep -o 'tracing now.*slow' errors || echo no line").trim()
            ));
        }
        let times = row(app, &job, &all);
        targets.push((format!("preload on a short run of {}, against {PEER}", app.name), times[1] / times[3], 1.0));
        if app.script == "cp2k" {
            targets.extend(look_at_size(&job, "short", &all[0]));
        }
    }
    if !bench.quick {
        heading("Long runs", &TOOLS);
        let mut logarithms = [0.0; TOOLS.len()];
        for app in apps {
            let job = Job::lasting(bench, app, LONG);
            let all = job.measure(&TOOLS, 3);
            logarithms.iter_mut().zip(row(app, &job, &all)).for_each(|(sum, times)| *sum += times.ln());
            if app.script == "cp2k" {
                targets.extend(look_at_size(&job, "long", &all[0]));
            }
        }
        let [_, exact, sampled, peer] = logarithms.map(|sum| (sum / apps.len() as f64).exp());
        println!("| geometric mean | | {exact:.2} | {sampled:.2} | {peer:.2} |");
        targets.push(("preload on long runs, geometric mean".to_owned(), exact, 1.25));
        targets.push((format!("{SAMPLED} on long runs, geometric mean"), sampled, 1.03));
    }
    println!("\n{}", [notes, told].concat().join("\n"));
    targets.into_iter().for_each(|(measure, figure, limit)| bench.at_most(&measure, figure, limit));
}
