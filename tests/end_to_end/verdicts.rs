//! Each shape of memory use gets its verdict, in a real program and in synthetic series.

use leakrank::analysis::Verdict;
use leakrank_tests::shapes::{Class, Confusion};

use crate::support::*;

pub const LEAKS: [&str; 8] = [
    "beneath_churn",
    "doubling",
    "freed_at_shutdown",
    "one_in_fifty",
    "rising_sawtooth",
    "slabs",
    "starts_late",
    "steady",
];

pub fn leaking(report: &Report) -> Vec<&str> {
    let mut names: Vec<_> =
        report.leaking("").into_iter().map(|name| if name == "saw" { "rising_sawtooth" } else { name }).collect();
    names.sort_unstable();
    assert_ne!(report.site("draining_backlog")["verdict"], "leak");
    names
}

/// The sites, but for what depends on when the pointer scans came and on what was left in memory then.
fn without_scans(report: &Report) -> Vec<Value> {
    let mut sites = report.sites().into_iter().cloned().collect::<Vec<_>>();
    for site in &mut sites {
        ["reach", "held_by"].iter().for_each(|field| _ = site[field].take());
        ["lost_blocks", "lost_bytes"].iter().for_each(|field| _ = site["per_process"][0][field].take());
    }
    sites
}

#[test]
fn synthetic_series_are_judged_within_the_targets() {
    let table = Confusion::measure(1, 5400);
    assert!(table.share(Class::Long, Some(true), Verdict::Leak) >= 0.99, "{:#?}", table.0);
    assert!(table.share(Class::Long, Some(false), Verdict::Leak) <= 0.001, "{:#?}", table.0);
    assert!(table.share(Class::Long, None, Verdict::Undecided) <= 0.05, "{:#?}", table.0);
}

#[test]
fn every_shape_of_a_real_program_gets_its_verdict_from_both_engines_alike() {
    let lab = lab!();
    lab.build("shapes");
    for iterations in [300, 5000] {
        let with = |engine| trace(&lab, &format!("--engine {engine} --iteration step -- ./shapes {iterations}"));
        let report = with("preload");
        assert_eq!(leaking(&report), LEAKS);
        for function in ["early_pool", "mid_run_pool", "warm_up", "bounded_cache", "ring_of_results", "largest_message"]
        {
            assert_eq!(report.site(function)["verdict"], "pool", "{}", report.site(function));
        }
        for function in ["draining_backlog", "second_tenant", "scratch"] {
            assert_eq!(report.site(function)["verdict"], "transient", "{}", report.site(function));
        }
        assert!(
            report
                .sites()
                .into_iter()
                .all(|site| site["reason"].as_str().unwrap().contains(|letter: char| letter.is_ascii_digit()))
        );
        assert!(
            list(&report.0["peak"]["holders"])
                .contains(&json!({"site": report.site("scratch")["id"], "bytes": 8 << 20}))
        );
        if has_ebpf() {
            let ebpf = with("ebpf");
            assert_eq!((without_scans(&ebpf), &ebpf.0["peak"]), (without_scans(&report), &report.0["peak"]));
        }
    }
}

#[test]
fn a_leak_comes_with_its_diagnosis() {
    let lab = lab!();
    lab.build("shapes");
    trace(&lab, "--iteration step -- ./shapes 300");
    let report = Report::of(&lab, "rec --memory-limit 1GiB");
    let finding =
        list(&report.0["findings"]).iter().find(|finding| finding["user_frame"]["function"] == "starts_late").unwrap();
    let figures = ["bytes_per_iteration", "blocks_per_iteration", "usual_block_bytes", "since_iteration"]
        .map(|field| finding[field].as_f64().unwrap());
    assert_eq!(figures, [300.0, 1.0, 300.0, 181.0]);
    assert!((3.3e6..3.6e6).contains(&finding["reaches_limit"]["iterations"].as_f64().unwrap()), "{finding}");
    assert_eq!(report.site("one_in_fifty")["per_process"][0]["bytes_per_iteration"], 20.0);

    let between = &Report::of(&lab, "rec --by-iteration 10..20").0["by_iteration"];
    let change = |function: &str| {
        list(&between["sites"]).iter().find(|each| each["site"] == report.site(function)["id"]).unwrap()
    };
    assert_eq!(json!([change("steady")["bytes"], change("steady")["blocks"]]), json!([400, 10]));
    assert_eq!(change("one_in_fifty")["iterations"], json!([{"iteration": 18, "bytes": 1000, "blocks": 1}]));
    expect(&lab, "leakrank report rec --by-iteration 10..20 --all", 0, &["+400 B +10", "█"]);
    assert_says(
        Report::of(&lab, "rec --warmup 100").site("warm_up")["reason"].as_str().unwrap(),
        &["before iteration 101"],
    );

    let tenth = trace(&lab, "--iteration step:10 -- ./shapes 300");
    assert_eq!(
        (&tenth.main()[0]["iterations"], &tenth.site("steady")["per_process"][0]["bytes_per_iteration"]),
        (&json!(30), &json!(400.0))
    );
    assert_eq!(trace(&lab, "--engine preload -- ./shapes 3").site("steady")["verdict"], "undecided");
    // So few iterations are enough for the pointer scans, but not for a curve.
    let short = trace(&lab, "--scan never --iteration step -- ./shapes 5");
    assert_eq!(short.site("steady")["verdict"], "undecided");
    assert_says(short.site("steady")["reason"].as_str().unwrap(), &["a run of 100 iterations would settle it"]);
}
