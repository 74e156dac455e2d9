//! What a recording lacks, and what else its reader should know.

use std::collections::{BTreeMap, BTreeSet};

use super::{Job, Member, Role};
use crate::recording::{Ending, StackEnd, TICKS_PER_SECOND, Topic};
use crate::units;

/// For each kind of loss, its cause and what to do.
const LOSSES: [&str; 4] = [
    "the ring of events overflowed. Raise --buffer",
    "the table of live blocks was full. Raise --max-blocks",
    "the table of stacks was full. Raise --max-sites",
    "calls of the allocator were left by longjmp, or interrupted by a signal handler that allocated",
];
/// A malloc and its free take three traps: entry, return and entry.
const TRAPS_PER_BLOCK: f64 = 3.0;
const TRAP_SHARE: f64 = 0.05;
/// More warnings than this, from damaged files or the like, are only counted.
const MOST: usize = 40;

pub fn add(job: &mut Job) {
    let (mut gaps, mut advice) = (ranks(job), Vec::new());
    let who = |test: &dyn Fn(&Member) -> bool| {
        let found = job.processes_where(test);
        (!found.is_empty()).then(|| job.describe(found))
    };
    for (kind, cause) in LOSSES.iter().enumerate() {
        let lost = job.processes.iter().map(|member| member.progress.lost[kind]).fold(0, u64::saturating_add);
        gaps.extend(
            who(&|member| member.progress.lost[kind] != 0)
                .map(|who| format!("{} lost on {who}: {cause}", units::counted(lost, "events"))),
        );
    }
    let unfinished = who(&|member| member.ending.is_none() && !member.unread.stopped && member.identity.pid != 0);
    gaps.extend(unfinished.map(|who| {
        format!(
            "the recording of {who} ends early: it is still being written, or the tracer was killed, or the disk filled"
        )
    }));
    if job.processes.iter().any(|member| member.identity.pid == 0) {
        gaps.push("a file is empty or has lost its start, so its process is unknown".to_owned());
    }
    let jobs: BTreeSet<u32> =
        job.processes.iter().filter(|member| member.identity.pid != 0).map(|member| member.identity.job).collect();
    if jobs.len() > 1 {
        advice.push(format!(
            "the directory holds files of {} separate runs of leakrank. If they are not one job, keep them apart",
            jobs.len()
        ));
    }

    let mut notes: BTreeMap<(bool, &str), Vec<u32>> = BTreeMap::new();
    let counts_iterations = job.main_processes().any(|member| !member.window.is_time);
    for (index, member) in (0..).zip(&job.processes) {
        let matters = member.rank.is_some() || (member.role == Role::Master && !counts_iterations);
        for note in member.notes.iter().filter(|note| note.topic != Topic::Iteration || matters) {
            notes.entry((note.topic == Topic::Gap, &note.text)).or_default().push(index);
        }
    }
    for ((is_gap, text), processes) in notes {
        if is_gap { &mut gaps } else { &mut advice }.push(format!("{text} (on {})", job.describe(processes)));
    }

    if job.is_empty() {
        advice.insert(0, "no allocations were seen at all, so nothing can be said about leaks. The program may have an allocator of its own, or may not have run here".to_owned());
    }
    if job.processes.iter().any(|member| member.identity.attached) {
        advice
            .push("tracing began after the job had started: blocks older than the attach are out of scope".to_owned());
    }
    if let Some(member) = job.processes.iter().find(|member| member.identity.sample != 0) {
        advice.push(format!(
            "all sizes and counts are estimates, from one sample in about {}",
            units::size(member.identity.sample)
        ));
    }
    let skipped = job.processes.iter().map(|member| member.unread.records).sum();
    if skipped != 0 {
        advice.push(format!("{} of a newer leakrank were skipped", units::counted(skipped, "records")));
    }
    let outlived =
        who(&|member| member.ending == Some(Ending::Left) && !member.identity.attached && member.allocations != 0);
    advice.extend(outlived.map(|who| format!("{who} outlived the command, and was traced no further")));
    advice.extend(deaths(job).into_iter().chain(stacks(job)).chain(traps(job)).chain(inlining(job)));

    job.complete = gaps.is_empty();
    job.warnings = gaps.into_iter().chain(advice).collect();
    if job.warnings.len() > MOST {
        let more = job.warnings.split_off(MOST).len();
        job.warnings.push(format!("{more} more warnings are left out"));
    }
}

