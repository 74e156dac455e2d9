//! What is said of one finding, the same in the report, the page and the live view.

use std::collections::BTreeMap;

use super::names::{self, Names};
use super::{advice, growth, holders, memory};
use crate::analysis::job::evidence::Scale;
use crate::analysis::views::findings::Finding;
use crate::analysis::views::shares::Demand;
use crate::analysis::{Entry, Job, Site, Verdict};
use crate::model::{Frame, Kind};
use crate::units;

/// Two figures within this share of each other need no word on why they differ.
const SAME: f64 = 0.1;

/// `None` if it does not grow.
pub fn rate_if_any(job: &Job, finding: &Finding<'_>) -> Option<String> {
    finding.growing_in_worst_process().next().map(|_| names::finding_rate(job, finding))
}

/// `144 B per iteration on rank 0, owner application`.
pub fn heading(job: &Job, finding: &Finding<'_>) -> String {
    let lead = finding.lead();
    let of_kind = if lead.stack.kind == Kind::Mmap { "of mappings " } else { "" };
    let rate = rate_if_any(job, finding).map(|rate| rate + " ").unwrap_or_default();
    format!("{rate}{of_kind}on {}, owner {}", job.describe(finding.processes()), lead.origin.owner.name())
}

/// How much there is of it in all its processes.
pub fn summed_size(finding: &Finding<'_>) -> String {
    match finding.lead().stack.kind {
        Kind::Heap => units::size(finding.kept()),
        Kind::Mmap => format!("{} mapped", units::size(finding.kept())),
        counted => units::counted(finding.kept(), counted.words().1),
    }
}

/// How much there is of it in its worst process.
pub fn size(job: &Job, finding: &Finding<'_>) -> String {
    let (lead, entry) = (finding.lead(), finding.lead().worst());
    let sum = |figure: fn(&Entry) -> u64| finding.in_worst_process(|_, entry| figure(entry) as f64) as u64;
    let (bytes, blocks) = (sum(|entry| entry.kept().bytes), sum(|entry| entry.kept().blocks));
    let counted = units::counted(blocks, lead.stack.kind.words().1);
    let was_freed =
        sum(|entry| entry.totals().live.blocks) < blocks / 2 || sum(|entry| entry.totals().live.bytes) < bytes / 2;
    let when = if was_freed { " when the loop ended, and freed only by shutdown" } else { "" };
    let place = if finding.processes().any(|process| process != entry.process) {
        format!(" on {}", job.member(entry).label())
    } else {
        String::new()
    };
    let about = if finding.is_estimate() || job.member(entry).identity.sample != 0 { "about " } else { "" };
    if !lead.stack.kind.has_size() {
        return format!("{counted} live{place}{when}");
    }
    let amount = format!("{about}{} live in", units::size(bytes));
    let block_rate = finding.in_worst_process(|_, entry| entry.detail().block_rate);
    match finding.usual_block().filter(|_| finding.grows_in_number()) {
        _ if finding.is_estimate() => format!("{amount} small objects{place}{when}"),
        Some(usual) => {
            let in_blocks = Scale { counted: Some(lead.stack.kind), ..job.scale(lead, entry) };
            let each = names::rate_in_phase(job, entry, in_blocks, block_rate);
            // A few large blocks can have most of the bytes, among many small ones.
            let byte_rate = finding.in_worst_process(|_, entry| entry.detail().byte_rate);
            let which =
                if usual as f64 * block_rate > 2.0 * byte_rate { "with most bytes in those" } else { "usually" };
            format!("{amount} {counted}{place}{when}; {each}, {which} of {}", units::size(usual))
        }
        None if lead.verdict != Verdict::Leak => format!("{amount} {counted}{place}"),
        None => {
            format!("{amount} {counted}{place}{when}; {} ever larger", if blocks == 1 { "it gets" } else { "they get" })
        }
    }
}

