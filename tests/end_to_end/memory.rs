//! Memory that is shared, or that the allocator holds.

use crate::replays::answers::assert_opens_with;
use crate::support::*;

#[test]
fn pages_shared_by_forked_readers_count_once_in_pss() {
    let lab = lab!("/usr/bin/python3");
    lab.build("families");
    for (engine, program) in [("ebpf", "./families readers"), ("preload", "/usr/bin/python3 $P/readers.py")] {
        if engine == "ebpf" && !has_ebpf() {
            continue;
        }
        lab.run("rm -rf rec");
        let running = Running::start(&lab, &format!("leakrank run -q -o rec --engine {engine} -- {program}"));
        let has_seen_all = || {
            let report = serde_json::from_slice::<Value>(
                &lab.attempt("leakrank report rec --format json --findings-only").stdout,
            );
            report.is_ok_and(|report| report["memory"]["summed_rss"].as_f64() >= Some(16.9 * f64::from(256 << 20)))
        };
        // The report takes a while to make, so it is not asked for before it can have the answer.
        pause(3000);
        wait_until("the tracer has read every reader's memory", has_seen_all);
        let sum = format!(
            "for pid in {0} $(pgrep -P {0}); do cat /proc/$pid/smaps_rollup; done | awk '/^Pss:/ {{ sum += $2 }} END {{ print sum }}'",
            running.job
        );
        let kernel = lab.run(&sum).trim().parse::<f64>().unwrap() * 1024.0;
        assert_eq!(running.finish().0, Some(0));
        let memory = &Report::of(&lab, "rec").0["memory"];
        let (rss, pss) = (number(&memory["summed_rss"]) as f64, number(&memory["summed_pss"]) as f64);
        assert!(
            (16.9..18.5).contains(&(rss / f64::from(256 << 20))) && (pss / kernel - 1.0).abs() < 0.05,
            "{engine}: {memory} against {kernel}"
        );
        expect(&lab, "leakrank report rec", 0, &["summed RSS 4.", "inherited through fork", "UsePss"]);
    }
}

#[test]
fn fragmentation_is_a_finding_and_not_a_leak() {
    let lab = lab!();
    lab.build("resources");
    for engine in engines() {
        let report = trace(&lab, &format!("--engine {engine} --iteration fragment_step -- ./resources fragments"));
        report.assert_no_leak();
        assert_eq!(report.main()[0]["memory"]["climb"]["fragmentation"], true, "{}", report.main()[0]);
        expect(&lab, "leakrank report rec", 0, &["FRAGMENTATION", "held by the allocator"]);
        expect(&lab, "leakrank check rec", 3, &["climbs steadily"]);
    }
}

#[test]
fn each_engine_reads_which_part_of_memory_climbs() {
    let lab = lab!();
    lab.build("gains");
    for engine in engines() {
        trace(&lab, &format!("--engine {engine} --iteration fills_mapping -- ./gains unseen"));
        assert_opens_with(&lab, &["unexplained, in other anonymous mappings"]);
    }
}

#[test]
fn the_advice_on_fragmentation_ends_it() {
    let lab = lab!();
    lab.build("gains");
    assert!(lab.run("MALLOC_MMAP_THRESHOLD_=65536 ./gains holes").trim().parse::<u64>().unwrap() < 2 << 20);
}
