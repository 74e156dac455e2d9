//! MPI jobs with no function named.

use super::{ENGINES, if_live, replay};
use crate::mpi::assert_tile_leak;
use crate::support::*;

const ROUNDS: u64 = 30_000;

/// Four ranks, whose master leaks.
pub fn replay_tiles(lab: &Lab, engine: &str) -> Report {
    if_live(|| lab.build_with("mpicc.openmpi", "tiles.c", "tiles", ""));
    replay(lab, "tiles", engine, &format!("-- mpirun.openmpi -np 4 ./tiles {ROUNDS} leak"))
}

#[test]
fn the_time_clock_finds_the_same_leak() {
    let lab = lab!();
    for engine in ENGINES {
        let report = replay_tiles(&lab, engine);
        assert_tile_leak(&report, 4, ROUNDS);
        assert!(report.worst()["per_process"][0]["bytes_per_second"].as_f64().unwrap() > 0.0);
        assert_eq!(report.0["suggested_iteration_functions"][0], "send_round");
    }
}

#[test]
fn a_loop_that_was_slowed_leaks_as_it_did_in_each_repetition() {
    let lab = lab!();
    if_live(|| lab.build_with("mpicc.openmpi", "tiles.c", "tiles", ""));
    let job = "mpirun.openmpi --bind-to none --mca mpi_yield_when_idle 1 -np 4 ./tiles 15000 leak";
    replay(&lab, "tiles-fast", "preload", &format!("-- {job}"));
    lab.run("mv rec fast");
    replay(&lab, "tiles-slow", "ebpf", &format!("-- taskset -c 0 {job}"));
    lab.run("mv rec slow");
    let diff = json_of(&lab, "leakrank diff fast slow --format json");
    let change = &diff["changes"][0];
    assert_eq!(
        json!([diff["compared_per"], diff["growth"]["status"], change["status"]]),
        json!(["iteration", "unchanged", "unchanged"])
    );
    assert_rate(&change["after"]["per_iteration"], 144.0, 0.05);
    assert!(lab.run("leakrank diff fast slow").starts_with("Memory grows about as fast: by 19"));
}

#[test]
fn hpcc_shows_no_false_leak() {
    let lab = lab!();
    if_live(|| lab.hpcc(600));
    for engine in ENGINES {
        let report = replay(&lab, "hpcc", engine, "-- mpirun.openmpi -np 2 hpcc");
        report.assert_complete();
        report.assert_no_leak();
    }
}
