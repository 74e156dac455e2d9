//! Why a check fails or is in doubt.

use super::names::Names;
use super::{holders, reason};
use crate::analysis::Job;
use crate::analysis::check::diff::Status;
use crate::analysis::check::{Breach, Check, Doubt};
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
            format!("{name} is undecided. {} Or pass --allow-undecided", reason(job, site))
        }
    };
    check.doubts.iter().map(sentence).collect()
}
