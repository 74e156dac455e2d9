//! Verdicts on real applications, with no loop named: as they are, and with leaks planted in them.
//!
//! If `LEAKRANK_BENCH_KEEP` names a directory, the recordings stay there, and a later run only judges them again.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};

use leakrank::analysis::{Job, Settings, Site, Verdict};
use leakrank::recording::Recording;
use leakrank_tests::apps::{APPS, App, PLANTED, Run, hook_calls};
use leakrank_tests::lab::Lab;
use serde_json::Value;

use crate::Bench;

/// One of the runs that are judged.
struct Trial {
    name: &'static str,
    /// As a multiple of the application's short run.
    length: u64,
    engine: &'static str,
    is_busy: bool,
    is_planted: bool,
}

const SHORT: Trial = Trial { name: "short", length: 1, engine: "preload", is_busy: false, is_planted: false };
const TRIALS: [Trial; 7] = [
    SHORT,
    Trial { name: "long", length: 2, ..SHORT },
    Trial { name: "busy", is_busy: true, ..SHORT },
    Trial { name: "short, planted", is_planted: true, ..SHORT },
    Trial { name: "long, planted", length: 2, is_planted: true, ..SHORT },
    Trial { name: "busy, planted", is_busy: true, is_planted: true, ..SHORT },
    Trial { name: "eBPF, planted", engine: "ebpf", is_planted: true, ..SHORT },
];
/// It gives the labels, and is four times as long as the longest trial.
const LABELS: Trial = Trial { name: "labels", length: 8, is_planted: true, ..SHORT };

/// The reason of a site says this if it leaks only together with other paths to one allocation.
const ONE_OF_MANY_PATHS: &str = "paths to one allocation";

#[derive(Default)]
struct Score {
    planted: u32,
    found: u32,
    /// Runs with nothing planted.
    clean_runs: u32,
    inconclusive: u32,
    /// Runs of any kind that fail `check` on a site that does not grow.
    false_alarms: u32,
    /// The furthest that a count of repetitions was from the steps, as a share of them.
    worst_count: f64,
}

pub fn run(bench: &mut Bench) {
    let root = std::env::var_os("LEAKRANK_BENCH_KEEP").map_or(bench.lab.path("apps"), PathBuf::from);
    let mut score = Score::default();
    println!("\n## Real applications\n");
    println!("| application | run | steps | repetitions | check | planted and found | real leaks | false leaks |");
    println!("|---|---|---|---|---|---|---|---|");
    for app in &APPS {
        let subject = Subject { lab: &bench.lab, app, directory: root.join(file_name(app.name)) };
        let labels = Labels::of(&subject.job(&LABELS));
        let is_wanted =
            |trial: &&Trial| !bench.quick || (trial.length, trial.is_busy, trial.engine) == (1, false, "preload");
        for trial in TRIALS.iter().filter(is_wanted) {
            subject.judge(trial, &labels, &mut score);
        }
    }
    let Score { planted, found, clean_runs, inconclusive, false_alarms, worst_count } = score;
    println!(
        "\n{found} of {planted} planted leaks were found. {inconclusive} of {clean_runs} clean runs were inconclusive."
    );
    bench.at_most(
        "planted leaks not found at their line, %",
        100.0 * f64::from(planted - found) / f64::from(planted),
        2.0,
    );
    bench.at_most("runs that fail `check` on what does not grow", false_alarms.into(), 0.0);
    bench.at_most("clean runs that are inconclusive, %", 100.0 * f64::from(inconclusive) / f64::from(clean_runs), 10.0);
    bench.at_most("repetitions against steps, worst difference in %", 100.0 * worst_count, 3.0);
}

fn file_name(name: &str) -> String {
    name.replace(", ", "-").replace(' ', "-").to_lowercase()
}

struct Subject<'a> {
    lab: &'a Lab,
    app: &'a App,
    directory: PathBuf,
}

impl Subject<'_> {
    /// The directory of a trial, which is run unless it has been.
    fn traced(&self, trial: &Trial) -> PathBuf {
        let directory = self.directory.join(file_name(trial.name));
        if !directory.join("done").exists() {
            let calls = (trial.is_planted && self.app.has_hook()).then(|| self.expected_calls(trial.length));
            let run = Run { steps: trial.length * self.app.steps, engine: trial.engine, calls };
            beside_busy_loops(trial.is_busy, || self.app.trace(self.lab, &directory, run));
            std::fs::write(directory.join("done"), "").expect("the directory is ours");
        }
        directory
    }

    /// Start-up calls the hook too, so this takes two runs to tell.
    fn expected_calls(&self, length: u64) -> u64 {
        let [short, long] = [&TRIALS[0], &TRIALS[1]].map(|trial| hook_calls(&self.traced(trial)));
        short + (long - short) * (length - 1)
    }

    fn job(&self, trial: &Trial) -> Job {
        let recording = Recording::open(&self.traced(trial).join("rec")).expect("the run left a recording");
        Job::of(&recording, &Settings::default(), |_| {})
    }

    fn judge(&self, trial: &Trial, labels: &Labels, score: &mut Score) {
        let has_plants = trial.is_planted && self.app.has_hook();
        if trial.is_planted && !has_plants && trial.engine == SHORT.engine {
            return;
        }
        let (job, recording) = (self.job(trial), self.traced(trial).join("rec"));
        let status = self.lab.attempt(&format!("leakrank check '{}'", recording.display())).status.code().unwrap_or(-1);
        let (steps, repetitions) = (trial.length * self.app.steps, repetitions(self.lab, &recording));
        let leaks = job.sites.iter().filter(|site| site.verdict == Verdict::Leak);
        let report = self.lab.run(&format!("leakrank report '{}' --format json --findings-only", recording.display()));
        let report: Value = serde_json::from_str(&report).expect("the report is JSON");
        let later_runs = (LABELS.length / trial.length - 1) as f64;
        let (real, wrong): (Vec<&Site>, Vec<&Site>) =
            leaks.partition(|site| labels.confirm(&job, site, later_runs * growth_at_its_rate(&report, site)));
        let missed: Vec<&str> = PLANTED.into_iter().filter(|name| !real.iter().any(|site| is_in(site, name))).collect();

        let mut found = String::new();
        if has_plants {
            score.planted += PLANTED.len() as u32;
            score.found += (PLANTED.len() - missed.len()) as u32;
            found = if missed.is_empty() { "all".to_owned() } else { format!("not {}", missed.join(", ")) };
        } else {
            score.clean_runs += 1;
            score.inconclusive += u32::from(status == 3);
        }
        score.false_alarms += u32::from(!wrong.is_empty());
        if self.app.steps_allocate {
            score.worst_count = score.worst_count.max(repetitions.abs_diff(steps) as f64 / steps as f64);
        }
        let own = real.iter().filter(|site| !is_planted(site)).count();
        let (app, run) = (self.app.name, trial.name);
        println!("| {app} | {run} | {steps} | {repetitions} | {status} | {found} | {own} | {} |", wrong.len());
        for site in wrong {
            eprintln!("false leak {:016x}: {}", site.stack.id, job.reason(site));
        }
    }
}

