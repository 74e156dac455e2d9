//! Each engine records what it takes to find a loop, and to name it. `replays/loops.rs` has the verdicts against it.

use crate::support::*;

fn lab_with_loops() -> Lab {
    let lab = Lab::default();
    lab.build("loops");
    lab
}

pub fn found_loop(report: &Report) -> &Value {
    &report.main()[0]["loop"]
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
fn until_counts_iterations_where_a_function_is_named() {
    let lab = lab_with_loops();
    trace(&lab, "--iteration step -- ./loops plain");
    let early = Report::of(&lab, "rec --until 40");
    assert_says(early.site("forget")["reason"].as_str().unwrap(), &["to iteration 40"]);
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
