//! What is worth knowing beside the verdicts: buffers that double, and functions to count by.

use std::cmp::Reverse;

use crate::analysis::job::bodies::Body;
use crate::analysis::{Entry, Job, Member, Role, Site, Verdict};
use crate::model::Kind;

const SHOWN: usize = 5;

/// Sites whose requests doubled again and again, with their sizes, the largest first.
pub fn doubling(job: &Job) -> Vec<(&Site, &[u64])> {
    let largest = |site: &'_ Site| {
        site.entries.iter().map(|entry| entry.detail().sizes.last().copied()).enumerate().max_by_key(|(_, size)| *size)
    };
    let found = job
        .sites
        .iter()
        .filter(|site| site.stack.kind == Kind::Heap)
        .filter_map(|site| Some((site, site.entries[largest(site)?.0].detail().sizes.as_slice())));
    let mut found: Vec<_> = found.filter(|(_, sizes)| !sizes.is_empty()).collect();
    found.sort_by_key(|(_, sizes)| Reverse(sizes.last()));
    found.truncate(SHOWN);
    found
}

/// Functions that `--iteration` could name, the pacer first. Each is known to have run again and again.
pub fn iteration_functions(job: &Job) -> Vec<&Body> {
    const SUGGESTED: usize = 3;
    if job.main_processes().any(|member| !member.window.is_time) {
        return Vec::new();
    }
    // If the master has a loop, a function of the workers' is no help: the master may call it only while it starts.
    let phases = || job.main_processes().map(Member::phase);
    let phase = phases()
        .find(|phase| phase.is_found_loop())
        .or_else(|| phases().find(|phase| phase.bodies.iter().any(|body| body.is_sure)));
    let bodies = phase.map_or(&[][..], |phase| &phase.bodies);
    bodies.iter().filter(|body| body.is_sure).take(SUGGESTED).collect()
}

/// The sites that are no leaks, but did grow through a phase that has ended, the largest first.
pub fn ended_growth(job: &Job) -> Vec<(&Site, &Entry)> {
    let has_ended = |entry: &&Entry| job.member(entry).role != Role::Other && job.ended_growth(entry).is_some();
    let no_leaks = job.sites.iter().filter(|site| site.verdict != Verdict::Leak && site.suppressed_by.is_none());
    let mut found: Vec<_> = no_leaks.filter_map(|site| Some((site, site.entries.iter().find(has_ended)?))).collect();
    found.sort_by_key(|(_, entry)| Reverse(entry.totals().peak_bytes));
    found
}
