//! Verdicts on kept recordings of real jobs. A verdict on the time clock, or one that needs the scans of a default run, depends
//! on the machine's load, and a replay does not. These tests need no privilege and none of the jobs' programs.

pub mod answers;
mod holders;
mod loops;
pub mod mpi;
mod python;
mod tickets;

use leakrank_tests::apps::{APPS, App, Run};

use crate::support::*;

/// Each job has been recorded with both.
pub const ENGINES: [&str; 2] = ["ebpf", "preload"];

/// Does what only a job that is really run needs, such as building it.
pub fn if_live(prepare: impl FnOnce()) {
    if std::env::var_os("LEAKRANK_REPLAYS").is_some() {
        prepare();
    }
}

/// Puts the recording `name` of `tests/replays` in `rec`. `record` makes it there anew, which `LEAKRANK_REPLAYS` asks for: with
/// `live` for this run only, with `keep` in place of the kept one, and with `add` if none is kept yet.
pub fn restore(lab: &Lab, name: &str, record: impl FnOnce()) {
    let path = repository("tests/replays").join(name);
    let (mode, kept) = (std::env::var("LEAKRANK_REPLAYS").unwrap_or_default(), path.display());
    lab.run("rm -rf rec");
    match (mode.as_str(), path.exists()) {
        ("live", _) => record(),
        ("keep", _) | ("add", false) => {
            record();
            lab.run(&format!("rm -rf '{kept}' && cp -r rec '{kept}' && chmod -R a+rX '{kept}'"));
        }
        _ => _ = lab.run(&format!("cp -r '{kept}' rec")),
    }
}

/// The same for the recording that `engine` made with these arguments of `run`. Returns its report.
pub fn replay(lab: &Lab, name: &str, engine: &str, arguments: &str) -> Report {
    restore(lab, &format!("{name}-{engine}"), || {
        _ = outcome(lab, &format!("leakrank run -q -o rec --engine {engine} {arguments}"))
    });
    Report::of(lab, "rec")
}

pub fn app(name: &str) -> App {
    *APPS.iter().find(|app| app.name == name).unwrap()
}

/// The same for so many steps of a real application.
pub fn replay_app(lab: &Lab, name: &str, engine: &str, (app, steps): (App, u64)) -> Report {
    restore(lab, &format!("{name}-{engine}"), || {
        app.trace(lab, &lab.path("app"), Run { steps, engine, calls: None });
        lab.run("mv app/rec rec");
    });
    Report::of(lab, "rec")
}

/// A petsc4py script on two ranks, with three lines that leak.
pub fn replay_petsc(lab: &Lab, engine: &str) -> Report {
    replay_app(
        lab,
        "petsc-three",
        engine,
        (App { mode: "three", ..app("petsc4py") }, if engine == "ebpf" { 300 } else { 1000 }),
    )
}
