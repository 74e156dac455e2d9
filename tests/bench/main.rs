//! `cargo xtask bench`: accuracy, cost beside other tools, and scale. Every target is a ratio within one run.

mod accuracy;
mod apps;
mod churn;
mod footprint;
mod jobs;
mod measure;
mod profile;
mod programs;
mod python;
mod room;
mod scale;
mod scans;
mod slowdown;
mod tools;

use std::cell::OnceCell;

use leakrank_tests::lab::Lab;

/// What all parts share.
pub struct Bench {
    lab: Lab,
    quick: bool,
    /// Rows of the closing table.
    targets: Vec<String>,
    step_seconds: OnceCell<f64>,
}

impl Bench {
    /// Notes a figure that should be at most `limit`.
    fn at_most(&mut self, measure: &str, figure: f64, limit: f64) {
        self.targets.push(format!(
            "| {measure} | {figure:.3} | at most {limit:.3} | {} |",
            if figure <= limit { "met" } else { "MISSED" }
        ));
    }

    /// The command of one rank of LAMMPS melt.
    fn melt(&self, steps: u32) -> String {
        format!("{} -screen none", self.lab.lammps("melt/in.melt", steps))
    }

    /// How many steps of melt take two ranks about this long here.
    fn melt_steps(&self, seconds: f64) -> u32 {
        let trial = || {
            let rank = self.lab.lammps("melt/in.melt", 500);
            let log = self.lab.run(&format!("mpirun.openmpi -np 2 {rank}"));
            measure::field(&log, "Loop time of").expect("LAMMPS prints its loop time") / 500.0
        };
        (seconds / self.step_seconds.get_or_init(trial)) as u32
    }
}

type Part = (&'static str, fn(&mut Bench));

const PARTS: [Part; 13] = [
    ("verdicts", accuracy::run),
    ("apps", apps::run),
    ("jobs", jobs::run),
    ("slowdown", slowdown::run),
    ("churn", churn::run),
    ("programs", programs::run),
    ("python", python::run),
    ("profile", profile::run),
    ("footprint", footprint::run),
    ("ledger", footprint::ledger),
    ("room", room::run),
    ("scans", scans::run),
    ("scale", scale::run),
];

fn main() {
    let (flags, names): (Vec<String>, Vec<String>) = std::env::args().skip(1).partition(|word| word == "--quick");
    if let Some(unknown) = names.iter().find(|name| PARTS.iter().all(|part| part.0 != *name)) {
        eprintln!("there is no part `{unknown}`. Pass --quick, or any of: {}", PARTS.map(|part| part.0).join(", "));
        std::process::exit(2);
    }
    let mut bench =
        Bench { lab: Lab::default(), quick: !flags.is_empty(), targets: Vec::new(), step_seconds: OnceCell::new() };
    print!(
        "{}",
        bench
            .lab
            .run("echo \"$(nproc) cores,$(grep -m1 'model name' /proc/cpuinfo | cut -d: -f2), Linux $(uname -r)\"")
    );
    PARTS
        .iter()
        .filter(|part| names.is_empty() || names.iter().any(|name| name == part.0))
        .for_each(|part| part.1(&mut bench));
    println!("\n## Targets\n\n| measure | figure | target | |\n|---|---|---|---|\n{}", bench.targets.join("\n"));
}
