//! Leaks by name, so that they can be matched across builds, MPI libraries and numbers of ranks.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::analysis::{Job, Member, Site, Verdict};
use crate::model::Kind;

/// A rate must change by this factor to count as changed.
const TOLERANCE: f64 = 1.2;
/// A rate for each second also varies with the machine's load.
const TOLERANCE_IN_TIME: f64 = 2.0;

/// What a leak is known by.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Name {
    pub kind: Kind,
    /// As [`Site::signature`] gives them.
    pub functions: Vec<String>,
}

impl Name {
    pub fn of(site: &Site) -> Self {
        Self { kind: site.stack.kind, functions: site.signature() }
    }

    /// Without its callers. An MPI call goes with the function that makes it.
    pub(super) fn innermost(&self) -> Self {
        let is_mpis = self.functions.first().is_some_and(|first| first.to_lowercase().starts_with("mpi_"));
        Self { kind: self.kind, functions: self.functions.iter().take(1 + usize::from(is_mpis)).cloned().collect() }
    }
}

/// How fast a leak grows in the process where it is fastest.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Rate {
    /// Bytes, or a count for a kind with no size.
    pub amount: f64,
    /// For each second, and not each iteration.
    pub per_second: bool,
    /// The amount for each iteration, named or found. A baseline does not keep it.
    pub per_iteration: Option<f64>,
    /// The job's number of ranks.
    pub ranks: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Status {
    New,
    Faster,
    /// It leaked before, and the later run cannot tell whether it still does, or whether it has become faster.
    Undecided,
    Unchanged,
    Slower,
    Fixed,
}

impl Rate {
    /// One on another clock cannot be added, and is left out.
    pub(super) fn plus(self, other: Self) -> Self {
        let more = if other.per_second == self.per_second { other.amount } else { 0.0 };
        Self { amount: self.amount + more, per_iteration: None, ..self }
    }

    fn against(self, before: Self) -> Status {
        self.against_within(before, 1.0)
    }

    /// With another number of ranks, a master's leak may scale with its workers, and a worker's with its share of
    /// the problem. Any change that either would explain is no change. Both must be on one clock. They may also be off
    /// by a factor of `noise`.
    pub(super) fn against_within(self, before: Self, noise: f64) -> Status {
        let (few, many) = (f64::from(self.ranks.min(before.ranks)), f64::from(self.ranks.max(before.ranks)));
        let scale = ((many - 1.0) / (few - 1.0).max(1.0)).max(many / few.max(1.0)).max(1.0);
        let allowed = noise * scale * if self.per_second { TOLERANCE_IN_TIME } else { TOLERANCE };
        match self.amount / before.amount {
            ratio if ratio > allowed => Status::Faster,
            ratio if ratio < 1.0 / allowed => Status::Slower,
            _ => Status::Unchanged,
        }
    }
}

/// Some leaking sites, and the rate of those that are of the first one's kind.
#[derive(Clone)]
pub struct Leak<'a> {
    pub sites: Vec<&'a Site>,
    pub rate: Rate,
}

impl<'a> Leak<'a> {
    pub(super) fn of(job: &Job, sites: Vec<&'a Site>) -> Self {
        let alike: Vec<&Site> = sites.iter().copied().filter(|site| site.stack.kind == sites[0].stack.kind).collect();
        let ((amount, per_second), per_iteration) = (fastest(job, &alike), fastest_per_iteration(job, &alike));
        Self { sites, rate: Rate { amount, per_second, per_iteration, ranks: ranks(job) } }
    }

    /// Undecided if `before` is for each iteration and this job has no loop.
    pub(super) fn against(&self, job: &Job, before: Rate) -> Status {
        let amount = match (self.rate.per_second, before.per_second) {
            (true, false) => self.rate.per_iteration,
            (false, true) => {
                rates_by_process(job, &self.sites).map(|(member, rate)| rate * member.pace()).reduce(f64::max)
            }
            (true, true) | (false, false) => Some(self.rate.amount),
        };
        let converted = amount.map(|amount| Rate { amount, per_second: before.per_second, ..self.rate });
        converted.map_or(Status::Undecided, |rate| rate.against(before))
    }
}

/// A job's leaks that are not suppressed, as a baseline has them.
pub fn rates(job: &Job) -> BTreeMap<Name, Rate> {
    leaks_by(job, Name::of).into_iter().map(|(name, leak)| (name, leak.rate)).collect()
}

