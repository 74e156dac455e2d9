//! The report: the answer first, and then as much as fits a screen.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use super::page::{Ink, Page};
use super::{answer, memory};
use crate::analysis::job::bodies::Body;
use crate::analysis::views::account::Account;
use crate::analysis::views::advice::{self, Advice};
use crate::analysis::views::findings::Finding;
use crate::analysis::views::hints;
use crate::analysis::views::losses::{LostOnce, lost_once};
use crate::analysis::{Entry, Job, Owner, Pattern, Role, Site, Verdict};
use crate::model::Kind;
use crate::output::wording::advice;
use crate::output::wording::holders;
use crate::output::wording::{self, summary};
use crate::units;

pub fn report(page: &mut Page, job: &Job) {
    let account = Account::of(job);
    let leaks = &account.findings;
    page.paint(0, if account.causes.is_empty() { Ink::Bold } else { Ink::Red }, summary::headline(job, &account));
    answer::growth(page, job, &account);
    if !account.causes.is_empty() {
        page.gap();
    }
    page.say(0, summary::subject(job));
    summary::judged_on(job).into_iter().for_each(|sentences| page.say(0, sentences));
    answer::causes(page, job, &account);
    failures(page, job);
    ended_growth(page, job);
    undecided(page, job);
    pools(page, job);
    losses(page, job);
    memory::peak(page, job);
    memory::tracer(page, job);
    super::ranks::summary(page, job, &account);
    memory::sums_if_misleading(page, job);
    if let Some(sentence) = holders::unscanned(job).filter(|_| leaks.is_empty()) {
        page.gap();
        page.say(0, sentence);
    }
    let suggestion = |body: &&Body| format!("{} ({} or more)", body.function, units::counted(body.calls, "calls"));
    let functions: Vec<String> = hints::iteration_functions(job).iter().map(suggestion).collect();
    if !functions.is_empty() {
        page.gap();
        page.say(
            0,
            format!("For exact readings at each iteration, add --iteration. Perhaps: {}", functions.join(", ")),
        );
    }
    page.warnings(&job.warnings());
}

fn failures(page: &mut Page, job: &Job) {
    let same: Vec<_> = job.failures.chunk_by(|a, b| (a.size, a.stack.id) == (b.size, b.stack.id)).collect();
    page.gap();
    for failures in same.iter().take(page.most(2)) {
        let (first, count) = (&failures[0], failures.iter().map(|failure| failure.count).fold(0, u64::saturating_add));
        let place = first.origin.place(&first.stack).map(|frame| page.names().place(frame)).unwrap_or_default();
        let size = match first.size {
            size if (size as i64) < 0 => format!("{size} bytes ({} as a signed number: an overflow?)", size as i64),
            size => units::size(size),
        };
        let who = job.describe(failures.iter().map(|failure| failure.process));
        page.paint(
            0,
            Ink::Yellow,
            format!("FAILED  {} for {size} on {who}, in {place}", units::counted(count, "requests")),
        );
    }
    page.more(2, same.len(), page.most(2));
}

fn ended_growth(page: &mut Page, job: &Job) {
    let sites = hints::ended_growth(job);
    if sites.is_empty() {
        return;
    }
    page.gap();
    page.paint(
        0,
        Ink::Yellow,
        format!("Grew in a phase that has ended: {}", units::counted(sites.len() as u64, "sites")),
    );
    for (site, entry) in sites.iter().take(page.most(2)) {
        let sentence =
            job.ended_growth(entry).map(|ended| wording::ended_growth(&ended, job.scale(site, entry).counted));
        let (name, live) = (page.names().site(site), units::size(entry.totals().live.bytes));
        page.say(2, format!("{name}, with {live} live. {}", sentence.unwrap_or_default()));
    }
    page.more(2, sites.len(), page.most(2));
}

fn undecided(page: &mut Page, job: &Job) {
    let is_notable = |entry: &Entry| {
        entry.pattern() != Pattern::Short || (entry.totals().live.blocks != 0 && !job.only_waits(job.member(entry)))
    };
    let mut findings = job.findings(Verdict::Undecided);
    findings.retain(|finding| {
        finding.entries().any(|(_, entry)| job.member(entry).role != Role::Other && is_notable(entry))
    });
    if findings.is_empty() {
        return;
    }
    let live =
        |finding: &Finding<'_>| finding.entries().map(|(_, entry)| entry.totals().live.bytes as f64).sum::<f64>();
    findings.sort_by_cached_key(|finding| {
        Reverse((matches!(finding.lead().worst().pattern(), Pattern::Unclear(_)), live(finding) as u64))
    });
    page.gap();
    page.paint(
        0,
        Ink::Yellow,
        format!(
            "Undecided: {}, with {} live",
            units::counted(findings.len() as u64, "places"),
            units::bytes(findings.iter().map(live).sum())
        ),
    );
    for finding in findings.iter().take(page.most(1)) {
        page.say(2, format!("{}. {}", page.names().site(finding.lead()), job.reason(finding.lead())));
        advice(job, finding.lead()).into_iter().for_each(|advice| page.say(2, advice));
    }
    page.more(2, findings.len(), page.most(1));
}

