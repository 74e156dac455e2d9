//! What the memory of a host's processes adds up to.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde::Serialize;

use crate::analysis::{Job, Member};
use crate::model::{Cgroup, MILLIS_PER_TICK, SharedMapping};

/// What the job's processes on one host added up to, when their summed RSS was highest.
#[derive(Debug, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Host {
    pub host: String,
    pub processes: usize,
    pub summed_rss: u64,
    pub summed_pss: u64,
    pub memory: u64,
    pub cgroup: Option<Cgroup>,
    /// Summed over the processes, those that make most of the difference first.
    pub shared: Vec<SharedMapping>,
}

pub fn of(job: &Job) -> Vec<Host> {
    let mut hosts: BTreeMap<&str, Vec<&Member>> = BTreeMap::new();
    job.processes
        .iter()
        .filter(|member| !member.footprint.points.is_empty())
        .for_each(|member| hosts.entry(&member.identity.host).or_default().push(member));
    hosts.into_iter().map(|(name, members)| host(name, &members)).collect()
}

/// The summed RSS and the summed PSS of all hosts.
pub fn totals(hosts: &[Host]) -> [u64; 2] {
    hosts
        .iter()
        .fold([0; 2], |[rss, pss], host| [rss.saturating_add(host.summed_rss), pss.saturating_add(host.summed_pss)])
}

fn host(name: &str, members: &[&Member]) -> Host {
    // Each reading holds until the next, and the last until the process's window closes.
    let mut changes: Vec<(u64, [i64; 3])> = Vec::new();
    for member in members {
        let mut held = [0; 3];
        let points = &member.footprint.points;
        let end = member
            .identity
            .started
            .saturating_add(member.progress.ticks * MILLIS_PER_TICK)
            .max(points[points.len() - 1].uptime + 1);
        for (at, now) in
            points.iter().map(|point| (point.uptime, [point.rss as i64, point.pss as i64, 1])).chain([(end, [0; 3])])
        {
            changes.push((at, [0, 1, 2].map(|index| now[index] - held[index])));
            held = now;
        }
    }
    changes.sort_by_key(|(at, _)| *at);
    let mut total = [0i64; 3];
    let add = |moment: &[(u64, [i64; 3])]| {
        moment.iter().for_each(|(_, change)| total = [0, 1, 2].map(|index| total[index].saturating_add(change[index])));
        total
    };
    let mut sums: Vec<[i64; 3]> = changes.chunk_by(|a, b| a.0 == b.0).map(add).collect();
    // While processes come and go their shares add up to too much, so of the highest readings the lower middle
    // one is taken.
    let highest = sums.iter().map(|sum| sum[0]).max().unwrap_or(0);
    sums.retain(|sum| sum[0] as f64 >= 0.98 * highest as f64);
    sums.sort_by_key(|sum| sum[1]);
    let [summed_rss, summed_pss, processes] =
        sums.get(sums.len().saturating_sub(1) / 2).copied().unwrap_or_default().map(|sum| sum.max(0) as u64);

    let mut by_name: BTreeMap<&str, (u64, u64)> = BTreeMap::new();
    for mapping in members.iter().flat_map(|member| &member.footprint.shared) {
        let sums = by_name.entry(&mapping.name).or_default();
        *sums = (sums.0.saturating_add(mapping.rss), sums.1.saturating_add(mapping.pss));
    }
    let mut shared: Vec<_> =
        by_name.into_iter().map(|(name, (rss, pss))| SharedMapping { name: name.to_owned(), rss, pss }).collect();
    shared.sort_by_key(|mapping| Reverse(mapping.rss.saturating_sub(mapping.pss)));
    shared.truncate(5);
    let cgroup = members
        .iter()
        .filter_map(|member| member.footprint.cgroup)
        .max_by_key(|cgroup| (cgroup.oom_kills, cgroup.usage));
    Host {
        host: name.to_owned(),
        processes: processes as usize,
        summed_rss,
        summed_pss,
        memory: members[0].identity.host_memory,
        cgroup,
        shared,
    }
}
