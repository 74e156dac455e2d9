//! Recordings that are old, cut short, damaged or nonsense still open. None of this needs root.

use fastrand::Rng;
use leakrank::analysis::{Job, Settings};
use leakrank::recording::{Ending, Identity, MemorySample, Moment, Progress, Reading, Record, Recording, Totals};
use leakrank_tests::format_2::wire::{self, record::Body};
use leakrank_tests::format_2::{self, Block};
use leakrank_tests::synthetic::{Version, rank_file};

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

/// Cuts `whole` at each of its bytes. Returns the most sites that a cut file gave.
fn cut_everywhere(lab: &Lab, whole: &[u8]) -> usize {
    let mut most = 0;
    for length in 0..whole.len() {
        let Some(job) = open(lab, &whole[..length]) else { continue };
        assert!(
            job.warnings.iter().any(|warning| warning.contains("early") || warning.contains("lost its start"))
                && !job.complete
        );
        assert!(job.sites.len() >= most);
        most = job.sites.len();
    }
    most
}

#[test]
fn a_file_cut_at_any_byte_gives_what_it_holds_and_a_warning() {
    let lab = Lab::default();
    for version in Version::ALL {
        let whole = rank_file(version, 1, 1, 40, |number| format!("f{number}"));
        assert_eq!((cut_everywhere(&lab, &whole), open(&lab, &whole).unwrap().sites.len()), (21, 40), "{version:?}");
    }
}

#[test]
fn so_does_a_file_that_a_tracer_wrote() {
    let lab = Lab::default();
    for version in ["v1", "v2"] {
        let [path] = &files_in(&repository(&format!("tests/recordings/{version}/preload-time")))[..] else { panic!() };
        let whole = std::fs::read(path).unwrap();
        assert!(cut_everywhere(&lab, &whole) >= 10 && open(&lab, &whole).unwrap().complete, "{version}");
    }
}

#[test]
fn a_damaged_block_costs_only_itself() {
    let (lab, mut rng) = (Lab::default(), Rng::with_seed(1));
    for version in Version::ALL {
        let whole = rank_file(version, 0, 1, 1200, |number| format!("f{number}"));
        assert!(open(&lab, &whole).unwrap().complete);
        for _ in 0..200 {
            let mut bytes = whole.clone();
            bytes[rng.usize(..whole.len())] ^= rng.u8(1..);
            let job = open(&lab, &bytes).unwrap();
            assert!(!job.complete && job.warnings.iter().any(|warning| warning.contains("damaged")), "{version:?}");
            assert!(job.sites.len() >= 700, "{version:?}");
        }
    }
}

fn any_number(rng: &mut Rng) -> u64 {
    [0, 1, rng.u64(..300), rng.u64(..300), rng.u64(..1 << 47), rng.u64(..), u64::MAX][rng.usize(..7)]
}

fn assert_no_command_crashes(lab: &Lab, file: &[u8], case: &str) {
    std::fs::write(lab.path("one.lrk"), file).unwrap();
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
        let (status, text) = outcome(lab, &format!("timeout 20 leakrank {command} . >/dev/null"));
        assert!((0..=3).contains(&status), "{case}, {command}: {status} {text}");
    }
}