/// The name that `known` has for a site, in whichever spelling, or else its own.
pub(super) fn name_among(known: &BTreeMap<Name, Rate>, site: &Site) -> Name {
    let own = Name::of(site);
    let was = |name: &&Name| name.kind == own.kind && site.was_known_as(&name.functions);
    if known.contains_key(&own) { own } else { known.keys().find(was).cloned().unwrap_or(own) }
}

fn leaks_by(job: &Job, name: impl Fn(&Site) -> Name) -> BTreeMap<Name, Leak<'_>> {
    let mut named: BTreeMap<Name, Vec<&Site>> = BTreeMap::new();
    for site in job.sites.iter().filter(|site| site.verdict == Verdict::Leak && site.suppressed_by.is_none()) {
        named.entry(name(site)).or_default().push(site);
    }
    named.into_iter().map(|(name, sites)| (name, Leak::of(job, sites))).collect()
}

pub(super) fn ranks(job: &Job) -> u32 {
    // Ranks come first and in order, and each claims the job's size.
    let last = job.processes[..job.processes.partition_point(|member| member.rank.is_some())].last();
    let claim = last.and_then(|member| member.identity.rank.as_ref());
    claim.map_or(1, |claim| claim.size.unwrap_or(claim.rank.saturating_add(1)))
}

/// The summed growth of `sites` in the process where that is highest, and whether it is for each second.
pub fn fastest(job: &Job, sites: &[&Site]) -> (f64, bool) {
    let rates = rates_by_process(job, sites).map(|(member, rate)| (member.shown_rate(rate), member.window.is_time));
    rates.max_by(|a, b| a.0.total_cmp(&b.0)).unwrap_or_default()
}

/// The same for each iteration, named or found. `None` if they leak in a process that has no loop.
pub fn fastest_per_iteration(job: &Job, sites: &[&Site]) -> Option<f64> {
    rates_by_process(job, sites)
        .try_fold(0.0, |most, (member, rate)| Some(member.phase().per_iteration(rate)?.max(most)))
}

fn rates_by_process<'a>(job: &'a Job, sites: &[&Site]) -> impl Iterator<Item = (&'a Member, f64)> + use<'a> {
    let mut rates: BTreeMap<u32, f64> = BTreeMap::new();
    for site in sites {
        site.entries
            .iter()
            .filter(|entry| entry.verdict() == Verdict::Leak)
            .for_each(|entry| *rates.entry(entry.process).or_default() += site.rate(entry));
    }
    rates.into_iter().map(|(process, rate)| (&job.processes[process as usize], rate))
}

/// What became of the leak that has one name.
pub struct NameChange<'a> {
    pub name: Name,
    pub status: Status,
    pub before: Option<Rate>,
    pub after: Option<Leak<'a>>,
}

/// Whether a job could grow without its recording showing that.
pub fn is_blind(job: &Job) -> bool {
    job.is_empty() || job.is_short() || !job.complete
}

/// What is to be said of a leak that `job` does not have.
pub(super) fn status_if_gone(job: &Job, name: &Name) -> Status {
    let is_tracked = job.processes.iter().any(|member| member.identity.tracks(name.kind));
    let may_be_it = |site: &Site| site.stack.kind == name.kind && site.was_known_as(&name.functions);
    let doubtful = job.sites.iter().take_while(|site| site.verdict >= Verdict::Undecided);
    // Another line of the same function may still leak, and be a finding of its own.
    let mut doubtful = doubtful.filter(|site| site.verdict == Verdict::Undecided || site.suppressed_by.is_some());
    if is_blind(job) || !is_tracked || doubtful.any(may_be_it) { Status::Undecided } else { Status::Fixed }
}

