//! The lines that every report opens with.

use crate::analysis::{Job, Verdict};
use crate::units;

/// The answer in a sentence.
pub fn headline(job: &Job) -> String {
    let leaks = job.findings(Verdict::Leak).len() as u64;
    let hidden = job.sites.iter().any(|site| site.verdict == Verdict::Leak && site.suppressed_by.is_some());
    let answer = match leaks {
        0 if job.is_empty() => return "No verdict: no allocations were seen.".to_owned(),
        0 if hidden => "Growth is hidden by a suppression".to_owned(),
        0 if job.is_short() => "No verdict: the run is too short to tell a pool from steady growth".to_owned(),
        0 if !job.complete => return "Nothing grows in what was recorded, but the recording is incomplete.".to_owned(),
        0 => "No leak found".to_owned(),
        _ => format!("{} found", units::counted(leaks, "leaks")),
    };
    format!("{answer}{}.", if job.complete { "" } else { ", and the recording is incomplete" })
}

/// What was traced, in a line.
pub fn subject(job: &Job) -> String {
    let main: Vec<_> = job.main_processes().collect();
    let Some(first) = main.first().copied().or(job.processes.first()) else { return String::new() };
    let distinct = |name: fn(&crate::analysis::Member) -> &str| {
        main.iter().map(|member| name(member)).collect::<std::collections::BTreeSet<_>>()
    };
    let programs = distinct(|member| member.identity.program()).into_iter().take(3).collect::<Vec<_>>().join(" and ");
    let size = units::counted(main.len().max(1) as u64, if first.rank.is_some() { "ranks" } else { "processes" });
    let hosts = match distinct(|member| &member.identity.host).len() {
        0 | 1 => String::new(),
        count => format!(" on {count} hosts"),
    };
    let seconds = units::duration(first.seconds());
    let length = match first.progress.iterations {
        0 => format!("{seconds} on the time clock"),
        count => format!(
            "{} of {} in {seconds}",
            units::counted(count, "iterations"),
            first.identity.iteration_function.as_deref().unwrap_or("the marker")
        ),
    };
    format!("{}: {size}{hosts}, {length}", if programs.is_empty() { first.identity.program() } else { &programs })
}
