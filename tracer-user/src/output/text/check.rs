//! The results of `check` and `diff`.

use super::page::{Ink, Page};
use crate::analysis::Job;
use crate::analysis::check::changes::Change;
use crate::analysis::check::diff::Diff;
use crate::analysis::check::names::{Rate, Status};
use crate::analysis::check::suppressions::Use;
use crate::analysis::check::{Check, Outcome};
use crate::output::wording::names;
use crate::output::wording::{self, summary};
use crate::units;

const EXCUSED: &str = "excused";

/// `is_per_iteration` is the unit in which the two rates are shown, if there are two.
fn change(page: &mut Page, job: &Job, change: &Change<'_>, label: &str, is_per_iteration: bool) {
    let (kind, after) = (change.name.kind, change.after.as_ref().map(|leak| leak.rate));
    let compared = |rate: Rate| names::compared_rate(kind, rate, is_per_iteration);
    let rates = match (change.before.filter(|_| change.status != Status::Unchanged), after, change.whole_finding()) {
        (Some(before), Some(after), _) => format!("{}, now {}", compared(before), compared(after)),
        (None, Some(_), Some(finding)) => names::finding_rate(job, finding),
        (None, Some(after), None) => names::rate(kind, after),
        (before, None, _) => before.map(|before| format!("was {}", names::rate(kind, before))).unwrap_or_default(),
    };
    let explains = change.status <= Status::Faster && label != EXCUSED;
    page.paint(
        0,
        if explains { Ink::Red } else { Ink::Plain },
        format!("{label}: {}; {rates}", page.names().signature(&change.name)),
    );
    if explains {
        wording::check::explanation(job, change, page.names()).iter().for_each(|paragraph| page.say(2, paragraph));
    }
}

pub fn check(page: &mut Page, job: &Job, check: &Check<'_>, uses: &[Use]) {
    let is_per_iteration = |change: &Change<'_>| change.before.is_some_and(|before| !before.per_second);
    match check.outcome {
        Outcome::Clean => page.paint(0, Ink::Bold, "PASS"),
        Outcome::Failed if check.failing.is_empty() => page.paint(0, Ink::Red, "FAIL"),
        Outcome::Failed => {
            page.paint(0, Ink::Red, format!("FAIL: {}", units::counted(check.failing.len() as u64, "leaks")))
        }
        Outcome::Inconclusive => {
            page.paint(0, Ink::Yellow, "INCONCLUSIVE: the recording cannot show whether anything leaks")
        }
    }
    page.say(0, summary::subject(job));
    page.gap();
    check
        .failing
        .iter()
        .for_each(|each| change(page, job, each, wording::check::status(each.status), is_per_iteration(each)));
    wording::check::breaches(job, check).iter().for_each(|breach| page.paint(0, Ink::Red, breach));
    wording::check::doubts(job, check).iter().for_each(|doubt| page.paint(0, Ink::Yellow, doubt));
    page.gap();
    // A failure names only what has to be mended.
    let (leaking, gone): (Vec<_>, Vec<_>) = check.passing.iter().partition(|each| each.after.is_some());
    if !leaking.is_empty() {
        page.say(
            0,
            format!(
                "{} excused by the baseline or --max-growth (--all lists them)",
                units::counted(leaking.len() as u64, "leaks")
            ),
        );
    }
    leaking.iter().take(page.most(0)).for_each(|each| change(page, job, each, EXCUSED, is_per_iteration(each)));
    for each in gone {
        change(
            page,
            job,
            each,
            if each.status == Status::Fixed {
                "fixed, so remove its stale entry from the baseline"
            } else {
                "in the baseline, and undecided"
            },
            false,
        );
    }
    page.gap();
    for used in uses {
        let matched = if used.sites == 0 {
            "nothing (unused)".to_owned()
        } else {
            format!("{}, {} live", units::counted(used.sites as u64, "sites"), units::size(used.live_bytes))
        };
        page.say(0, format!("suppression `{}` ({}) matched {matched}", used.name, used.place));
    }
    page.warnings(&job.warnings());
}

pub fn diff(page: &mut Page, after: &Job, diff: &Diff<'_>, warnings: &[String]) {
    let changes = &diff.changes;
    page.paint(0, Ink::Bold, wording::check::total(diff));
    let counts = changes
        .chunk_by(|a, b| a.status == b.status)
        .map(|same| format!("{} {}", same.len(), wording::check::status(same[0].status)));
    let summary = if changes.is_empty() {
        "Neither recording shows a leak.".to_owned()
    } else {
        format!("Leaks: {}.", counts.collect::<Vec<_>>().join(", "))
    };
    page.say(0, summary);
    page.gap();
    changes
        .iter()
        .for_each(|each| change(page, after, each, wording::check::status(each.status), diff.is_per_iteration));
    page.warnings(warnings);
}
