//! Keeping runs apart and ranks together, on the systems that clusters have. Launchers that do not install here are
//! imitated by their variables.

use crate::support::*;

const SLURM: &str = "SLURM_PROCID=$RANK SLURM_JOB_ID=7 SLURM_STEP_NUM_TASKS=2";
const PMI: &str = "PMI_RANK=$RANK PMI_SIZE=2";

/// Runs two ranks, one after the other. `$RUN` in their variables is `run`.
fn two_ranks(lab: &Lab, variables: &str, run: u32, flags: &str) {
    lab.run(&format!(
        "cd job; RUN={run}; for RANK in 0 1; do env {variables} leakrank run -q --engine preload {flags} -- ../shapes 20 || exit; done"
    ));
}

#[track_caller]
fn assert_is_one_run(lab: &Lab, directory: &str) {
    let report = Report::of(lab, directory);
    report.assert_complete();
    assert_eq!(report.main().iter().map(|process| &process["rank"]).collect::<Vec<_>>(), [0, 1]);
    assert!(!report.warnings().contains("separate runs"), "{}", report.warnings());
}

#[test]
fn two_runs_never_merge_or_refuse_each_other_in_the_default_directory() {
    let lab = Lab::default();
    lab.build("shapes");
    for variables in [
        format!("{PMI} I_MPI_HYDRA_UUID=a$RUN"),
        format!("{PMI} FLUX_TASK_RANK=$RANK FLUX_JOB_SIZE=2 FLUX_JOB_ID=f$RUN"),
        format!("{PMI} {SLURM} PMI_JOBID=7 SLURM_STEP_ID=$RUN"),
        format!("{SLURM} SLURM_STEP_ID=0 SLURM_RESTART_COUNT=$RUN"),
        format!("{SLURM} SLURM_STEP_ID=0 SLURM_PTY_PORT=4000"),
        "RANK=$RANK LOCAL_RANK=0 WORLD_SIZE=2 TORCHELASTIC_RUN_ID=none MASTER_PORT=29500".to_owned(),
        "ALPS_APP_PE=$RANK".to_owned(),
        "PMI_ID=$RANK".to_owned(),
    ] {
        lab.run("rm -rf job; mkdir job");
        (0..3).for_each(|run| two_ranks(&lab, &variables, run, ""));
        let directories = files_in(&lab.path("job"));
        assert_eq!(directories.len(), 3, "{variables}");
        directories.iter().for_each(|directory| assert_is_one_run(&lab, directory.to_str().unwrap()));
    }
}

#[test]
fn hydra_with_a_port_range_gets_a_directory_for_each_run() {
    let lab = lab!("mpirun.mpich", "namespaces", "ip");
    lab.build("shapes");
    let run =
        "MPIR_CVAR_CH3_PORT_RANGE=20000:20009 mpirun.mpich -np 2 leakrank run -q --engine preload -- ../shapes 20";
    // In a network namespace of its own, each run finds the first port free.
    lab.run(&format!("mkdir job; cd job; for _ in 1 2; do unshare -rn sh -c 'ip link set lo up; {run}' || exit; done"));
    let mut names: Vec<String> = lab.run("ls job").lines().map(str::to_owned).collect();
    names.iter().for_each(|name| assert_is_one_run(&lab, &format!("job/{name}")));
    assert_eq!(names.pop(), Some(format!("{}-2", names[0])));
}

#[test]
fn a_requeued_job_runs_and_is_kept_apart_from_its_first_try() {
    let lab = Lab::default();
    lab.build("shapes");
    lab.run("mkdir job");
    (0..2).for_each(|run| two_ranks(&lab, &format!("{SLURM} SLURM_STEP_ID=0 SLURM_RESTART_COUNT=$RUN"), run, "-o rec"));
    ["job/rec --first-run", "job/rec/run-*"].into_iter().for_each(|directory| assert_is_one_run(&lab, directory));
    expect(&lab, "leakrank report job/rec --first-run", 0, &["A later one", "job/rec/run-"]);

    let script = "SLURM_PROCID=0 SLURM_JOB_ID=7 SLURM_STEP_ID=-5 SLURM_NTASKS=32 leakrank run -o whole -- ./shapes 20";
    expect(
        &lab,
        &format!("{script} && {script}"),
        0,
        &["whole already holds another run, so this one goes into whole/run-"],
    );
    let report = Report::of(&lab, "whole/run-*");
    report.assert_complete();
    assert_eq!(report.main()[0]["rank"], Value::Null);
}