/// Missing and duplicate ranks.
fn ranks(job: &Job) -> Vec<String> {
    /// A size beyond this is a mistake in the environment, and its ranks are not listed.
    const LARGEST_WORLD: u32 = 1 << 24;
    let mut worlds: BTreeMap<u32, (u32, Vec<u32>)> = BTreeMap::new();
    for claim in
        job.processes.iter().filter(|member| member.rank.is_some()).filter_map(|member| member.identity.rank.as_ref())
    {
        let (size, seen) = worlds.entry(claim.world).or_default();
        *size = claim.size.unwrap_or(0).max(claim.rank.saturating_add(1)).max(*size).min(LARGEST_WORLD);
        seen.push(claim.rank);
    }
    let name = |ranks: &[u32]| format!("{} {}", if ranks.len() == 1 { "rank" } else { "ranks" }, units::ranks(ranks));
    let mut found = Vec::new();
    for (size, seen) in worlds.into_values() {
        let missing: Vec<u32> = (0..size).filter(|rank| seen.binary_search(rank).is_err()).collect();
        let twice: Vec<u32> = seen.chunk_by(|a, b| a == b).filter(|same| same.len() > 1).map(|same| same[0]).collect();
        if !missing.is_empty() {
            found.push(format!(
                "missing from the recording: {} of {size}, not traced or not copied here from other hosts",
                name(&missing)
            ));
        }
        if !twice.is_empty() {
            found.push(format!(
                "duplicate {}: more than one process claims it, so the directory may mix two runs",
                name(&twice)
            ));
        }
    }
    found
}

fn deaths(job: &Job) -> Vec<String> {
    let mut endings: BTreeMap<String, Vec<u32>> = BTreeMap::new();
    for (index, member) in (0..).zip(&job.processes).filter(|(_, member)| member.role != Role::Other) {
        let was_oom = member.footprint.cgroup.is_some_and(|cgroup| cgroup.oom_kills != 0);
        let how = match member.ending {
            Some(Ending::Killed(libc::SIGKILL)) if was_oom => {
                "killed by signal 9 (SIGKILL), and the OOM killer has struck in its cgroup".to_owned()
            }
            Some(Ending::Killed(signal)) => {
                format!(
                    "killed by signal {signal} ({})",
                    nix::sys::signal::Signal::try_from(signal).map_or("real-time", |signal| signal.as_str())
                )
            }
            Some(Ending::Exited(code @ 1..)) => format!("exited with status {code}"),
            _ => continue,
        };
        endings.entry(how).or_default().push(index);
    }
    endings.into_iter().map(|(how, processes)| format!("{}: {how}", job.describe(processes))).collect()
}

fn stacks(job: &Job) -> impl Iterator<Item = String> {
    let deep = job.sites.iter().find(|site| site.stack.end == StackEnd::TooDeep);
    let depth = deep.map_or(0, |site| job.member(site.worst()).header.max_depth);
    let causes = [
        (StackEnd::TooDeep, format!("were cut at {depth} frames")),
        (
            StackEnd::Broken,
            "stop early, at code with no unwind information or in a library that was only just loaded".to_owned(),
        ),
    ];
    causes.into_iter().filter_map(|(end, cause)| {
        let sites = job.sites.iter().filter(|site| site.stack.end == end);
        let (count, live) = sites.fold((0, 0u64), |(count, live), site| {
            (count + 1, live.saturating_add(site.total(|entry| entry.live_bytes)))
        });
        (count != 0).then(|| {
            format!("the stacks of {}, with {} live, {cause}", units::counted(count, "sites"), units::size(live))
        })
    })
}

fn traps(job: &Job) -> Option<String> {
    let share = |member: &Member| {
        let spent = member.allocations as f64 * TRAPS_PER_BLOCK * f64::from(member.identity.probe_nanos) / 1e6;
        spent / (member.progress.ticks.max(20) * (1000 / TICKS_PER_SECOND)) as f64
    };
    let worst = job.main_processes().map(share).fold(0.0, f64::max).min(0.99);
    (worst > TRAP_SHARE).then(|| {
        format!(
            "eBPF's traps took about {:.0}% of the run. `leakrank run --engine preload` costs far less",
            worst * 100.0
        )
    })
}

/// A function can be called in one place and inlined in another, where its probe does not see it.
fn inlining(job: &Job) -> Option<String> {
    let name = job.main_processes().find(|member| !member.window.is_time)?.identity.iteration_function.as_deref()?;
    let mut frames = job.sites.iter().flat_map(|site| site.stack.frames.windows(2));
    let caller = &frames.find(|pair| {
        pair[0].inlined && pair[0].function.as_deref() == Some(name) && pair[1].function != pair[0].function
    })?[1];
    Some(format!(
        "the iteration function `{name}` was inlined into `{}`, where its calls are not counted. Mark it noinline",
        caller.name()
    ))
}
