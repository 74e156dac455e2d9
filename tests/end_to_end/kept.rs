//! Recordings of released formats give what their own release gave. None of this needs root.

use leakrank_tests::synthetic::{Version, rank_file};

use crate::support::*;

/// What `tests/recordings/record.sh` makes for each format version.
const KEPT: [&str; 7] =
    ["mpi-tracked", "preload-time", "sampled", "odd-calls", "job-killed", "attached", "tracer-killed"];
/// Those with what version 1 lacks: the beats by which a loop is found, pointer scans, and Python's frames.
const NEWER: [&str; 5] = ["found-phases", "seldom-named", "idle", "scanned", "python"];

/// Asserts that `now` has every field and value of `then`. It may have more fields.
fn assert_keeps(then: &Value, now: &Value, path: &str) {
    match (then, now) {
        (Value::Object(fields), Value::Object(newer)) => {
            for (name, value) in fields {
                let path = format!("{path}.{name}");
                assert_keeps(value, newer.get(name).unwrap_or_else(|| panic!("{path} is gone")), &path);
            }
        }
        (Value::Array(items), Value::Array(newer)) if items.len() == newer.len() => {
            for (index, (item, newer)) in items.iter().zip(newer).enumerate() {
                assert_keeps(item, newer, &format!("{path}[{index}]"));
            }
        }
        _ => assert_eq!(now, then, "{path}"),
    }
}

/// Keys the sites by their ids, and returns those in the order that they had.
fn key_sites(report: &mut Value) -> Vec<String> {
    let sites: Vec<_> =
        list(&report["sites"]).iter().map(|site| (site["id"].as_str().unwrap().to_owned(), site.clone())).collect();
    report["sites"] = Value::Object(sites.iter().cloned().collect());
    sites.into_iter().map(|(id, _)| id).collect()
}

/// `corrections.json` has each value that a release got wrong, by its JSON pointer, with the right one. Under `findings`
/// it has the right order of the release's findings, if that is another.
fn assert_reads_as_it_did(lab: &Lab, name: &str) {
    let recording = repository("tests/recordings").join(name);
    let mut then = json_of(lab, &format!("zcat '{}.json.gz'", recording.display()));
    let mut now = Report::of(lab, &format!("'{}'", recording.display())).0;
    let mut orders = [&mut then, &mut now].map(key_sites);
    assert!(!orders[0].is_empty());
    let corrections: Value = serde_json::from_str(include_str!("../recordings/corrections.json")).unwrap();
    for (pointer, right) in corrections[name].as_object().into_iter().flatten().filter(|(key, _)| *key != "findings") {
        *then.pointer_mut(pointer).unwrap() = right.clone();
        orders.iter_mut().for_each(|ids| ids.retain(|id| !pointer.contains(id)));
    }
    if let Some(order) = corrections[name]["findings"].as_array() {
        then["findings"] = order.iter().map(|index| then["findings"][number(index) as usize].clone()).collect();
    }
    assert_eq!(orders[0], orders[1], "{name}");
    assert_keeps(&then, &now, name);
}

#[test]
fn version_1_gives_every_field_and_value_that_its_release_gave() {
    let lab = Lab::default();
    assert_reads_as_it_did(&lab, "v1");
    KEPT.iter().for_each(|name| assert_reads_as_it_did(&lab, &format!("v1/{name}")));
}

#[test]
fn so_does_version_2() {
    let lab = Lab::default();
    KEPT.iter().chain(&NEWER).for_each(|name| assert_reads_as_it_did(&lab, &format!("v2/{name}")));
}

#[test]
fn a_job_reads_the_same_whichever_version_each_rank_has() {
    let lab = Lab::default();
    let report = |versions: [Version; 4]| {
        lab.run("rm -rf rec; mkdir rec");
        for (rank, version) in (0..).zip(versions) {
            let file = rank_file(version, rank, 4, 600, |number| format!("f{number}"));
            std::fs::write(lab.path(&format!("rec/0-r{rank}-0.lrk")), file).unwrap();
        }
        let mut report = Report::of(&lab, "rec");
        report.assert_complete();
        // Version 1 has no header to give these.
        for process in report.0["processes"].as_array_mut().unwrap() {
            assert!(process.as_object_mut().unwrap().remove("recorded_by").is_some());
        }
        report.0
    };
    let [one, two] = Version::ALL;
    let old = report([one; 4]);
    assert_eq!((list(&old["sites"]).len(), list(&old["sites"][1]["per_process"]).len()), (600, 4));
    for versions in [[two; 4], [one, two, one, two], [two, one, one, one]] {
        assert!(report(versions) == old, "{versions:?}");
    }
}

/// Both recordings are of one build of one program, so their sites must have the same ids.
#[test]
fn ranks_that_tracers_of_two_versions_recorded_share_their_sites() {
    let lab = Lab::default();
    let kept = repository("tests/recordings");
    lab.run("mkdir rec");
    for (version, rank) in [("v1", 0), ("v2", 1)] {
        let directory = kept.join(version).join("mpi-tracked");
        leakrank::recording::Recording::open(&directory).unwrap().read(|process| {
            if process.progress.in_mpi && process.identity.rank.is_some_and(|claim| claim.rank == rank) {
                std::fs::copy(directory.join(&process.file), lab.path("rec").join(&process.file)).unwrap();
            }
        });
    }
    let mixed = Report::of(&lab, "rec");
    // They are two runs, in which MPICH did not do quite the same, so each rank is compared with its own.
    for (version, rank) in [("v1", 0), ("v2", 1)] {
        let figures = |report: &Report| {
            let of_site = |site: &Value| {
                let entry = list(&site["per_process"]).iter().find(|entry| entry["rank"] == rank)?;
                Some(json!([site["id"], site["stack"], entry["allocations"], entry["live_bytes"]]).to_string())
            };
            report.sites().iter().filter_map(of_site).collect::<std::collections::BTreeSet<_>>()
        };
        let alone = Report::of(&lab, &format!("'{}/{version}/mpi-tracked'", kept.display()));
        assert!(figures(&mixed) == figures(&alone), "{version}");
    }
    let planted: Vec<_> = mixed.through("step").into_iter().filter(|site| site["kind"] != "heap").collect();
    assert!(planted.len() >= 10 && planted.iter().all(|site| list(&site["per_process"]).len() == 2));
    assert_eq!(list(&mixed.site("leak_heap")["per_process"]).len(), 2);
    assert_eq!(
        mixed.main().iter().map(|process| process["recorded_by"].clone()).collect::<Value>(),
        json!([null, "0.1.0"])
    );
}
