//! What is worth knowing beside the verdicts: the heap's peak, buffers that double, and functions to count by.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use crate::analysis::job::owners::is_users;
use crate::analysis::{Entry, Job, Member, Role, Site};
use crate::recording::Kind;

const SHOWN: usize = 5;

/// What held a process's heap at its highest.
pub struct Peak<'a> {
    pub process: u32,
    pub member: &'a Member,
    /// The largest first.
    pub holders: Vec<(&'a Site, &'a Entry)>,
}

/// The peak of the process whose heap went highest.
pub fn peak(job: &Job) -> Option<Peak<'_>> {
    let members = (0..).zip(&job.processes).filter(|(_, member)| member.progress.peak_heap != 0);
    let (process, member) = members
        .max_by_key(|(index, member)| (member.role != Role::Other, member.progress.peak_heap, Reverse(*index)))?;
    let entries = job.sites.iter().filter_map(|site| {
        Some((site, &site.entries[site.entries.binary_search_by_key(&process, |entry| entry.process).ok()?]))
    });
    let mut holders: Vec<_> = entries.filter(|(_, entry)| entry.at_heap_peak != 0).collect();
    holders.sort_by_key(|(_, entry)| Reverse(entry.at_heap_peak));
    holders.truncate(SHOWN);
    Some(Peak { process, member, holders })
}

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

/// Functions that may be the loop's body: those furthest out in the stacks that allocate again and again.
pub fn iteration_functions(job: &Job) -> Vec<&str> {
    const REPEATS: u64 = 10;
    if job.main_processes().any(|member| !member.window.is_time) {
        return Vec::new();
    }
    let mut scores: BTreeMap<&str, (usize, u64)> = BTreeMap::new();
    for site in
        job.sites.iter().filter(|site| site.mpi_call().is_none_or(|call| !call.to_lowercase().starts_with("mpi_init")))
    {
        let calls = site
            .entries
            .iter()
            .filter(|entry| entry.is_busy && job.member(entry).role != Role::Other)
            .map(|entry| entry.allocations)
            .max()
            .unwrap_or(0);
        let Some(user) = site.user_frame().filter(|_| calls >= REPEATS) else { continue };
        let own = site
            .stack
            .frames
            .iter()
            .rev()
            .filter(|frame| !frame.inlined && (is_users(frame) || frame.module_path == user.module_path));
        let names = own
            .filter_map(|frame| frame.function.as_deref())
            .filter(|name| !["main", "MAIN__", "_start"].contains(name) && !name.starts_with("__libc"));
        for (depth, name) in names.enumerate() {
            let score = scores.entry(name).or_insert((depth, 0));
            *score = (score.0.min(depth), score.1.saturating_add(calls));
        }
    }
    let most = scores.values().map(|score| score.1).max().unwrap_or(0);
    let mut names: Vec<_> = scores.into_iter().filter(|(_, score)| score.1 >= most / 4).collect();
    names.sort_by_key(|(_, (depth, calls))| (*depth, Reverse(*calls)));
    names.into_iter().take(4).map(|(name, _)| name).collect()
}