/// What it costs in resident memory, if that is not the rate that it is shown with.
fn cost(job: &Job, finding: &Finding<'_>) -> Option<String> {
    let (kind, member, resident) =
        (finding.lead().stack.kind, job.member(finding.lead().worst()), finding.resident_rate());
    let shown = finding.in_worst_process(|_, entry| entry.detail().byte_rate);
    if finding.lead().verdict != Verdict::Leak || (resident - shown).abs() <= SAME * shown {
        return None;
    }
    let mut demand = Demand::default();
    finding.growing_in_worst_process().for_each(|(site, entry)| demand.add(job, site, entry));
    let why = match kind {
        Kind::Thread => "with the threads' stacks",
        Kind::MpiWin if !member.identity.tracks(Kind::Mmap) => "with the shared memory that grows beside them",
        _ if !kind.has_size() => "with what MPI keeps for them",
        _ if resident < shown => "since much of what it requests is not touched",
        _ if demand.overhead.rate > (resident - shown) / 2.0 => "with the allocator's overhead on each block",
        _ => "with its blocks and its mappings",
    };
    Some(format!("It costs {} of resident memory, {why}.", growth::rate(member, resident)))
}

/// The evidence is that of the first site, so it is labelled where the finding's rate is a sum.
pub fn evidence(job: &Job, finding: &Finding<'_>) -> String {
    let (lead, entry) = (finding.lead(), finding.lead().worst());
    let sum = finding.in_worst_process(Site::rate);
    let of_kind = finding.growing_in_worst_process().filter(|(site, _)| site.stack.kind == lead.stack.kind).count();
    let has_twins = entry.course().is_some_and(|course| course.has_twins);
    let told =
        if has_twins { job.evidence(lead).trend.rate * job.phase(entry).steps_per_tick } else { lead.rate(entry) };
    if of_kind < 2 || (sum - told).abs() <= SAME / 10.0 * sum {
        return job.reason(lead);
    }
    format!("Its rate is the sum of {of_kind} call stacks. The evidence for the first alone: {}", job.reason(lead))
}

/// The paragraphs below its name: the evidence and the cost, who holds it, and what to do.
pub fn paragraphs(job: &Job, finding: &Finding<'_>, names: Names) -> Vec<String> {
    let facts = [cost(job, finding), Some(evidence(job, finding)), memory::shortage(job, finding)];
    let facts = facts.into_iter().flatten().collect::<Vec<_>>().join(" ");
    [Some(facts), holders::of_finding(job, finding, names), advice(job, finding.lead())].into_iter().flatten().collect()
}

/// Its parts, each with its rate in the worst process, the largest of each kind first. Stacks that differ only inside a
/// library are one part. Empty if there is just one.
pub fn parts(job: &Job, finding: &Finding<'_>, names: Names) -> Vec<[String; 2]> {
    let (lead, entry) = (finding.lead(), finding.lead().worst());
    let describe = |site: &Site| {
        // Of two paths to one line, the caller in which they differ says which this is.
        let differ = |(own, leads): &(&Frame, &Frame)| names.place(own) != names.place(leads);
        let fork = site.callers_of_place().zip(lead.callers_of_place()).find(differ);
        match fork.filter(|_| names.site(site) == names.site(lead)) {
            Some((caller, _)) => format!("the same line, called from {}", names.place(caller)),
            None => names.site(site),
        }
    };
    let mut rates: BTreeMap<(Kind, String), (&Site, f64)> = BTreeMap::new();
    for (site, own) in finding.growing_in_worst_process() {
        rates.entry((site.stack.kind, describe(site))).or_insert((site, 0.0)).1 += site.rate(own);
    }
    let mut parts: Vec<_> = rates.into_iter().collect();
    let is_of_other_kind = |kind: Kind| kind != lead.stack.kind;
    parts.sort_by(|((a, _), (_, first)), ((b, _), (_, second))| {
        is_of_other_kind(*a).cmp(&is_of_other_kind(*b)).then(second.total_cmp(first))
    });
    let row = |((kind, name), (site, rate)): ((Kind, String), (&Site, f64))| {
        let name = match kind {
            Kind::Mmap => format!("mapped by {name}"),
            Kind::Heap if is_of_other_kind(kind) => format!("allocated by {name}"),
            _ => name,
        };
        [names::rate_in_phase(job, entry, job.scale(site, entry), rate), name]
    };
    if parts.len() > 1 { parts.into_iter().map(row).collect() } else { Vec::new() }
}
