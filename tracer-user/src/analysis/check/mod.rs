//! The gate for CI: does a recording show a leak that is not excused?

pub mod baseline;
pub mod changes;
pub mod diff;
mod lines;
pub mod names;
pub mod suppressions;

use std::collections::BTreeMap;
use std::str::FromStr;

use self::changes::Change;
use self::names::{Name, NameChange, Rate, Status};
use super::job::who::Who;
use super::views::account::Account;
use super::views::losses::{LostOnce, lost_once};
use super::{Job, Member, Pattern, Role, Site, Verdict};
use crate::model::Skipped;
use crate::units;

/// `1KiB` for each iteration, or `1KiB/s`.
#[derive(Clone, Copy, Debug)]
pub struct GrowthLimit {
    bytes: f64,
    per_second: bool,
}

impl GrowthLimit {
    /// How fast `sites` grow together, in the limit's unit. `None` if the recording has no such clock.
    fn measure(self, job: &Job, sites: &[&Site]) -> Option<f64> {
        if !self.per_second {
            return names::fastest_per_iteration(job, sites);
        }
        let (rate, is_per_second) = names::fastest(job, sites);
        is_per_second.then_some(rate)
    }

    /// `rate` is in bytes for each step of the process's clock.
    fn allows(self, member: &Member, rate: f64) -> bool {
        let measured = if self.per_second { Some(rate * member.pace()) } else { member.phase().per_iteration(rate) };
        measured.is_some_and(|measured| measured <= self.bytes)
    }
}

impl FromStr for GrowthLimit {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (size, unit) = text.split_once('/').unwrap_or((text, "iteration"));
        match unit.trim() {
            "s" | "second" | "iteration" => {
                Ok(Self { bytes: units::parse_bytes(size)?, per_second: unit.trim() != "iteration" })
            }
            _ => Err("write a size for each iteration, like 1KiB, or for each second, like 1KiB/s".to_owned()),
        }
    }
}

#[derive(Default)]
pub struct Rules {
    pub baseline: BTreeMap<Name, Rate>,
    pub max_growth: Option<GrowthLimit>,
    pub max_peak: Option<u64>,
    pub deny_unused: bool,
    pub deny_lost: bool,
    pub allow_undecided: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Outcome {
    Clean = 0,
    Failed = 1,
    Inconclusive = 3,
}

impl Outcome {
    fn of(has_failed: bool, doubts: &[Doubt<'_>]) -> Self {
        match (has_failed, doubts.is_empty()) {
            (true, _) => Self::Failed,
            (false, false) => Self::Inconclusive,
            (false, true) => Self::Clean,
        }
    }
}

pub struct Check<'a> {
    pub outcome: Outcome,
    /// Findings that fail the check: new ones, and known ones that got faster.
    pub failing: Vec<Change<'a>>,
    /// Findings that are known or within the limit, and baseline entries that no longer leak.
    pub passing: Vec<Change<'a>>,
    /// Blocks that were lost once, if those fail the check.
    pub losses: Vec<LostOnce<'a>>,
    pub breaches: Vec<Breach>,
    pub doubts: Vec<Doubt<'a>>,
}

/// A reason to fail, other than a leak.
#[derive(Debug, PartialEq)]
pub enum Breach {
    /// The limit on growth is for each second and the recording counts iterations, or the other way round.
    LimitOnOtherClock {
        limit_is_per_second: bool,
    },
    Peak {
        bytes: u64,
        limit: u64,
        who: Who,
    },
    UnusedSuppression {
        name: String,
        place: String,
    },
}

/// Why a recording cannot show that it is clean.
pub enum Doubt<'a> {
    Incomplete,
    NoAllocations,
    TooShort,
    /// They were killed, and one had lately gained so many bytes, which no leak accounts for.
    KilledWhileGrowing {
        who: Who,
        bytes: u64,
    },
    /// Their resident memory climbs steadily, and leaks explain little of that.
    Climb(Who),
    /// Lost blocks were to fail the check, and these had no scan at their end.
    NoLastScan {
        who: Who,
        reason: Option<Skipped>,
    },
    /// The baseline has this leak's rate for each iteration, and the run has no loop.
    BaselineOnOtherClock(&'a Site),
    /// The site is still growing, in a way that may or may not level off.
    Undecided(&'a Site),
}

/// What `check` says with no flags. Every leak fails then, so none need be named.
pub fn unconfigured<'a>(job: &'a Job, account: &Account<'a>) -> (Outcome, Vec<Doubt<'a>>) {
    let doubts = doubts(job, account, &Rules::default());
    (Outcome::of(!account.findings.is_empty(), &doubts), doubts)
}

/// For each name, whether it fails. Those that `limit` can measure pass if their sum is within it.
fn failing_names(job: &Job, names: &[NameChange<'_>], limit: Option<GrowthLimit>) -> (Vec<bool>, Option<Breach>) {
    let is_worse = |name: &NameChange<'_>| name.status <= Status::Faster;
    let Some(limit) = limit else { return (names.iter().map(is_worse).collect(), None) };
    let is_measured = |name: &NameChange<'_>| {
        name.name.kind.has_size() && name.after.as_ref().is_some_and(|leak| limit.measure(job, &leak.sites).is_some())
    };
    let measured = names.iter().filter(|name| is_worse(name) && is_measured(name));
    let sites: Vec<&Site> = measured.flat_map(|name| &name.after).flat_map(|leak| leak.sites.clone()).collect();
    let is_within = limit.measure(job, &sites).is_some_and(|rate| rate <= limit.bytes);
    let is_on_other_clock = names.iter().any(|name| is_worse(name) && name.name.kind.has_size() && !is_measured(name));
    (
        names.iter().map(|name| is_worse(name) && !(is_within && is_measured(name))).collect(),
        is_on_other_clock.then_some(Breach::LimitOnOtherClock { limit_is_per_second: limit.per_second }),
    )
}

pub fn check<'a>(job: &'a Job, rules: &Rules, uses: &[suppressions::Use]) -> Check<'a> {
    let account = Account::of(job);
    let mut names = names::compare(&rules.baseline, job);
    changes::even_out(job, &account.findings, &mut names);
    let (fails, breach) = failing_names(job, &names, rules.max_growth);
    let (mut failing, mut passing) = (Vec::new(), Vec::new());
    for (change, is_failing) in changes::by_finding(job, &account.findings, &names, &fails) {
        if is_failing { failing.push(change) } else { passing.push(change) }
    }
    let mut breaches: Vec<Breach> = breach.into_iter().collect();
    if let Some(limit) = rules.max_peak
        && let Some(who) = job.who_is(|member| member.progress.peak_heap > limit)
    {
        let bytes = job.processes.iter().map(|member| member.progress.peak_heap).max().unwrap_or(0);
        breaches.push(Breach::Peak { bytes, limit, who });
    }
    let unused = uses.iter().filter(|used| rules.deny_unused && used.sites == 0);
    breaches
        .extend(unused.map(|used| Breach::UnusedSuppression { name: used.name.clone(), place: used.place.clone() }));

    let losses = if rules.deny_lost { lost_once(job) } else { Vec::new() };
    let mut doubts = doubts(job, &account, rules);
    let uncompared = passing.extract_if(.., |change| change.status == Status::Undecided && change.after.is_some());
    doubts.extend(uncompared.filter_map(|change| Some(Doubt::BaselineOnOtherClock(change.after?.sites[0]))));
    let outcome = Outcome::of(!(failing.is_empty() && losses.is_empty() && breaches.is_empty()), &doubts);
    Check { outcome, failing, passing, losses, breaches, doubts }
}

