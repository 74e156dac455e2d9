//! With no function named, leakrank finds the loop and judges against it.

use crate::support::*;

fn lab_with_loops() -> Lab {
    let lab = Lab::default();
    lab.build("loops");
    lab
}

fn found_loop(report: &Report) -> &Value {
    &report.main()[0]["loop"]
}

#[test]
fn the_loop_is_counted_and_rates_are_for_each_repetition_and_each_second() {
    let lab = lab_with_loops();
    for engine in engines() {
        let report = trace(&lab, &format!("--engine {engine} -- ./loops plain"));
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
fn a_stripped_program_suggests_an_address_that_can_be_named() {
    let lab = lab_with_loops();
    lab.run("strip loops");
    for engine in engines() {
        let report = trace(&lab, &format!("--engine {engine} -- ./loops plain"));
        assert_eq!((&found_loop(&report)["iterations"], report.leaks_of("").len()), (&json!(150), 1));
        let suggested = report.0["suggested_iteration_functions"][0].as_str().unwrap().to_owned();
        assert!(suggested.starts_with("loops+0x"), "{suggested}");
        let named = trace(&lab, &format!("--engine {engine} --iteration {suggested} -- ./loops plain"));
        assert_eq!(*found_loop(&named), json!({"iterations": 150, "function": suggested, "found": false}));
        assert_eq!(named.leaks_of("")[0]["per_process"][0]["bytes_per_iteration"], 100.0);
    }
}

#[test]
fn attach_finds_the_loop_too() {
    let lab = lab!("root");
    lab.build("loops");
    let running = Running::start(&lab, "./loops endless");
    expect(&lab, &format!("leakrank attach -o rec --pid {} --duration 2s", running.job), 0, &["paced by `step`"]);
    let report = Report::of(&lab, "rec");
    assert_eq!(report.leaking(""), ["forget"]);
    assert_rate(&report.site("forget")["per_process"][0]["bytes_per_iteration"], 100.0, 0.03);
}

#[test]
fn of_nested_loops_the_outermost_that_repeats_often_enough_is_taken() {
    let lab = lab_with_loops();
    for (program, count, rate) in [("nested", 25, 800.0), ("few-rounds", 180, 100.0)] {
        let report = trace(&lab, &format!("-- ./loops {program}"));
        assert_eq!(found_loop(&report)["iterations"], count);
        assert_rate(&report.site("forget")["per_process"][0]["bytes_per_iteration"], rate, 0.05);
    }
}

#[test]
fn growth_in_a_phase_that_has_ended_is_said_to_be() {
    let lab = lab_with_loops();
    let report = trace(&lab, "-- ./loops phases");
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
fn until_counts_iterations_where_a_function_is_named() {
    let lab = lab_with_loops();
    trace(&lab, "--iteration step -- ./loops plain");
    let early = Report::of(&lab, "rec --until 40");
    assert_says(early.site("forget")["reason"].as_str().unwrap(), &["to iteration 40"]);
}

#[test]
fn a_start_up_and_a_teardown_that_outlast_the_loop_are_set_aside() {
    let lab = lab_with_loops();
    for engine in engines() {
        let report = trace(&lab, &format!("--engine {engine} -- ./loops slow-ends"));
        assert_eq!((report.leaking(""), &found_loop(&report)["iterations"]), (vec!["forget"], &json!(150)));
        assert_eq!(report.site("fill_table")["verdict"], "pool");
    }
}

#[test]
fn where_nothing_paces_the_job_time_is_used_without_its_idle_stretches() {
    let mut lab = lab_with_loops();
    let _alone = lab.alone();
    let report = trace(&lab, "-- ./loops idle");
    assert_eq!((report.leaking(""), found_loop(&report)), (vec!["forget"], &Value::Null));
    let at_work = report.main()[0]["seconds"].as_f64().unwrap() - 4.0;
    assert_rate(&report.0["findings"][0]["bytes_per_second"], 20_000.0 / at_work, 0.1);
    expect(&lab, "leakrank report rec", 0, &["Nothing paces the job", "idle stretches cut out"]);
    assert_eq!(trace(&lab, "-- ./loops fills-and-computes").site("fill_table")["verdict"], "pool");
}

#[test]
fn a_job_that_is_killed_as_it_grows_does_not_pass() {
    let lab = lab_with_loops();
    expect(&lab, "leakrank run -o rec -- ./loops burst", 137, &["still growing"]);
    expect(&lab, "leakrank check rec", 3, &["64 MiB"]);
}

#[test]
fn a_function_that_ran_too_seldom_gives_way_to_the_loop_that_is_found() {
    let lab = lab_with_loops();
    for engine in engines() {
        for seldom in ["steps", "write_results"] {
            let report = trace(&lab, &format!("--engine {engine} --iteration {seldom} -- ./loops plain"));
            assert_eq!(*found_loop(&report), json!({"iterations": 150, "function": "step", "found": true}));
            assert_eq!(report.leaking(""), ["forget"]);
            assert_says(&report.warnings(), &[seldom, "is not the loop", "only 1 iteration "]);
        }
    }
}

#[test]
fn calls_that_the_compiler_copied_are_one_leak() {
    let lab = lab_with_loops();
    let report = trace(&lab, "--iteration step -- ./loops copied");
    let copies: Vec<_> = report.sites().into_iter().filter(|site| functions(site)[0] == "unrolled").collect();
    assert!(copies.len() > 1 && copies.iter().all(|site| site["verdict"] == "leak"), "{copies:?}");
    assert_eq!(list(&report.0["findings"]).len(), 1);
    assert_rate(&report.0["findings"][0]["bytes_per_iteration"], 64.0, 0.01);
}
