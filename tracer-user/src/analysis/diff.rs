//! Leaks by name, so that they can be matched across builds, MPI libraries and numbers of ranks.

use std::collections::BTreeMap;

use serde::Serialize;

use super::{Job, Site, Verdict};
use crate::recording::Kind;

/// A rate must change by this factor to count as changed. Rates for each second also vary with the machine's load.
const TOLERANCE: (f64, f64) = (1.2, 2.0);

/// What a leak is known by: its kind, and [`Site::signature`].
pub type Name = (Kind, Vec<String>);

/// How fast a leak grows in the process where it is fastest.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Rate {
    /// Bytes, or a count for a kind with no size.
    pub amount: f64,
    /// For each second, and not each iteration.
    pub per_second: bool,
    /// The job's number of ranks.
    pub ranks: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    New,
    Faster,
    /// It leaked before, and the later run cannot tell.
    Undecided,
    Unchanged,
    Slower,
    Fixed,
}

impl Rate {
    /// With another number of ranks, a master's leak may scale with its workers, and a worker's with its share of
    /// the problem. Any change that either would explain is no change. Nor is one between different clocks.
    pub fn against(self, before: Self) -> Status {
        let (few, many) = (f64::from(self.ranks.min(before.ranks)), f64::from(self.ranks.max(before.ranks)));
        let scale = ((many - 1.0) / (few - 1.0).max(1.0)).max(many / few.max(1.0)).max(1.0);
        let allowed = scale * if self.per_second { TOLERANCE.1 } else { TOLERANCE.0 };
        match self.amount / before.amount {
            _ if self.per_second != before.per_second => Status::Unchanged,
            ratio if ratio > allowed => Status::Faster,
            ratio if ratio < 1.0 / allowed => Status::Slower,
            _ => Status::Unchanged,
        }
    }
}

/// The leaking sites that have one name.
#[derive(Clone)]
pub struct Leak<'a> {
    pub sites: Vec<&'a Site>,
    pub rate: Rate,
}

/// A job's leaks that are not suppressed.
pub fn leaks(job: &Job) -> BTreeMap<Name, Leak<'_>> {
    let mut named: BTreeMap<Name, Vec<&Site>> = BTreeMap::new();
    for site in job.sites.iter().filter(|site| site.verdict == Verdict::Leak && site.suppressed_by.is_none()) {
        named.entry((site.stack.kind, site.signature())).or_default().push(site);
    }
    let ranks = job
        .processes
        .iter()
        .filter_map(|member| member.rank.and(member.identity.rank.as_ref()))
        .map(|claim| claim.size.unwrap_or(claim.rank.saturating_add(1)))
        .max();
    let leak = |sites: Vec<_>| {
        let (amount, per_second) = fastest(job, &sites);
        Leak { sites, rate: Rate { amount, per_second, ranks: ranks.unwrap_or(1) } }
    };
    named.into_iter().map(|(name, sites)| (name, leak(sites))).collect()
}

/// The summed growth of `sites` in the process where that is highest, and whether it is for each second.
pub fn fastest(job: &Job, sites: &[&Site]) -> (f64, bool) {
    let mut rates: BTreeMap<u32, f64> = BTreeMap::new();
    for site in sites {
        site.entries
            .iter()
            .filter(|entry| entry.verdict() == Verdict::Leak)
            .for_each(|entry| *rates.entry(entry.process).or_default() += site.rate(entry));
    }
    let rates = rates
        .into_iter()
        .map(|(process, rate)| (&job.processes[process as usize], rate))
        .map(|(member, rate)| (member.shown_rate(rate), member.window.is_time));
    rates.max_by(|a, b| a.0.total_cmp(&b.0)).unwrap_or_default()
}

/// What became of one leak.
pub struct Change<'a> {
    pub name: Name,
    pub status: Status,
    pub before: Option<Rate>,
    pub after: Option<Leak<'a>>,
}

/// Compares the leaks of `job` with those known before. The worst news comes first.
pub fn compare<'a>(before: &BTreeMap<Name, Rate>, job: &'a Job) -> Vec<Change<'a>> {
    let now = leaks(job);
    let is_blind = job.is_empty() || job.is_short();
    let tracks = |kind: Kind| {
        kind == Kind::Heap
            || job
                .processes
                .iter()
                .flat_map(|member| &member.identity.tracked)
                .any(|name| kind.words().0.starts_with(&name[..name.len().min(3)]))
    };
    let is_open = |name: &Name| {
        let doubtful = job.sites.iter().take_while(|site| site.verdict >= Verdict::Undecided);
        is_blind
            || !job.complete
            || !tracks(name.0)
            || doubtful.filter(|site| site.stack.kind == name.0).any(|site| site.signature() == name.1)
    };
    let gone = before.iter().filter(|(name, _)| !now.contains_key(*name)).map(|(name, rate)| Change {
        status: if is_open(name) { Status::Undecided } else { Status::Fixed },
        name: name.clone(),
        before: Some(*rate),
        after: None,
    });
    let mut changes: Vec<Change<'a>> = gone.collect();
    changes.extend(now.into_iter().map(|(name, leak)| {
        let before = before.get(&name).copied();
        Change {
            status: before.map_or(Status::New, |before| leak.rate.against(before)),
            name,
            before,
            after: Some(leak),
        }
    }));
    changes.sort_by_key(|change| change.status);
    changes
}
