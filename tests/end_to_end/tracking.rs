//! Leaks that are not heap bytes: MPI handles, threads and mappings.

use crate::support::*;

fn mpis_and_engines() -> impl Iterator<Item = (&'static str, &'static str)> {
    MPIS.into_iter().flat_map(|mpi| engines_for(mpi).into_iter().map(move |engine| (mpi, engine)))
}

#[test]
fn of_three_communicators_the_one_not_freed_is_blamed() {
    let lab = lab!("mpifort.openmpi", "mpifort.mpich");
    for (mpi, engine) in mpis_and_engines() {
        lab.build_with(&format!("mpicc.{mpi}"), "mpi_cases.c", "cases", "");
        lab.build_with(&format!("mpifort.{mpi}"), "communicators.f90", "fortran", "");
        for (program, function, line) in [("./cases communicators", "third_communicator", 10), ("./fortran", "step", 8)]
        {
            let report = trace(&lab, &format!("--engine {engine} --iteration step -- mpirun.{mpi} -np 2 {program}"));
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
            assert!(
                report
                    .sites_with(&(4 * 77777).to_string())
                    .all(|site| site["per_process"][0]["peak_bytes"] != 4 * 77777)
            );
            assert!(
                report
                    .sites_with("MPI_Comm_dup")
                    .filter(|site| site["mpi_call"] == "MPI_Comm_dup")
                    .all(|site| site["stack_complete"] == true)
            );
        }
    }
}

#[test]
fn a_forgotten_wait_is_a_request_leak_and_a_correct_program_is_clean() {
    let lab = lab!("mpirun.openmpi", "mpirun.mpich");
    for (mpi, engine) in MPIS.into_iter().flat_map(|mpi| engines().into_iter().map(move |engine| (mpi, engine))) {
        lab.build_with(&format!("mpicc.{mpi}"), "mpi_cases.c", "cases", "");
        let report = trace(
            &lab,
            &format!(
                "--engine {engine} --track mpi-handles --iteration step -- mpirun.{mpi} -np 1 ./cases forgotten-wait"
            ),
        );
        let [site] = report.leaks_of("mpi-")[..] else { panic!("{mpi}: {:?}", report.leaking("mpi-")) };
        assert_eq!(
            json!([site["kind"], site["stack"][0]["line"], total(site, "live_blocks")]),
            json!(["mpi-request", 20, 400])
        );

        let report = trace(
            &lab,
            &format!("--engine {engine} --track mpi-handles --iteration step -- mpirun.{mpi} -np 1 ./cases correct"),
        );
        report.assert_complete();
        let handles: Vec<_> = report.of_kind("mpi-");
        assert!(handles.iter().map(|site| total(site, "allocations")).sum::<u64>() > 2000);
        assert!(handles.iter().all(|site| total(site, "live_blocks") == 0), "{mpi}: {handles:?}");
    }
}

#[test]
fn a_cycle_that_leaves_a_thread_is_a_thread_leak() {
    let lab = Lab::default();
    lab.build("resources");
    for engine in engines() {
        let report = trace(&lab, &format!("--engine {engine} --iteration start_service -- ./resources threads"));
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
        let report = trace(&lab, &format!("--engine {engine} --no-track threads,mmap -- ./resources threads"));
        assert!(report.sites().into_iter().all(|site| site["kind"] == "heap"));
    }
}

#[test]
fn mappings_are_split_moved_and_not_counted_twice() {
    let lab = Lab::default();
    lab.build("resources");
    for engine in engines() {
        let report =
            trace(&lab, &format!("--engine {engine} --track mmap --iteration map_step -- ./resources mappings"));
        let mapped = |function: &str| {
            let sites = report.through(function).into_iter().filter(|site| site["kind"] == "mmap");
            sites.fold((0, 0), |sum, site| (sum.0 + total(site, "live_bytes"), sum.1 + total(site, "live_blocks")))
        };
        assert_eq!(
            ["middle_unmapped", "remapped", "large_block", "only_frees", "map_step"].map(mapped),
            [(3 * 4096, 2), (1 << 20, 1), (0, 0), (0, 0), (40 * 8192, 40)]
        );
        assert_eq!((report.leaks_of("mmap").len(), report.live("large_block")), (1, (64 << 20, 1)));
        assert_eq!(report.0["failed_allocations"][0]["size"], 1u64 << 60);
    }
    let unasked = trace(&lab, "--engine preload --iteration map_step -- ./resources mappings");
    assert_eq!((unasked.leaking("mmap"), &unasked.0["failed_allocations"]), (vec!["map"], &json!([])));
}

