//! Recordings that are old, cut short, damaged or nonsense still open. None of this needs root.

use fastrand::Rng;
use leakrank::analysis::{Job, Settings};
use leakrank::recording::{
    Encoder, Ending, Identity, MemorySample, Moment, Progress, Reading, Record, Recording, Totals,
};
use leakrank_tests::synthetic::rank_file;

use crate::support::*;

fn open(lab: &Lab, bytes: &[u8]) -> Option<Job> {
    std::fs::write(lab.path("one.lrk"), bytes).unwrap();
    Some(Job::of(&Recording::open(&lab.path("")).ok()?, &Settings::default(), |_| {}))
}

#[test]
fn format_version_1_opens_whole() {
    let lab = Lab::default();
    let path = repository("tests/recordings/v1");
    let report = Report::of(&lab, path.to_str().unwrap());
    report.assert_complete();
    assert_eq!((report.live("steady"), report.leaks_of("").len()), ((12_000, 300), 8));
    assert_eq!(report.site("steady")["stack"][0]["file"], "shapes.c");
    lab.run(&format!("leakrank check {0} --baseline {0}.baseline --allow-undecided", path.display()));
}

#[test]
fn a_file_cut_at_any_byte_gives_what_it_holds_and_a_warning() {
    let (lab, whole) = (Lab::default(), rank_file(1, 1, 40, |number| format!("f{number}")));
    let mut most = 0;
    for length in 0..whole.len() {
        let Some(job) = open(&lab, &whole[..length]) else { continue };
        assert!(
            job.warnings.iter().any(|warning| warning.contains("early") || warning.contains("lost its start"))
                && !job.complete
        );
        assert!(job.sites.len() >= most);
        most = job.sites.len();
    }
    assert_eq!((most, open(&lab, &whole).unwrap().sites.len()), (21, 40));
}

#[test]
fn a_damaged_block_costs_only_itself() {
    let (lab, whole, mut rng) =
        (Lab::default(), rank_file(0, 1, 1200, |number| format!("f{number}")), Rng::with_seed(1));
    assert!(open(&lab, &whole).unwrap().complete);
    for _ in 0..200 {
        let mut bytes = whole.clone();
        bytes[rng.usize(..whole.len())] ^= rng.u8(1..);
        let job = open(&lab, &bytes).unwrap();
        assert!(
            !job.complete && job.warnings.iter().any(|warning| warning.contains("damaged")) && job.sites.len() >= 700
        );
    }
}

/// Checksums stop random bytes early, so this makes sound blocks of records that make no sense.
#[test]
fn nonsense_records_crash_no_command() {
    let lab = Lab::default();
    for seed in 0..25 {
        let mut rng = Rng::with_seed(seed);
        let mut any =
            || [0, 1, rng.u64(..300), rng.u64(..300), rng.u64(..1 << 47), rng.u64(..), u64::MAX][rng.usize(..7)];
        let mut file = Encoder::default();
        file.push(&Record::Identity(Box::new(Identity {
            pid: 1,
            started: any(),
            sample: any() % 2 * any(),
            host_memory: any(),
            ..Identity::default()
        })));
        for _ in 0..600 {
            let (site, at) =
                (any() as u32 % 8, if any() % 2 == seed % 2 { Moment::Tick(any()) } else { Moment::Iteration(any()) });
            let reading = Reading { at, bytes: any(), blocks: any(), floor: any() };
            file.push(&match any() % 16 {
                2 => Record::Site {
                    number: site,
                    id: any(),
                    kind: Default::default(),
                    allocator: "".into(),
                    frames: vec![0; any() as usize % 3],
                    end: Default::default(),
                    born: at,
                },
                3 | 15 => Record::Totals {
                    site,
                    totals: Totals {
                        live: reading,
                        peak_bytes: any(),
                        allocations: any(),
                        allocated_bytes: any(),
                        smallest: any(),
                        ..Totals::default()
                    },
                },
                4 => Record::Progress(Progress {
                    ticks: any(),
                    iterations: any() * (seed % 2),
                    first_iteration_tick: any(),
                    peak_heap: any(),
                    ..Progress::default()
                }),
                5 => Record::Memory(Box::new(MemorySample {
                    uptime: any(),
                    at,
                    heap: any(),
                    rss: any(),
                    pss: any(),
                    regions: Some(Default::default()),
                    ..MemorySample::default()
                })),
                6 => Record::Failed { site, size: any(), count: any() },
                7 => Record::Grew { site, size: any() },
                8 => Record::End(Ending::Killed(any() as i32)),
                _ => Record::Reading { site, reading },
            });
        }
        std::fs::write(lab.path("one.lrk"), file.bytes()).unwrap();
        for command in [
            "report --all",
            "report --format json",
            "report --format html",
            "report --by-iteration ..",
            "ranks",
            "check",
            "flamegraph -o f.svg",
            "export --format csv",
        ] {
            let (status, text) = outcome(&lab, &format!("timeout 20 leakrank {command} . >/dev/null"));
            assert!((0..=3).contains(&status), "seed {seed}, {command}: {status} {text}");
        }
    }
}
