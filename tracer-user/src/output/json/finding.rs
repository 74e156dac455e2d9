//! Leaking sites that have one cause.

use std::borrow::Cow;

use serde::Serialize;

use super::site::{Frame, HeldBy, Rates, SiteId};
use crate::analysis::judge::{Reach, Steps};
use crate::analysis::views::findings;
use crate::analysis::views::forecast::Forecast;
use crate::analysis::views::shortage::Shortage;
use crate::analysis::{Job, Owner};
use crate::model::Kind;
use crate::output::Names;
use crate::output::wording::{advice, holders};

#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Finding<'a> {
    name: String,
    /// The first made the outermost objects, or else is the worst.
    sites: Vec<SiteId>,
    kind: Kind,
    owner: Owner,
    /// Its processes, in words.
    r#where: String,
    mpi_call: Option<Cow<'a, str>>,
    user_frame: Option<Frame<'a>>,
    /// The innermost Python package, or else module of the standard library, below the user's line.
    package: Option<&'a str>,
    /// Its figures come from samples, or from Python's arenas.
    estimated: bool,
    /// Where a library reuses blocks, the site that made the first object. `user_frame` is then that site's.
    first_made_at: Option<SiteId>,
    /// What its sites of its own kind request, in its worst process. Null with no loop, named or found.
    bytes_per_iteration: Option<f64>,
    /// Null on the function clock.
    bytes_per_second: Option<f64>,
    blocks_per_iteration: Option<f64>,
    blocks_per_second: Option<f64>,
    /// What all its sites cost in its worst process.
    resident_bytes_per_iteration: Option<f64>,
    resident_bytes_per_second: Option<f64>,
    /// Of the job's `growth`.
    #[cfg_attr(test, schemars(range(min = 0, max = 1)))]
    share: f64,
    usual_block_bytes: Option<u64>,
    since_iteration: Option<u64>,
    since_second: Option<f64>,
    /// For what it requests alone, at the traced pace.
    reaches_limit: Option<Forecast>,
    /// When its handles or threads reach their usual limit.
    runs_out: Option<Shortage>,
    advice: Option<String>,
    /// Where nine tenths of the growth is. Null if no pointer scan tells.
    reach: Option<Reach>,
    /// Null unless `reach` is held or mixed.
    held_by: Option<HeldBy<'a>>,
    /// Both in words, or why they are null.
    reach_reason: Option<String>,
}

impl<'a> Finding<'a> {
    pub fn of(job: &Job, finding: &findings::Finding<'a>) -> Self {
        let (lead, title) = (finding.lead(), finding.title());
        let (entry, member) = (lead.worst(), job.member(lead.worst()));
        let bytes = Rates::of(job, entry, finding.in_worst_process(|_, entry| entry.detail().byte_rate));
        let blocks = Rates::of(job, entry, finding.in_worst_process(|_, entry| entry.detail().block_rate));
        let resident = Rates::of(job, entry, finding.resident_rate());
        Self {
            name: Names::default().site(title),
            sites: finding.sites.iter().map(|site| SiteId::of(&site.stack)).collect(),
            kind: lead.stack.kind,
            owner: lead.origin.owner,
            r#where: job.describe(finding.processes()),
            mpi_call: title.mpi_call(),
            user_frame: title.user_frame().map(Frame::of),
            package: title.package(),
            estimated: finding.is_estimate() || member.identity.sample != 0,
            first_made_at: finding.maker.first().map(|site| SiteId::of(&site.stack)),
            bytes_per_iteration: bytes.per_iteration,
            bytes_per_second: bytes.per_second,
            blocks_per_iteration: blocks.per_iteration,
            blocks_per_second: blocks.per_second,
            resident_bytes_per_iteration: resident.per_iteration,
            resident_bytes_per_second: resident.per_second,
            share: finding.share,
            usual_block_bytes: finding.usual_block(),
            since_iteration: (job.phase(entry).steps != Steps::Ticks).then(|| job.evidence(lead).trend.since),
            since_second: member.window.is_time.then(|| entry.detail().span.since as f64 / member.pace()),
            reaches_limit: finding.forecast(job),
            runs_out: finding.shortage(job),
            advice: advice(job, lead),
            reach: lead.fate().map(|fate| fate.reach),
            held_by: HeldBy::of(lead),
            reach_reason: holders::of_finding(job, finding, Names::default()),
        }
    }
}