/// Checksums stop random bytes early, so this makes sound blocks of records that make no sense.
#[test]
fn nonsense_records_crash_no_command() {
    let lab = Lab::default();
    for seed in 0..25 {
        let mut rng = Rng::with_seed(seed);
        let mut any = || any_number(&mut rng);
        let mut records = Vec::new();
        records.push(Record::Identity(Box::new(Identity {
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
            records.push(match any() % 16 {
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
        let blocks = [records];
        for version in Version::ALL {
            assert_no_command_crashes(&lab, &version.encode(&blocks), &format!("seed {seed}, {version:?}"));
        }
    }
}

/// What only version 2 can get wrong: its header, its tree, and columns of unequal length.
#[test]
fn nonsense_tables_crash_no_command() {
    let lab = Lab::default();
    let sound = format_2::unpack(&rank_file(Version::Two, 0, 1, 60, |number| format!("f{number}")));
    for seed in 0..25 {
        let rng = &mut Rng::with_seed(seed);
        let mut block = Block::default();
        block.push(Body::Header(wire::Header {
            tick_micros: any_number(rng) as u32,
            exact_steps: any_number(rng) as u32,
            max_depth: any_number(rng) as u32,
            ..Default::default()
        }));
        for _ in 0..5 {
            let (frame, caller_distance) = (column(rng), column(rng));
            block.push(Body::Nodes(wire::Nodes { frame, caller_distance, first: any_number(rng) as u32 }));
            block.push(Body::Sites(wire::Sites {
                site_step: column(rng),
                node_step: column(rng),
                kind: column(rng).into_iter().map(|kind: i32| kind % 12).collect(),
                allocator: column(rng),
                end: column(rng),
                tick: column(rng),
                iteration: column(rng),
                id: column(rng),
                allocator_names: vec!["malloc".to_owned()],
            }));
            block.push(Body::Readings(readings(rng)));
            let live = rng.bool().then(|| readings(rng));
            let (peak_bytes, allocations, ended) = (column(rng), column(rng), column(rng));
            block.push(Body::Totals(wire::Totals { live, peak_bytes, allocations, ended, ..Default::default() }));
        }
        assert_no_command_crashes(&lab, &format_2::pack(&[&sound[..], &[block]].concat()), &format!("seed {seed}"));
    }

    fn column<T: TryFrom<i128> + Default>(rng: &mut Rng) -> Vec<T> {
        let rows = rng.usize(..40);
        let mut any = || i128::from(any_number(rng)) * [1, 1, 1, -1][rng.usize(..4)];
        (0..rows).map(|_| T::try_from(any()).unwrap_or_default()).collect()
    }

    fn readings(rng: &mut Rng) -> wire::Readings {
        let [tick, iteration, bytes, blocks, floor] = [(); 5].map(|()| column(rng));
        wire::Readings { site_step: column(rng), tick, iteration, bytes, blocks, floor }
    }
}

#[test]
fn a_file_that_lacks_a_whole_block_or_has_one_twice_or_out_of_order_is_incomplete() {
    let lab = lab!();
    lab.build("shapes");
    lab.run("leakrank run -q -o rec --iteration step -- env ./shapes 200 4000");
    let whole = std::fs::read(&files_in(&lab.path("rec"))[0]).unwrap();
    let (header, mut rest) = whole.split_at(16);
    let mut blocks = Vec::new();
    while !rest.is_empty() {
        let packed = u32::from_le_bytes(rest[12..16].try_into().unwrap());
        blocks.push(rest.split_off(..20 + packed as usize).unwrap());
    }
    let is_complete = |blocks: &[&[u8]]| open(&lab, &[header, &blocks.concat()].concat()).unwrap().complete;
    assert!(blocks.len() > 5 && is_complete(&blocks));
    for index in 0..blocks.len() {
        let (before, block, after) = (&blocks[..index], &blocks[index..=index], &blocks[index + 1..]);
        assert!(!is_complete(&[before, after].concat()), "without block {index}");
        assert!(!is_complete(&[before, block, block, after].concat()), "with block {index} twice");
        assert!(after.is_empty() || !is_complete(&[before, after, block].concat()), "with block {index} last");
    }
}

#[test]
fn no_command_writes_over_a_recording() {
    let lab = lab!();
    lab.build("shapes");
    lab.run("leakrank run -q -o rec -- ./shapes 20; cp -r rec copy; ln -s rec/*.lrk soft; ln rec/*.lrk hard");
    for command in ["report rec -o", "flamegraph rec -o", "export rec --format csv -o", "check rec --gen-suppressions"]
    {
        for output in ["rec/*.lrk", "soft", "hard", "rec/new.lrk", "rec/symbols.lrn"] {
            expect(&lab, &format!("leakrank {command} {output}"), 2, &["a file of a recording"]);
        }
    }
    lab.run("diff -r rec copy && leakrank report rec -o rec/report.txt");
}
