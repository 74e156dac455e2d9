//! Ranks on two hosts, under Slurm, and in their thousands.

use leakrank_tests::synthetic;

use crate::support::*;

const TWO_HOSTS: &str = "timeout 120 unshare -mnu bash $P/../end_to_end/two_hosts.sh";
const MPIRUN: &str = "mpirun.openmpi --mca plm_rsh_agent $LAB/reach --mca btl self,tcp --mca oob_tcp_if_include 10.77.0.0/24 --mca mpi_yield_when_idle 1 \
                      --leave-session-attached --bind-to none -H one:4,two:4 -np 8";

/// Checks the recordings `fifth`, in which rank 5 leaks, and `third`, in which rank 3, the master, does.
fn assert_told_correctly(lab: &Lab) {
    for (recording, rank) in [("fifth", 5), ("third --master 3", 3)] {
        let report = Report::of(lab, recording);
        report.assert_complete();
        assert_eq!((report.main().len(), report.leaking("")), (8, vec!["lone_leak"]));
        assert_eq!(report.site("lone_leak")["per_process"][0]["rank"], rank);
        assert_eq!(report.main()[rank]["role"], if rank == 3 { "master" } else { "worker" });
    }
    expect(lab, "leakrank ranks fifth", 0, &["OUTLIER rank 5", "leak only on workers lone_leak"]);
    expect(lab, "leakrank ranks third --master 3", 0, &["master rank 3", "leak only on master lone_leak"]);
}

#[test]
fn ranks_on_two_hosts_make_one_recording() {
    let lab = lab!("root", "mpirun.openmpi", "ip", "unshare");
    lab.build_with("mpicc.openmpi", "mpi_cases.c", "cases", "");
    for (recording, rank, engine) in [("fifth", 5, engines_for("openmpi")[0]), ("third", 3, "preload")] {
        lab.run(&format!("{TWO_HOSTS} '{MPIRUN} leakrank run -o {recording} --engine {engine} --iteration step -- ./cases leak-on {rank}'"));
    }
    assert_told_correctly(&lab);
    let hosts: Vec<_> =
        Report::of(&lab, "fifth").main().iter().map(|process| process["host"].as_str().unwrap().to_owned()).collect();
    assert_eq!(hosts, [["one"; 4], ["two"; 4]].concat());

    let said = ["missing from the recording: ranks 4-7", "-np 8 leakrank run -o near-all -- ./cases leak-on 5"];
    expect(&lab, &format!("{TWO_HOSTS} 'leakrank run -o near -- {MPIRUN} ./cases leak-on 5'"), 0, &said);
    lab.run("cp fifth/*-r2-* fifth/0copy.lrk; rm fifth/*-r6-*");
    expect(&lab, "leakrank report fifth", 0, &["incomplete", "rank 6 of 8", "0copy.lrk is a copy of"]);
}

#[test]
fn ranks_under_srun_make_one_recording() {
    let lab = lab!("root", "slurmctld", "slurmd", "srun", "mpicc.mpich");
    lab.build_with("mpicc.mpich", "mpi_cases.c", "cases", "");
    let step = |recording, rank, engine| {
        format!("srun -n8 leakrank run -o {recording} --engine {engine} --iteration step -- ./cases leak-on {rank}")
    };
    // `script` gives srun the terminal at which a user would type.
    lab.build("shapes");
    lab.run(
        "echo 'set -m; [ $SLURM_PROCID = 0 ] || exit 0; for _ in 1 2; do leakrank run -q -- ./shapes 20; done' > typed",
    );
    let shell = "script -qec \"srun -n2 --mpi=none --pty bash typed\" shown";
    let steps = format!("{} && {} && {shell}", step("fifth", 5, "ebpf"), step("third", 3, "preload"));
    lab.run(&format!("timeout 200 unshare -mnupf --kill-child --mount-proc bash $P/../end_to_end/slurm.sh '{steps}'"));
    assert_told_correctly(&lab);
    let typed = lab.run("ls -d leakrank-*");
    assert_eq!(typed.lines().count(), 2);
    typed.lines().for_each(|recording| Report::of(&lab, recording).assert_complete());
}

#[test]
fn ranks_that_run_different_programs_are_grouped_by_program() {
    let lab = lab!("mpirun.mpich");
    lab.build_with("mpicc.mpich", "mpi_cases.c", "ocean", "");
    lab.run("cp ocean ice");
    trace(&lab, "--engine preload --iteration step -- mpirun.mpich -np 2 ./ocean : -np 1 ./ice");
    let ranks = json_of(&lab, "leakrank ranks rec --format json");
    let mut groups: Vec<_> =
        list(&ranks["groups"]).iter().map(|group| json!([group["executable"], group["ranks"]]).to_string()).collect();
    groups.sort();
    assert_eq!(groups, [r#"["ice",[2]]"#, r#"["ocean",[0]]"#, r#"["ocean",[1]]"#]);
}

#[test]
fn thousands_of_ranks_fit_one_screen() {
    let lab = Lab::default();
    synthetic::job(&lab.path("rec"), 4096, 20);
    for command in ["report", "ranks"] {
        let text = expect(&lab, &format!("leakrank {command} rec"), 0, &["every 8th from 8 to 4088"]);
        assert!(text.lines().count() <= 40, "{text}");
    }
}
