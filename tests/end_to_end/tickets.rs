//! The kinds of case that users report, each traced as a new user would: with no loop named.

use leakrank_tests::apps::{APPS, Run};

use crate::answers::{assert_forecast, assert_opens_with};
use crate::replay::{ENGINES, replay};
use crate::support::*;

pub fn trace_app(lab: &Lab, name: &str, steps: u64, engine: &str) -> Report {
    let app = APPS.iter().find(|app| app.name == name).unwrap();
    app.trace(lab, &lab.path("app"), Run { steps, engine, calls: None });
    Report::of(lab, "app/rec")
}

fn replay_app(lab: &Lab, name: &str, (app, steps): (&str, u64), engine: &str) -> Report {
    replay(lab, &format!("{name}-{engine}"), || {
        trace_app(lab, app, steps, engine);
        lab.run("mv app/rec rec");
    })
}

fn replay_job(lab: &Lab, name: &str, job: &str, engine: &str) -> Report {
    replay(lab, &format!("{name}-{engine}"), || _ = trace(lab, &format!("--engine {engine} {job}")))
}

/// The sum over the leaking sites, in the first process that has each.
fn leaked(report: &Report, rate: &str) -> Value {
    report.leaks_of("heap").iter().map(|site| site["per_process"][0][rate].as_f64().unwrap()).sum::<f64>().into()
}

#[test]
fn a_vector_that_is_never_cleared_leaks_at_its_true_rate() {
    let lab = lab!("g++");
    lab.build_with("g++", "growing_vector.cpp", "vector", "");
    // With no loop to find, the rate is for each second.
    for engine in ENGINES {
        let report = replay_job(&lab, "vector", "-- ./vector", engine);
        let seconds = report.main()[0]["seconds"].as_f64().unwrap();
        assert_eq!(report.leaking(""), ["Mesh::sweep"]);
        assert_rate(&leaked(&report, "bytes_per_second"), 80e6 / seconds, 0.2);
        assert_opens_with(&lab, &["growing_vector.cpp:11"]);
        assert_forecast(&lab, 80e6);
        expect(&lab, "leakrank check rec", 1, &["growing_vector.cpp:11"]);
    }
    for engine in engines() {
        let named = trace(&lab, &format!("--engine {engine} --iteration Mesh::sweep -- ./vector"));
        assert_rate(&leaked(&named, "bytes_per_iteration"), 80_000.0, 0.02);
    }
}

#[test]
fn a_job_that_leaks_and_stalls_and_is_killed_has_leaked() {
    let lab = lab!();
    for engine in ENGINES {
        let report = replay_app(&lab, "lammps-killed", ("LAMMPS, killed", 60), engine);
        assert!(functions(report.worst()).contains(&"LAMMPS_NS::FixStoreState::grow_arrays"));
        expect(&lab, "leakrank check rec", 1, &["FixStoreState"]);
        expect(&lab, "leakrank report rec", 0, &["60 repetitions", "KiB per repetition"]);
    }
}

#[test]
fn what_a_slow_teardown_frees_has_leaked_all_the_same() {
    let lab = lab!();
    let job = "-- mpirun.openmpi -np 2 /usr/bin/python3 $P/dropped_solvers.py";
    for engine in ENGINES {
        let report = replay_job(&lab, "dropped-solvers", job, engine);
        assert_eq!(report.site("MatSeqAIJSetPreallocation")["verdict"], "leak");
        assert_opens_with(&lab, &["dropped_solvers.py"]);
        let loops: Vec<_> = report.main().iter().map(|rank| &rank["loop"]).collect();
        assert_eq!((loops[0], loops[0]["iterations"].as_u64().unwrap().abs_diff(300) <= 1), (loops[1], true));
    }
    replay_job(&lab, "collected-solvers", &format!("{job} collect"), "preload");
    expect(&lab, "leakrank check rec", 0, &[]);
}

#[test]
fn arrays_that_make_each_step_slower_than_the_last_leak() {
    let lab = lab!();
    for engine in ENGINES {
        let report = replay_job(&lab, "appends", "-- /usr/bin/python3 $P/appends.py", engine);
        let repetitions = report.main()[0]["loop"]["iterations"].as_f64().unwrap();
        assert_rate(&leaked(&report, "bytes_per_iteration"), 1200.0 * 16_000.0 / repetitions, 0.05);
    }
}

#[test]
fn workers_whose_garbage_waits_for_the_collector_are_clean() {
    let lab = lab!();
    for engine in ENGINES {
        replay_app(&lab, "scikit-learn", ("scikit-learn", 200), engine).assert_no_leak();
        expect(&lab, "leakrank check rec", 0, &[]);
    }
}

#[test]
fn messages_that_pile_up_are_laid_at_their_senders_door() {
    let lab = lab!("mpirun.openmpi");
    lab.build_with("mpicc.openmpi", "backlog.c", "backlog", "");
    for engine in ENGINES {
        for (name, flags) in [("piled-up", ""), ("piled-up-named", "--iteration step")] {
            replay_job(&lab, name, &format!("{flags} -- mpirun.openmpi -np 2 ./backlog"), engine);
            let said = ["on rank 0, owner mpi", "likely a backlog: another rank sends faster"];
            expect(&lab, "leakrank report rec", 0, &said);
            expect(&lab, "leakrank check rec", 1, &["backlog"]);
        }
    }
}

#[test]
fn the_first_function_that_is_suggested_counts_the_loop() {
    let mut lab = lab!("lmp");
    let _alone = lab.alone();
    for engine in engines() {
        let report = trace_app(&lab, "LAMMPS", 100, engine);
        let suggested = report.0["suggested_iteration_functions"][0].as_str().unwrap();
        let job = "mpirun.openmpi -np 2 lmp -in app/in.lj -screen none";
        let named = trace(&lab, &format!("--engine {engine} --iteration '{suggested}' -- {job}"));
        assert!(named.main().iter().all(|rank| rank["iterations"] == 100), "{suggested}");
    }
}
