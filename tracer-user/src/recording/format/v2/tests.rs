//! What the writer is given is what the reader gives back.

use std::sync::LazyLock;

use super::{CodeSource, Writer};
use crate::model::*;
use crate::recording::{NewSite, Update, format};

/// Module 1 has names, module 2 is stripped, and there is no other.
struct Code;

impl CodeSource for Code {
    fn module(&self, number: u32) -> Option<Module> {
        let facts = Some(ModuleFacts { has_versioned_soname: true, has_mpi: false, is_in_environment: true });
        let module =
            |path: &str, build_id| Module { path: path.to_owned(), build_id, build_hash: number.into(), facts };
        match number {
            1 => Some(module("/work/app", Some(vec![0xab, 0x01]))),
            2 => Some(module("/lib/libstripped.so", None)),
            _ => None,
        }
    }

    fn symbols(&self, address: Address) -> &[Symbol] {
        static SYMBOLS: LazyLock<[Symbol; 2]> =
            LazyLock::new(|| ["inner", "outer"].map(|name| Symbol { name: name.into(), file: "a.c".into(), line: 7 }));
        if address.module == 1 { &*SYMBOLS } else { &[] }
    }
}

fn header() -> Header {
    let clock = Clock { tick_micros: 10_000, exact_steps: 64 };
    let (writer, architecture) = (Some("9.1.0".to_owned()), "aarch64".to_owned());
    Header {
        writer,
        architecture,
        clock,
        max_depth: 40,
        tracer: Tracer(u64::MAX),
        parent_pid: Some(6),
        unix_millis: Some(7),
    }
}

fn writer() -> Writer {
    let mut writer = Writer::default();
    writer.begin(header(), Identity { pid: 7, ..Identity::default() });
    writer
}

fn site(number: u32, allocator: &'static str, frames: &[(u32, u32)]) -> NewSite {
    let own_frames = frames.iter().map(|&(module, offset)| Address { module, offset }).collect();
    NewSite {
        number,
        kind: Kind::Heap,
        allocator,
        own_frames,
        shared_frames: 0,
        has_python: false,
        end: StackEnd::Complete,
        born: Moment::Tick(3),
    }
}

fn read(writer: &mut Writer) -> Process {
    format::read("one.lrk", writer.bytes(), &AddedNames::new())
}

fn names(stack: &Stack) -> Vec<String> {
    stack.frames().map(|frame| frame.name().into_owned()).collect()
}

