//! Recordings of released formats give the processes, stacks, counts and series that their own release gave, and their leaks.

use leakrank_tests::synthetic::rank_file;

use crate::support::*;

/// What `tests/recordings/record.sh` makes for each format version, each with functions that are known to leak in it.
const KEPT: [(&str, &[&str]); 7] = [
    ("mpi-tracked", &["leak_heap"]),
    ("preload-time", &["steady", "beneath_churn", "freed_at_shutdown"]),
    ("sampled", &["steady", "starts_late"]),
    ("odd-calls", &[]),
    ("job-killed", &["step"]),
    ("attached", &["step"]),
    ("tracer-killed", &["step"]),
];
/// Those with what version 1 lacks: the beats by which a loop is found, pointer scans, and Python's frames.
const NEWER: [(&str, &[&str]); 5] = [
    ("found-phases", &[]),
    ("seldom-named", &["forget"]),
    ("idle", &["forget"]),
    ("scanned", &["take"]),
    ("python", &["small_objects"]),
];

/// The fields of a report that say what was stored, and not what was made of it.
const OF_PROCESS: &str = "id rank role host pid parent_pid architecture recorded_by executable engine attached sample_bytes \
    iterations seconds exit allocations lost_events truncated_stacks";
const OF_MEMORY: &str = "live_heap peak_heap peak_rss peak_pss peak_uss peak_swap peak_huge tracer_bytes";
const OF_SITE: &str = "id kind allocator stack stack_complete";
const OF_ENTRY: &str = "process rank live_bytes live_blocks peak_bytes allocations allocated_bytes bytes_at_heap_peak lost_blocks lost_bytes";

/// Asserts that `now` has the value of each of those `fields` that `then` has.
#[track_caller]
fn assert_keeps(then: &Value, now: &Value, fields: &str, name: &str) {
    for field in fields.split_whitespace().filter(|field| then.get(field).is_some()) {
        assert_eq!(now[field], then[field], "{field} in {name}");
    }
}

#[track_caller]
fn pairs<'a>(then: &'a Value, now: &'a Value) -> impl Iterator<Item = (&'a Value, &'a Value)> {
    assert_eq!(list(now).len(), list(then).len());
    list(then).iter().zip(list(now))
}

fn assert_reads_as_it_did(lab: &Lab, name: &str, leaks: &[&str]) {
    let recording = repository("tests/recordings").join(name).display().to_string();
    let mut then = json_of(lab, &format!("zcat '{recording}.json.gz'"));
    let mut now = json_of(lab, &format!("leakrank report '{recording}' --format json"));
    assert_keeps(&then, &now, "complete modules failed_allocations", name);
    for (then, now) in pairs(&then["processes"], &now["processes"]) {
        assert_keeps(then, now, OF_PROCESS, name);
        assert_keeps(&then["memory"], &now["memory"], OF_MEMORY, name);
        assert_keeps(&then["scans"], &now["scans"], "count at_end", name);
    }
    for report in [&mut then, &mut now] {
        report["sites"].as_array_mut().unwrap().sort_by_key(|site| site["id"].to_string());
    }
    assert!(!list(&then["sites"]).is_empty());
    for (then, now) in pairs(&then["sites"], &now["sites"]) {
        assert_keeps(then, now, OF_SITE, name);
        pairs(&then["per_process"], &now["per_process"])
            .for_each(|(then, now)| assert_keeps(then, now, OF_ENTRY, name));
    }
    let report = Report::of(lab, &format!("'{recording}'"));
    leaks
        .iter()
        .for_each(|function| assert!(report.leaking("").contains(function), "{name}: {:?}", report.leaking("")));
}

/// The series of each site, as the columns of the CSV that were stored: process, site, iteration, seconds, bytes and blocks.
fn assert_has_its_series(lab: &Lab, name: &str) {
    let recording = repository("tests/recordings").join(name).display().to_string();
    let stored = "awk -F, '{ print $1, $3, $(NF - 4), $(NF - 3), $(NF - 1), $NF }' | LC_ALL=C sort";
    let now = lab.run(&format!("leakrank export '{recording}' --format csv | {stored}"));
    assert!(now.lines().count() > 2 && now == lab.run(&format!("zcat '{recording}.csv.gz' | {stored}")), "{name}");
}

#[test]
fn version_1_gives_all_that_its_release_stored() {
    let lab = Lab::default();
    assert_reads_as_it_did(&lab, "v1", &["steady", "doubling", "one_in_fifty", "slabs", "starts_late"]);
    for (name, leaks) in KEPT {
        assert_reads_as_it_did(&lab, &format!("v1/{name}"), leaks);
        assert_has_its_series(&lab, &format!("v1/{name}"));
    }
}

#[test]
fn so_does_version_2() {
    let lab = Lab::default();
    for (name, leaks) in KEPT.into_iter().chain(NEWER) {
        assert_reads_as_it_did(&lab, &format!("v2/{name}"), leaks);
        assert_has_its_series(&lab, &format!("v2/{name}"));
    }
}

/// A synthetic rank's file in each version.
pub fn in_both_versions(rank: u32, ranks: u32, sites: u32) -> [Vec<u8>; 2] {
    let old = repository(&format!("tests/recordings/v1-generated/rank-{rank}-of-{ranks}-with-{sites}-sites.lrk"));
    [std::fs::read(old).unwrap(), rank_file(rank, ranks, sites, |number| format!("f{number}"))]
}

#[test]
fn a_job_reads_the_same_whichever_version_each_rank_has() {
    let lab = Lab::default();
    let report = |versions: [usize; 4]| {
        lab.run("rm -rf rec; mkdir rec");
        for (rank, version) in (0..).zip(versions) {
            std::fs::write(lab.path(&format!("rec/0-r{rank}-0.lrk")), &in_both_versions(rank, 4, 600)[version - 1])
                .unwrap();
        }
        let mut report = Report::of(&lab, "rec");
        report.assert_complete();
        // Version 1 has no header to give these.
        for process in report.0["processes"].as_array_mut().unwrap() {
            assert!(process.as_object_mut().unwrap().remove("recorded_by").is_some());
        }
        report
    };
    let old = report([1; 4]);
    assert_eq!((old.sites().len(), list(&old.sites()[1]["per_process"]).len()), (600, 4));
    for versions in [[2; 4], [1, 2, 1, 2], [2, 1, 1, 1]] {
        assert!(report(versions).is_same_as(&old), "{versions:?}");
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
            if process.identity.executable.ends_with("every_kind")
                && process.identity.rank.is_some_and(|claim| claim.rank == rank)
            {
                std::fs::copy(directory.join(&process.name), lab.path("rec").join(&process.name)).unwrap();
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
            report.sites().into_iter().filter_map(of_site).collect::<std::collections::BTreeSet<_>>()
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
