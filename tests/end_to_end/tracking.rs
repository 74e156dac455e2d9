//! Leaks that are not heap bytes: MPI handles, threads and mappings.

use crate::support::*;

const HANDLES: &str = "--engine ebpf --track mpi-handles --iteration step --";

#[test]
fn of_three_communicators_the_one_not_freed_is_blamed() {
    let lab = lab!("root", "mpifort.openmpi", "mpifort.mpich");
    for mpi in MPIS {
        lab.build_with(&format!("mpicc.{mpi}"), "mpi_cases.c", "cases", "");
        lab.build_with(&format!("mpifort.{mpi}"), "communicators.f90", "fortran", "");
        for (program, function, line) in [("./cases communicators", "third_communicator", 10), ("./fortran", "step", 8)]
        {
            let report = trace(&lab, &format!("{HANDLES} mpirun.{mpi} -np 2 {program}"));
            report.assert_complete();
            let [site] = report.leaks_of("mpi-")[..] else { panic!("{mpi} {program}: {:?}", report.leaking("mpi-")) };
            let frame = &site["stack"][number(&site["user_frame"]) as usize];
            assert_eq!(
                json!([site["kind"], site["owner"], frame["function"], frame["line"]]),
                json!(["mpi-comm", "application", function, line])
            );
            assert_eq!(
                (total(site, "live_blocks"), &site["per_process"][0]["blocks_per_iteration"]),
                (400, &json!(1.0))
            );
            // The Fortran program allocates this after MPI_Finalize.
            assert!(report.sites().iter().all(|site| site["per_process"][0]["peak_bytes"] != 4 * 77777));
            assert!(
                report
                    .sites()
                    .iter()
                    .filter(|site| site["mpi_call"] == "MPI_Comm_dup")
                    .all(|site| site["stack_complete"] == true)
            );
        }
    }
}

#[test]
fn a_forgotten_wait_is_a_request_leak_and_a_correct_program_is_clean() {
    let lab = lab!("root", "mpirun.openmpi", "mpirun.mpich");
    for mpi in MPIS {
        lab.build_with(&format!("mpicc.{mpi}"), "mpi_cases.c", "cases", "");
        let report = trace(&lab, &format!("{HANDLES} mpirun.{mpi} -np 1 ./cases forgotten-wait"));
        let [site] = report.leaks_of("mpi-")[..] else { panic!("{mpi}: {:?}", report.leaking("mpi-")) };
        assert_eq!(
            json!([site["kind"], site["stack"][0]["line"], total(site, "live_blocks")]),
            json!(["mpi-request", 20, 400])
        );

        let report = trace(&lab, &format!("{HANDLES} mpirun.{mpi} -np 1 ./cases correct"));
        report.assert_complete();
        let handles: Vec<_> = report.sites().iter().filter(|site| site["kind"] != "heap").collect();
        assert!(handles.iter().map(|site| total(site, "allocations")).sum::<u64>() > 2000);
        assert!(handles.iter().all(|site| total(site, "live_blocks") == 0), "{mpi}: {handles:?}");
    }
}

#[test]
fn a_cycle_that_leaves_a_thread_is_a_thread_leak() {
    let lab = lab!("root");
    lab.build("resources");
    let report = trace(&lab, "--engine ebpf --track threads --iteration start_service -- ./resources threads");
    let threads = |function: &str| {
        report.through(function).into_iter().filter(|site| site["kind"] == "thread").collect::<Vec<_>>()
    };
    for (function, advice) in [
        ("left_running", "40 threads still running, and 0 ended"),
        ("never_joined", "0 threads still running, and 40 ended"),
    ] {
        assert_eq!(threads(function)[0]["verdict"], "leak");
        assert_says(threads(function)[0]["advice"].as_str().unwrap(), &[advice]);
    }
    for site in [threads("joined"), threads("detached")].concat() {
        assert_eq!((total(site, "allocations"), total(site, "live_blocks")), (40, 0), "{site}");
    }
}

#[test]
fn mappings_are_split_moved_and_not_counted_twice() {
    let lab = lab!("root");
    lab.build("resources");
    let report = trace(&lab, "--engine ebpf --track mmap --iteration map_step -- ./resources mappings");
    let mapped = |function: &str| {
        let sites = report.through(function).into_iter().filter(|site| site["kind"] == "mmap");
        sites.fold((0, 0), |sum, site| (sum.0 + total(site, "live_bytes"), sum.1 + total(site, "live_blocks")))
    };
    assert_eq!(
        ["middle_unmapped", "remapped", "large_block", "map_step"].map(mapped),
        [(3 * 4096, 2), (1 << 20, 1), (0, 0), (40 * 8192, 40)]
    );
    assert_eq!((report.leaks_of("mmap").len(), report.live("large_block")), (1, (64 << 20, 1)));
    assert_eq!(report.0["failed_allocations"][0]["size"], 1u64 << 60);
}

#[test]
fn a_shared_window_that_is_never_freed_is_a_leak_of_mappings() {
    let lab = lab!("root", "mpirun.openmpi", "mpirun.mpich");
    for mpi in MPIS {
        lab.build_with(&format!("mpicc.{mpi}"), "mpi_cases.c", "cases", "");
        let report =
            trace(&lab, &format!("--engine ebpf --track mmap --iteration step -- mpirun.{mpi} -np 2 ./cases windows"));
        report.assert_complete();
        assert_eq!(report.leaking("mmap"), ["shared_window"], "{mpi}");
    }
}
