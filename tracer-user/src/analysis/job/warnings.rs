//! What a recording lacks, and what else its reader should know.

use std::collections::{BTreeMap, BTreeSet};

use super::evidence::Evidence;
use super::who::Who;
use super::{Job, Member, Owner, Role, Site};
use crate::analysis::Verdict;
use crate::model::{Ending, Engine, Frame, Loss, StackEnd, Topic, Tracer};

/// A smaller slowdown is not worth another run.
const NOTABLE_SLOWDOWN: f64 = 1.1;
/// A size beyond this is a mistake in the environment, and its ranks are not listed.
const LARGEST_WORLD: u32 = 1 << 24;

#[derive(Clone, Debug)]
pub enum Warning {
    /// A suppression matches a site that keeps growing.
    HiddenLeak {
        suppression: String,
        function: String,
        evidence: Box<Evidence>,
    },
    Gap(Gap),
    Remark(Remark),
}

/// Something that is missing. Any of these makes the recording incomplete.
#[derive(Clone, Debug, PartialEq)]
pub enum Gap {
    MissingRanks {
        ranks: Vec<u32>,
        size: u32,
    },
    DuplicateRanks(Vec<u32>),
    /// The files of `parents` name these pids, which have none.
    MissingChildren {
        pids: Vec<u32>,
        parents: Who,
    },
    LostEvents {
        cause: Loss,
        events: u64,
        who: Who,
    },
    EndsEarly(Who),
    /// A file does not say whose it is.
    UnknownProcess,
    /// What the tracer or the reader wrote down.
    Noted {
        text: String,
        who: Who,
    },
}

/// Something to know about a recording that may well be whole.
#[derive(Clone, Debug, PartialEq)]
pub enum Remark {
    NoAllocations,
    SeparateRuns(usize),
    /// Another run was to go in this directory, and went into that one.
    LaterRun(std::path::PathBuf),
    /// The directory `first` was asked for, and this is the latest of the runs inside it.
    LatestRun {
        first: std::path::PathBuf,
        latest: std::path::PathBuf,
    },
    Noted {
        text: String,
        who: Who,
    },
    Attached,
    Sampled {
        bytes: u64,
    },
    SkippedRecords {
        count: u64,
        writer: Option<String>,
    },
    Outlived(Who),
    Deaths(Vec<(Death, Who)>),
    DeepStacks {
        sites: CutStacks,
        depth: u32,
    },
    BrokenStacks(CutStacks),
    /// Frames that matter have no names in these modules.
    Unnamed(Vec<String>),
    /// Some of the names that were added afterwards cannot be read.
    LostNames,
    /// No module is at this place, which the user has called theirs or not theirs.
    UnusedOwnerRule(String),
    /// eBPF made a process this many times as slow.
    Slowed(f64),
    /// The named function ran too seldom to judge by, so these were judged without it.
    SeldomIteration {
        function: Option<String>,
        iterations: u64,
        who: Who,
    },
    InlinedIteration {
        function: String,
        caller: String,
    },
}

/// How a main process ended, if not well.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Death {
    Exited(i32),
    Killed(i32),
    /// By `SIGKILL`, in a cgroup where the OOM killer has struck.
    OutOfMemory,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct CutStacks {
    pub sites: u64,
    pub live_bytes: u64,
}

pub(super) fn add(job: &mut Job) {
    let gaps = gaps(job);
    job.complete = gaps.is_empty();
    let remarks = remarks(job).into_iter().map(Warning::Remark);
    job.warnings = gaps.into_iter().map(Warning::Gap).chain(remarks).collect();
}

/// A file that has lost its start does not say which process it is of.
fn is_known(member: &Member) -> bool {
    member.identity.pid != 0
}

fn gaps(job: &Job) -> Vec<Gap> {
    let mut gaps = ranks(job);
    gaps.extend(missing_children(job));
    for cause in Loss::ALL {
        let events = job.processes.iter().map(|member| member.progress.lost_to(cause)).fold(0, u64::saturating_add);
        let who = job.who_is(|member| member.progress.lost_to(cause) != 0);
        gaps.extend(who.map(|who| Gap::LostEvents { cause, events, who }));
    }
    let unfinished = job.who_is(|member| member.ending.is_none() && !member.unread.stopped && is_known(member));
    gaps.extend(unfinished.map(Gap::EndsEarly));
    if !job.processes.iter().all(is_known) {
        gaps.push(Gap::UnknownProcess);
    }
    gaps.extend(notes(job, true).map(|(text, who)| Gap::Noted { text, who }));
    gaps
}