fn doubts<'a>(job: &'a Job, account: &Account<'_>, rules: &Rules) -> Vec<Doubt<'a>> {
    /// More undecided sites than this would only repeat the point.
    const MOST_SITES: usize = 5;
    // A step or two at chance moments is how pools fill. Growth that goes on, and is only unclear, is a real doubt.
    let is_unclear = |site: &&Site| {
        site.verdict == Verdict::Undecided
            && site.suppressed_by.is_none()
            && site.entries.iter().any(|entry| matches!(entry.pattern(), Pattern::Unclear(_)))
            && !rules.baseline.contains_key(&Name::of(site))
    };
    // These two together ask only what a leak check at exit does.
    let needs_a_loop = !(rules.deny_lost && rules.allow_undecided);
    let mut doubts = Vec::new();
    if !job.complete {
        doubts.push(Doubt::Incomplete);
    }
    if job.is_empty() {
        doubts.push(Doubt::NoAllocations);
    } else if job.is_short() && needs_a_loop {
        doubts.push(Doubt::TooShort);
    }
    let growth = |member: &Member| member.growth_when_killed.filter(|_| member.role != Role::Other);
    if let Some(who) = job.who_is(|member| growth(member).is_some()) {
        doubts
            .push(Doubt::KilledWhileGrowing { who, bytes: job.processes.iter().filter_map(growth).max().unwrap_or(0) });
    }
    let is_excused = |&(process, rate): &(u32, f64)| {
        let member = &job.processes[process as usize];
        !needs_a_loop || rules.max_growth.is_some_and(|limit| limit.allows(member, rate))
    };
    let climbing: Vec<u32> =
        account.climbing().filter(|climb| !is_excused(climb)).map(|(process, _)| process).collect();
    if !climbing.is_empty() {
        doubts.push(Doubt::Climb(job.who(climbing)));
    }
    let is_unscanned = |member: &Member| rules.deny_lost && member.role != Role::Other && !member.scans.has_last;
    if let Some(who) = job.who_is(is_unscanned) {
        let reason = job.processes.iter().filter(|member| is_unscanned(member)).find_map(|member| member.scans.skipped);
        doubts.push(Doubt::NoLastScan { who, reason });
    }
    if !rules.allow_undecided {
        doubts.extend(job.sites.iter().filter(is_unclear).take(MOST_SITES).map(Doubt::Undecided));
    }
    doubts
}