#[test]
fn a_shared_window_that_is_never_freed_is_a_leak_of_mappings() {
    let lab = lab!("mpirun.openmpi", "mpirun.mpich");
    for (mpi, engine) in mpis_and_engines() {
        lab.build_with(&format!("mpicc.{mpi}"), "mpi_cases.c", "cases", "");
        let report = trace(
            &lab,
            &format!("--engine {engine} --track mmap --iteration step -- mpirun.{mpi} -np 2 ./cases windows"),
        );
        report.assert_complete();
        assert_eq!(report.leaking("mmap"), ["shared_window"], "{mpi}");
    }
}

/// Checks the cases of the program `handles`. `trace` takes leakrank's flags and the job.
pub fn assert_handle_cases(lab: &Lab, trace: impl Fn(&str, &str) -> Report) {
    let has_mpi_4 = lab.run("nm handles").contains("MPI_Session_init");
    let report = trace("--iteration step --track mpi-handles", "./handles leaks");
    report.assert_complete();
    let requests: &[&str] = if has_mpi_4 { &["persistent"] } else { &[] };
    let expected = [&["forgotten_group"], &["look_inside"], &["duplicate_later"], requests];
    assert_eq!(["mpi-group", "mpi-datatype", "mpi-comm", "mpi-request"].map(|kind| report.leaking(kind)), expected);
    let of_idup = report.through("duplicate_later").into_iter().filter(|site| site["kind"] == "mpi-request");
    assert_eq!(
        of_idup.map(|site| (total(site, "allocations"), total(site, "live_blocks"))).collect::<Vec<_>>(),
        [(200, 0)]
    );

    let report = trace("--iteration step", "./handles correct");
    report.assert_complete();
    assert_eq!([report.leaking("mpi-"), report.leaking("thread"), report.leaking("mmap")], [[""; 0]; 3]);
    for kind in ["mpi-comm", "mpi-group", "mpi-datatype", "mpi-win", "mpi-file"] {
        let made = report.of_kind(kind).into_iter().map(|site| total(site, "allocations"));
        assert!(made.sum::<u64>() >= 200, "{kind}");
    }

    trace("--iteration step", "./handles groups");
    let text = expect(lab, "leakrank report rec", 0, &["1 leak found", "forgotten_group", "MPI_Comm_group"]);
    assert!(!text.contains("--track"), "{text}");

    for case in ["session", "inner-session"].iter().filter(|_| has_mpi_4) {
        let report = trace("--iteration step", &format!("./handles {case}"));
        report.assert_complete();
        assert_eq!((report.live("step"), report.through("afterwards").len()), ((9600, 200), 0), "{case}");
    }
}

#[test]
fn groups_contents_and_persistent_collectives_are_blamed_where_they_are_made() {
    let lab = lab!("mpirun.openmpi", "mpirun.mpich");
    for (mpi, engine) in mpis_and_engines() {
        lab.build_with(&format!("mpicc.{mpi}"), "handles.c", "handles", "");
        assert_handle_cases(&lab, |flags, job| {
            trace(&lab, &format!("--engine {engine} {flags} -- mpirun.{mpi} -np 2 {job}"))
        });
    }
}

#[test]
fn what_is_tracked_by_default_lets_exceptions_and_cancellation_through() {
    let lab = lab!("mpicxx.openmpi");
    lab.build_with("mpicxx.openmpi", "unwinds.cpp", "unwinds", "-DOMPI_SKIP_MPICXX");
    for engine in engines() {
        let report = trace(&lab, &format!("--engine {engine} --iteration step -- mpirun.openmpi -np 1 ./unwinds"));
        report.assert_complete();
        assert_eq!(lab.run("cat printed"), "20 caught, 1 destroyed\n");
        let handles = report.of_kind("mpi-").into_iter();
        assert_eq!(
            handles.map(|site| (total(site, "allocations"), total(site, "live_blocks"))).collect::<Vec<_>>(),
            [(40, 0); 2]
        );
    }
}
