//! The lines that every report opens with.

use std::collections::BTreeSet;

use super::names::shorten;
use crate::analysis::check::{self, Doubt};
use crate::analysis::job::phases::JudgedPhase;
use crate::analysis::job::selection::LeftOut;
use crate::analysis::views::account::{Account, Source};
use crate::analysis::views::hints;
use crate::analysis::{Job, Member, Role, Verdict};
use crate::units;

/// More phases than this would fill the screen.
const MOST_PHASES: usize = 5;

/// The answer in a sentence. It is what `check` would say.
pub fn headline(job: &Job, account: &Account<'_>) -> String {
    let leaks = account.findings.len() as u64;
    let hidden = job.sites.iter().any(|site| site.verdict == Verdict::Leak && site.suppressed_by.is_some());
    let (_, doubts) = check::unconfigured(job, account);
    let has = |test: fn(&Doubt<'_>) -> bool| doubts.iter().any(test);
    let climb = has(|doubt| matches!(doubt, Doubt::Climb(_))).then(|| {
        match account.causes.iter().find(|cause| !cause.source.is_leak()).map(|cause| cause.source) {
            Some(Source::Fragmentation) => "fragmentation",
            _ => "not from a leak that could be named",
        }
    });
    let answer = match (leaks, climb) {
        (0, _) if job.is_empty() => return "No verdict: no allocations were seen.".to_owned(),
        (0, Some(cause)) => format!("Memory climbs steadily, and it is {cause}"),
        (0, _) if hidden => "Growth is hidden by a suppression".to_owned(),
        (0, _) if job.is_short() => "No verdict: the run is too short to tell a pool from steady growth".to_owned(),
        (0, _) if has(|doubt| matches!(doubt, Doubt::KilledWhileGrowing { .. })) => {
            "No verdict: the job was still growing when it was ended, too unevenly or too briefly to name a leak"
                .to_owned()
        }
        (0, _) if has(|doubt| matches!(doubt, Doubt::Undecided(_))) => {
            "No verdict: some memory is still growing, and may or may not level off".to_owned()
        }
        (0, _) if !job.complete => "Nothing grows in what was recorded".to_owned(),
        (0, _) if job.left_out.is_some() => format!("No leak on {}", job.describe(job.processes_where(|_| true))),
        (0, _) if !hints::ended_growth(job).is_empty() => {
            "No leak found, but memory grew in a phase that has ended".to_owned()
        }
        (0, _) => "No leak found".to_owned(),
        (_, Some(cause)) if account.leaks_share() < 0.5 => {
            format!("{} found, but most of the growth is {cause}", units::counted(leaks, "leaks"))
        }
        _ => format!("{} found", units::counted(leaks, "leaks")),
    };
    let incomplete = match job.complete {
        true => "",
        false if answer.starts_with("Nothing") => ", but the recording is incomplete",
        false => ", and the recording is incomplete",
    };
    format!("{answer}{incomplete}.{}", left_out(job).map(|sentence| format!(" {sentence}")).unwrap_or_default())
}

/// Whom `--rank` has left out.
pub fn left_out(job: &Job) -> Option<String> {
    let LeftOut { who, has_master, has_leak } = job.left_out.as_ref()?;
    let master = match (has_master, who.ranks.len() + who.others.len()) {
        (false, _) => "",
        (true, 1) => ", the master",
        (true, _) => ", the master among them",
    };
    Some(format!("--rank has left out {who}{master}{}.", if *has_leak { ", where something leaks" } else { "" }))
}

/// The names of the master's and the workers' programs.
pub fn programs(job: &Job) -> String {
    let names: BTreeSet<&str> = job.main_processes().map(Member::program).collect();
    match job.processes.first().filter(|_| names.is_empty()) {
        Some(first) => first.program().to_owned(),
        None => names.into_iter().take(3).collect::<Vec<_>>().join(" and "),
    }
}

/// What was traced, in a line.
pub fn subject(job: &Job) -> String {
    let main: Vec<_> = job.main_processes().collect();
    let Some(first) = main.first().copied().or(job.processes.first()) else { return String::new() };
    let size = units::counted(main.len().max(1) as u64, if first.rank.is_some() { "ranks" } else { "processes" });
    let hosts = match main.iter().map(|member| &member.identity.host).collect::<BTreeSet<_>>().len() {
        0 | 1 => String::new(),
        count => format!(" on {count} hosts"),
    };
    let seconds = units::duration(first.seconds());
    // A master may only wait while its workers loop.
    let found = main.iter().map(|member| member.phase()).find(|phase| phase.is_found_loop());
    let length = match (first.progress.iterations, found) {
        (_, Some(phase)) if first.window.is_time => format!("{}, in {seconds}", pace(phase)),
        _ if first.window.is_time => format!("{seconds} on the time clock"),
        (count, _) => format!(
            "{} of {} in {seconds}",
            units::counted(count, "iterations"),
            first.identity.iteration_function.as_deref().unwrap_or("the marker")
        ),
    };
    format!("{}: {size}{hosts}, {length}", programs(job))
}

/// `150 repetitions, paced by `assemble``.
pub fn pace(phase: &JudgedPhase) -> String {
    match phase.pacer() {
        Some(pacer) => format!("{}, paced by `{}`", units::counted(phase.repetitions, "repetitions"), shorten(pacer)),
        None if phase.is_found_loop() => units::counted(phase.repetitions, "repetitions"),
        None => "no loop".to_owned(),
    }
}

/// What a process on the time clock was judged on, where [`subject`] does not say it all.
pub fn judged_on(job: &Job) -> Option<String> {
    let timed = || job.main_processes().filter(|member| member.window.is_time && !member.phase().is_short);
    let member = timed().find(|member| member.phase().is_found_loop()).or(timed().next())?;
    let seconds = |ticks: u64| units::duration(ticks as f64 / member.pace());
    let span = |phase: &JudgedPhase| format!("from {} to {}", seconds(phase.window.start), seconds(phase.window.end));
    let loops: Vec<&JudgedPhase> = member.phases.iter().filter(|phase| phase.is_found_loop()).collect();
    let unpaced =
        job.who_is(|other| other.role != Role::Other && other.window.is_time && !other.phase().is_found_loop());
    let mut sentences = match loops[..] {
        _ if !member.phase().is_found_loop() => {
            let cause = if member.identity.sample == 0 { "Nothing paces the job" } else { "Samples show no loop" };
            return Some(format!(
                "{cause}, so it was judged against time {}, with idle stretches cut out.",
                span(member.phase())
            ));
        }
        [only] => format!("The loop ran {}; start-up and what followed are set aside.", span(only)),
        _ => {
            let each: Vec<String> =
                loops.iter().take(MOST_PHASES).map(|phase| format!("{}, {}", pace(phase), span(phase))).collect();
            let more = if loops.len() > MOST_PHASES { "; and more" } else { "" };
            format!("Each of {} phases was judged by itself: {}{more}.", loops.len(), each.join("; "))
        }
    };
    if let Some(who) = unpaced {
        sentences += &format!(" Nothing paces {who}, where time was used, with idle stretches cut out.");
    }
    Some(sentences)
}
