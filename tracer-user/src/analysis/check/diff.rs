//! Two recordings, compared as a whole and finding by finding.

use std::collections::{BTreeMap, BTreeSet};

use super::changes::Change;
use super::names::{self, Leak, Name, Rate, Status};
use crate::analysis::views::account::Account;
use crate::analysis::views::findings::Finding;
use crate::analysis::{Job, Member, Pattern, Verdict};

/// Loops that went round within this share as often as each other are the same, whatever paces them.
const SAME_LOOP: f64 = 0.02;
/// Resident memory moves in pages and arenas, so its rate is this much less sure than a site's.
const RESIDENT_NOISE: f64 = 1.1;

/// How fast resident memory grows in the process where that is fastest. `None` if it does not.
#[derive(Clone, Copy)]
pub struct Total {
    pub before: Option<Rate>,
    pub after: Option<Rate>,
    pub status: Status,
}

pub struct Diff<'a> {
    pub total: Total,
    /// One for each later finding, and for each earlier one that is gone. The worst news comes first.
    pub changes: Vec<Change<'a>>,
    /// Rates were compared for each iteration, and not each second.
    pub is_per_iteration: bool,
    /// How many times as much tracing slowed the later run as the earlier one. Rates for each second were compared without that.
    pub slowed: f64,
}

/// A finding as it is compared.
struct Side<'a> {
    finding: Finding<'a>,
    leak: Leak<'a>,
    name: Name,
    names: BTreeSet<Name>,
    ids: BTreeSet<u64>,
}

impl<'a> Side<'a> {
    /// Names are spelled as `known` has them.
    fn all(job: &'a Job, account: &Account<'a>, known: &BTreeMap<Name, Rate>) -> Vec<Self> {
        let side = |finding: &Finding<'a>| Self {
            leak: Leak::of(job, finding.sites.clone()),
            name: names::name_among(known, finding.lead()),
            names: finding.sites.iter().map(|site| names::name_among(known, site)).collect(),
            ids: finding.sites.iter().map(|site| site.stack.id).collect(),
            finding: finding.clone(),
        };
        account.findings.iter().map(side).collect()
    }

    /// By what factor its rate may be off. That of a few steps is known only to about one of them.
    fn noise(&self) -> f64 {
        const FEWEST_STEPS: u32 = 4;
        let entry = self.finding.fastest().worst();
        let steps = entry.detail().course.trend.steps.max(FEWEST_STEPS);
        if entry.pattern() == Pattern::Steady { 1.0 } else { 1.0 + 1.0 / f64::from(steps) }
    }

    fn shares_a_site(&self, other: &Self) -> bool {
        !self.ids.is_disjoint(&other.ids)
    }

    /// Its rate without the sites that the other run has in another finding, or could not decide. `growing` are all that may
    /// grow there.
    fn rate_beside(&self, job: &Job, partner: &Self, growing: &BTreeSet<u64>) -> Rate {
        let mut sites = self.finding.sites.clone();
        sites.retain(|site| {
            site.stack.kind == self.name.kind
                && (partner.ids.contains(&site.stack.id) || !growing.contains(&site.stack.id))
        });
        if sites.is_empty() { self.leak.rate } else { Leak::of(job, sites).rate }
    }
}

struct Comparer<'j> {
    before: &'j Job,
    after: &'j Job,
    is_per_iteration: bool,
}

