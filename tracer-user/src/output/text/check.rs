//! The results of `check` and `diff`.

use super::page::{Ink, Page};
use crate::analysis::Job;
use crate::analysis::check::diff::{Change, Status};
use crate::analysis::check::suppressions::Use;
use crate::analysis::check::{Check, Outcome};
use crate::output::wording::advice;
use crate::output::wording::names;
use crate::output::wording::{self, summary};
use crate::units;

fn change(page: &mut Page, job: &Job, change: &Change<'_>, label: &str, explains: bool) {
    let rates =
        [change.before.filter(|_| change.status != Status::Unchanged), change.after.as_ref().map(|leak| leak.rate)];
    let rates: Vec<String> = rates.into_iter().flatten().map(|rate| names::rate(change.name.kind, rate)).collect();
    let was = if change.after.is_none() { "was " } else { "" };
    page.paint(
        0,
        if explains { Ink::Red } else { Ink::Plain },
        format!("{label}: {}; {was}{}", page.names().signature(&change.name), rates.join(", now ")),
    );
    if let Some(site) = change.after.as_ref().map(|leak| leak.sites[0]).filter(|_| explains) {
        page.say(
            2,
            format!("{}, owner {}. {}", page.names().site(site), site.origin.owner.name(), wording::reason(job, site)),
        );
        let fate = wording::holders::fate(job, site, page.names());
        fate.into_iter().chain(advice(job, site)).for_each(|advice| page.say(2, advice));
    }
}

pub fn check(page: &mut Page, job: &Job, check: &Check<'_>, uses: &[Use]) {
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
    check.failing.iter().for_each(|each| change(page, job, each, wording::check::status(each.status), true));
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
    leaking.iter().take(page.most(0)).for_each(|each| change(page, job, each, "excused", false));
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
    page.warnings(&wording::warnings(job));
}

pub fn diff(page: &mut Page, after: &Job, changes: &[Change<'_>], warnings: &[String]) {
    let counts = changes
        .chunk_by(|a, b| a.status == b.status)
        .map(|same| format!("{} {}", same.len(), wording::check::status(same[0].status)));
    let summary = if changes.is_empty() {
        "Neither recording shows a leak.".to_owned()
    } else {
        format!("Leaks: {}.", counts.collect::<Vec<_>>().join(", "))
    };
    page.paint(0, Ink::Bold, summary);
    page.gap();
    changes
        .iter()
        .for_each(|each| change(page, after, each, wording::check::status(each.status), each.status <= Status::Faster));
    page.warnings(warnings);
}