fn remarks(job: &Job) -> Vec<Remark> {
    let members = || job.processes.iter();
    let mut remarks = Vec::new();
    if job.is_empty() {
        remarks.push(Remark::NoAllocations);
    }
    let runs: BTreeSet<u32> = members().filter(|member| is_known(member)).map(|member| member.identity.job).collect();
    if runs.len() > 1 {
        remarks.push(Remark::SeparateRuns(runs.len()));
    }
    remarks.extend(notes(job, false).map(|(text, who)| Remark::Noted { text, who }));
    if members().any(|member| member.identity.attached) {
        remarks.push(Remark::Attached);
    }
    if let Some(member) = members().find(|member| member.identity.sample != 0) {
        remarks.push(Remark::Sampled { bytes: member.identity.sample });
    }
    if let Some(member) = members().find(|member| member.unread.records != 0) {
        let count = members().map(|member| member.unread.records).sum();
        remarks.push(Remark::SkippedRecords { count, writer: member.header.writer.clone() });
    }
    let outlived = job
        .who_is(|member| member.ending == Some(Ending::Left) && !member.identity.attached && member.allocations != 0);
    remarks.extend(outlived.map(Remark::Outlived));
    remarks.extend(deaths(job));
    remarks.extend(cut_stacks(job, StackEnd::TooDeep).map(|(sites, depth)| Remark::DeepStacks { sites, depth }));
    remarks.extend(cut_stacks(job, StackEnd::Broken).map(|(sites, _)| Remark::BrokenStacks(sites)));
    remarks.extend(unnamed(job));
    let unused =
        job.settings.owner_rules.iter().filter(|rule| !job.modules.iter().any(|module| rule.matches(&module.path)));
    remarks.extend(unused.map(|rule| Remark::UnusedOwnerRule(rule.place.clone())));
    remarks.extend(slowed(job));
    remarks.extend(seldom(job));
    remarks.extend(inlining(job));
    remarks
}

/// The notes of gaps, or else all others, each once with the processes that have it.
fn notes(job: &Job, of_gaps: bool) -> impl Iterator<Item = (String, Who)> {
    let mut notes: BTreeMap<&str, Vec<u32>> = BTreeMap::new();
    let counts_iterations = job.main_processes().any(|member| !member.window.is_time);
    for (index, member) in (0..).zip(&job.processes) {
        let should_iterate = member.rank.is_some() || (member.role == Role::Master && !counts_iterations);
        let is_wanted = |topic| match topic {
            Topic::Gap => of_gaps,
            Topic::Advice => !of_gaps,
            Topic::Iteration => !of_gaps && should_iterate,
        };
        for note in member.notes.iter().filter(|note| is_wanted(note.topic)) {
            notes.entry(&note.text).or_default().push(index);
        }
    }
    notes.into_iter().map(|(text, processes)| (text.to_owned(), job.who(processes)))
}

fn missing_children(job: &Job) -> Option<Gap> {
    // A pid can be used again, so each file answers for one mention of it.
    let mut files: BTreeMap<(Tracer, u32), usize> = BTreeMap::new();
    for member in &job.processes {
        *files.entry((member.header.tracer, member.identity.pid)).or_default() += 1;
    }
    let (mut pids, mut parents) = (Vec::new(), Vec::new());
    for (index, parent) in (0..).zip(&job.processes) {
        for &pid in &parent.children {
            match files.get_mut(&(parent.header.tracer, pid)) {
                Some(left @ 1..) => *left -= 1,
                _ => {
                    pids.push(pid);
                    parents.push(index);
                }
            }
        }
    }
    parents.dedup();
    (!pids.is_empty()).then(|| Gap::MissingChildren { pids, parents: job.who(parents) })
}

/// Missing and duplicate ranks.
fn ranks(job: &Job) -> Vec<Gap> {
    #[derive(Default)]
    struct World {
        size: u32,
        /// In order, as the job's processes are.
        seen: Vec<u32>,
    }
    let mut worlds: BTreeMap<u32, World> = BTreeMap::new();
    let ranked = job.processes.iter().filter(|member| member.rank.is_some());
    for claim in ranked.filter_map(|member| member.identity.rank.as_ref()) {
        let world = worlds.entry(claim.world).or_default();
        world.size = claim.size.unwrap_or(0).max(claim.rank.saturating_add(1)).max(world.size).min(LARGEST_WORLD);
        world.seen.push(claim.rank);
    }
    let mut found = Vec::new();
    for World { size, seen } in worlds.into_values() {
        let missing: Vec<u32> = (0..size).filter(|rank| seen.binary_search(rank).is_err()).collect();
        let twice: Vec<u32> = seen.chunk_by(|a, b| a == b).filter(|same| same.len() > 1).map(|same| same[0]).collect();
        if !missing.is_empty() {
            found.push(Gap::MissingRanks { ranks: missing, size });
        }
        if !twice.is_empty() {
            found.push(Gap::DuplicateRanks(twice));
        }
    }
    found
}

