//! Why a check fails or is in doubt.

use super::names::{self, Names};
use super::{advice, finding, holders};
use crate::analysis::Job;
use crate::analysis::check::changes::Change;
use crate::analysis::check::diff::Diff;
use crate::analysis::check::names::{Rate, Status};
use crate::analysis::check::{Breach, Check, Doubt};
use crate::model::Kind;
use crate::units;

pub fn status(status: Status) -> &'static str {
    match status {
        Status::New => "new",
        Status::Faster => "faster",
        Status::Undecided => "undecided",
        Status::Unchanged => "unchanged",
        Status::Slower => "slower",
        Status::Fixed => "fixed",
    }
}

/// The paragraphs that say where a change is, and why it is a leak.
pub fn explanation(job: &Job, change: &Change<'_>, names: Names) -> Vec<String> {
    let Some(site) = change.after.as_ref().map(|leak| leak.sites[0]) else { return Vec::new() };
    let (title, mut paragraphs) =
        match change.whole_finding().filter(|finding| finding.lead().stack.id == site.stack.id) {
            Some(finding) => (finding.title(), finding::paragraphs(job, finding, names)),
            None => (
                site,
                [Some(job.reason(site)), holders::fate(job, site, names), advice(job, site)]
                    .into_iter()
                    .flatten()
                    .collect(),
            ),
        };
    paragraphs[0] = format!("{}, owner {}. {}", names.site(title), site.origin.owner.name(), paragraphs[0]);
    paragraphs
}

pub fn breaches(job: &Job, check: &Check<'_>) -> Vec<String> {
    let sentence = |breach: &Breach| match breach {
        Breach::LimitOnOtherClock { limit_is_per_second } => {
            let (clock, example) = if *limit_is_per_second { ("iterations", "1KiB") } else { ("time", "1KiB/s") };
            format!("--max-growth excuses nothing, because the clock is {clock}. Write the limit like {example}")
        }
        Breach::Peak { bytes, limit, who } => {
            format!("the heap peaked at {} on {who}, over the limit of {}", units::size(*bytes), units::size(*limit))
        }
        Breach::UnusedSuppression { name, place } => {
            format!("the suppression `{name}` ({place}) matched nothing. Remove it")
        }
    };
    let lost = check.losses.iter().map(|loss| {
        let (who, place) = (job.describe(loss.processes.iter().copied()), Names::default().site(loss.site));
        format!("lost once: {} on {who}, from {place}", holders::amount(loss))
    });
    lost.chain(check.breaches.iter().map(sentence)).collect()
}

pub fn doubts(job: &Job, check: &Check<'_>) -> Vec<String> {
    let sentence = |doubt: &Doubt<'_>| match doubt {
        Doubt::Incomplete => "the recording is incomplete: see the warnings".to_owned(),
        Doubt::NoAllocations => "no allocations were seen".to_owned(),
        Doubt::TooShort => {
            "the run is too short to judge: it takes 10 iterations, or half a second after start-up".to_owned()
        }
        Doubt::KilledWhileGrowing { who, bytes } => format!(
            "{who} did not run to the end, and had lately grown by {} that no leak accounts for. \
             `leakrank report --all` shows where; pass --until to judge only what came before",
            units::size(*bytes)
        ),
        Doubt::Climb(who) => format!(
            "resident memory climbs steadily on {who}, and leaks do not explain most of it. \
             `leakrank report` says where it is; --max-growth allows a climb up to a rate"
        ),
        Doubt::NoLastScan { who, reason } => format!(
            "--deny-lost needs a pointer scan at the end, and {who} had none: {}",
            reason.map_or("the end was not reached, or the recording is an older leakrank's", holders::skipped)
        ),
        Doubt::BaselineOnOtherClock(site) => format!(
            "{} leaks, and cannot be compared with the baseline: that has its rate for each iteration, and this run has no loop. \
             Record with the same --iteration, or write the baseline again",
            site.place().map(|frame| frame.name()).unwrap_or_default()
        ),
        Doubt::Undecided(site) => {
            let name = site.place().map(|frame| frame.name()).unwrap_or_default();
            format!("{name} is undecided. {} Or pass --allow-undecided", job.reason(site))
        }
    };
    check.doubts.iter().map(sentence).collect()
}

/// How the growth of the whole job has changed.
pub fn total(Diff { total, is_per_iteration, slowed, .. }: &Diff<'_>) -> String {
    let rate = |rate: Rate| names::compared_rate(Kind::Heap, rate, *is_per_iteration);
    match (total.before.map(rate), total.after.map(rate), total.status) {
        (Some(before), Some(after), status) => {
            let how = match status {
                Status::Faster => "Memory grows faster",
                Status::Slower => "Memory grows more slowly",
                Status::Undecided => "Memory still grows",
                _ => "Memory grows about as fast",
            };
            let is_even = *is_per_iteration || (0.8..1.25).contains(slowed);
            let note = if is_even { "" } else { " That allows for tracing having slowed one run more than the other." };
            format!("{how}: by {after}, against {before} before.{note}")
        }
        (None, Some(after), _) => format!("Memory now grows, by {after}. It was not seen to before."),
        (Some(before), None, Status::Fixed) => format!("Memory no longer grows. It did by {before}."),
        (Some(before), None, _) => {
            format!("Memory grew by {before}, and the later recording cannot show whether it still does.")
        }
        (None, None, Status::Undecided) => "The later recording cannot show whether memory grows.".to_owned(),
        (None, None, _) => "Memory grows in neither recording.".to_owned(),
    }
}
