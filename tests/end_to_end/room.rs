//! The tracer is never the reason for an OOM kill, and says what it has given up.

use crate::support::*;

const SPARE: u64 = 64 << 20;

/// The most bytes that `job` is charged untraced.
fn peak(lab: &Lab, job: &str) -> u64 {
    lab.run(&format!("$P/in_cgroup.sh 8G {job} > /dev/null; cat peak")).trim().parse().unwrap()
}

/// Traces `job` in a cgroup that leaves it `spare` bytes. Returns all that was printed.
#[track_caller]
fn run_with_spare(lab: &Lab, engine: &str, job: &str, spare: u64) -> String {
    let (limit, run) = (peak(lab, job) + spare, format!("leakrank run -o rec --engine {engine} -- {job}"));
    expect(lab, &format!("rm -rf rec; $P/in_cgroup.sh {limit} {run}"), 0, &["ok", "leakrank report rec"])
}

#[test]
fn a_job_with_64_mib_to_spare_ends_well_and_what_was_given_up_is_said() {
    let lab = lab!("root");
    lab.build("fills");
    for engine in engines() {
        let many = if engine == "ebpf" { 700_000 } else { 4_000_000 };
        for job in [format!("./fills {many} 1 300"), format!("./fills {0} {0} 300", many.min(500_000))] {
            run_with_spare(&lab, engine, &job, SPARE);
            let report = Report::of(&lab, "rec --findings-only");
            assert_eq!(report.main()[0]["exit"]["code"], 0, "{engine}: {job}");
            assert_eq!(report.0["complete"], false);
            assert_says(&report.warnings(), &["counting ended early", "close to its memory limit"]);
        }
    }
}

#[test]
fn so_does_one_whose_threads_far_outnumber_the_cores_and_fill_a_block_at_once() {
    let lab = lab!("root");
    lab.build("fills");
    // Without privilege, the tracer gets no more of the cores than each of those threads.
    let leakrank = format!("{} leakrank", unprivileged(&lab));
    for job in ["./fills 4000000 1 300 64", "./fills 500000 500000 300 64 mapped"] {
        let limit = peak(&lab, job) + SPARE;
        lab.run(&format!("rm -rf rec; $P/in_cgroup.sh {limit} {leakrank} run -q -o rec -- {job}"));
        assert_says(&Report::of(&lab, "rec --findings-only").warnings(), &["counting ended early"]);
    }
}

#[test]
fn a_job_that_costs_the_tracer_little_is_traced_whole_with_that_much() {
    let lab = lab!("root");
    lab.build("fills");
    for engine in engines() {
        run_with_spare(&lab, engine, "./fills 20000 10 300", SPARE);
        let report = Report::of(&lab, "rec");
        report.assert_complete();
        assert_eq!(report.live("keep_block").1, 20000, "{engine}");
    }
}

#[test]
fn names_and_scans_are_given_up_before_counting_and_symbolize_adds_the_names() {
    let lab = lab!("root");
    lab.build("fills");
    // The job takes its memory first, so that room is short by the time that its stacks come.
    // Counting then takes about 8 MiB, which leaves a few less than names or a scan would need.
    let job = "./fills 100000 10 300 first";
    run_with_spare(&lab, "preload", job, 17 << 20);
    let report = Report::of(&lab, "rec");
    report.assert_complete();
    assert_says(&report.warnings(), &["some functions were not named", "leakrank symbolize"]);
    assert_says(report.main()[0]["scans"]["skipped"].as_str().unwrap(), &["too close to its memory limit"]);
    lab.run("leakrank symbolize rec");
    assert_eq!(Report::of(&lab, "rec").live("keep_block").1, 100_000);
}

#[test]
fn a_report_that_does_not_fit_is_left_for_later() {
    let lab = lab!("root");
    // The tracer holds the sites of one program at a time, and the report those of all four.
    (1..=4).for_each(|copy| {
        lab.build_with("cc", "fills.c", &format!("fills{copy}"), &format!("-Wl,--build-id=0x0{copy}"))
    });
    lab.run("echo 'for copy in 1 2 3 4; do ./fills$copy 130000 130000 0; done' > job");
    let said = run_with_spare(&lab, "preload --scan never", "sh job", 3 * SPARE / 2);
    assert_says(&said, &["the report needs more memory than this job has left"]);
    expect(&lab, "leakrank report rec", 0, &["keep_block"]);
}
