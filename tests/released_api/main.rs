//! A program written against the first release. It must go on compiling and passing as it stands, so it is only ever
//! added to.
//!
//! It holds what a user may rely on beyond the names: matches with no wildcard, structs built field by field, casts
//! of variants to numbers, and traits.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use leakrank::analysis::{
    Detail, Entry, Failure, Job, Judgement, Measure, Member, Origin, Owner, Role, Series, Settings, Shape, Site,
    Verdict, Window, judge,
};
use leakrank::recording::{
    Cgroup, Encoder, Ending, Engine, Error, Frame, History, Identity, Kind, MemorySample, Moment, Note, Process,
    Progress, RankClaim, Reading, Record, Recording, Regions, SharedMapping, Stack, StackEnd, Symbol, Topic, Totals,
};

fn kept(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("recordings").join(name)
}

/// Lists an enum's variants, and fails to compile if it has any other.
macro_rules! exactly {
    ($name:ident: $($variant:ident)*) => {{
        let _exhaustive = |value: $name| match value { $($name::$variant => ()),* };
        [$($name::$variant),*]
    }};
}

#[test]
fn closed_enums_keep_their_variants_and_their_order() {
    let kinds = exactly!(Kind: Heap Mmap Thread MpiRequest MpiComm MpiGroup MpiDatatype MpiWin MpiFile MpiInfo MpiOp);
    assert!(kinds.is_sorted() && kinds.iter().map(|&kind| kind as usize).eq(0..11));
    assert_eq!(HashSet::from(kinds).into_iter().filter(|kind| kind.has_size()).count(), 2);
    assert_eq!(Kind::MpiComm.words(), ("mpi-comm", "communicators"));
    assert_eq!(exactly!(Engine: Ebpf Preload).map(|each| each as u8), [0, 1]);
    assert_eq!(exactly!(StackEnd: Complete TooDeep Broken).map(|each| each as u8), [0, 1, 2]);
    assert_eq!(exactly!(Topic: Advice Iteration Gap).map(|each| each as u8), [0, 1, 2]);
    assert!(exactly!(Role: Master Worker Other).is_sorted());
    let verdicts = exactly!(Verdict: Transient Pool Undecided Leak);
    assert!(verdicts.is_sorted());
    assert_eq!(verdicts.map(Verdict::name), ["transient", "pool", "undecided", "leak"]);
    assert_eq!(
        exactly!(Owner: Application Mpi Library Runtime).map(Owner::name),
        ["application", "mpi", "library", "runtime"]
    );
    let json = serde_json::json!([Kind::MpiWin, Engine::Preload, Role::Worker, Verdict::Leak, Owner::Mpi]);
    assert_eq!(json, serde_json::json!(["mpi-win", "preload", "worker", "leak", "mpi"]));
    assert_eq!(serde_json::from_str::<StackEnd>("\"too-deep\"").unwrap(), StackEnd::TooDeep);
}

/// Compiles only while no record, moment or ending has been added, and none has gained a field.
fn is_about_a_site(record: &Record<'_>) -> bool {
    match record {
        Record::Site { number: _, id: _, kind: _, allocator: _, frames: _, end: _, born: Moment::Tick(_) }
        | Record::Site { born: Moment::Iteration(_), .. }
        | Record::Reading { site: _, reading: _ }
        | Record::Totals { site: _, totals: _ }
        | Record::Grew { site: _, size: _ }
        | Record::Failed { site: _, size: _, count: _ } => true,
        Record::Identity(_)
        | Record::Module { number: _, path: _ }
        | Record::Frame { number: _, module: _, offset: _, symbols: _ }
        | Record::Progress(_)
        | Record::Memory(_)
        | Record::Shared(_)
        | Record::Note(_)
        | Record::End(Ending::Exited(_) | Ending::Killed(_) | Ending::Gone | Ending::Left) => false,
    }
}

fn identity() -> Identity {
    Identity {
        job: 1,
        host: "n1".to_owned(),
        pid: 7,
        started: 1000,
        executable: "/work/app".to_owned(),
        rank: Some(RankClaim { launcher: "PMI".to_owned(), rank: 0, size: Some(1), world: 0 }),
        is_launcher: false,
        attached: false,
        engine: Engine::Preload,
        iteration_function: Some("step".to_owned()),
        sample: 0,
        probe_nanos: 0,
        tracked: Vec::new(),
        host_memory: 1 << 30,
    }
}

fn progress() -> Progress {
    Progress {
        ticks: 200,
        iterations: 100,
        first_iteration_tick: 0,
        peak_heap: 4800,
        peak_rss: 1 << 20,
        lost: [0, 2, 0, 0],
        in_mpi: true,
        finalized: true,
    }
}

