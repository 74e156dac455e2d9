//! The HTML report, in a real browser. `walk-through.mjs` asserts what holds for every page, and tells what it saw.

use crate::replays::mpi::replay_tiles;
use crate::replays::{if_live, replay};
use crate::support::*;

/// `extras` are the script's: `--navigate`, and functions whose totals the flamegraph is asked for.
pub fn browse(lab: &Lab, arguments: &str, extras: &str) -> Value {
    lab.run(&format!("leakrank report {arguments} --format html -o report.html"));
    let (script, always) = ("$P/../../tracer-user/web/walk-through.mjs", if is_long() { "--navigate" } else { "" });
    let seen = json_of(lab, &format!("node {script} $(command -v chromium) report.html {always} {extras}"));
    assert_eq!(json!([seen["problems"], seen["injected"]]), json!([[], 0]));
    seen
}

/// The summed peaks of the heap under the functions that have `text` in their names.
fn peaks_under(report: &Report, text: &str) -> u64 {
    let has = |site: &&Value| functions(site).iter().any(|name| name.to_lowercase().contains(&text.to_lowercase()));
    report
        .sites()
        .into_iter()
        .filter(|site| site["kind"] == "heap")
        .filter(has)
        .map(|site| total(site, "peak_bytes"))
        .sum()
}

#[test]
fn the_flamegraph_of_lammps_has_every_functions_total() {
    let lab = lab!("chromium", "node");
    if_live(|| _ = lab.lammps("melt/in.melt", 300));
    let job = "mpirun.openmpi -np 2 lmp -log none -in in.melt";
    let report = replay(&lab, "melt", "preload", &format!("--iteration Modify::initial_integrate -- {job}"));
    let seen = browse(&lab, "rec", "--navigate MPI_Init create_factories");
    assert_eq!(json!([seen["headline"], seen["title"]]), json!(["No leak found.", "lmp: No leak found. (leakrank)"]));
    for function in ["MPI_Init", "create_factories"] {
        let bytes = peaks_under(&report, function);
        assert!(
            bytes > 0 && seen["searched"][function] == json!({"bytes": bytes, "verdicts": ["pool"]}),
            "{bytes}: {}",
            seen["searched"]
        );
    }
}

#[test]
fn a_page_knows_its_ranks_and_says_which_were_left_out() {
    let lab = lab!("chromium", "node");
    replay_tiles(&lab, "preload");
    let seen = browse(&lab, "rec", "");
    assert_eq!(
        json!([seen["rankLabels"], seen["causes"][0]]),
        json!([["0", "1", "2", "3"], "leak: remember_tile (tiles.c:21), on rank 0"])
    );
    assert_says(seen["loop"].as_str().unwrap(), &["The loop ran from"]);
    let on_rank_2: Vec<&str> = list(&seen["whereOnRank2"]).iter().map(|each| each.as_str().unwrap()).collect();
    assert!(
        on_rank_2.contains(&"ranks 0-3") && on_rank_2.contains(&"ranks 1-3") && !on_rank_2.contains(&"rank 0"),
        "{on_rank_2:?}"
    );

    let left_out = "--rank has left out rank 0, the master, where something leaks";
    let seen = browse(&lab, "rec --rank workers", "");
    let text = lab.run("leakrank report rec --rank workers");
    for said in [seen["headline"].as_str().unwrap(), seen["recording"].as_str().unwrap(), &text] {
        assert_says(said, &[left_out]);
        assert!(!said.contains("No leak found") && !said.contains("no rank is missing"), "{said}");
    }
}

#[test]
fn overview_shows_the_way_from_a_holder_and_points_to_the_leaks_that_it_leaves_out() {
    let lab = lab!("chromium", "node");
    lab.build("shapes");
    let count = list(&trace(&lab, "--engine preload --iteration step -- ./shapes 300").0["findings"]).len();
    let seen = browse(&lab, "rec", "");
    assert_eq!(
        json!([seen["moreLeaks"], seen["leaksByLink"]]),
        json!([format!("{} more leaks in Findings", count - 3), count])
    );

    if_live(|| lab.build("gains"));
    replay(&lab, "holes-scanned", "preload", "--scan always -- ./gains holes");
    let seen = browse(&lab, "rec", "");
    assert_says(seen["causes"][0].as_str().unwrap(), &["fragmentation", "MALLOC_MMAP_THRESHOLD_"]);
    let path = list(&seen["paths"]).iter().map(Value::to_string).collect::<String>();
    assert_says(&path, &["the global `previous", "\",\"the block allocated in `holes` (gains.c:8)"]);
}
