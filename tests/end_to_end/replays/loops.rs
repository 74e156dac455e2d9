//! With no function named, leakrank finds the loop and judges against it.

use super::{ENGINES, if_live, replay, restore};
use crate::loops::found_loop;
use crate::support::*;
use crate::verdicts::{LEAKS, leaking};

fn lab_with_loops() -> Lab {
    let lab = Lab::default();
    if_live(|| lab.build("loops"));
    lab
}

fn loops(lab: &Lab, case: &str) -> Report {
    replay(lab, &format!("loops-{case}"), "ebpf", &format!("-- ./loops {case}"))
}

#[test]
fn the_loop_is_counted_and_rates_are_for_each_repetition_and_each_second() {
    let lab = lab_with_loops();
    for engine in ENGINES {
        let report = replay(&lab, "loops-plain", engine, "-- ./loops plain");
        assert_eq!(*found_loop(&report), json!({"iterations": 150, "function": "step", "found": true}));
        assert_eq!((report.leaking(""), &report.main()[0]["clock"]), (vec!["forget"], &json!("time")));
        assert_rate(&report.site("forget")["per_process"][0]["bytes_per_iteration"], 100.0, 0.03);
        assert!(report.sites().into_iter().all(|site| site["verdict"] != "undecided"));
        let said = ["150 repetitions, paced by `step`", "B per repetition", "per second", "step (150 calls or more)"];
        expect(&lab, "leakrank report rec", 0, &said);
        expect(&lab, "leakrank report rec --memory-limit 1GiB", 0, &["repetitions, about"]);
        for (limit, status) in [("1MiB/s", 0), ("1KiB/s", 1), ("120", 0), ("80", 1)] {
            expect(&lab, &format!("leakrank check rec --max-growth {limit}"), status, &[]);
        }
    }
}

#[test]
fn attach_finds_the_loop_too() {
    let lab = lab_with_loops();
    restore(&lab, "loops-attached", || {
        let running = Running::start(&lab, "./loops endless");
        lab.run(&format!("leakrank attach -q -o rec --pid {} --duration 2s", running.job));
    });
    expect(&lab, "leakrank report rec", 0, &["paced by `step`"]);
    let report = Report::of(&lab, "rec");
    assert_eq!(report.leaking(""), ["forget"]);
    assert_rate(&report.site("forget")["per_process"][0]["bytes_per_iteration"], 100.0, 0.03);
}

#[test]
fn of_nested_loops_the_outermost_that_repeats_often_enough_is_taken() {
    let lab = lab_with_loops();
    for (program, count, rate) in [("nested", 25, 800.0), ("few-rounds", 180, 100.0)] {
        let report = loops(&lab, program);
        assert_eq!(found_loop(&report)["iterations"], count);
        assert_rate(&report.site("forget")["per_process"][0]["bytes_per_iteration"], rate, 0.05);
    }
}

#[test]
fn growth_in_a_phase_that_has_ended_is_said_to_be() {
    let lab = lab_with_loops();
    let report = loops(&lab, "phases");
    let counts: Vec<_> = list(&report.main()[0]["phases"]).iter().map(|phase| &phase["loop"]["iterations"]).collect();
    assert_eq!(json!(counts), json!([120, 200]));
    assert_eq!(report.site("remember_trial")["verdict"], "pool");
    expect(
        &lab,
        "leakrank report rec",
        0,
        &["only in a phase that has ended", "120 repetitions, paced by `line_search`"],
    );
    // Up to the end of that phase, it is a leak.
    let end = &report.main()[0]["phases"][0]["to_second"];
    assert_eq!(Report::of(&lab, &format!("rec --until {end}")).leaking(""), ["remember_trial"]);
}

#[test]
fn a_start_up_and_a_teardown_that_outlast_the_loop_are_set_aside() {
    let lab = lab_with_loops();
    for engine in ENGINES {
        let report = replay(&lab, "loops-slow-ends", engine, "-- ./loops slow-ends");
        assert_eq!((report.leaking(""), &found_loop(&report)["iterations"]), (vec!["forget"], &json!(150)));
        assert_eq!(report.site("fill_table")["verdict"], "pool");
    }
}

#[test]
fn where_nothing_paces_the_job_time_is_used_without_its_idle_stretches() {
    let lab = lab_with_loops();
    let report = loops(&lab, "idle");
    assert_eq!((report.leaking(""), found_loop(&report)), (vec!["forget"], &Value::Null));
    let at_work = report.main()[0]["seconds"].as_f64().unwrap() - 4.0;
    assert_rate(&report.0["findings"][0]["bytes_per_second"], 20_000.0 / at_work, 0.1);
    expect(&lab, "leakrank report rec", 0, &["Nothing paces the job", "idle stretches cut out"]);
    assert_eq!(loops(&lab, "fills-and-computes").site("fill_table")["verdict"], "pool");
}

#[test]
fn a_job_that_is_killed_as_it_grows_does_not_pass() {
    let lab = lab_with_loops();
    assert_eq!(loops(&lab, "burst").main()[0]["exit"]["signal"], 9);
    expect(&lab, "leakrank report rec", 0, &["still growing"]);
    expect(&lab, "leakrank check rec", 3, &["64 MiB"]);
}

#[test]
fn a_function_that_ran_too_seldom_gives_way_to_the_loop_that_is_found() {
    let lab = lab_with_loops();
    for engine in ENGINES {
        for seldom in ["steps", "write_results"] {
            let report =
                replay(&lab, &format!("loops-{seldom}"), engine, &format!("--iteration {seldom} -- ./loops plain"));
            assert_eq!(*found_loop(&report), json!({"iterations": 150, "function": "step", "found": true}));
            assert_eq!(report.leaking(""), ["forget"]);
            assert_says(&report.warnings(), &[seldom, "is not the loop", "only 1 iteration "]);
        }
    }
}

#[test]
fn the_time_clock_sets_start_up_and_teardown_aside() {
    let lab = lab!();
    if_live(|| lab.build("shapes"));
    for engine in ENGINES {
        let report = replay(&lab, "shapes", engine, "-- ./shapes 1000 2500");
        let found = leaking(&report);
        assert!(found.iter().all(|name| LEAKS.contains(name)), "{found:?}");
        // The others need even steps, which a busy machine does not give.
        assert!(["beneath_churn", "freed_at_shutdown", "steady"].iter().all(|name| found.contains(name)), "{found:?}");
    }
}
