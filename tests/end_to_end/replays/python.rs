//! Python scripts with no function named.

use super::{ENGINES, replay, replay_petsc};
use crate::python::{DEBIAN, NEWEST, OLDEST, found_lines, lines_with, planted};
use crate::support::*;

fn case(lab: &Lab, engine: &str, flags: &str, python: &str, arguments: &str) -> Report {
    let version = python.split('/').find(|part| part.starts_with("python-")).unwrap_or("python");
    let name = format!("{version}-{}", arguments.replace(' ', "-"));
    replay(lab, &name, engine, &format!("{flags} -- {python} $P/python_cases.py {arguments}"))
}

#[test]
fn one_list_that_grows_and_code_that_is_compiled_again_and_again_leak_with_no_loop_named() {
    let lab = lab!();
    for engine in ENGINES {
        for name in ["few_objects", "fresh_code"] {
            let report = case(&lab, engine, "", DEBIAN, &format!("{name} 400"));
            assert_eq!(found_lines(&report), planted(name), "{name} under {engine}");
        }
    }
}

#[test]
fn garbage_caches_and_imports_are_no_leaks_and_no_object_is_lost() {
    let lab = lab!();
    for (python, engine) in [DEBIAN, OLDEST, NEWEST].into_iter().zip(ENGINES.into_iter().cycle()) {
        for arguments in ["cycles 500", "cache 300", "late_imports 300"] {
            let report = case(&lab, engine, "--scan always", python, arguments);
            report.assert_no_leak();
            expect(&lab, "leakrank check rec --deny-lost", 0, &[]);
        }
    }
    // Integers up to 256 are never allocated, so the cache takes in its keys only from there on.
    case(&lab, "preload", "--scan always --python-objects", DEBIAN, "cache 600");
    expect(&lab, "leakrank check rec --deny-lost", 0, &[]);
}

#[test]
fn workers_are_judged_however_they_start_and_a_master_may_only_wait() {
    let lab = lab!();
    for (method, engine) in ["fork", "spawn"].into_iter().flat_map(|method| ENGINES.map(move |engine| (method, engine)))
    {
        let report = case(&lab, engine, "", DEBIAN, &format!("two_lines 300 {method}"));
        assert_eq!(found_lines(&report), planted("two_lines"));
        assert!(report.main().len() == 2 && report.main().iter().all(|process| process["script"] == "python_cases.py"));
    }
    case(&lab, "ebpf", "", DEBIAN, "cache 400 spawn");
    expect(&lab, "leakrank check rec", 0, &["python_cases.py: 2 processes"]);
}

#[test]
fn three_lines_of_a_petsc_script_are_three_findings_with_one_id_on_all_ranks() {
    let lab = lab!();
    for engine in ENGINES {
        let report = replay_petsc(&lab, engine);
        assert_eq!(found_lines(&report), lines_with("tests/apps/solves.py", "history.append"));
        let packages: Vec<_> = findings(&report).iter().map(|finding| &finding["package"]).collect();
        assert_eq!(packages, ["petsc4py", "numpy", "numpy"]);
        assert_eq!(list(&report.worst()["per_process"]).len(), 2);
        expect(
            &lab,
            "COLUMNS=200 leakrank report rec",
            0,
            &["when the loop ended, and freed only by shutdown", "VecDuplicate in <module>"],
        );
    }
}