/// A site that leaks 48 bytes in each iteration.
fn history() -> History {
    let reading = |at: u64| Reading { at: Moment::Iteration(at + 1), bytes: 48 * at, blocks: at, floor: 48 * (at - 1) };
    let frame = Frame {
        function: Some("step".into()),
        symbol: Some("step".into()),
        path: Some("src/app.c".into()),
        line: Some(9),
        module_path: "/work/app".into(),
        offset: 0x40,
        inlined: false,
    };
    let frames = vec![Arc::new(frame)];
    let stack = Stack { id: 5, kind: Kind::Heap, allocator: "malloc".to_owned(), frames, end: StackEnd::Complete };
    History {
        stack: Arc::new(stack),
        born: Moment::Iteration(1),
        totals: Totals {
            live: reading(100),
            peak_bytes: 4800,
            at_heap_peak: 4800,
            allocations: 100,
            allocated_bytes: 4800,
            smallest: 48,
            ended: 0,
        },
        readings: (1..=100).map(reading).collect(),
        sizes: vec![48],
        failures: vec![(1 << 40, 3)],
    }
}

fn process() -> Process {
    let regions = Regions { arenas: 1, anonymous: 2, shared: 3, files: 4, stacks: 5, large_blocks: 0 };
    let sample = MemorySample {
        uptime: 1500,
        at: Moment::Iteration(50),
        heap: 2400,
        rss: 1 << 20,
        pss: 1 << 19,
        uss: 1 << 18,
        swap: 0,
        huge: 0,
        regions: Some(regions),
        cgroup: Some(Cgroup { usage: 1 << 20, limit: None, oom_kills: 0 }),
    };
    Process {
        file: "one.lrk".to_owned(),
        identity: identity(),
        progress: progress(),
        ending: Some(Ending::Exited(0)),
        sites: vec![history()],
        memory: vec![sample],
        shared: vec![SharedMapping { name: "/dev/shm/a".to_owned(), rss: 3, pss: 1 }],
        notes: vec![Note { topic: Topic::Advice, text: "a word".to_owned() }],
    }
}

fn assert_judged(job: &Job) {
    let ([member], [site], [failure]): (&[Member; 1], &[Site; 1], &[Failure; 1]) = (
        job.processes[..].try_into().unwrap(),
        job.sites[..].try_into().unwrap(),
        job.failures[..].try_into().unwrap(),
    );
    let Window { is_time, start, end } = member.window;
    assert_eq!((is_time, start, end, member.window.is_short()), (false, 1, 100, false));
    assert_eq!((member.rank, member.role, member.ending), (Some(0), Role::Master, Some(Ending::Exited(0))));
    assert_eq!((member.allocations, member.live_heap, member.truncated_stacks), (100, 4800, 0));
    assert_eq!((member.lost_events(), member.pace(), member.shown_rate(2.0)), (2, 50.0, 2.0));
    assert_eq!((member.label(), member.identity.program(), member.progress), ("rank 0".to_owned(), "app", progress()));

    let entry: &Entry = site.worst();
    let detail: &Detail = entry.detail();
    let Origin { owner, caller, mpi_call, user } = site.origin;
    assert_eq!((owner, caller, mpi_call, user), (Owner::Application, 0, None, Some(0)));
    assert_eq!((site.verdict, entry.verdict(), entry.shape), (Verdict::Leak, Verdict::Leak, Shape::Steady));
    assert_eq!((entry.live_bytes, entry.live_blocks, entry.peak_bytes, entry.at_heap_peak), (4800, 100, 4800, 4800));
    assert_eq!((entry.process, entry.allocations, site.total(|entry| entry.allocated_bytes)), (0, 100, 4800));
    assert_eq!((site.rate(entry), detail.byte_rate, detail.block_rate, detail.judgement.rate), (48.0, 48.0, 1.0, 48.0));
    assert_eq!((detail.is_counted, detail.growth, detail.ended), (false, 4752, 0));
    assert_eq!((detail.curve.len(), detail.sizes.len(), site.entries.len()), (64, 0, 1));
    assert_eq!((site.signature(), site.mpi_call(), &site.suppressed_by), (vec!["step".to_owned()], None, &None));
    let frame = site.user_frame().unwrap();
    assert_eq!((frame.module(), frame.file(), &*frame.name()), ("app", Some("app.c"), "step"));
    assert_eq!(site.caller(), Some(frame));
    assert_eq!((failure.process, failure.size, failure.count, failure.stack.id), (0, 1 << 40, 3, site.stack.id));
    assert_eq!(failure.origin.owner, Owner::Application);

    assert!(!job.complete && !job.is_empty() && !job.is_short());
    assert_eq!((job.main_processes().count(), &job.member(entry).file), (1, &"one.lrk".to_owned()));
    assert_eq!(job.describe([0]), "rank 0");
    assert!(job.reason(site).contains("48 B per iteration"));
    assert!(job.warnings[0].contains("--max-blocks") && job.warnings[1].contains("a word"), "{:?}", job.warnings);
}