#[test]
fn every_field_comes_back() {
    let identity = Identity {
        job: 1,
        host: "n2".to_owned(),
        pid: 3,
        started: 4,
        executable: "/work/app".to_owned(),
        rank: Some(RankClaim { launcher: "PMI".to_owned(), rank: 5, size: Some(0), world: 6 }),
        is_launcher: false,
        attached: true,
        engine: Engine::Preload,
        iteration_function: Some("step".to_owned()),
        sample: 7,
        probe_nanos: 8,
        tracked: vec![Track::Mmap],
        host_memory: 9,
    };
    let reading = Reading { at: Moment::Tick(10), bytes: 11, blocks: 12, floor: 13 };
    let live = Reading { at: Moment::Iteration(14), bytes: 15, blocks: 16, floor: 17 };
    let totals = Totals {
        live,
        peak_bytes: 18,
        at_heap_peak: 19,
        allocations: 20,
        allocated_bytes: 21,
        smallest: 22,
        ended: 23,
        last_allocation: 53,
    };
    let progress = Progress {
        ticks: 24,
        iterations: 25,
        first_iteration_tick: 26,
        peak_heap: 27,
        peak_rss: 28,
        lost: [29, 30, 31, 32],
        in_mpi: true,
        finalized: false,
    };
    let sample = MemorySample {
        uptime: 33,
        at: Moment::Iteration(34),
        heap: 35,
        rss: 36,
        pss: 37,
        uss: 38,
        swap: 39,
        huge: 40,
        regions: Some(Regions { arenas: 41, anonymous: 42, shared: 43, files: 44, stacks: 45, large_blocks: 46 }),
        cgroup: Some(Cgroup { usage: 47, limit: Some(0), oom_kills: 48 }),
        cpu: Some(CpuTime { user_millis: 7, system_millis: 9 }),
    };
    let shared = vec![SharedMapping { name: "/dev/shm/a".to_owned(), rss: 49, pss: 50 }];
    let note = Note { topic: Topic::Iteration, text: "a word".to_owned() };

    let beats = [Beat { tick: 54, allocations: 55 }, Beat { tick: 56, allocations: 1 << 40 }];
    let timed = Reading { at: Moment::Tick(57), ..reading };

    for ending in [Ending::Exited(0), Ending::Killed(9), Ending::Gone, Ending::Left] {
        let mut writer = Writer::default();
        writer.begin(header(), identity.clone());
        writer.add_site(&NewSite { kind: Kind::MpiWin, end: StackEnd::TooDeep, ..site(0, "make", &[(1, 5)]) }, &Code);
        for update in [
            Update::Reading { site: 0, reading },
            Update::Totals { site: 0, totals },
            Update::Beat { site: 0, beat: beats[0] },
            Update::Beat { site: 0, beat: beats[1] },
            Update::Idle(58..59),
            Update::Idle(58..60),
            Update::TimedReading { site: 0, reading: timed },
            Update::LargerRequest { site: 0, size: 51 },
            Update::FailedRequests { site: 0, size: u64::MAX, count: 52 },
            Update::Progress(progress),
            Update::Memory(Box::new(sample)),
            Update::SharedMappings(shared.clone()),
            Update::Note(note.clone()),
            Update::End(ending),
        ] {
            writer.update(update);
        }
        let file = read(&mut writer);
        assert_eq!((&file.rhythm.beats[&0][..], &file.rhythm.timed[..]), (&beats[..], &[(0, timed)][..]));
        assert_eq!((file.rhythm.idle.last(), file.rhythm.idle.len()), (Some(&(58..60)), 1));
        let modules: Vec<_> = file.modules.iter().map(|code| &code.module).collect();
        assert_eq!((&file.header, modules), (&header(), vec![&Code.module(1).unwrap()]));
        let site = file.sites.get(0);
        assert_eq!(
            (site.stack.kind, site.stack.end, site.stack.allocator().name()),
            (Kind::MpiWin, StackEnd::TooDeep, "make")
        );
        assert_eq!((site.born, site.totals, site.sizes()), (Moment::Tick(3), totals, &[51][..]));
        assert!(site.readings().eq([reading, live]));
        assert_eq!(file.sites.failures, [FailedRequests { site: 0, size: u64::MAX, count: 52 }]);
        assert_eq!(
            format!(
                "{:#?}",
                (&file.name, &file.identity, file.progress, file.ending, &file.memory, &file.shared, &file.notes)
            ),
            format!("{:#?}", ("one.lrk", &identity, progress, Some(ending), [sample], &shared, [&note]))
        );
    }
}

#[test]
fn stacks_that_share_frames_come_back_whole_and_apart() {
    let mut writer = writer();
    let stacks: [&[(u32, u32)]; 5] = [&[(2, 1), (1, 9)], &[(2, 2), (2, 1), (1, 9)], &[(1, 9)], &[(2, 1), (77, 4)], &[]];
    (0..).zip(stacks).for_each(|(number, frames)| writer.add_site(&site(number, "malloc", frames), &Code));
    writer.add_site(&site(5, "calloc", stacks[0]), &Code);
    let file = read(&mut writer);
    let expected: [&[&str]; 6] = [
        &["libstripped.so+0x1", "inner", "outer"],
        &["libstripped.so+0x2", "libstripped.so+0x1", "inner", "outer"],
        &["inner", "outer"],
        &["libstripped.so+0x1", "[unknown]+0x4"],
        &[],
        &["libstripped.so+0x1", "inner", "outer"],
    ];
    assert_eq!(file.sites.iter().map(|site| names(site.stack)).collect::<Vec<_>>(), expected);
    let ids: std::collections::BTreeSet<u64> = file.sites.iter().map(|site| site.stack.id).collect();
    assert_eq!((ids.len(), file.sites.get(5).stack.allocator().name()), (6, "calloc"));
}

