//! Real MPI jobs: pools, leaks and whose they are.

use crate::support::*;

/// Checks the one leak of `tiles ROUNDS leak`.
#[track_caller]
pub fn assert_tile_leak(report: &Report, ranks: u64, rounds: u64) {
    report.assert_complete();
    assert_eq!(
        report.main().iter().map(|process| number(&process["rank"])).collect::<Vec<_>>(),
        (0..ranks).collect::<Vec<_>>()
    );
    let leaks = report.leaks_of("");
    assert_eq!(leaks.iter().map(|site| functions(site)[0]).collect::<Vec<_>>(), ["remember_tile"]);
    let (site, blocks) = (leaks[0], (ranks - 1) * rounds);
    assert_eq!(
        json!([site["owner"], site["stack"][0]["file"], site["stack"][0]["line"]]),
        json!(["application", "tiles.c", 21])
    );
    let [entry] = list(&site["per_process"]) else { panic!("{site}") };
    assert_eq!(json!([entry["rank"], entry["live_blocks"], entry["live_bytes"]]), json!([0, blocks, 48 * blocks]));
    // A loop that was found is read at ticks, and one that was named is read exactly.
    let error = if report.main()[0]["loop"]["found"] == true { 0.02 } else { 0.0 };
    assert_rate(&entry["bytes_per_iteration"], 48.0 * (ranks - 1) as f64, error);
}

#[test]
fn open_mpis_free_lists_are_pools_on_the_master() {
    let lab = lab!("mpirun.openmpi");
    lab.build_with("mpicc.openmpi", "tiles.c", "tiles", "");
    for engine in engines_for("openmpi") {
        let report =
            trace(&lab, &format!("--engine {engine} --iteration send_round -- mpirun.openmpi -np 4 ./tiles 200"));
        report.assert_complete();
        report.assert_no_leak();
        let lists: Vec<_> = report
            .through("MPI_Issend")
            .into_iter()
            .filter(|site| functions(site)[0] == "opal_free_list_grow_st")
            .collect();
        for site in &lists {
            assert_eq!(json!([site["verdict"], site["owner"], site["stack_complete"]]), json!(["pool", "mpi", true]));
            assert!(
                functions(site).contains(&"main") && list(&site["per_process"]).iter().all(|entry| entry["rank"] == 0)
            );
        }
        assert!((100_000..140_000).contains(&lists.iter().map(|site| total(site, "live_bytes")).sum::<u64>()));
        expect(&lab, "leakrank report rec", 0, &["No leak found", "not yours to free"]);
        expect(&lab, "leakrank ranks rec", 0, &["only on master", "MPI_Issend", "ranks 1-3", "levels off"]);
        expect(&lab, "leakrank check rec", 0, &["PASS"]);
    }
}

#[test]
fn the_masters_leak_is_exact_in_both_launch_styles() {
    let lab = lab!("root", "mpirun.openmpi", "mpirun.mpich");
    lab.run("printf '#!/bin/sh\\nhostname >/dev/null\\n./tiles \"$@\"\\nexit $?\\n' > wrapper; chmod +x wrapper");
    for (mpi, ranks) in [("openmpi", 4), ("mpich", 2)] {
        lab.build_with(&format!("mpicc.{mpi}"), "tiles.c", "tiles", "");
        let run = "leakrank run --engine ebpf --iteration send_round";
        let summary = expect(
            &lab,
            &format!("rm -rf rec; {run} -o rec -- mpirun.{mpi} -np {ranks} ./wrapper 200 leak"),
            0,
            &["1 leak found", "tiles.c:21"],
        );
        assert!(summary.lines().count() <= 40 && !summary.contains("wrapper"), "{summary}");
        let whole = Report::of(&lab, "rec");
        let said = expect(
            &lab,
            &format!("rm -rf leakrank-job-*; mpirun.{mpi} -np {ranks} {run} -- ./tiles 200 leak"),
            0,
            &["leakrank-job-"],
        );
        assert_eq!(said.matches("leakrank:").count(), 1, "{said}");
        let each = Report::of(&lab, "leakrank-job-*");
        [&whole, &each].into_iter().for_each(|report| assert_tile_leak(report, ranks, 200));
        assert_eq!(whole.worst()["id"], each.worst()["id"]);
    }
}