/// The pools of one owner, to which one line leads.
struct Pools<'a> {
    bytes: u64,
    largest: &'a Site,
    processes: BTreeSet<u32>,
}

fn pools(page: &mut Page, job: &Job) {
    let mut groups: BTreeMap<(Owner, String), Pools<'_>> = BTreeMap::new();
    let (mut by_owner, mut count) = (BTreeMap::<Owner, u64>::new(), 0);
    let held = |site: &Site| {
        site.total(|entry| if job.member(entry).role == Role::Other { 0 } else { entry.totals().live.bytes })
    };
    for site in job.sites.iter().filter(|site| {
        site.verdict == Verdict::Pool
            && site.stack.kind == Kind::Heap
            && site.suppressed_by.is_none()
            && held(site) != 0
    }) {
        let owner = if site.origin.mpi_call.is_some() { Owner::Mpi } else { site.origin.owner };
        let empty = Pools { bytes: 0, largest: site, processes: BTreeSet::new() };
        let group = groups.entry((owner, page.names().site(site))).or_insert(empty);
        group.bytes = group.bytes.saturating_add(held(site));
        group
            .processes
            .extend(site.entries.iter().filter(|entry| entry.totals().live.bytes != 0).map(|entry| entry.process));
        if held(site) > held(group.largest) {
            group.largest = site;
        }
        by_owner.entry(owner).and_modify(|sum| *sum = sum.saturating_add(held(site))).or_insert(held(site));
        count += 1;
    }
    if count == 0 {
        return;
    }
    let total = by_owner.values().copied().fold(0, u64::saturating_add);
    let shares: Vec<String> =
        by_owner.iter().map(|(owner, &bytes)| format!("{} {}", owner.name(), units::size(bytes))).collect();
    page.gap();
    page.paint(
        0,
        Ink::Bold,
        format!(
            "Pools, filled once and held: {} at {} ({})",
            units::size(total),
            units::counted(count, "sites"),
            shares.join(", ")
        ),
    );
    let mut groups: Vec<_> = groups.into_iter().collect();
    // A pool that filled while the loop ran is the kind that is taken for a leak, so it counts for more.
    groups.sort_by_cached_key(|(_, pools)| {
        Reverse(pools.bytes.saturating_add(pools.largest.total(|entry| entry.detail().growth).saturating_mul(8)))
    });
    let row = |((owner, name), pools): &((Owner, String), Pools<'_>)| {
        [units::size(pools.bytes), owner.name().to_owned(), job.describe(pools.processes.iter().copied()), name.clone()]
    };
    page.table(2, 1, &groups.iter().take(page.most(3)).map(row).collect::<Vec<_>>());
    for ((_, name), pools) in groups.iter().take(page.most(1)) {
        if let Some(holder) = pools.largest.holder() {
            page.say(
                2,
                format!("The largest pool of {name} is held by {}.", holders::root(&holder.root, page.names())),
            );
        }
    }
    let is_backlog = |site: &&Site| matches!(advice::advice(job, site), Some(Advice::Backlog { .. }));
    if let Some(site) = groups.iter().take(page.most(3)).map(|(_, pools)| pools.largest).find(is_backlog) {
        let (name, grown) = (page.names().site(site), units::size(site.worst().detail().growth));
        page.say(2, format!("{name} grew by {grown} after start-up. {}", advice(job, site).unwrap_or_default()));
    } else if by_owner.contains_key(&Owner::Mpi) {
        page.say(2, "The MPI library keeps its pools for reuse. They are not yours to free.");
    }
}

/// Most jobs lose a little as they start, so only `--all` lists it.
fn losses(page: &mut Page, job: &Job) {
    let losses = if page.most(0) == 0 { Vec::new() } else { lost_once(job) };
    if losses.is_empty() {
        return;
    }
    page.gap();
    page.paint(0, Ink::Bold, format!("Lost once, which is no leak: {}", units::counted(losses.len() as u64, "sites")));
    let row = |loss: &LostOnce<'_>| {
        [holders::amount(loss), job.describe(loss.processes.iter().copied()), page.names().site(loss.site)]
    };
    page.table(2, 1, &losses.iter().map(row).collect::<Vec<_>>());
}