/// Whether `function` itself called the allocator.
fn is_in(site: &Site, function: &str) -> bool {
    site.caller().is_some_and(|frame| frame.function() == Some(function) && frame.line.is_some())
}

fn is_planted(site: &Site) -> bool {
    PLANTED.iter().any(|function| is_in(site, function))
}

/// What the report says that it counted, or zero if it found no loop.
fn repetitions(lab: &Lab, recording: &Path) -> u64 {
    let report = lab.run(&format!("leakrank report '{}'", recording.display()));
    let before = report.split_once(" repetitions, paced").and_then(|(before, _)| before.split_whitespace().last());
    before.and_then(|count| count.replace(',', "").parse().ok()).unwrap_or(0)
}

fn beside_busy_loops(is_busy: bool, work: impl FnOnce() + Send) {
    let cores = if is_busy { std::thread::available_parallelism().map_or(1, usize::from) } else { 0 };
    let is_done = AtomicBool::new(false);
    std::thread::scope(|scope| {
        for _ in 0..cores {
            scope.spawn(|| {
                while !is_done.load(Ordering::Relaxed) {
                    std::hint::spin_loop()
                }
            });
        }
        let result = scope.spawn(work).join();
        is_done.store(true, Ordering::Relaxed);
        result.expect("the application ran");
    });
}

/// The most that each site held in a long run. No verdict goes into it.
struct Labels {
    by_site: HashMap<Vec<Address>, u64>,
    /// For a leak that takes several paths, as the hook is reached by several.
    by_caller: HashMap<Address, u64>,
}

impl Labels {
    fn of(job: &Job) -> Self {
        let mut by_caller = HashMap::new();
        job.sites.iter().for_each(|site| *by_caller.entry(caller(site)).or_default() += peak(site));
        Self { by_site: job.sites.iter().map(|site| (addresses(site), peak(site))).collect(), by_caller }
    }

    /// Whether a site went on growing in the long run, by at least a quarter of what was `predicted`.
    fn confirm(&self, job: &Job, site: &Site, predicted: f64) -> bool {
        let (here, there) = if job.reason(site).contains(ONE_OF_MANY_PATHS) || is_planted(site) {
            let paths = job.sites.iter().filter(|other| caller(other) == caller(site));
            (paths.map(peak).sum(), self.by_caller.get(&caller(site)))
        } else {
            (peak(site), self.by_site.get(&addresses(site)))
        };
        there.is_some_and(|&there| there > here && (there - here) as f64 >= predicted / 4.0)
    }
}

/// What the site's highest rate comes to over the main phase of its process.
fn growth_at_its_rate(report: &Value, site: &Site) -> f64 {
    let id = format!("{:016x}", site.stack.id);
    let described = report["sites"].as_array().into_iter().flatten().find(|each| each["id"] == id);
    let growth = |entry: &Value| {
        let phases = report["processes"][entry["process"].as_u64()? as usize]["phases"].as_array()?;
        let main = phases.iter().find(|phase| phase["main"] == true)?;
        Some(entry["bytes_per_second"].as_f64()? * (main["to_second"].as_f64()? - main["from_second"].as_f64()?))
    };
    let entries = described.and_then(|site| site["per_process"].as_array()).expect("each leak is in the report");
    entries.iter().filter_map(growth).reduce(f64::max).expect("no loop was named, so it has a rate for each second")
}

fn peak(site: &Site) -> u64 {
    site.entries.iter().map(|entry| entry.totals().peak_bytes).max().unwrap_or(0)
}

/// A module's name and an offset in it. A site's id would differ with each build of the shim.
type Address = (String, u32);

fn addresses(site: &Site) -> Vec<Address> {
    site.stack.frames().map(|frame| (frame.module().to_owned(), frame.offset)).collect()
}

fn caller(site: &Site) -> Address {
    site.caller().map(|frame| (frame.module().to_owned(), frame.offset)).unwrap_or_default()
}
