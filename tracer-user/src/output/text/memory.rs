//! Memory as a whole: the heap's peak, resident memory and its climbs, and each host's sums.

use super::page::{Ink, Page};
use crate::analysis::job::footprint::{Part, Parts};
use crate::analysis::views::hints;
use crate::analysis::views::hosts::{self, Host};
use crate::analysis::{Job, Role};
use crate::output::wording::{self};
use crate::recording::Kind;
use crate::units;

/// A peak is worth a word if its holders had given this share of it back by the end.
const PASSING_PEAK: f64 = 0.25;

/// The report explains the sums when RSS overstates the memory in use by this factor...
const OVERSTATED_FACTOR: f64 = 1.5;
/// ...and by this many bytes.
const OVERSTATED_BYTES: u64 = 128 << 20;

pub fn peak(page: &mut Page, job: &Job) {
    let Some(peak) = hints::peak(job) else { return };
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
        let rows: Vec<_> = peak
            .holders
            .iter()
            .take(page.most(2))
            .map(|(site, entry)| {
                [units::size(entry.at_heap_peak), entry.verdict().name().into(), page.names().site(site)]
            })
            .collect();
        page.table(2, 1, &rows);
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

pub fn climbs(page: &mut Page, job: &Job) {
    let climbing: Vec<_> = (0..)
        .zip(&job.processes)
        .filter(|(_, member)| member.role != Role::Other)
        .filter_map(|(index, member)| Some((index, member.footprint.climb.as_ref()?)))
        .collect();
    let Some(&(process, worst)) = climbing.iter().max_by_key(|(_, climb)| climb.rss_growth) else { return };
    let who = job.describe(climbing.iter().filter(|(_, climb)| climb.part == worst.part).map(|(index, _)| *index));
    page.gap();
    page.paint(
        0,
        Ink::Red,
        format!(
            "{}  RSS climbs by {} on {who} while the live heap is flat",
            if worst.is_fragmentation() { "FRAGMENTATION" } else { "GROWTH" },
            units::size(worst.rss_growth)
        ),
    );
    let is_tracked = job.processes[process as usize].identity.tracks(Kind::Mmap);
    let (part, cause) = (wording::memory::part(worst.part), wording::memory::cause_of_climb(worst.part, is_tracked));
    page.say(2, format!("The part that grows: {part}. {cause}"));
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