fn deaths(job: &Job) -> Option<Remark> {
    let mut deaths: BTreeMap<Death, Vec<u32>> = BTreeMap::new();
    for (index, member) in (0..).zip(&job.processes).filter(|(_, member)| member.role != Role::Other) {
        let was_oom = member.footprint.cgroup.is_some_and(|cgroup| cgroup.oom_kills != 0);
        let death = match member.ending {
            Some(Ending::Killed(libc::SIGKILL)) if was_oom => Death::OutOfMemory,
            Some(Ending::Killed(signal)) => Death::Killed(signal),
            Some(Ending::Exited(status @ 1..)) => Death::Exited(status),
            _ => continue,
        };
        deaths.entry(death).or_default().push(index);
    }
    let deaths: Vec<_> = deaths.into_iter().map(|(death, processes)| (death, job.who(processes))).collect();
    (!deaths.is_empty()).then_some(Remark::Deaths(deaths))
}

/// The sites whose stacks end in this way, and the limit on depth that the worst of them was recorded under.
fn cut_stacks(job: &Job, end: StackEnd) -> Option<(CutStacks, u32)> {
    let sites = || job.sites.iter().filter(|site| site.stack.end == end);
    let depth = job.member(sites().next()?.worst()).header.max_depth;
    let live_bytes = sites().map(|site| site.total(|entry| entry.totals().live.bytes)).fold(0, u64::saturating_add);
    Some((CutStacks { sites: sites().count() as u64, live_bytes }, depth))
}

/// Every job has unnamed frames inside the system's libraries. What matters is those by which a site is shown.
fn unnamed(job: &Job) -> Option<Remark> {
    let mut modules = BTreeSet::new();
    let matters = |site: &&Site| site.origin.lacks_users_name || site.verdict >= Verdict::Undecided;
    for site in job.sites.iter().filter(matters).filter(|site| job.member(site.worst()).role != Role::Other) {
        let place = site.place();
        let is_native = !place.is_some_and(Frame::is_python);
        let has_caller = is_native && matches!(site.origin.owner, Owner::Application | Owner::Library);
        let caller = (has_caller && site.verdict >= Verdict::Undecided).then(|| site.caller()).flatten();
        let shown = place.into_iter().chain(caller);
        modules.extend(shown.filter(|frame| frame.names.is_none() && !frame.is_in_unknown_module()).map(Frame::module));
    }
    (!modules.is_empty()).then(|| Remark::Unnamed(modules.into_iter().map(str::to_owned).collect()))
}

fn slowed(job: &Job) -> Option<Remark> {
    let probed = job.processes.iter().filter(|member| member.identity.engine == Engine::Ebpf);
    let most = probed.map(Member::slowdown).fold(1.0, f64::max);
    (most >= NOTABLE_SLOWDOWN).then_some(Remark::Slowed(most))
}

fn seldom(job: &Job) -> Option<Remark> {
    let fell_back = |member: &Member| member.window.is_time && member.progress.iterations != 0;
    let member =
        job.processes.iter().filter(|member| fell_back(member)).max_by_key(|member| member.progress.iterations)?;
    Some(Remark::SeldomIteration {
        function: member.identity.iteration_function.clone(),
        iterations: member.progress.iterations,
        who: job.who_is(fell_back)?,
    })
}

/// A function can be called in one place and inlined in another, where its probe does not see it.
fn inlining(job: &Job) -> Option<Remark> {
    let name = job.main_processes().find(|member| !member.window.is_time)?.identity.iteration_function.as_deref()?;
    let mut pairs = job.sites.iter().flat_map(|site| site.stack.frames().zip(site.stack.frames().skip(1)));
    let (_, caller) = pairs
        .find(|(inner, outer)| inner.inlined && inner.function() == Some(name) && outer.function() != Some(name))?;
    Some(Remark::InlinedIteration { function: name.to_owned(), caller: caller.name().into_owned() })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::analysis::fixtures::{job, rank, site};

    fn on(ranks: &[u32]) -> Who {
        Who { ranks: ranks.to_vec(), others: Vec::new() }
    }

    #[test]
    fn all_that_is_missing_is_a_gap() {
        let mut processes = [0, 1, 1].map(|number| rank(number, 4, [site(&["pool"], |_| 8)]));
        processes[0].progress.lost[Loss::Sites as usize] = 5;
        processes[1].ending = None;
        let job = job(processes);
        let expected = [
            Gap::MissingRanks { ranks: vec![2, 3], size: 4 },
            Gap::DuplicateRanks(vec![1]),
            Gap::LostEvents { cause: Loss::Sites, events: 5, who: on(&[0]) },
            Gap::EndsEarly(on(&[1])),
        ];
        assert_eq!((gaps(&job), job.complete), (expected.to_vec(), false));
    }

    #[test]
    fn ranks_that_died_alike_are_named_together_and_the_recording_is_whole() {
        let endings = [Ending::Killed(11), Ending::Exited(0), Ending::Killed(11)];
        let job = job((0..).zip(endings).map(|(number, ending)| {
            let mut process = rank(number, 3, [site(&["pool"], |_| 8)]);
            process.ending = Some(ending);
            process
        }));
        assert_eq!((remarks(&job), job.complete), (vec![Remark::Deaths(vec![(Death::Killed(11), on(&[0, 2]))])], true));
    }
}
