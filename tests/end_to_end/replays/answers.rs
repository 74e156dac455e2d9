//! With no flags, the report opens with the largest cause, and its forecast is what the untraced job's memory implies.

use super::{ENGINES, restore};
use crate::support::*;

const LIMIT: f64 = (1u64 << 40) as f64;

/// Asserts that the report of `rec` has `cause` first among the causes in its first ten lines.
#[track_caller]
pub fn assert_opens_with(lab: &Lab, cause: &[&str]) {
    let top = lab.run("COLUMNS=100 leakrank report rec | head -n 10");
    let is_cause = |line: &&str| line.starts_with("  ") && line.split_whitespace().next().unwrap().ends_with('%');
    let first = top.lines().find(is_cause).unwrap_or_else(|| panic!("no cause in:\n{top}"));
    assert!(cause.iter().all(|part| first.contains(part)), "no {cause:?} in:\n{top}");
}

/// Asserts that the forecast is within a factor of 1.5 of that of a job which gains `bytes` in each such run. It is held
/// against the traced run's own length, so that the machine's load does not matter.
#[track_caller]
pub fn assert_forecast(lab: &Lab, bytes: f64) {
    let report = Report::of(lab, "rec --memory-limit 1TiB --findings-only");
    let first = report.main()[0];
    let phase = list(&first["phases"]).iter().find(|phase| phase["main"] == true).unwrap();
    let [from, to, slowdown, seconds] = [
        &phase["from_second"],
        &phase["to_second"],
        &first["growth"]["slowdown"],
        &report.0["growth"]["reaches_limit"]["seconds"],
    ]
    .map(|figure| figure.as_f64().unwrap_or_else(|| panic!("{}", lab.run("leakrank report rec"))));
    let ratio = seconds * slowdown / (to - from) / (LIMIT / bytes);
    assert!(
        (1.0 / 1.5..1.5).contains(&ratio),
        "{ratio} times what {bytes} B imply:\n{}",
        lab.run("leakrank report rec")
    );
}

/// Passes on each engine's report of a job, which `prepare` builds and spells. Each of its processes prints what it gained untraced.
fn for_each_answer(lab: &Lab, name: &str, prepare: impl Fn() -> String, cause: &[&str], check: impl Fn(&Report)) {
    for engine in ENGINES {
        restore(lab, &format!("{name}-{engine}"), || {
            let job = prepare();
            trace(lab, &format!("--engine {engine} -- {job}"));
            lab.run(&format!("{job} > rec/gained"));
        });
        assert_opens_with(lab, cause);
        assert_forecast(lab, lab.run("cat rec/gained").lines().map(|line| line.parse::<f64>().unwrap()).sum());
        check(&Report::of(lab, "rec --findings-only"));
    }
}

fn gains(lab: &Lab, mode: &str) -> String {
    lab.build("gains");
    format!("./gains {mode}")
}

fn gains_on_two_ranks(lab: &Lab, mpi: &str, mode: &str) -> String {
    lab.build_with(&format!("mpicc.{mpi}"), "gains_mpi.c", "gains", "");
    format!("mpirun.{mpi} -np 2 ./gains {mode}")
}

fn explained(report: &Report) -> f64 {
    report.main()[0]["growth"]["explained"].as_f64().unwrap()
}

#[test]
fn fragmentation_comes_before_the_small_leak_that_pins_it() {
    let lab = lab!();
    for_each_answer(
        &lab,
        "holes",
        || gains(&lab, "holes"),
        &["fragmentation"],
        |report| {
            assert!(explained(report) < 0.01 && report.0["outcome"] == "leak");
            expect(&lab, "leakrank report rec", 0, &["most of the growth is fragmentation", "MALLOC_MMAP_THRESHOLD_"]);
        },
    );
}

#[test]
fn a_leak_is_charged_with_what_it_costs_and_not_what_it_requests() {
    let lab = lab!();
    for (mode, cause, why) in [
        ("empty", "leak: empty_blocks", "with the allocator's overhead"),
        ("unjoined", "leak of threads: unjoined", "pthread_join"),
        ("untouched", "leak: mostly_untouched", "much of what it requests is not touched"),
    ] {
        for_each_answer(
            &lab,
            mode,
            || gains(&lab, mode),
            &[cause],
            |report| {
                let text = expect(&lab, "leakrank report rec", 0, &["1 leak found.", why]);
                assert!(
                    explained(report) > 0.8 && !text.contains("FRAGMENTATION") && !text.contains("--track"),
                    "{text}"
                );
                assert_ne!(report.main()[0]["memory"]["climb"]["fragmentation"], true);
            },
        );
    }
}

#[test]
fn a_climb_that_no_site_explains_is_not_called_clean() {
    let lab = lab!();
    for_each_answer(
        &lab,
        "unseen",
        || gains(&lab, "unseen"),
        &["unexplained, in other anonymous mappings"],
        |report| {
            assert_eq!(
                json!([report.0["outcome"], report.0["findings"], explained(report)]),
                json!(["inconclusive", [], 0.0])
            );
            let next = if report.main()[0]["engine"] == "ebpf" { "--track mmap" } else { "is being filled" };
            assert!(!expect(&lab, "leakrank report rec", 0, &["Memory climbs steadily", next]).contains("No leak"));
            expect(&lab, "leakrank check rec", 3, &["climbs steadily"]);
            expect(&lab, "leakrank check rec --max-growth 128KiB", 0, &["PASS"]);
        },
    );
}

#[test]
fn handles_are_charged_with_the_memory_that_they_hold() {
    let lab = lab!();
    for (mode, cause) in
        [("windows", "windows: MPI_Win_allocate_shared in shared_table"), ("groups", "groups: MPI_Group_incl")]
    {
        for_each_answer(
            &lab,
            mode,
            || gains_on_two_ranks(&lab, "openmpi", mode),
            &[cause],
            |report| {
                let resident = &report.0["findings"][0]["resident_bytes_per_iteration"];
                assert!(explained(report) > 0.8, "{}", lab.run("leakrank report rec"));
                if mode == "windows" {
                    assert_rate(resident, f64::from(1 << 19), 0.25);
                }
            },
        );
    }
}

#[test]
fn a_backlog_of_messages_never_passes_on_either_mpi() {
    let lab = lab!();
    for mpi in MPIS {
        for_each_answer(
            &lab,
            &format!("backlog-{mpi}"),
            || gains_on_two_ranks(&lab, mpi, "backlog"),
            &["backlog"],
            |report| {
                assert!(report.0["outcome"] != "clean" && outcome(&lab, "leakrank check rec").0 != 0);
                assert!(list(&report.0["findings"]).len() <= 1, "{}", lab.run("leakrank report rec"));
            },
        );
    }
}

#[test]
fn a_scripts_line_is_named_with_the_call_that_it_makes() {
    let lab = lab!();
    for (mode, cause) in [("arrays", "numpy's append in arrays (gains.py:13)"), ("tuples", "(gains.py:17)")] {
        for_each_answer(
            &lab,
            mode,
            || format!("/usr/bin/python3 $P/gains.py {mode}"),
            &[cause],
            |_| {
                let text = expect(&lab, "leakrank report rec", 0, &["when the loop ended, and freed only by shutdown"]);
                assert!(!text.contains(" 0 B live") && !text.contains(" 0 blocks"), "{text}");
            },
        );
    }
}
