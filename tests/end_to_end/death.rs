//! The job, the tracer or the disk gives out, and signals come.

use libc::{SIGCONT, SIGHUP, SIGINT, SIGKILL, SIGTERM, SIGTSTP, SIGURG, SIGUSR1, SIGUSR2};

use crate::support::*;

fn start(lab: &Lab, flags: &str, argument: &str) -> Running {
    lab.run("rm -rf rec");
    Running::start(lab, &format!("leakrank run -q -o rec --iteration step {flags} -- ./long_running {argument}"))
}

fn status(pid: i32, key: &str) -> String {
    let text = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    text.lines().find_map(|line| line.strip_prefix(key)).unwrap().trim().to_owned()
}

#[test]
fn the_ledger_is_exact_however_the_job_dies() {
    let lab = lab!();
    lab.build("long_running");
    let deaths = [
        ("crash", 139, json!({"code": null, "signal": 11})),
        ("_exit", 7, json!({"code": 7, "signal": null})),
        ("kill", 137, json!({"code": null, "signal": 9})),
    ];
    for (engine, (how, code, exit)) in
        engines().iter().flat_map(|engine| deaths.iter().map(move |death| (engine, death)))
    {
        // The shell makes the job a grandchild, whose end its tracer does not get from `wait`.
        let line = format!(
            "ulimit -c 0; rm -rf rec; leakrank run -o rec --engine {engine} --iteration step -- sh -c './long_running {how}; exit $?'"
        );
        expect(&lab, &line, *code, &["1 leak found"]);
        let report = Report::of(&lab, "rec");
        report.assert_complete();
        assert_eq!((report.live("step"), &report.main()[0]["exit"]), ((10_000, 100), exit), "{engine} {how}");
    }
}

#[test]
fn the_ledger_is_exact_after_mpi_abort() {
    let lab = lab!("mpirun.openmpi");
    lab.build_with("mpicc.openmpi", "mpi_cases.c", "cases", "");
    for engine in engines() {
        expect(
            &lab,
            &format!(
                "rm -rf rec; leakrank run -q -o rec --engine {engine} --iteration step -- mpirun.openmpi -np 2 ./cases abort 0"
            ),
            9,
            &[],
        );
        assert_eq!(Report::of(&lab, "rec").live("lone_leak"), (150 * 256, 150));
    }
}

#[test]
fn the_job_outlives_its_tracer_and_the_recording_opens() {
    let lab = lab!();
    lab.build("long_running");
    for (engine, with_job) in engines().iter().flat_map(|engine| [(engine, false), (engine, true)]) {
        let running = start(&lab, &format!("--engine {engine}"), "");
        assert_eq!(has_probe(running.job), *engine == "ebpf");
        let so_far = || serde_json::from_slice::<Value>(&lab.attempt("leakrank report rec --format json").stdout).ok();
        wait_until("its leak is recorded", || {
            so_far().is_some_and(|report| report["processes"][0]["seconds"].as_f64() >= Some(1.5))
        });
        signal(if with_job { -running.pid } else { running.pid }, SIGKILL);
        if !with_job {
            wait_until("the probes are gone", || !has_probe(running.job));
            pause(300);
            signal(running.job, SIGHUP);
            assert_eq!(running.finish(), (None, "0 0 0 0 0 0 0\n".to_owned()));
        }
        let report = Report::of(&lab, "rec");
        assert_eq!((&report.0["complete"], report.leaking("")), (&json!(false), vec!["step"]));
        assert!(report.main()[0]["seconds"].as_f64().unwrap() >= 1.5);
        assert_says(&report.warnings(), &["ends early"]);
    }
}

#[test]
fn a_single_change_after_a_quiet_spell_reaches_the_recording_while_the_job_runs() {
    let lab = lab!();
    lab.build("quiet_then_once");
    let start =
        |engine| Running::start(&lab, &format!("leakrank run -q -o {engine} --engine {engine} -- ./quiet_then_once"));
    let _jobs: Vec<_> = engines().into_iter().map(start).collect();
    pause(5000);
    for engine in engines() {
        wait_until("both changes are recorded", || {
            let report = Report::of(&lab, engine);
            !report.through("late").is_empty() && (report.live("early"), report.live("late")) == ((0, 0), (38, 1))
        });
    }
}

#[test]
fn the_probes_leave_a_rank_once_it_has_finalized() {
    let lab = lab!("root", "mpicc.mpich");
    lab.build_with("mpicc.mpich", "mpi_cases.c", "cases", "");
    let running = Running::start(&lab, "leakrank run -q -o rec --engine ebpf --iteration step -- ./cases linger");
    wait_until("the probes are gone", || !has_probe(running.job));
    signal(running.job, SIGTERM);
    assert_eq!(running.finish().0, Some(143));
    assert_eq!(Report::of(&lab, "rec").main()[0]["iterations"], 200);
}

#[test]
fn the_job_runs_on_when_the_disk_fills() {
    let lab = lab!("namespaces");
    lab.build("crowded");
    for engine in engines() {
        let run = format!(
            "leakrank run -q -o small/rec --engine {engine} -- ./crowded 20000 20000; echo status $?; leakrank report small/rec"
        );
        // A namespace of users takes root's privilege away, and gives anyone the right to mount.
        let flags = if engine == "ebpf" { "-m" } else { "-rm" };
        expect(
            &lab,
            &format!("mkdir -p small; unshare {flags} sh -c 'mount -t tmpfs -o size=16k none small; {run}'"),
            0,
            &["status 0", "No space left", "ends early"],
        );
    }
}

#[test]
fn each_signal_reaches_the_job_once_whoever_it_is_sent_to() {
    let lab = lab!();
    lab.build("long_running");
    for (engine, to_group) in engines().iter().flat_map(|engine| [(engine, false), (engine, true)]) {
        let running = start(&lab, &format!("--engine {engine}"), "signals");
        signal(running.job, SIGURG);
        for number in [SIGINT, SIGTERM, SIGUSR1, SIGUSR2, SIGTSTP, SIGCONT, SIGHUP] {
            signal(if to_group { -running.pid } else { running.pid }, number);
            pause(300);
        }
        assert_eq!(running.finish(), (Some(0), "1 1 1 1 1 1 1\n".to_owned()), "{engine} {to_group}");
    }
}

#[test]
fn job_control_stops_and_continues_both() {
    let lab = lab!();
    lab.build("long_running");
    for engine in engines() {
        let running = start(&lab, &format!("--engine {engine}"), "");
        let are = |stopped: bool| {
            [running.pid, running.job].iter().all(|&pid| status(pid, "State:").contains("stop") == stopped)
        };
        signal(-running.pid, SIGTSTP);
        wait_until("both have stopped", || are(true));
        signal(running.pid, SIGCONT);
        wait_until("both run", || are(false));
        signal(running.pid, SIGTERM);
        assert_eq!(running.finish().0, Some(143));
    }
}

#[test]
fn a_released_job_is_still_traced() {
    let lab = lab!("root");
    lab.build("long_running");
    let running = start(&lab, "--engine ebpf --release-after 0.5s", "");
    pause(1200);
    signal(running.job, SIGHUP);
    assert_eq!(running.finish().0, Some(0));
    let report = Report::of(&lab, "rec");
    report.assert_complete();
    assert_eq!(report.live("step").1, number(&report.main()[0]["iterations"]));
}
