//! Recordings that are old, cut short, damaged or nonsense still open. None of this needs root.

use fastrand::Rng;
use leakrank::analysis::{Job, Settings};
use leakrank::model::{Moment, Reading, Totals};
use leakrank::recording::Recording;
use leakrank_tests::format_2::wire::{self, record::Body};
use leakrank_tests::format_2::{self, Block, Draft, columns_of};
use leakrank_tests::synthetic::rank_file;

use crate::kept::in_both_versions;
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

/// Cuts `whole` at each of these lengths. Returns the most sites that a cut file gave.
fn cut_at(lab: &Lab, whole: &[u8], lengths: impl Iterator<Item = usize>) -> usize {
    let mut most = 0;
    for length in lengths {
        let Some(job) = open(lab, &whole[..length]) else { continue };
        assert!(
            job.warnings().iter().any(|warning| warning.contains("early") || warning.contains("lost its start"))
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
    for (version, whole) in (1..).zip(in_both_versions(1, 1, 40)) {
        assert_eq!(
            (cut_at(&lab, &whole, 0..whole.len()), open(&lab, &whole).unwrap().sites.len()),
            (21, 40),
            "{version:?}"
        );
    }
}

#[test]
fn so_does_a_file_that_a_tracer_wrote() {
    let lab = Lab::default();
    for version in ["v1", "v2"] {
        let [path] = &files_in(&repository(&format!("tests/recordings/{version}/preload-time")))[..] else { panic!() };
        let whole = std::fs::read(path).unwrap();
        // All cuts within a block's packed bytes lose the same, so a few stand for those.
        let is_near_a_header = |length: usize| {
            whole[length.saturating_sub(24)..(length + 4).min(whole.len())].windows(3).any(|bytes| bytes == b"\xf5lr")
        };
        let lengths =
            (0..whole.len()).filter(|&length| length % 64 == 0 || length + 4 > whole.len() || is_near_a_header(length));
        assert!(cut_at(&lab, &whole, lengths) >= 10 && open(&lab, &whole).unwrap().complete, "{version}");
    }
}

#[test]
fn a_damaged_block_costs_only_itself() {
    let (lab, mut rng) = (Lab::default(), Rng::with_seed(1));
    for (version, whole) in (1..).zip(in_both_versions(0, 1, 1200)) {
        assert!(open(&lab, &whole).unwrap().complete);
        for _ in 0..200 {
            let mut bytes = whole.clone();
            bytes[rng.usize(..whole.len())] ^= rng.u8(1..);
            let job = open(&lab, &bytes).unwrap();
            assert!(!job.complete && job.warnings().iter().any(|warning| warning.contains("damaged")), "{version:?}");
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
        let (started, sample_bytes, host_memory) = (any(), any() % 2 * any(), any());
        let mut file = Draft::of(wire::Identity { pid: 1, started, sample_bytes, host_memory, ..Default::default() });
        for _ in 0..600 {
            let (site, at) =
                (any() as u32 % 8, if any() % 2 == seed % 2 { Moment::Tick(any()) } else { Moment::Iteration(any()) });
            let (live, (tick, iteration)) = (Reading { at, bytes: any(), blocks: any(), floor: any() }, columns_of(at));
            match any() % 16 {
                2 => file.add_site(site, any(), &vec![0; any() as usize % 3], at),
                3 | 15 => {
                    let [peak_bytes, allocations, allocated_bytes, smallest] = [(); 4].map(|()| any());
                    file.add_totals(
                        site,
                        Totals { live, peak_bytes, allocations, allocated_bytes, smallest, ..Totals::default() },
                    );
                }
                4 => file.push(Body::Progress(wire::Progress {
                    ticks: any(),
                    iterations: any() * (seed % 2),
                    first_iteration_tick: any(),
                    peak_heap: any(),
                    ..Default::default()
                })),
                5 => {
                    let ([uptime, heap, rss, pss], regions) = ([(); 4].map(|()| any()), Some(Default::default()));
                    file.push(Body::Memory(wire::Memory {
                        uptime,
                        tick,
                        iteration,
                        heap,
                        rss,
                        pss,
                        regions,
                        ..Default::default()
                    }));
                }
                6 => file.push(Body::FailedRequests(wire::FailedRequests { site, size: any(), count: any() })),
                7 => file.push(Body::LargerRequests(wire::LargerRequests {
                    site_step: vec![site.into()],
                    size: vec![any()],
                })),
                _ => file.add_reading(site, live),
            }
        }
        assert_no_command_crashes(&lab, &file.finish(wire::end::How::Signal(any() as i32)), &format!("seed {seed}"));
    }
}

#[test]
fn nonsense_in_the_sound_blocks_of_a_real_file_crashes_no_command() {
    let lab = Lab::default();
    for (version, seed) in ["v1", "v2"].into_iter().flat_map(|version| (0..15).map(move |seed| (version, seed))) {
        let rng = &mut Rng::with_seed(seed);
        let whole =
            std::fs::read(&files_in(&repository(&format!("tests/recordings/{version}/preload-time")))[0]).unwrap();
        let changed = format_2::with_changed_blocks(&whole, |block| {
            (0..block.len().div_ceil(2000)).for_each(|_| block[rng.usize(..block.len())] = rng.u8(..));
        });
        assert_no_command_crashes(&lab, &changed, &format!("seed {seed}, {version}"));
    }
}

/// What only version 2 can get wrong: its header, its tree, and columns of unequal length.
#[test]
fn nonsense_tables_crash_no_command() {
    let lab = Lab::default();
    let sound = format_2::unpack(&rank_file(0, 1, 60, |number| format!("f{number}")));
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
