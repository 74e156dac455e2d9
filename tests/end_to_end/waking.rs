//! Nothing that leakrank does wakes a thread that is in a system call, or is in a debugger's way.

use crate::harm::build_habits;
use crate::support::*;

/// Runs `job` untraced and under one scan after another, to the same output.
#[track_caller]
fn assert_same_under_scans(lab: &Lab, flags: &[&str], job: &str) -> String {
    let expected = lab.run(job);
    for engine in engines() {
        for flags in flags {
            let report = trace(lab, &format!("--engine {engine} --scan nonstop {flags} -- {job}"));
            assert_eq!(lab.run("cat printed"), expected, "{engine} {flags}");
            let most = report.main().iter().map(|process| process["scans"]["count"].as_u64().unwrap_or(0)).max();
            assert!(most >= Some(3), "{engine} {flags}: {most:?} scans");
            report.assert_complete();
        }
    }
    expected
}

#[test]
fn every_long_and_blocking_call_ends_as_untraced_under_scans_and_a_rain_of_ignored_signals() {
    let lab = lab!();
    lab.build("blocking_calls");
    let outcomes = assert_same_under_scans(&lab, &["", "--iteration step"], "./blocking_calls");
    assert!(outcomes.lines().count() == 20 && !outcomes.contains("EINTR") && !outcomes.contains("woken"), "{outcomes}");
}

#[test]
fn python_prints_every_byte_into_a_pipe() {
    let lab = lab!("/usr/bin/python3");
    let script = "kept = []\nfor step in range(200): kept.append(bytearray(2000)); print(str(step % 10) * 2000000)";
    lab.run(&format!("echo '{script}' > prints.py"));
    assert_same_under_scans(&lab, &[""], "sh -c '/usr/bin/python3 -u prints.py | cksum'");
}

#[test]
fn the_job_can_use_ptrace_itself() {
    let lab = lab!();
    build_habits(&lab);
    assert_says(&assert_same_under_scans(&lab, &[""], "./habits own_ptrace"), &["own_ptrace: 0"]);
}

#[test]
fn a_debugger_attaches_to_a_traced_job_and_starts_one() {
    let lab = lab!("root", "gdb");
    lab.build("long_running");
    let gdb = "gdb -q -nx -batch -ex 'break step'";
    for engine in engines() {
        let run = format!("leakrank run -q --engine {engine} --scan nonstop");
        let running = Running::start(&lab, &format!("{run} -o {engine} -- ./long_running"));
        expect(&lab, &format!("{gdb} -ex continue -ex next -ex bt -p {}", running.job), 0, &["step () at", "main"]);
        signal(running.job, libc::SIGHUP);
        assert_eq!(running.finish().0, Some(0));
        Report::of(&lab, engine).assert_complete();

        let inside = format!("{gdb} -ex run -ex delete -ex continue --args ./long_running _exit");
        expect(&lab, &format!("rm -rf rec; {run} -o rec -- {inside}"), 0, &["step () at", "exited with code 07"]);
        assert_eq!(Report::of(&lab, "rec").live("step"), (10_000, 100), "{engine}");
    }
}
