//! Memory as a whole: the heap's peak, resident memory, and each host's sums.

use super::page::{Ink, Page};
use crate::analysis::job::footprint::{Part, Parts};
use crate::analysis::views::hosts::{self, Host};
use crate::analysis::views::{hints, peak};
use crate::analysis::{Job, Role};
use crate::output::wording::{self};
use crate::units;

/// A peak is worth a word if its holders had given this share of it back by the end.
const PASSING_PEAK: f64 = 0.25;

/// The report explains the sums when RSS overstates the memory in use by this factor...
const OVERSTATED_FACTOR: f64 = 1.5;
/// ...and by this many bytes.
const OVERSTATED_BYTES: u64 = 128 << 20;

pub fn peak(page: &mut Page, job: &Job) {
    let Some(peak) = peak::of(job) else { return };
    let highest = peak.member.progress.peak_heap;
    let passed = highest.saturating_sub(peak.member.live_heap) as f64 >= PASSING_PEAK * highest as f64;
    let resident = peak.member.footprint.most.rss;
    if passed || page.most(0) != 0 || (resident != 0 && highest > resident) {
        page.gap();
        let untouched = if resident != 0 && highest > resident { ", so much of it was never touched" } else { "" };
        page.paint(
            0,
            Ink::Bold,
            format!(
                "Peak heap: {} requested on {}, with RSS at most {}{untouched}",
                units::size(highest),
                peak.member.label(),
                units::size(resident)
            ),
        );
        let lines = peak.lines();
        let (shown, rest) = lines.split_at(lines.len().min(page.most(4)));
        let row = |bytes: u64, verdict: &str, name: String| {
            [units::size(bytes), wording::growth::percent(bytes as f64 / highest as f64), verdict.to_owned(), name]
        };
        let line = |line: &peak::Line<'_>| {
            let (site, entry) = line.holders[0];
            let paths = if line.holders.len() > 1 {
                format!(", by {} paths", units::count(line.holders.len() as u64))
            } else {
                String::new()
            };
            row(line.bytes, entry.verdict().name(), page.names().site(site) + &paths)
        };
        let others = rest.iter().map(|line| line.bytes).reduce(u64::saturating_add);
        let others = others.map(|bytes| {
            row(bytes, "", format!("{} (--all lists them)", units::counted(rest.len() as u64, "other lines")))
        });
        page.table(2, 2, &shown.iter().map(line).chain(others).collect::<Vec<_>>());
    }
    let is_large = |sizes: &[u64]| sizes[sizes.len() - 1] >= highest / 20 || page.most(0) != 0;
    let doubling: Vec<_> =
        hints::doubling(job).into_iter().filter(|(_, sizes)| is_large(sizes)).take(page.most(1)).collect();
    for (site, sizes) in doubling {
        let last: Vec<String> = sizes[sizes.len().saturating_sub(4)..].iter().map(|&size| units::size(size)).collect();
        page.gap();
        page.say(
            0,
            format!(
                "A buffer grew by doubling in {}, through {} sizes: …, {}",
                page.names().site(site),
                sizes.len(),
                last.join(", ")
            ),
        );
    }
}

/// What leakrank itself took inside the job, where that would explain a difference from what `ps` showed.
pub fn tracer(page: &mut Page, job: &Job) {
    /// Less than one part in this many of RSS, or than a megabyte, is left to `--all`.
    const NOTABLE: u64 = 10;
    let Some(member) = job.processes.iter().max_by_key(|member| member.tracer_memory) else { return };
    let bytes = member.tracer_memory;
    if bytes > (member.footprint.most.rss / NOTABLE).max(1 << 20) || (bytes != 0 && page.most(0) != 0) {
        let (size, who) = (units::size(bytes), member.label());
        page.gap();
        page.say(0, format!("leakrank's own tables took another {size} on {who}, which the figures here leave out."));
    }
}

/// The parts of the largest master and the largest worker.
pub fn resident(page: &mut Page, job: &Job) {
    let largest =
        |role| job.processes.iter().filter(|member| member.role == role).max_by_key(|member| member.footprint.most.rss);
    let parts: Vec<_> = [Role::Master, Role::Worker]
        .into_iter()
        .filter_map(largest)
        .filter_map(|member| Some((member.label(), member.footprint.parts?)))
        .collect();
    if !parts.is_empty() {
        page.gap();
        page.paint(0, Ink::Bold, "Resident memory");
        let head = ["", "live heap", "allocator", "other anonymous", "shared", "files", "stacks"].map(String::from);
        let row = |(label, parts): &(String, Parts)| {
            std::array::from_fn(|column| {
                if column == 0 { label.clone() } else { units::size(parts.bytes(Part::ALL[column - 1])) }
            })
        };
        page.table(2, 0, &[head].into_iter().chain(parts.iter().map(row)).collect::<Vec<_>>());
    }
}

pub fn sums_if_misleading(page: &mut Page, job: &Job) {
    let hosts = hosts::of(job);
    if hosts.iter().any(|host| {
        host.summed_rss as f64 > OVERSTATED_FACTOR * host.summed_pss as f64
            && host.summed_rss - host.summed_pss > OVERSTATED_BYTES
    }) {
        sums(page, &hosts, page.most(1));
    }
}

pub fn sums(page: &mut Page, hosts: &[Host], most: usize) {
    let mut fullest: Vec<_> = hosts.iter().collect();
    fullest.sort_by_key(|host| std::cmp::Reverse(host.summed_pss));
    let Some(first) = fullest.first() else { return };
    let [rss, pss] = hosts::totals(hosts).map(units::size);
    page.gap();
    page.paint(0, Ink::Bold, format!("The job's memory: summed RSS {rss}, summed PSS {pss}"));
    let row = |host: &&Host| {
        let limit = host.cgroup.and_then(|cgroup| cgroup.limit).map_or_else(|| "none".to_owned(), units::size);
        let cgroup = host.cgroup.map(|cgroup| {
            format!(
                "cgroup {}, limit {limit}, {}",
                units::size(cgroup.usage),
                units::counted(cgroup.oom_kills, "OOM kills")
            )
        });
        let [rss, pss] = [host.summed_rss, host.summed_pss].map(units::size);
        [
            host.host.clone(),
            units::counted(host.processes as u64, "processes"),
            format!("RSS {rss}"),
            format!("PSS {pss}"),
            cgroup.unwrap_or_default(),
        ]
    };
    page.table(2, 0, &fullest.iter().take(most).map(row).collect::<Vec<_>>());
    page.more(2, hosts.len(), most);
    let shared = first
        .shared
        .iter()
        .take(2)
        .map(|mapping| format!("{} in {}", units::size(mapping.rss.saturating_sub(mapping.pss)), mapping.name));
    if !first.shared.is_empty() {
        page.say(2, format!("Counted more than once on {}: {}.", first.host, shared.collect::<Vec<_>>().join("; ")));
    }
    page.say(2, wording::memory::SUMS_EXPLAINED);
}
