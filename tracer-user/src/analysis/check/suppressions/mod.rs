//! Suppressions, in valgrind's form and in LeakSanitizer's. One file may hold both.

mod generate;
mod glob;
mod parse;
mod pattern;

pub use generate::generate;
pub use parse::parse;

use self::pattern::{Suppression, as_under_valgrind};
use crate::analysis::job::warnings::Warning;
use crate::analysis::{Job, Verdict};

/// What one suppression matched.
#[derive(Debug, serde::Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Use {
    pub name: String,
    /// `file:line`.
    pub place: String,
    pub sites: usize,
    pub live_bytes: u64,
    /// How many of those sites keep growing.
    pub leaks: usize,
}

/// Marks the sites that `suppressions` match, and warns of each that keeps growing.
pub fn apply(job: &mut Job, suppressions: &[Suppression]) -> Vec<Use> {
    let unused = |each: &Suppression| Use {
        name: each.name.clone(),
        place: each.place.clone(),
        sites: 0,
        live_bytes: 0,
        leaks: 0,
    };
    let mut uses: Vec<Use> = suppressions.iter().map(unused).collect();
    for site in job.sites.iter_mut().filter(|site| {
        !suppressions.is_empty()
            && (site.verdict == Verdict::Leak || site.total(|entry| entry.totals().live.blocks) != 0)
    }) {
        let stack = as_under_valgrind(site);
        for (suppression, used) in
            suppressions.iter().zip(&mut uses).filter(|(suppression, _)| suppression.pattern.matches(&stack))
        {
            used.sites += 1;
            used.live_bytes = used.live_bytes.saturating_add(site.total(|entry| entry.totals().live.bytes));
            used.leaks += usize::from(site.verdict == Verdict::Leak);
            site.is_loss_suppressed |= suppression.takes_lost;
            site.suppressed_by.get_or_insert_with(|| suppression.name.clone().into());
        }
    }
    let hidden = job.sites.iter().filter(|site| site.verdict == Verdict::Leak).filter_map(|site| {
        Some(Warning::HiddenLeak {
            suppression: site.suppressed_by.as_ref()?.to_string(),
            function: site.place().map(|frame| frame.name().into_owned()).unwrap_or_default(),
            evidence: Box::new(job.evidence(site)),
        })
    });
    let hidden: Vec<Warning> = hidden.collect();
    job.warnings.splice(..0, hidden);
    uses
}
