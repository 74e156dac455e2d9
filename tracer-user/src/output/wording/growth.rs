//! How much the job grows, what explains it, and what to do about growth that is no leak.

use super::memory;
use super::names::{self, Names};
use crate::analysis::job::evidence::Scale;
use crate::analysis::job::footprint::Part;
use crate::analysis::views::account::{Account, Cause, NAMED_SHARE, Source};
use crate::analysis::views::advice::is_backlog;
use crate::analysis::views::findings::Finding;
use crate::analysis::{Job, Member};
use crate::model::Kind;
use crate::units;

/// Processes whose rates are within this share of the fastest are told together.
const ALIKE: f64 = 0.75;
/// Resident memory that came in steps and stopped is worth a word from this many bytes on.
const NOTABLE_BYTES: f64 = (4 << 20) as f64;

/// Resident bytes for each step of a process's clock, in the units of its loop.
pub fn rate(member: &Member, per_tick: f64) -> String {
    names::rate_and_pace(member.phase(), Scale { steps: member.phase().steps, counted: None }, per_tick)
}

/// By how much the job grows, and when it will run out.
pub fn whole(job: &Job, account: &Account<'_>) -> Option<String> {
    let growing = account.growing(job);
    let member = |process: u32| &job.processes[process as usize];
    let Some(&(fastest, highest)) = growing.first() else { return without_growth(job, account) };
    let is_alike =
        |&(process, rate): &(u32, f64)| rate * member(process).pace() >= ALIKE * highest * member(fastest).pace();
    let (alike, slower) = growing.split_at(growing.partition_point(is_alike));
    let who = |some: &[(u32, f64)]| job.describe(some.iter().map(|&(process, _)| process));
    let (about, each) = if alike.len() > 1 { ("about ", "each of ") } else { ("", "") };
    let mut text = format!("Memory grows by {about}{} on {each}{}", rate(member(fastest), highest), who(alike));
    if let Some(&(next, most)) = slower.first() {
        text += &format!(
            ", and by {}{} on {}",
            if slower.len() > 1 { "up to " } else { "" },
            rate(member(next), most),
            who(slower)
        );
    }
    let forecast = account.forecast(job);
    let sooner = |finding: &&Finding<'_>| {
        finding.shortage(job).is_some_and(|ids| forecast.as_ref().is_none_or(|memory| ids.seconds < memory.seconds))
    };
    let shortage = account.findings.iter().find(sooner).and_then(|finding| memory::shortage(job, finding));
    let sentences = [Some(text + "."), shortage, forecast.as_ref().map(memory::forecast)];
    Some(sentences.into_iter().flatten().collect::<Vec<_>>().join(" "))
}

fn without_growth(job: &Job, account: &Account<'_>) -> Option<String> {
    if let Some(finding) = account.findings.first() {
        return Some(
            memory::shortage(job, finding)
                .unwrap_or_else(|| "What leaks has taken no resident memory so far.".to_owned()),
        );
    }
    let rises = job.main_processes().filter_map(|member| Some(member.rise.as_ref()?.bytes));
    let bytes = units::bytes(rises.reduce(f64::max).filter(|_| !job.is_short())?);
    let who = if job.main_processes().nth(1).is_some() { "no process gained more than" } else { "it gained" };
    Some(format!("No steady climb shows in resident memory: {who} {bytes}."))
}

/// `97%`. What is neither nothing nor all is not rounded to that.
pub fn percent(share: f64) -> String {
    match (100.0 * share).round() {
        0.0 if share > 0.0 => "<1%".to_owned(),
        100.0 if share < 1.0 => ">99%".to_owned(),
        rounded => format!("{rounded}%"),
    }
}

/// What introduces the causes.
pub fn explained(account: &Account<'_>) -> String {
    let unknown = |cause: &&Cause| matches!(cause.source, Source::Unseen(_) | Source::Unknown);
    let unexplained = account.causes.iter().filter(unknown).fold(0.0, |sum, cause| sum + cause.share);
    match unexplained {
        _ if account.causes.iter().all(|cause| cause.share == 0.0) => "The leaks:".to_owned(),
        0.0 => "Its causes, which explain all of it:".to_owned(),
        _ if account.causes.iter().all(|cause| unknown(&cause)) => "No call site explains it. Where it is:".to_owned(),
        _ => format!("Its causes, which leave {} of it unexplained:", percent(unexplained)),
    }
}