impl Comparer<'_> {
    fn amount(&self, rate: Rate) -> f64 {
        rate.per_iteration.filter(|_| self.is_per_iteration).unwrap_or(rate.amount)
    }

    /// Undecided if the two are on different clocks.
    fn status(&self, before: Rate, after: Rate, noise: f64) -> Status {
        let in_unit = |rate: Rate, job: &Job| match rate.per_iteration.filter(|_| self.is_per_iteration) {
            Some(amount) => Rate { amount, per_second: false, ..rate },
            // The two runs may have been slowed by different engines.
            None if rate.per_second => Rate { amount: rate.amount * slowdown(job), ..rate },
            None => rate,
        };
        let (before, after) = (in_unit(before, self.before), in_unit(after, self.after));
        if before.per_second == after.per_second { after.against_within(before, noise) } else { Status::Undecided }
    }

    /// For each later finding, the earlier one that it is. Those of one build share sites. Others share a name, and of
    /// two lines in one function each goes with the one whose rate is nearest.
    fn pairs(&self, before: &[Side<'_>], after: &[Side<'_>]) -> Vec<Option<usize>> {
        let mut by_name: BTreeMap<&Name, Vec<usize>> = BTreeMap::new();
        for (index, side) in before.iter().enumerate() {
            side.names.iter().for_each(|name| by_name.entry(name).or_default().push(index));
        }
        let mut candidates = Vec::new();
        for (later, side) in after.iter().enumerate() {
            let alike: BTreeSet<usize> =
                side.names.iter().filter_map(|name| by_name.get(name)).flatten().copied().collect();
            candidates.extend(alike.into_iter().map(|earlier| {
                let other = &before[earlier];
                let distance = (self.amount(side.leak.rate) / self.amount(other.leak.rate)).ln().abs();
                (!side.shares_a_site(other), side.name.kind != other.name.kind, distance.to_bits(), later, earlier)
            }));
        }
        candidates.sort_unstable();
        let (mut pairs, mut is_taken) = (vec![None; after.len()], vec![false; before.len()]);
        for (.., later, earlier) in candidates {
            if pairs[later].is_none() && !std::mem::replace(&mut is_taken[earlier], true) {
                pairs[later] = Some(earlier);
            }
        }
        pairs
    }

    /// Whether `lone`, which has no partner, is part of a finding of the other run: scans can group the same sites in two
    /// ways. `own` are the findings of its run.
    fn is_regrouped(&self, lone: &Side<'_>, own: &[Side<'_>], others: &[Side<'_>]) -> bool {
        let sum = |sides: &[Side<'_>]| -> f64 {
            let alike =
                sides.iter().filter(|side| side.name.kind == lone.name.kind && !side.names.is_disjoint(&lone.names));
            alike.map(|side| self.amount(side.leak.rate)).sum()
        };
        others.iter().any(|other| other.shares_a_site(lone))
            || sum(own) - sum(others) < self.amount(lone.leak.rate) / 2.0
    }
}

fn slowdown(job: &Job) -> f64 {
    job.main_processes().map(Member::slowdown).fold(1.0, f64::max)
}

/// Whether an iteration of one is an iteration of the other.
fn have_one_loop(before: &Job, after: &Job) -> bool {
    let found = |job: &'_ Job| job.main_processes().map(Member::phase).find(|phase| phase.is_found_loop()).cloned();
    let (Some(before), Some(after)) = (found(before), found(after)) else { return true };
    before.pacer() == after.pacer()
        || before.repetitions.abs_diff(after.repetitions) as f64 <= SAME_LOOP * before.repetitions as f64
}

fn resident_rate(job: &Job, account: &Account<'_>) -> Option<Rate> {
    let &(process, rate) = account.growing(job).first()?;
    let member = &job.processes[process as usize];
    let (amount, per_iteration) = (member.shown_rate(rate), member.phase().per_iteration(rate));
    Some(Rate { amount, per_second: member.window.is_time, per_iteration, ranks: names::ranks(job) })
}

