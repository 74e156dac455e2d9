//! The kinds of case that users report, each traced as a new user would: with no loop named.

use super::answers::{assert_forecast, assert_opens_with};
use super::{ENGINES, app, if_live, replay, replay_app};
use crate::holders::assert_held;
use crate::support::*;

/// The sum over the leaking sites, in the first process that has each.
fn leaked(report: &Report, rate: &str) -> Value {
    report.leaks_of("heap").iter().map(|site| site["per_process"][0][rate].as_f64().unwrap()).sum::<f64>().into()
}

#[test]
fn a_vector_that_is_never_cleared_leaks_at_its_true_rate() {
    let lab = lab!();
    if_live(|| lab.build_with("g++", "growing_vector.cpp", "vector", ""));
    // With no loop to find, the rate is for each second.
    for engine in ENGINES {
        let report = replay(&lab, "vector", engine, "-- ./vector");
        let seconds = report.main()[0]["seconds"].as_f64().unwrap();
        assert_eq!(report.leaking(""), ["Mesh::sweep"]);
        assert_rate(&leaked(&report, "bytes_per_second"), 80e6 / seconds, 0.2);
        assert_opens_with(&lab, &["growing_vector.cpp:11"]);
        assert_forecast(&lab, 80e6);
        expect(&lab, "leakrank check rec", 1, &["growing_vector.cpp:11"]);
        assert_held(&findings(&report)[0], "stack", json!("main"));

        let named = replay(&lab, "vector-named", engine, "--iteration Mesh::sweep -- ./vector");
        assert_rate(&leaked(&named, "bytes_per_iteration"), 80_000.0, 0.02);
    }
}

#[test]
fn a_job_that_leaks_and_stalls_and_is_killed_has_leaked() {
    let lab = lab!();
    for engine in ENGINES {
        let report = replay_app(&lab, "lammps-killed", engine, (app("LAMMPS, killed"), 60));
        assert!(functions(report.worst()).contains(&"LAMMPS_NS::FixStoreState::grow_arrays"));
        expect(&lab, "leakrank check rec", 1, &["FixStoreState"]);
        expect(&lab, "leakrank report rec", 0, &["60 repetitions", "KiB per repetition"]);
        // What it keeps for each new fix is one or two findings.
        assert!(
            report.leaks_of("heap").len() >= 8 && findings(&report).len() <= 2,
            "{}",
            lab.run("leakrank report rec")
        );
        assert_eq!(findings(&report)[0]["reach"], "held");
    }
}

#[test]
fn what_a_slow_teardown_frees_has_leaked_all_the_same() {
    let lab = lab!();
    let job = "-- mpirun.openmpi -np 2 /usr/bin/python3 $P/dropped_solvers.py";
    for engine in ENGINES {
        let report = replay(&lab, "dropped-solvers", engine, job);
        assert_eq!(report.site("MatSeqAIJSetPreallocation")["verdict"], "leak");
        assert_opens_with(&lab, &["dropped_solvers.py"]);
        let loops: Vec<_> = report.main().iter().map(|rank| &rank["loop"]).collect();
        assert_eq!((loops[0], loops[0]["iterations"].as_u64().unwrap().abs_diff(300) <= 1), (loops[1], true));
    }
    replay(&lab, "collected-solvers", "preload", &format!("{job} collect"));
    expect(&lab, "leakrank check rec", 0, &[]);
}

#[test]
fn arrays_that_make_each_step_slower_than_the_last_leak() {
    let lab = lab!();
    for engine in ENGINES {
        let report = replay(&lab, "appends", engine, "-- /usr/bin/python3 $P/appends.py");
        let repetitions = report.main()[0]["loop"]["iterations"].as_f64().unwrap();
        assert_rate(&leaked(&report, "bytes_per_iteration"), 1200.0 * 16_000.0 / repetitions, 0.05);
    }
}

#[test]
fn workers_whose_garbage_waits_for_the_collector_are_clean() {
    let lab = lab!();
    for engine in ENGINES {
        replay_app(&lab, "scikit-learn", engine, (app("scikit-learn"), 200)).assert_no_leak();
        expect(&lab, "leakrank check rec", 0, &[]);
    }
}

#[test]
fn messages_that_pile_up_are_laid_at_their_senders_door() {
    let lab = lab!();
    if_live(|| lab.build_with("mpicc.openmpi", "backlog.c", "backlog", ""));
    for engine in ENGINES {
        for (name, flags) in [("piled-up", ""), ("piled-up-named", "--iteration step")] {
            replay(&lab, name, engine, &format!("{flags} -- mpirun.openmpi -np 2 ./backlog"));
            let said = ["on rank 0, owner mpi", "likely a backlog: another rank sends faster"];
            expect(&lab, "leakrank report rec", 0, &said);
            expect(&lab, "leakrank check rec", 1, &["backlog"]);
        }
    }
}

#[test]
fn the_first_function_that_is_suggested_counts_the_loop() {
    let lab = lab!();
    for engine in ENGINES {
        let report = replay_app(&lab, "lammps", engine, (app("LAMMPS"), 100));
        let suggested = report.0["suggested_iteration_functions"][0].as_str().unwrap();
        let job = "mpirun.openmpi -np 2 lmp -in app/in.lj -screen none";
        let named = replay(&lab, "lammps-named", engine, &format!("--iteration '{suggested}' -- {job}"));
        let loops: Vec<_> = named.main().iter().map(|rank| &rank["loop"]).collect();
        assert_eq!(loops, [&json!({"iterations": 100, "function": suggested, "found": false}); 2]);
    }
}