#[test]
fn after_a_requeue_the_latest_run_is_judged_even_in_a_copy() {
    let lab = Lab::default();
    lab.build("losses");
    for (run, (mode, status)) in [("none", 0), ("tiny", 1), ("none", 0), ("tiny", 1)].into_iter().enumerate() {
        let batch = format!("SLURM_JOB_ID=7 SLURM_RESTART_COUNT={run}");
        lab.run(&format!("{batch} leakrank run -q -o rec --engine preload --iteration step -- ./losses {mode} 200"));
        // The newest files now seem the oldest.
        lab.run(
            "rm -rf copy; cp -r rec copy; for file in $(cd rec; ls -t */*.lrk); do touch copy/$file; sleep 0.02; done",
        );
        expect(&lab, "leakrank check copy", status, if run == 0 { &[] } else { &["--first-run", "copy/run-"] });
    }
    expect(&lab, "leakrank check rec --first-run", 0, &["PASS"]);
}

#[test]
fn a_lost_rank_shows_where_only_slurm_knows_the_size() {
    let lab = Lab::default();
    lab.build("shapes");
    for inner in ["PMIX_RANK=0 PMIX_NAMESPACE=slurm.pmix.7.0", "PALS_RANKID=0 PALS_APID=9"] {
        lab.run(&format!(
            "rm -rf rec; RANK=0; env {inner} {SLURM} SLURM_STEP_ID=0 leakrank run -q -o rec -- ./shapes 20"
        ));
        expect(&lab, "leakrank report rec", 0, &["missing from the recording: rank 1 of 2"]);
    }
}

#[test]
fn a_ranks_start_takes_as_many_system_calls_beside_100_000_files_as_beside_10() {
    let lab = lab!("strace");
    let calls = |files: u32| {
        let run = |rank| {
            format!("env PMI_RANK={rank} PMI_SIZE=9 PMI_JOBID=1 leakrank run -q --engine preload -o rec{files} -- true")
        };
        lab.run(&format!(
            "{}; cd rec{files}; job=$(ls | cut -d- -f1); seq 2 {files} | sed \"s/.*/$job-r&-0.lrk/\" | xargs touch",
            run(0)
        ));
        // `-y` names the file behind each descriptor. With a log for each thread, no call is split over two lines.
        lab.run(&format!(
            "strace -ffy -o calls{files} {}; cat calls{files}.* | grep -v execve | grep -c -E 'rec{files}[\">]'",
            run(1)
        ))
    };
    let few = calls(10);
    assert!(few.trim().parse::<u32>().unwrap() > 4);
    assert_eq!(calls(100_000), few);
}

#[test]
fn without_pidfds_a_process_that_leaks_and_ends_early_has_leaked() {
    let lab = Lab::default();
    lab.build("shapes");
    lab.build("old_kernel");
    lab.run("./old_kernel leakrank run -q -o rec --engine preload -- bash -c './shapes 500 2000; sleep 6; true'");
    let report = Report::of(&lab, "rec");
    report.assert_complete();
    assert!(
        report.leaking("heap").contains(&"steady") && !report.warnings().contains("outlived"),
        "{}",
        report.warnings()
    );
    expect(&lab, "./old_kernel leakrank doctor", 0, &["ok ends of processes", "no pidfds", "ok a traced command"]);
}

#[test]
fn a_launcher_or_script_that_sets_its_own_preload_keeps_both_libraries() {
    let lab = lab!("mpirun.openmpi", "mpirun.mpich");
    for (mpi, launcher) in [
        ("openmpi", "mpirun.openmpi -np 2 -x LD_PRELOAD=libjemalloc.so.2"),
        ("mpich", "mpirun.mpich -np 2 -genv LD_PRELOAD libjemalloc.so.2"),
        ("mpich", "mpirun.mpich -np 2 env LD_PRELOAD=libjemalloc.so.2"),
    ] {
        lab.build_with(&format!("mpicc.{mpi}"), "tiles.c", "tiles", "");
        let job = "sh -c 'grep -c libjemalloc /proc/$$/maps && exec ./tiles 200 leak'";
        let report = trace(&lab, &format!("--engine preload --iteration send_round -- {launcher} {job}"));
        crate::mpi::assert_tile_leak(&report, 2, 200);
    }
}
