//! What is particular to the engine that needs no privilege. Even when the tests run as root, it is given none.

use crate::mpi::assert_tile_leak;
use crate::support::*;

#[test]
fn nobody_gets_the_verdicts_in_both_launch_styles_on_both_mpis() {
    let lab = lab!("mpirun.openmpi", "mpirun.mpich", "setpriv");
    let user = unprivileged(&lab);
    for (mpi, ranks) in [("openmpi", 4), ("mpich", 2)] {
        lab.build_with(&format!("mpicc.{mpi}"), "tiles.c", "tiles", "");
        let (run, launcher) = ("leakrank run -o rec --iteration send_round --", format!("mpirun.{mpi} -np {ranks}"));
        for line in [format!("{run} {launcher}"), format!("{launcher} {run}")] {
            expect(&lab, &format!("rm -rf rec; {user} {line} ./tiles 200 leak"), 0, &["preload engine, because"]);
            let report = Report::of(&lab, "rec");
            assert_tile_leak(&report, ranks, 200);
            assert_eq!(report.main()[0]["engine"], "preload");
        }
    }
}

#[test]
fn it_works_where_no_directory_may_run_programs() {
    let lab = lab!("namespaces");
    lab.build("shapes");
    let hide = "mkdir -p none; for place in none /dev/shm /var/tmp; do mount -t tmpfs -o noexec none $place; done";
    lab.run(&format!("unshare -rm sh -c '{hide}; HOME=$LAB/none TMPDIR=$LAB/none leakrank run -q -o rec --engine preload -- ./shapes 20'"));
    assert_eq!(Report::of(&lab, "rec").live("steady"), (800, 20));
}

#[test]
fn what_it_cannot_do_is_refused_by_name() {
    let lab = lab!("su");
    lab.build_with("cc", "shapes.c", "static", "-static");
    let run = format!("{} leakrank run --engine preload -o rec", unprivileged(&lab));
    expect(&lab, &format!("{run} -- ./static 20"), 125, &["static program"]);
    expect(&lab, &format!("{run} -- env A=1 ./static 20"), 125, &["static program"]);
    expect(&lab, &format!("{run} -- su --version"), 125, &["setuid"]);
    expect(&lab, &format!("{run} --sample 1MiB --track threads -- true"), 125, &["--sample", "--track"]);
    expect(&lab, &format!("{run} -- sh -c 'exec ./static 300 2000'"), 0, &["static was not traced"]);
}

#[test]
fn the_job_keeps_its_own_preloads_threads_and_descriptors() {
    let lab = lab!();
    let user = unprivileged(&lab);
    let look = "sh -c 'ls /proc/self/fd; grep Threads /proc/self/status; grep -c libm.so /proc/self/maps'";
    assert_eq!(
        lab.run(&format!("{user} LD_PRELOAD=libm.so.6 leakrank run -q --engine preload -- {look}")),
        lab.run(&format!("{user} LD_PRELOAD=libm.so.6 {look}"))
    );
}

#[test]
fn samples_estimate_the_truth_and_say_that_they_are_estimates() {
    let lab = lab!();
    lab.build("shapes");
    lab.run(&format!(
        "{} leakrank run -q -o rec --sample 16KiB --iteration step -- ./shapes 200000",
        unprivileged(&lab)
    ));
    let report = Report::of(&lab, "rec");
    let (bytes, blocks) = report.live("steady");
    // About 490 samples, so five standard errors are under a quarter.
    assert!((6_000_000..10_000_000).contains(&bytes) && (150_000..250_000).contains(&blocks), "{bytes} {blocks}");
    assert_eq!(report.site("starts_late")["verdict"], "leak");
    for function in ["noise", "ring_of_results", "warm_up", "draining_backlog", "bounded_cache", "second_tenant"] {
        assert_ne!(report.site(function)["verdict"], "leak", "{}", report.site(function));
    }
    assert_says(&report.warnings(), &["estimates"]);
}
