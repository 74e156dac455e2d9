//! Joining a job that is already running, and containers.

use crate::support::*;

#[test]
fn attach_finds_the_leak_and_leaves_the_job_as_it_was() {
    let lab = lab!("root");
    lab.build("long_running");
    let running = Running::start(&lab, "sh -c './long_running; exit $?'");
    // The path now holds another program, whose symbols must not be used.
    lab.run("rm long_running");
    lab.build_with("cc", "shapes.c", "long_running", "");
    expect(
        &lab,
        &format!("leakrank attach -o rec --iteration step --pid {} --duration 2s", running.pid),
        0,
        &["1 leak found", "older than the attach"],
    );
    let report = Report::of(&lab, "rec");
    report.assert_complete();
    assert_eq!(
        (report.leaking(""), &report.site("step")["stack"][0]["file"]),
        (vec!["step"], &json!("long_running.c"))
    );
    assert!(report.through("before_the_loop").is_empty() && !has_probe(running.job));

    expect(
        &lab,
        &format!("timeout --preserve-status -s INT 3 leakrank attach -o interrupted --pid {}", running.job),
        0,
        &["interrupted"],
    );
    let mut last = lab.command(&format!("exec leakrank attach -q -o ended --pid {}", running.job)).spawn().unwrap();
    wait_until("the probes are in", || has_probe(running.job));
    signal(running.job, libc::SIGHUP);
    assert!(last.wait().unwrap().success());
    assert_eq!(running.finish(), (Some(0), "0 0 0 0 0 0 0\n".to_owned()));
}

#[test]
fn attaching_to_a_launcher_takes_all_its_ranks() {
    let lab = lab!("root", "mpirun.openmpi");
    lab.build_with("mpicc.openmpi", "tiles.c", "tiles", "");
    let running =
        Running::start(&lab, "sh -c 'echo started $$; exec timeout 60 mpirun.openmpi -np 2 ./tiles 100000000 leak'");
    let busy = format!(
        "for pid in $(pgrep -x tiles -P $(pgrep -P {})); do ps -o times= $pid; done | grep -c '[1-9]'",
        running.pid
    );
    wait_until("both ranks are in their loop", || outcome(&lab, &busy).1 == "2\n");
    lab.run(&format!("leakrank attach -q -o rec --iteration send_round --pid {} --duration 1s", running.pid));
    signal(running.pid, libc::SIGTERM);
    running.finish();
    let report = Report::of(&lab, "rec");
    assert_eq!((report.main().len(), report.leaking("")), (2, vec!["remember_tile"]));
}

#[test]
fn the_job_or_the_tracer_may_be_in_a_container() {
    let lab = lab!("root", "unshare");
    lab.build("shapes");
    lab.run("mkdir inside");
    let job = "sh -c 'mount -t tmpfs none inside; cp shapes inside/hidden; inside/hidden 50'";
    for engine in engines() {
        let run = format!("leakrank run -q -o rec --engine {engine} --iteration step --");
        for line in [
            format!("{run} unshare -mpf --mount-proc {job}"),
            format!("unshare -mpf --mount-proc {run} {job}"),
            format!("unshare -mpf {run} {job}"),
        ] {
            lab.run(&format!("rm -rf rec; {line}"));
            let report = Report::of(&lab, "rec");
            assert_eq!(
                (report.live("steady"), &report.site("steady")["stack"][0]["module"]),
                ((2000, 50), &json!("hidden")),
                "{line}"
            );
        }
    }
}

#[test]
fn where_a_filter_could_kill_at_a_return_probe_none_is_placed_unasked() {
    let lab = lab!("root");
    lab.build("long_running");
    lab.build_with("cc", "release.c", "release.so", "-shared -fPIC");
    let (running, leakrank) =
        (Running::start(&lab, "./long_running"), "RELEASE=6.11.0 LD_PRELOAD=$LAB/release.so leakrank");
    let attach = format!("{leakrank} attach -q --duration 0.2s --pid {}", running.job);
    expect(&lab, &format!("{attach} -o refused"), 2, &["nothing was attached", "--risk-seccomp"]);
    assert!(!lab.path("refused").exists());
    expect(&lab, &format!("{attach} -o asked --risk-seccomp"), 0, &["attached to 1 process"]);
    expect(&lab, &format!("{leakrank} run -o rec -- true"), 0, &["the preload engine, because", "seccomp"]);
}