/// Compares the leaks of `job` with those known before. The worst news comes first.
pub(super) fn compare<'a>(before: &BTreeMap<Name, Rate>, job: &'a Job) -> Vec<NameChange<'a>> {
    let now = leaks_by(job, |site| name_among(before, site));
    let gone = before.iter().filter(|(name, _)| !now.contains_key(*name)).map(|(name, rate)| NameChange {
        status: status_if_gone(job, name),
        name: name.clone(),
        before: Some(*rate),
        after: None,
    });
    let mut changes: Vec<NameChange<'a>> = gone.collect();
    changes.extend(now.into_iter().map(|(name, leak)| {
        let before = before.get(&name).copied();
        NameChange {
            status: before.map_or(Status::New, |before| leak.against(job, before)),
            name,
            before,
            after: Some(leak),
        }
    }));
    changes.sort_by_key(|change| change.status);
    changes
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::analysis::fixtures::{Timed, job, rank, site, timed_rank};
    use crate::model::{Process, Track};

    fn leaking(rates: &[(&str, u64)]) -> Process {
        let leaks = rates.iter().map(|&(name, rate)| site(&[name, "main"], move |at| rate * at));
        rank(0, 1, leaks.chain([site(&["pool"], |_| 8)]))
    }

    fn rates(process: Process) -> BTreeMap<Name, Rate> {
        super::rates(&job([process]))
    }

    fn statuses(before: &BTreeMap<Name, Rate>, after: Process) -> Vec<(String, Status)> {
        compare(before, &job([after]))
            .into_iter()
            .map(|change| (change.name.functions[0].clone(), change.status))
            .collect()
    }

    #[test]
    fn each_leak_is_matched_by_name_and_the_worst_news_comes_first() {
        let before = rates(leaking(&[("fixed", 10), ("faster", 100), ("slower", 100), ("same", 100)]));
        let after = leaking(&[("new", 10), ("faster", 121), ("slower", 83), ("same", 119)]);
        let expected = [
            ("new", Status::New),
            ("faster", Status::Faster),
            ("same", Status::Unchanged),
            ("slower", Status::Slower),
            ("fixed", Status::Fixed),
        ];
        assert_eq!(statuses(&before, after), expected.map(|(name, status)| (name.to_owned(), status)));
    }

    #[test]
    fn a_leak_is_not_called_fixed_by_a_run_that_could_not_have_shown_it() {
        let before = rates(leaking(&[("old", 10)]));
        let unfinished = Process { ending: None, ..leaking(&[]) };
        assert_eq!(statuses(&before, unfinished)[0].1, Status::Undecided);

        let as_threads = |(name, rate): (Name, Rate)| (Name { kind: Kind::Thread, ..name }, rate);
        let before = before.into_iter().map(as_threads).collect();
        let mut tracked = leaking(&[]);
        tracked.identity.tracked = vec![Track::Threads];
        assert_eq!(
            [leaking(&[]), tracked].map(|after| statuses(&before, after)[0].1),
            [Status::Undecided, Status::Fixed]
        );
    }

    #[test]
    fn a_baseline_still_excuses_a_leak_whose_library_is_no_longer_taken_for_the_users() {
        let known = |functions: &[&str]| {
            let name = Name { kind: Kind::Heap, functions: functions.iter().map(|&name| name.to_owned()).collect() };
            let after = rank(0, 1, [site(&["open@/usr/lib/libstore.so.1", "save", "main"], |at| 10 * at)]);
            statuses(
                &BTreeMap::from([(name, Rate { amount: 10.0, per_second: false, per_iteration: None, ranks: 1 })]),
                after,
            )[0]
            .1
        };
        assert_eq!([known(&["save", "main"]), known(&["open", "save", "main"])], [Status::Unchanged; 2]);
        assert_eq!([known(&["open", "main"]), known(&["close", "save", "main"])], [Status::New; 2]);
    }

    #[test]
    fn what_more_ranks_or_the_machines_load_would_explain_is_no_change() {
        let rate = |amount, per_second, ranks| Rate { amount, per_second, per_iteration: None, ranks };
        assert_eq!(rate(144.0, false, 4).against(rate(48.0, false, 2)), Status::Unchanged);
        assert_eq!(rate(200.0, false, 4).against(rate(48.0, false, 2)), Status::Faster);
        assert_eq!(rate(190.0, true, 1).against(rate(100.0, true, 1)), Status::Unchanged);
    }

    #[test]
    fn a_rate_on_another_clock_is_converted_if_the_run_allows() {
        let status = |after: &Job, amount: f64, per_second: bool| {
            let known = super::rates(after).into_iter().map(|(name, rate)| (name, Rate { amount, per_second, ..rate }));
            compare(&known.collect(), after)[0].status
        };
        let named = job([leaking(&[("old", 10)])]);
        let each_second = 10.0 * named.processes[0].pace();
        assert_eq!(
            [1.0, 0.1].map(|share| status(&named, share * each_second, true)),
            [Status::Unchanged, Status::Faster]
        );

        let timed = |beside: Vec<Timed>| {
            job([timed_rank(0, 200, beside.into_iter().chain([Timed::keeps("old", 0..200)]).collect())])
        };
        let found = timed(vec![Timed::scratch("step", 0..200)]);
        assert_eq!([1e4, 1e3].map(|amount| status(&found, amount, false)), [Status::Unchanged, Status::Faster]);
        assert_eq!(status(&timed(Vec::new()), 1e4, false), Status::Undecided);
    }
}