#[test]
fn processes_built_in_memory_are_judged() {
    assert_judged(&Job::from_processes([process()], &Settings::default()));
    let mut settings = Settings::default();
    (settings.master, settings.warmup, settings.memory_limit) = (Some(3), Some(10.0), Some(1 << 30));
    let job = Job::from_processes([process()], &settings);
    assert_eq!((job.processes[0].role, job.processes[0].window.start), (Role::Worker, 11));
}

#[test]
fn what_the_encoder_writes_is_read_back() {
    let (process, history) = (process(), history());
    let symbols = vec![Symbol { name: "step".into(), file: "src/app.c".into(), line: 9 }];
    let (kind, end, born) = (Kind::Heap, StackEnd::Complete, history.born);
    let mut records = vec![
        Record::Identity(Box::new(identity())),
        Record::Module { number: 1, path: "/work/app".into() },
        Record::Frame { number: 0, module: 1, offset: 0x40, symbols },
        Record::Site { number: 0, id: 5, kind, allocator: "malloc".into(), frames: vec![0], end, born },
        Record::Totals { site: 0, totals: history.totals },
        Record::Grew { site: 0, size: 48 },
        Record::Failed { site: 0, size: 1 << 40, count: 3 },
        Record::Progress(progress()),
        Record::Memory(Box::new(process.memory[0])),
        Record::Shared(process.shared.clone()),
        Record::Note(process.notes[0].clone()),
    ];
    records.extend(history.readings.iter().map(|&reading| Record::Reading { site: 0, reading }));
    records.push(Record::End(Ending::Exited(0)));
    assert_eq!(records.iter().filter(|record| is_about_a_site(record)).count(), 104);

    let (mut encoder, directory) = (Encoder::default(), tempfile::tempdir().unwrap());
    records.iter().for_each(|record| encoder.push(record));
    let bytes: &mut Vec<u8> = encoder.bytes();
    std::fs::write(directory.path().join("one.lrk"), bytes).unwrap();
    let (recording, mut read) = (Recording::open(directory.path()).unwrap(), Vec::new());
    recording.read(|process| read.push(process));
    assert_eq!(format!("{read:?}"), format!("{:?}", [process]));
    let mut told = Vec::new();
    assert_judged(&Job::of(&recording, &Settings::default(), |done| told.push(done)));
    assert_eq!((told, recording.file_count()), (vec![1], 1));
}

#[test]
fn a_series_is_judged_by_itself() {
    let window = Window { is_time: false, start: 1, end: 100 };
    let series = window.series(&history(), |reading| reading.blocks);
    assert_eq!((series.start, series.end, series.length(), window.position(Moment::Tick(5))), (1, 100, 99, 0));
    assert_eq!((series.at(11), series.rise(11, 21), series.sketch(2)), (10.0, 10.0, vec![0.0, 99.0]));
    let measure = Measure { is_time: false, quantum: 0.0 };
    let Judgement { shape, span, since, rate, steps, figures, needs } =
        judge(&Series::sum(1, 100, [&series, &series]), measure);
    assert_eq!((shape.verdict(), span, since, rate, steps), (Verdict::Leak, (2, 100), 1, 2.0, 99));
    assert_eq!((figures, needs, measure.min_length()), ((0.0, 0.0), 0, 9));
    let settled = judge(&Series::new(1, 100, [(2, 5.0), (3, 8.0)]), measure);
    assert_eq!((settled.shape, settled.figures), (Shape::Settled, (8.0, 0.0)));
}

#[test]
fn a_kept_recording_is_read_on_any_thread() {
    let recording = Recording::open(&kept("v1/mpi-tracked")).unwrap();
    let job = std::thread::spawn(move || Job::of(&recording, &Settings::default(), |_| {})).join().unwrap();
    let leaks = job.sites.iter().filter(|site| site.verdict == Verdict::Leak);
    assert_eq!(leaks.map(|site| site.stack.kind).collect::<HashSet<_>>().len(), 11);
    assert!(matches!(Recording::open(&kept("nowhere")), Err(Error::Unreadable(_, _))));
    assert!(matches!(Recording::open(&kept("")), Err(Error::Empty(_))));
}
