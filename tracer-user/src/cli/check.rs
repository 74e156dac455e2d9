//! `check` and `diff`.

use std::collections::BTreeMap;

use anyhow::Result;

use super::arguments::{Check, CheckFormat, Diff, PlainFormat, Source};
use super::show::{load, read, suppress};
use super::terminal::{self, deliver};
use crate::analysis::check::names::{self, Status, rates};
use crate::analysis::check::{self, Rules, baseline, diff, suppressions};
use crate::output::{json, junit, text};

pub fn check(asked: &Check) -> Result<u8> {
    let (mut job, _) = load(&asked.input.source, &asked.input.judging, None)?;
    let uses = suppress(&mut job, &asked.suppressions)?;
    let baseline = match (&asked.baseline, &asked.write_baseline) {
        (Some(path), _) => baseline::parse(&path.to_string_lossy(), &read(path)?)?,
        (None, Some(path)) if names::is_blind(&job) => {
            crate::say(format_args!("{} was not written: this recording may not show all leaks", path.display()));
            rates(&job)
        }
        (None, Some(path)) => {
            deliver(Some(path), |out| out.write_all(baseline::write(&rates(&job)).as_bytes()))?;
            rates(&job)
        }
        (None, None) => BTreeMap::new(),
    };
    let Check { max_growth, max_peak, deny_unused, deny_lost, allow_undecided, .. } = *asked;
    let check =
        check::check(&job, &Rules { baseline, max_growth, max_peak, deny_unused, deny_lost, allow_undecided }, &uses);
    if let Some(path) = &asked.gen_suppressions {
        let leaks = check.failing.iter().flat_map(|change| &change.after).flat_map(|leak| leak.sites.clone());
        let text = suppressions::generate(leaks.chain(check.losses.iter().map(|loss| loss.site)));
        deliver(path.as_deref().or(asked.listing.output.as_deref()), |out| out.write_all(text.as_bytes()))?;
    }
    match asked.format {
        _ if asked.gen_suppressions == Some(None) => {}
        CheckFormat::Text => terminal::print(&asked.listing, |page| text::check(page, &job, &check, &uses))?,
        CheckFormat::Json => terminal::print_json(&asked.listing, &json::check(&job, &check, &uses))?,
        CheckFormat::Junit => {
            deliver(asked.listing.output.as_deref(), |out| out.write_all(junit::render(&job, &check).as_bytes()))?
        }
    }
    Ok(check.outcome as u8)
}

pub fn diff(asked: &Diff) -> Result<()> {
    let ((before, _), (after, _)) = (
        load(&Source::latest(&asked.before), &asked.judging, None)?,
        load(&Source::latest(&asked.after), &asked.judging, None)?,
    );
    let diff = diff::diff(&before, &after);
    let mut warnings = Vec::new();
    for (job, directory) in [(&before, &asked.before), (&after, &asked.after)] {
        let short = (job.is_short() && !job.is_empty()).then(|| "the run is too short to show leaks".to_owned());
        warnings
            .extend(job.warnings().iter().chain(&short).map(|warning| format!("{}: {warning}", directory.display())));
    }
    if diff
        .changes
        .iter()
        .any(|change| change.status == Status::Undecided && change.before.is_some() && change.after.is_some())
    {
        warnings.push("one recording counts iterations and the other time, so rates were not compared".to_owned());
    }
    match asked.format {
        PlainFormat::Text => terminal::print(&asked.listing, |page| text::diff(page, &after, &diff, &warnings)),
        PlainFormat::Json => terminal::print_json(
            &asked.listing,
            &json::diff(&after, &diff, before.complete && after.complete, &warnings),
        ),
    }
}