/// Says so if a process gained much more than what goes on.
pub fn once(job: &Job, account: &Account<'_>) -> Option<String> {
    let more = job.processes.iter().zip(&account.balances).filter(|(_, balance)| balance.ongoing.rate > 0.0);
    let more = more.filter_map(|(member, balance)| {
        let rise = member.rise.as_ref()?;
        let more = rise.bytes - rise.steady.max(balance.ongoing.bytes);
        (more >= NOTABLE_BYTES.max(balance.ongoing.bytes / 4.0)).then_some((member, more))
    });
    let (member, bytes) = more.max_by(|a, b| a.1.total_cmp(&b.1))?;
    Some(format!("Another {} on {} came in steps that do not go on.", units::bytes(bytes), member.label()))
}

/// A cause in a few words.
pub fn name(job: &Job, account: &Account<'_>, cause: &Cause, names: Names) -> String {
    match cause.source {
        Source::Leak(index) => {
            let (finding, kind) = (&account.findings[index], account.findings[index].lead().stack.kind);
            let what = match kind {
                _ if is_backlog(job, finding.lead()) => "leak, likely a backlog of messages".to_owned(),
                Kind::Heap => "leak".to_owned(),
                _ => format!("leak of {}", kind.words().1),
            };
            format!("{what}: {}", names.site(finding.title()))
        }
        Source::SuppressedLeaks => "leaks that a suppression hides".to_owned(),
        Source::Fragmentation => "fragmentation: freed memory that the allocator cannot reuse".to_owned(),
        Source::FirstTouch => "first use of blocks that were allocated earlier".to_owned(),
        Source::OtherSites => "heap sites of which none is a leak by itself".to_owned(),
        Source::Unseen(Part::Stacks) => "unexplained, in threads' stacks".to_owned(),
        Source::Unseen(Part::Shared) if fastest(job, cause).is_some_and(|(member, _)| member.progress.in_mpi) => {
            let is_seen = account.findings.iter().any(|finding| is_backlog(job, finding.lead()));
            format!(
                "unexplained, in shared memory: {} a backlog of MPI's messages",
                if is_seen { "likely" } else { "perhaps" }
            )
        }
        Source::Unseen(part) => format!("unexplained, in {}", memory::part(part)),
        Source::Unknown => "unexplained".to_owned(),
    }
}

/// The process in which a cause grows fastest, and by how much for each step of its clock.
pub fn fastest<'a>(job: &'a Job, cause: &Cause) -> Option<(&'a Member, f64)> {
    let rates = cause.gains.iter().map(|(&process, gain)| (&job.processes[process as usize], gain.rate));
    rates.max_by(|a, b| (a.1 * a.0.pace()).total_cmp(&(b.1 * b.0.pace())))
}

/// What a cause that is no leak means, and the next step.
pub fn advice(job: &Job, cause: &Cause) -> Option<String> {
    let (member, _) = fastest(job, cause)?;
    Some(match cause.source {
        Source::Leak(_) | Source::SuppressedLeaks => return None,
        Source::Fragmentation => "Freed memory is held by the allocator: it lies between live blocks, in pieces that can be \
            neither reused nor returned. No call site is to blame. Reuse large or aligned buffers, or run with \
            MALLOC_MMAP_THRESHOLD_=65536, which makes glibc map large blocks apart and give each back when it is freed."
            .to_owned(),
        Source::FirstTouch => "The heap's requests do not grow, but more of their pages are being touched. That ends once all \
            have been. `leakrank report --all` lists the largest pools."
            .to_owned(),
        Source::OtherSites => "The live heap grows, but too unevenly at each site to call any a leak. `leakrank flamegraph \
            --metric growth` shows where, and a longer run or --iteration would decide."
            .to_owned(),
        Source::Unseen(Part::Stacks) if member.identity.tracks(Kind::Thread) => {
            "No thread is seen to leak, so look for recursion or local arrays that get ever deeper.".to_owned()
        }
        Source::Unseen(Part::Stacks) => {
            "Threads that are never joined or detached keep their stacks. Record again with --track threads to see who starts them."
                .to_owned()
        }
        Source::Unseen(part) => outside_the_heap(member, part),
        // Beside leaks, a small remainder is the readings' own noise.
        Source::Unknown if cause.share < NAMED_SHARE => return None,
        Source::Unknown => "No one part of resident memory accounts for this. Record a longer run, with --track mmap,threads.".to_owned(),
    })
}

fn outside_the_heap(member: &Member, part: Part) -> String {
    let backlog = if member.progress.in_mpi && part != Part::Files {
        " On an MPI rank it is often a backlog: messages that are sent faster than they are received, and queue up inside MPI."
    } else {
        ""
    };
    let next = if member.identity.tracks(Kind::Mmap) {
        "No mapping is seen to leak, so one that was made earlier is being filled, or one is made without the C library. \
         `leakrank report --format json` lists the sites of kind mmap."
    } else {
        "Record again with --track mmap to see who maps it."
    };
    format!("That memory does not come from malloc, or an allocator other than glibc's holds it.{backlog} {next}")
}
