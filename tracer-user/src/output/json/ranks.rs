//! `ranks --format json`.

use serde::Serialize;

use super::Head;
use super::report::JobMemory;
use super::site::{Frame, SiteId};
use crate::analysis::views::account::Account;
use crate::analysis::views::ranks::{self, Difference, Spread};
use crate::analysis::{Entry, Job, Owner, Role, Verdict};
use crate::model::Kind;

#[derive(Serialize)]
pub struct Ranks<'a> {
    #[serde(flatten)]
    head: Head,
    master: Option<u32>,
    groups: Vec<Group<'a>>,
    sites: Vec<Row<'a>>,
    memory: JobMemory,
}

/// Processes that behave alike.
#[derive(Serialize)]
struct Group<'a> {
    label: String,
    ranks: Vec<u32>,
    role: Role,
    executable: &'a str,
    live_heap: Spread,
    peak_rss: Spread,
    leaks: usize,
    outlier: bool,
}

/// A site that differs between the master and the workers.
#[derive(Serialize)]
struct Row<'a> {
    id: SiteId,
    kind: Kind,
    verdict: Verdict,
    owner: Owner,
    difference: Difference,
    /// These two are what is live.
    master: u64,
    workers: Spread,
    master_kept: u64,
    workers_kept: Spread,
    levels_off: bool,
    leaking_ranks: Vec<u32>,
    stack: Vec<Frame<'a>>,
}

pub fn ranks(job: &Job) -> Ranks<'_> {
    let worker_count = ranks::worker_count(job);
    Ranks {
        head: Head::of(job),
        master: job.main_processes().find(|member| member.role == Role::Master).and_then(|member| member.rank),
        groups: ranks::groups(job, &Account::of(job)).iter().map(|each| group(job, each)).collect(),
        sites: ranks::compare(job).iter().map(|each| row(job, each, worker_count)).collect(),
        memory: JobMemory::of(job),
    }
}

fn group<'a>(job: &Job, group: &ranks::Group<'a>) -> Group<'a> {
    let mut ranks: Vec<u32> =
        group.processes.iter().filter_map(|&process| job.processes[process as usize].rank).collect();
    ranks.sort_unstable();
    Group {
        label: job.describe(group.processes.iter().copied()),
        ranks,
        role: group.role,
        executable: group.program,
        live_heap: group.live_heap,
        peak_rss: group.peak_rss,
        leaks: group.leaks,
        outlier: group.is_outlier,
    }
}

fn row<'a>(job: &Job, row: &ranks::Row<'a>, worker_count: usize) -> Row<'a> {
    let site = row.site;
    let live =
        |entry: &Entry| if site.stack.kind.has_size() { entry.totals().live.bytes } else { entry.totals().live.blocks };
    let (master, workers) = ranks::amounts(job, site, worker_count, live);
    let leaking = site.entries.iter().filter(|entry| entry.verdict() == Verdict::Leak);
    Row {
        id: SiteId::of(&site.stack),
        kind: site.stack.kind,
        verdict: site.verdict,
        owner: site.origin.owner,
        difference: row.difference,
        master,
        workers,
        master_kept: row.master,
        workers_kept: row.workers,
        levels_off: row.levels_off,
        leaking_ranks: leaking.filter_map(|entry| job.member(entry).rank).collect(),
        stack: Frame::all_of(&site.stack),
    }
}
