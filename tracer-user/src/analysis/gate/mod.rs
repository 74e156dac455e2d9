//! The gate for CI: does a recording show a leak that is not excused?

pub mod baseline;
mod glob;
pub mod suppressions;
mod typed;

use std::collections::BTreeMap;
use std::str::FromStr;

pub use typed::Mistake;

use super::diff::{self, Change, Name, Rate, Status};
use super::{Job, Shape, Site, Verdict};
use crate::units;

/// `1KiB` for each iteration, or `1KiB/s`.
#[derive(Clone, Copy, Debug)]
pub struct GrowthLimit {
    bytes: f64,
    per_second: bool,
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
    pub allow_undecided: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Outcome {
    Clean = 0,
    Failed = 1,
    Inconclusive = 3,
}

pub struct Check<'a> {
    pub outcome: Outcome,
    /// Leaks that fail the check: new ones, and known ones that got faster.
    pub failing: Vec<Change<'a>>,
    /// Leaks that are known or within the limit, and baseline entries that no longer leak.
    pub passing: Vec<Change<'a>>,
    /// Other reasons to fail.
    pub breaches: Vec<String>,
    /// Why the recording cannot show that it is clean.
    pub doubts: Vec<String>,
}

pub fn check<'a>(job: &'a Job, rules: &Rules, uses: &[suppressions::Use]) -> Check<'a> {
    let (mut failing, mut passing): (Vec<_>, Vec<_>) =
        diff::compare(&rules.baseline, job).into_iter().partition(|change| change.status <= Status::Faster);
    let mut breaches = Vec::new();
    if let Some(limit) = rules.max_growth {
        let is_measured = |change: &Change<'_>| {
            change.name.0.has_size()
                && change.after.as_ref().is_some_and(|leak| leak.rate.per_second == limit.per_second)
        };
        let sites: Vec<&Site> = failing
            .iter()
            .filter(|change| is_measured(change))
            .flat_map(|change| change.after.iter().flat_map(|leak| leak.sites.clone()))
            .collect();
        if diff::fastest(job, &sites).0 <= limit.bytes {
            passing.extend(failing.extract_if(.., |change| is_measured(change)));
        }
        if failing.iter().any(|change| change.name.0.has_size() && !is_measured(change)) {
            let (have, fix) = if limit.per_second { ("iterations", "1KiB") } else { ("time", "1KiB/s") };
            breaches
                .push(format!("--max-growth excuses nothing, because the clock is {have}. Write the limit like {fix}"));
        }
    }
    if let Some(limit) = rules.max_peak {
        let over: Vec<_> = (0..).zip(&job.processes).filter(|(_, member)| member.progress.peak_heap > limit).collect();
        if let Some(peak) = over.iter().map(|(_, member)| member.progress.peak_heap).max() {
            let who = job.describe(over.iter().map(|(index, _)| *index));
            breaches.push(format!(
                "the heap peaked at {} on {who}, over the limit of {}",
                units::size(peak),
                units::size(limit)
            ));
        }
    }
    let unused = uses.iter().filter(|used| rules.deny_unused && used.sites == 0);
    breaches.extend(
        unused.map(|used| format!("the suppression `{}` ({}) matched nothing. Remove it", used.name, used.place)),
    );

    let doubts = doubts(job, rules);
    let outcome = match (failing.is_empty() && breaches.is_empty(), doubts.is_empty()) {
        (false, _) => Outcome::Failed,
        (true, false) => Outcome::Inconclusive,
        (true, true) => Outcome::Clean,
    };
    Check { outcome, failing, passing, breaches, doubts }
}

fn doubts(job: &Job, rules: &Rules) -> Vec<String> {
    // A step or two at chance moments is how pools fill. Growth that goes on, and is only unclear, is a real doubt.
    let is_unclear = |site: &&Site| {
        site.verdict == Verdict::Undecided
            && site.suppressed_by.is_none()
            && site.entries.iter().any(|entry| entry.shape == Shape::Unclear)
            && !rules.baseline.contains_key(&(site.stack.kind, site.signature()))
    };
    let unclear = job.sites.iter().filter(|_| !rules.allow_undecided).filter(is_unclear).take(5).map(|site| {
        let name = site.place().map(|frame| frame.name()).unwrap_or_default();
        format!("{name} is undecided. {} Or pass --allow-undecided", job.reason(site))
    });
    let whole = [
        (!job.complete, "the recording is incomplete: see the warnings"),
        (job.is_empty(), "no allocations were seen"),
        (
            job.is_short() && !job.is_empty(),
            "the run is too short to judge: it takes 10 iterations, or half a second after start-up",
        ),
    ];
    whole.into_iter().filter(|(holds, _)| *holds).map(|(_, text)| text.to_owned()).chain(unclear).collect()
}
