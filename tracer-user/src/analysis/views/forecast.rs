//! When growth will have used all the memory that its host allows.

use std::collections::BTreeMap;

use serde::Serialize;

use super::findings::Finding;
use crate::analysis::{Job, Member};

/// Where a limit on memory comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
pub enum LimitSource {
    Option,
    Cgroup,
    Host,
}

#[derive(Clone, Debug, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Forecast {
    pub host: String,
    pub limit_bytes: u64,
    pub limit_from: LimitSource,
    pub seconds: f64,
    pub iterations: Option<f64>,
    /// They are the repetitions of a loop that was found.
    #[serde(skip)]
    pub are_repetitions: bool,
    /// `seconds` allows for tracing having made the run this many times as slow.
    #[serde(skip)]
    pub slowdown: f64,
    /// Tracing may have cost much more than that.
    #[serde(skip)]
    pub may_be_sooner: bool,
}

/// Growth on one host.
struct HostGrowth<'a> {
    bytes_per_second: f64,
    /// The first process there that has it.
    member: &'a Member,
}

impl Finding<'_> {
    /// For what it requests, if nothing else grew and the job kept the pace that it had while traced.
    pub fn forecast(&self, job: &Job) -> Option<Forecast> {
        soonest(job, self.entries().map(|(_, entry)| (job.member(entry), entry.detail().byte_rate)), |_| 1.0)
    }
}

/// For processes that each grow by so many bytes in a step of their clock, at the pace that they have untraced.
pub(super) fn untraced<'a>(job: &Job, rates: impl Iterator<Item = (&'a Member, f64)>) -> Option<Forecast> {
    soonest(job, rates, Member::slowdown)
}

/// For the host that will run out first.
fn soonest<'a>(
    job: &Job,
    rates: impl Iterator<Item = (&'a Member, f64)>,
    slowdown: fn(&Member) -> f64,
) -> Option<Forecast> {
    let mut hosts: BTreeMap<&str, HostGrowth<'_>> = BTreeMap::new();
    for (member, rate) in rates {
        let growth = hosts.entry(&member.identity.host).or_insert(HostGrowth { bytes_per_second: 0.0, member });
        growth.bytes_per_second += rate * member.pace();
    }
    let mut used: BTreeMap<&str, u64> = BTreeMap::new();
    for member in &job.processes {
        *used.entry(&member.identity.host).or_default() += member.footprint.last_pss;
    }
    let forecast = |(host, HostGrowth { bytes_per_second, member }): (&str, HostGrowth<'_>)| {
        let (limit_bytes, limit_from) = limit(job, member)?;
        let traced = limit_bytes.saturating_sub(used[host]) as f64 / bytes_per_second;
        let iterations = member.phase().per_iteration(1.0 / member.pace()).map(|each| (traced / each).round());
        let (are_repetitions, slowdown) = (member.phase().is_found_loop(), slowdown(member));
        let (host, seconds) = (host.to_owned(), traced / slowdown);
        Some(Forecast {
            host,
            limit_bytes,
            limit_from,
            seconds,
            iterations,
            are_repetitions,
            slowdown,
            may_be_sooner: member.is_slowed_unseen(),
        })
    };
    let growing = hosts.into_iter().filter(|(_, growth)| growth.bytes_per_second > 0.0);
    growing.filter_map(forecast).min_by(|a, b| a.seconds.total_cmp(&b.seconds))
}

/// The bytes that a process could still take, if it had its host to itself.
pub(super) fn room(job: &Job, member: &Member) -> f64 {
    limit(job, member).map_or(f64::INFINITY, |(limit, _)| limit.saturating_sub(member.footprint.last_pss) as f64)
}

fn limit(job: &Job, member: &Member) -> Option<(u64, LimitSource)> {
    if let Some(limit) = job.settings.memory_limit {
        return Some((limit, LimitSource::Option));
    }
    let memory = Some(member.identity.host_memory).filter(|&bytes| bytes != 0);
    match member.footprint.cgroup.and_then(|cgroup| cgroup.limit) {
        Some(limit) if memory.is_none_or(|memory| limit < memory) => Some((limit, LimitSource::Cgroup)),
        _ => memory.map(|memory| (memory, LimitSource::Host)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::analysis::Verdict;
    use crate::analysis::fixtures::{job, rank, site};

    #[test]
    fn ranks_on_one_host_fill_it_together() {
        let job = job([0, 1].map(|number| {
            let mut process = rank(number, 2, [site(&["leak"], |at| 500 * at)]);
            process.identity.host_memory = 1_000_000;
            process
        }));
        let forecast = job.findings(Verdict::Leak)[0].forecast(&job).unwrap();
        assert_eq!(
            (forecast.limit_from, forecast.iterations, forecast.seconds),
            (LimitSource::Host, Some(1000.0), 10.0)
        );
    }
}