#[test]
fn rows_in_any_order_and_over_many_blocks_reach_their_sites() {
    const SITES: u32 = 3000;
    let mut writer = writer();
    (0..SITES).for_each(|number| writer.add_site(&site(number, "malloc", &[(2, number), (2, number / 7)]), &Code));
    for round in 1..=3 {
        for site in (0..SITES).map(|index| index * 1013 % SITES) {
            let reading = Reading { at: Moment::Iteration(round), bytes: u64::from(site) * round, blocks: 0, floor: 0 };
            writer.update(Update::Reading { site, reading });
            writer.update(Update::Totals { site, totals: Totals { allocations: round, ..Totals::default() } });
        }
    }
    let file = read(&mut writer);
    assert_eq!(file.sites.len(), SITES as usize);
    for (number, site) in (0..).zip(file.sites.iter()) {
        assert!(site.stack.frames().map(|frame| u64::from(frame.offset)).eq([number, number / 7]));
        assert!(site.readings().map(|reading| reading.bytes).eq([number, 2 * number, 3 * number]));
        assert_eq!(site.totals.allocations, 3);
    }
}

#[test]
fn only_the_last_program_is_read() {
    let mut writer = writer();
    writer.add_site(&site(0, "malloc", &[(1, 1)]), &Code);
    writer.add_site(&site(1, "malloc", &[(2, 1)]), &Code);
    writer.begin(header(), Identity { pid: 7, executable: "/bin/next".to_owned(), ..Identity::default() });
    writer.add_site(&site(0, "malloc", &[(2, 1)]), &Code);
    let file = read(&mut writer);
    assert_eq!((file.identity.program(), file.sites.len()), ("next", 1));
    assert_eq!(names(file.sites.get(0).stack), ["libstripped.so+0x1"]);
}

#[test]
fn sites_after_a_discarded_backlog_have_whole_stacks() {
    let mut writer = writer();
    let mut file = std::mem::take(writer.bytes());
    writer.add_site(&site(0, "malloc", &[(2, 1), (1, 9)]), &Code);
    writer.discard();
    writer.add_site(&site(1, "malloc", &[(2, 2), (1, 9)]), &Code);
    file.append(writer.bytes());
    let file = format::read("one.lrk", &file, &AddedNames::new());
    assert_eq!(names(file.sites.get(0).stack), ["libstripped.so+0x2", "inner", "outer"]);
}

#[test]
fn a_stack_whose_outer_nodes_are_lost_keeps_the_inner_ones_and_is_marked() {
    let mut writer = writer();
    let mut file = std::mem::take(writer.bytes());
    writer.add_site(&site(0, "malloc", &[(1, 9)]), &Code);
    writer.add_site(&site(1, "malloc", &[(1, 8)]), &Code);
    file.extend(std::mem::take(writer.bytes()).iter().map(|byte| !byte));
    writer.add_site(&site(2, "malloc", &[(2, 1), (1, 9)]), &Code);
    writer.add_site(&site(3, "malloc", &[(2, 1), (1, 8)]), &Code);
    file.append(writer.bytes());
    let file = format::read("one.lrk", &file, &AddedNames::new());
    let [first, second] = [0, 1].map(|index| file.sites.get(index).stack);
    assert_eq!(names(first), ["libstripped.so+0x1", "[unknown]+0x0"]);
    assert!(first.end == StackEnd::Broken && first.id != second.id && file.notes[0].topic == Topic::Gap);
}

#[test]
fn shorter_ticks_become_hundredths_and_keep_their_lowest_floor() {
    let mut writer = Writer::default();
    writer.begin(Header { clock: Clock { tick_micros: 1000, exact_steps: 64 }, ..header() }, Identity::default());
    for (tick, bytes, floor) in [(3, 50, 5), (9, 70, 50), (11, 80, 70)] {
        writer
            .update(Update::Reading { site: 0, reading: Reading { at: Moment::Tick(tick), bytes, blocks: 1, floor } });
    }
    writer.update(Update::Progress(Progress { ticks: 2500, ..Progress::default() }));
    let file = read(&mut writer);
    let readings: Vec<_> = file.sites.get(0).readings().map(|each| (each.at, each.bytes, each.floor)).collect();
    assert_eq!((readings, file.progress.ticks), (vec![(Moment::Tick(1), 70, 5), (Moment::Tick(2), 80, 70)], 250));
}
