//! `check --format json` and `diff --format json`.

use serde::Serialize;

use super::Head;
use super::site::Site;
use crate::analysis::Job;
use crate::analysis::check::names::{self, Status};
use crate::analysis::check::suppressions::Use;
use crate::analysis::check::{self, Outcome, changes, diff};
use crate::model::Kind;
use crate::output::wording;

#[derive(Serialize)]
pub struct Check<'a> {
    #[serde(flatten)]
    head: Head,
    outcome: Outcome,
    exit_status: u8,
    failing: Vec<Change<'a>>,
    passing: Vec<Change<'a>>,
    breaches: Vec<String>,
    doubts: Vec<String>,
    suppressions: &'a [Use],
}

pub fn check<'a>(job: &Job, check: &'a check::Check<'a>, suppressions: &'a [Use]) -> Check<'a> {
    Check {
        head: Head::of(job),
        outcome: check.outcome,
        exit_status: check.outcome as u8,
        failing: Change::all_of(job, &check.failing),
        passing: Change::all_of(job, &check.passing),
        breaches: wording::check::breaches(job, check),
        doubts: wording::check::doubts(job, check),
        suppressions,
    }
}

#[derive(Serialize)]
pub struct Diff<'a> {
    #[serde(flatten)]
    head: Head,
    growth: Growth,
    compared_per: Step,
    changes: Vec<Change<'a>>,
}

/// Of resident memory.
#[derive(Serialize)]
struct Growth {
    summary: String,
    status: Status,
    before: Option<Rate>,
    after: Option<Rate>,
}

pub fn diff<'a>(after: &Job, diff: &'a diff::Diff<'a>, complete: bool, warnings: &[String]) -> Diff<'a> {
    Diff {
        head: Head::new(complete, warnings.to_vec()),
        growth: Growth {
            summary: wording::check::total(diff),
            status: diff.total.status,
            before: diff.total.before.map(Rate::of),
            after: diff.total.after.map(Rate::of),
        },
        compared_per: if diff.is_per_iteration { Step::Iteration } else { Step::Second },
        changes: Change::all_of(after, &diff.changes),
    }
}

#[derive(Serialize)]
#[serde(rename_all = "lowercase")]
enum Step {
    Iteration,
    Second,
}

#[derive(Serialize)]
struct Rate {
    rate: f64,
    per: Step,
    per_iteration: Option<f64>,
    ranks: u32,
}

impl Rate {
    fn of(names::Rate { amount, per_second, per_iteration, ranks }: names::Rate) -> Self {
        Self { rate: amount, per: if per_second { Step::Second } else { Step::Iteration }, per_iteration, ranks }
    }
}

#[derive(Serialize)]
struct Change<'a> {
    status: Status,
    kind: Kind,
    functions: &'a [String],
    before: Option<Rate>,
    after: Option<Rate>,
    sites: Vec<Site<'a>>,
}

impl<'a> Change<'a> {
    fn all_of(job: &Job, changes: &'a [changes::Change<'a>]) -> Vec<Self> {
        let change = |change: &'a changes::Change<'a>| Self {
            status: change.status,
            kind: change.name.kind,
            functions: &change.name.functions,
            before: change.before.map(Rate::of),
            after: change.after.as_ref().map(|leak| Rate::of(leak.rate)),
            sites: change.after.iter().flat_map(|leak| &leak.sites).map(|site| Site::of(job, site)).collect(),
        };
        changes.iter().map(change).collect()
    }
}
