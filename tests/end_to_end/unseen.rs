//! What was not seen must not pass, and what the tracer itself takes is not the job's.

use crate::harm::{build_habits, compare};
use crate::support::*;

#[test]
fn a_child_that_cannot_reach_the_tracer_makes_the_recording_incomplete() {
    let lab = lab!("root");
    build_habits(&lab);
    for (job, said) in [
        ("./habits own_network child", "a forked child was not traced"),
        ("./habits child_without_descriptors", "a forked child was not traced"),
        ("./habits no_sockets child", "seccomp filter might have killed it"),
        ("./habits no_sockets own_pids", "seccomp filter might have killed it"),
        ("./habits no_sockets spawn", "./habits was not traced"),
        ("./habits bare_spawn", "./habits was not traced"),
        ("sh -c './habits > /dev/null; env -i ./habits'", "./habits was not traced"),
        ("unshare -n ./habits", "./habits was not traced"),
    ] {
        assert!(compare(&lab, "ebpf", &job.replace("./habits > /dev/null", "true")), "{job}");
        assert!(!compare(&lab, "preload", job), "{job}");
        expect(&lab, "leakrank check rec", 3, &[said]);
    }
    trace(&lab, "--engine preload -- sh -c './habits; /sbin/ldconfig -p'").assert_complete();
}

#[test]
fn where_code_cannot_be_changed_a_child_that_runs_untraced_is_still_a_gap() {
    let lab = lab!();
    build_habits(&lab);
    let run =
        |job: &str| format!("rm -rf rec; ./habits with_fixed_code leakrank run -q -o rec --engine preload -- {job}");
    for job in ["./habits bare_spawn", "sh -c './habits; env -i ./habits'"] {
        expect(&lab, &format!("{}; leakrank check rec --allow-undecided", run(job)), 3, &["may have run untraced"]);
    }
}

#[test]
fn a_child_that_becomes_a_daemon_at_once_is_waited_for() {
    let lab = lab!("taskset");
    build_habits(&lab);
    for engine in engines().repeat(8) {
        lab.run(&format!(
            "rm -rf rec; taskset -c 0 leakrank run -q -o rec --engine {engine} -- ./habits become_daemon"
        ));
        assert_eq!(Report::of(&lab, "rec").live("leak").1, 101, "{engine}");
    }
}

#[test]
fn a_namespace_of_dlmopen_is_counted_once() {
    let lab = lab!();
    build_habits(&lab);
    engines()
        .iter()
        .for_each(|engine| assert!(compare(&lab, engine, "./habits other_namespace plugin child"), "{engine}"));
}

#[test]
fn more_libraries_than_the_table_holds_are_a_gap() {
    let lab = lab!();
    build_habits(&lab);
    lab.run("for first in $(seq 0 300 1800); do tee $(seq -f copies/%g.so $first $((first + 299))) < plugin.so > /dev/null; done");
    for engine in engines() {
        let report =
            trace(&lab, &format!("--engine {engine} -- sh -c 'LD_PRELOAD=$LD_PRELOAD:$(echo copies/*) exec ./habits'"));
        assert_eq!(report.0["complete"], false);
        assert_says(&report.warnings(), &["more than 2048 libraries"]);
    }
}

#[test]
fn a_file_that_cannot_be_made_or_closed_or_is_not_copied_is_missed() {
    let lab = lab!("root");
    build_habits(&lab);
    lab.build_with("cc", "failing_close.c", "failing_close.so", "-shared -fPIC");
    for engine in engines() {
        let run = |directory: &str| format!("leakrank run -q -o {directory} --engine {engine} -- ./habits child");
        let on_full_disk =
            format!("mount -t tmpfs -o nr_inodes=3 none copies; {}; leakrank check copies/rec", run("copies/rec"));
        expect(
            &lab,
            &format!("unshare -m sh -c '{on_full_disk}'"),
            3,
            &["1 process started by habits", "No space left"],
        );

        expect(&lab, &format!("rm -rf rec; LD_PRELOAD=./failing_close.so {}", run("rec")), 0, &["Disk quota exceeded"]);
        expect(&lab, "leakrank check rec", 3, &["ends early"]);

        lab.run(&format!("rm -rf rec; {}", run("rec")));
        Report::of(&lab, "rec").assert_complete();
        expect(
            &lab,
            "rm rec/*-1.lrk; leakrank check rec",
            3,
            &["missing from the recording: 1 process started by habits"],
        );
    }
}

#[test]
fn a_baseline_on_the_other_clock_excuses_no_faster_leak() {
    let lab = lab!();
    lab.build("shapes");
    lab.run(
        "leakrank run -q -o named --iteration step -- ./shapes 300 2000; leakrank check named --write-baseline known",
    );
    let with_rates =
        |rate: &str| format!("sed -E 's/rate .*/rate {rate}/' known > edited; leakrank check named --baseline edited");
    expect(&lab, &with_rates("1 per second"), 1, &["faster"]);
    expect(&lab, &with_rates("1e12 per second"), 0, &["excused"]);
}