#[test]
fn lammps_runs_as_ever_and_does_not_leak() {
    let lab = lab!("lmp");
    let thermodynamics = |file: &str| lab.run(&format!("sed -n '/^ *Step/,/^Loop/p' {file} | grep -v ^Loop"));
    let usual = [("melt/in.melt", "ebpf"), ("flow/in.flow.couette", "preload")];
    let more = [("melt/in.melt", "preload"), ("crack/in.crack", "ebpf")];
    for (example, engine) in usual.into_iter().chain(more.into_iter().filter(|_| is_long())) {
        if engine == "ebpf" && !has_ebpf() {
            continue;
        }
        let command = format!("mpirun.openmpi -np 2 {}", lab.lammps(example, 400));
        lab.run(&format!("{command} > untraced"));
        let report = trace(&lab, &format!("--engine {engine} --iteration Modify::initial_integrate -- {command}"));
        assert!(thermodynamics("printed").lines().count() > 2);
        assert_eq!(thermodynamics("printed"), thermodynamics("untraced"));
        report.assert_complete();
        report.assert_no_leak();
        assert!(report.main().iter().all(|process| number(&process["iterations"]) >= 400));
        let sites = report.figures();
        let live = |whole: bool| {
            sites
                .iter()
                .filter(|site| site["stack_complete"] == whole)
                .map(|site| total(site, "live_bytes"))
                .sum::<u64>()
        };
        assert!(live(true) >= 99 * live(false).max(1));
    }
}

#[test]
fn mpi4py_shows_no_false_leak() {
    let lab = lab!("/usr/lib/python3/dist-packages/mpi4py");
    for engine in engines_for("openmpi") {
        let report = trace(
            &lab,
            &format!(
                "--engine {engine} --iteration MPI_Barrier -- mpirun.openmpi -np 2 /usr/bin/python3 $P/mpi_loop.py"
            ),
        );
        report.assert_complete();
        report.assert_no_leak();
        assert_eq!(report.main().iter().map(|process| number(&process["iterations"])).collect::<Vec<_>>(), [300, 300]);
        assert_eq!(report.site("<module>")["stack_complete"], true);
        assert!(report.through("_PyEval_EvalFrameDefault").is_empty());
    }
}

#[test]
fn the_leak_in_open_mpis_collective_write_is_given_to_mpi() {
    let lab = lab!("mpirun.openmpi");
    lab.build_with("mpicc.openmpi", "mpi_cases.c", "cases", "");
    for engine in engines_for("openmpi") {
        let report = trace(
            &lab,
            &format!(
                "--engine {engine} --scan always --iteration step -- mpirun.openmpi --mca fcoll vulcan -np 2 ./cases write"
            ),
        );
        let site = report.site("mca_common_ompio_set_aggregator_props");
        assert_eq!(
            json!([site["verdict"], site["owner"], site["mpi_call"]]),
            json!(["leak", "mpi", "MPI_File_write_at_all"])
        );
        assert_eq!(site["per_process"][0]["bytes_per_iteration"], 4.0);
        assert_eq!(report.leaking(""), ["collective_write"]);
        assert_eq!(report.0["findings"][0]["reach"], "lost");
    }
}

#[test]
fn slabs_for_forgotten_requests_are_a_leak_that_suggests_tracking_handles() {
    let lab = lab!("mpirun.openmpi");
    lab.build_with("mpicc.openmpi", "mpi_cases.c", "cases", "");
    for engine in engines_for("openmpi") {
        let report =
            trace(&lab, &format!("--engine {engine} --iteration step -- mpirun.openmpi -np 1 ./cases forgotten-wait"));
        assert_eq!(report.leaking(""), ["forgotten_wait"]);
        assert_eq!(functions(report.leaks_of("")[0])[0], "opal_free_list_grow_st");
        expect(&lab, "leakrank report rec", 0, &["MPI_Irecv", "--track mpi-handles"]);
    }
}