pub fn diff<'a>(before: &'a Job, after: &'a Job) -> Diff<'a> {
    let has_loop = |job: &Job| job.main_processes().any(|member| member.phase().per_iteration(1.0).is_some());
    let is_per_iteration = has_loop(before) && has_loop(after) && have_one_loop(before, after);
    let comparer = Comparer { before, after, is_per_iteration };
    let (known, accounts) = (names::rates(before), [before, after].map(Account::of));
    let (earlier, later) = (Side::all(before, &accounts[0], &known), Side::all(after, &accounts[1], &known));
    let pairs = comparer.pairs(&earlier, &later);

    let [growing_before, growing_after] = [before, after].map(|job| -> BTreeSet<u64> {
        job.sites.iter().take_while(|site| site.verdict >= Verdict::Undecided).map(|site| site.stack.id).collect()
    });
    let mut changes = Vec::new();
    for (side, pair) in later.iter().zip(&pairs) {
        let partner = pair.map(|index| &earlier[index]);
        let status = match partner {
            Some(old) if old.name.kind != side.name.kind => Status::Undecided,
            Some(old) => {
                let (was, is) =
                    (old.rate_beside(before, side, &growing_after), side.rate_beside(after, old, &growing_before));
                comparer.status(was, is, old.noise() * side.noise())
            }
            None if comparer.is_regrouped(side, &later, &earlier) => Status::Unchanged,
            None => Status::New,
        };
        let before = partner.filter(|old| old.name.kind == side.name.kind).map(|old| old.leak.rate);
        let (after, finding) = (Some(side.leak.clone()), Some(side.finding.clone()));
        changes.push(Change { name: side.name.clone(), status, before, after, finding });
    }
    let unpaired = earlier.iter().enumerate().filter(|(index, _)| !pairs.contains(&Some(*index)));
    for (_, side) in unpaired.filter(|(_, side)| !comparer.is_regrouped(side, &earlier, &later)) {
        let status = names::status_if_gone(after, &side.name);
        changes.push(Change::gone(side.name.clone(), status, Some(side.leak.rate)));
    }
    changes.sort_by_key(|change| change.status);

    let (was, is) = (resident_rate(before, &accounts[0]), resident_rate(after, &accounts[1]));
    let noise = |sides: &[Side<'_>]| RESIDENT_NOISE * sides.first().map_or(1.0, Side::noise);
    let status = match (was, is) {
        (Some(was), Some(is)) => comparer.status(was, is, noise(&earlier) * noise(&later)),
        (_, None) if names::is_blind(after) => Status::Undecided,
        (Some(_), None) => Status::Fixed,
        (None, Some(_)) => Status::New,
        (None, None) => Status::Unchanged,
    };
    Diff {
        total: Total { before: was, after: is, status },
        changes,
        is_per_iteration,
        slowed: slowdown(after) / slowdown(before),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::analysis::fixtures::{Timed, job, rank, site, timed_rank};

    fn statuses(before: &Job, after: &Job) -> (Status, Vec<Status>) {
        let Diff { total, changes, .. } = diff(before, after);
        (total.status, changes.iter().map(|change| change.status).collect())
    }

    #[test]
    fn of_two_lines_in_one_function_the_one_that_was_mended_is_fixed_though_the_other_has_moved() {
        let lines = |lines: &[(u32, u64)]| {
            let line = |&(line, size): &(u32, u64)| site(&[&format!("step@/a/run.py:{line}")], move |at| size * at);
            job([rank(0, 1, lines.iter().map(line))])
        };
        let (both, one) = (lines(&[(3, 1000), (4, 50)]), lines(&[(5, 1000)]));
        assert_eq!(statuses(&both, &one), (Status::Unchanged, vec![Status::Unchanged, Status::Fixed]));
        assert_eq!(statuses(&one, &both).1, [Status::New, Status::Unchanged]);
        assert_eq!(statuses(&both, &lines(&[(5, 50)])), (Status::Slower, vec![Status::Unchanged, Status::Fixed]));
    }

    #[test]
    fn a_loop_that_only_ran_slower_leaks_as_before() {
        let run = |ticks_in_a_step: usize, blocks_in_a_step: usize| {
            let (end, steps) =
                (100 * ticks_in_a_step as u64, || (0..100 * ticks_in_a_step as u64).step_by(ticks_in_a_step));
            let mut leak = Timed::keeps("old", steps());
            for reading in leak.history.readings.iter_mut().chain([&mut leak.history.totals.live]) {
                (reading.bytes, reading.floor) =
                    (reading.bytes * blocks_in_a_step as u64, reading.floor * blocks_in_a_step as u64);
            }
            job([timed_rank(0, end, vec![Timed::scratch("step", steps()), leak])])
        };
        assert_eq!(statuses(&run(1, 1), &run(4, 1)), (Status::Unchanged, vec![Status::Unchanged]));
        assert_eq!(statuses(&run(1, 1), &run(2, 2)), (Status::Faster, vec![Status::Faster]));
    }

    #[test]
    fn one_slab_more_or_less_is_noise() {
        let slabs = |every: u64| job([rank(0, 1, [site(&["slab"], |at| 4096 * (at / every))])]);
        assert_eq!(statuses(&slabs(15), &slabs(11)).1, [Status::Unchanged]);
        assert_eq!(statuses(&slabs(15), &slabs(5)).1, [Status::Faster]);
    }
}