#[test]
fn no_name_of_a_symbol_or_a_file_changes_a_verdict() {
    const LOADED_WORDS: [(&str, &[&str]); 3] = [
        ("SPACE", &["core", "alloc", "hashbrown", "MPI_x"]),
        ("HELPER", &["getline", "wcsdup", "MPI_Mine", "getcwd"]),
        ("program", &["flux.x", "time", "srun", "python.x"]),
    ];
    let lab = lab!("g++");
    let mut random = fastrand::Rng::with_seed(1);
    let verdicts = (0..7).map(|round: usize| {
        let mut name = |role: &str| {
            let loaded = LOADED_WORDS.iter().find(|(of, _)| *of == role).and_then(|(_, words)| words.get(round));
            loaded.map_or_else(|| (0..8).map(|_| random.lowercase()).collect(), |word| word.to_string())
        };
        let (program, source, step) = (name("program"), name("source"), name("STEP"));
        let names =
            ["SPACE", "GROW", "POOL", "SCRATCH", "HELPER", "PHASE"].map(|role| format!("-D{role}={}", name(role)));
        let build = format!("g++ -O1 -g -Wall -Werror -DSTEP={step} {} {source}.cpp -o {program}", names.join(" "));
        lab.run(&format!("cp $P/many_callers.cpp {source}.cpp; {build}"));
        let report = trace(&lab, &format!("--iteration {step} -- ./{program}"));
        expect(&lab, "leakrank check rec", 1, &[]);
        let own = report.sites().into_iter().filter(|site| site["stack"][0]["module"] == *program);
        let mut found: Vec<_> =
            own.map(|site| json!([site["stack"][0]["line"], site["verdict"], site["owner"]]).to_string()).collect();
        found.sort();
        found
    });
    let verdicts: Vec<Vec<String>> = verdicts.collect();
    assert_eq!(verdicts[6].iter().filter(|site| site.contains("leak")).count(), 40, "{verdicts:?}");
    verdicts.iter().for_each(|each| assert_eq!(each, &verdicts[6]));
}

#[test]
fn the_tracers_tables_are_not_the_jobs_growth() {
    let lab = lab!();
    build_habits(&lab);
    lab.run("leakrank run -q -o rec --engine preload --iteration step -- ./habits many_stacks");
    let report = Report::of(&lab, "rec --findings-only");
    let memory = &report.main()[0]["memory"];
    assert!(number(&memory["tracer_bytes"]) > 12 << 20 && number(&memory["peak_rss"]) < 6 << 20, "{memory}");
    let mebibytes = number(&memory["tracer_bytes"]) as f64 / f64::from(1 << 20);
    let text = expect(&lab, "leakrank report rec", 0, &[&format!("own tables took another {mebibytes:.1} MiB")]);
    assert!(!text.contains("GROWTH"), "{text}");
}

#[test]
fn five_hundred_idle_processes_take_little_kernel_memory_and_few_threads() {
    let lab = lab!();
    build_habits(&lab);
    for engine in engines() {
        let report = trace(&lab, &format!("--engine {engine} -- ./habits crowd"));
        let figures: Vec<u64> =
            lab.run("head -1 printed").split_whitespace().map(|word| word.parse().unwrap()).collect();
        assert!(figures[0] < 64 << 20 && figures[1] < 80, "{engine}: {figures:?}");
        report.assert_complete();
        assert_eq!(report.live("leak").1, 501);
    }
}

#[test]
fn a_fifo_is_a_gap_a_copy_is_left_out_and_a_refusal_names_its_cause() {
    let lab = lab!("root", "setpriv");
    lab.build("shapes");
    let whole = trace(&lab, "--iteration step -- ./shapes 100");
    lab.run("cp rec/*.lrk copy; cp copy rec/copy.lrk; head -c 600 copy > rec/early.lrk");
    let copied = Report::of(&lab, "rec");
    copied.assert_complete();
    assert_eq!((copied.main().len(), copied.live("steady")), (1, whole.live("steady")));
    assert_says(&copied.warnings(), &["copy.lrk", "early.lrk is a copy of"]);

    let as_other = format!("{} leakrank report rec", unprivileged(&lab));
    expect(&lab, &as_other, 2, &["Permission denied", "private to the user who made it"]);
    expect(&lab, &format!("chmod 755 rec; chmod 600 rec/*; {as_other}"), 2, &["private to the user who made it"]);

    lab.run("mkfifo rec/pipe.lrk; ln -s /dev/zero rec/zero.lrk");
    expect(
        &lab,
        "timeout 20 leakrank report rec",
        0,
        &["pipe.lrk cannot be read: it is not a regular file", "zero.lrk"],
    );
}

#[test]
fn running_out_of_descriptors_names_that_limit() {
    let lab = lab!();
    build_habits(&lab);
    for engine in engines() {
        let run = format!("leakrank run -q -o rec --engine {engine} -- ./habits");
        expect(&lab, &format!("ulimit -n 20; {run}"), 125, &["ulimit -Hn"]);
        let said =
            expect(&lab, &format!("ulimit -n 100; timeout 40 {run} crowd; leakrank check rec"), 3, &["ulimit -Hn"]);
        assert!(said.contains("crowd: 0") && !said.contains("sudo"), "{said}");
        lab.run("rm -r rec");
    }
}
