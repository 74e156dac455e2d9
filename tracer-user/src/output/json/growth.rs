//! How resident memory grows and why, and what changed between two iterations.

use serde::Serialize;

use super::site::SiteId;
use crate::analysis::Job;
use crate::analysis::job::footprint::Part;
use crate::analysis::views::account::{self, Account, Source};
use crate::analysis::views::forecast::Forecast;
use crate::analysis::views::growth::{Change, Growth};
use crate::output::{Names, wording};

/// The growth of resident memory that goes on, in the whole job.
#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct JobGrowth {
    summary: Option<String>,
    /// Its seconds are an estimate for the untraced job.
    reaches_limit: Option<Forecast>,
    /// The most urgent first.
    causes: Vec<Cause>,
}

impl JobGrowth {
    pub fn of(job: &Job, account: &Account<'_>) -> Self {
        Self {
            summary: wording::growth::whole(job, account),
            reaches_limit: account.forecast(job),
            causes: account.causes.iter().map(|cause| Cause::of(job, account, cause)).collect(),
        }
    }
}

#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "kebab-case")]
enum CauseKind {
    Leak,
    Suppressed,
    Fragmentation,
    FirstTouch,
    OtherSites,
    Unexplained,
}

#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
struct Cause {
    kind: CauseKind,
    /// An index into `findings`.
    finding: Option<usize>,
    #[cfg_attr(test, schemars(range(min = 0, max = 1)))]
    share: f64,
    processes: Vec<u32>,
    name: String,
    advice: Option<String>,
}

impl Cause {
    fn of(job: &Job, account: &Account<'_>, cause: &account::Cause) -> Self {
        let (kind, finding) = match cause.source {
            Source::Leak(index) => (CauseKind::Leak, Some(index)),
            Source::SuppressedLeaks => (CauseKind::Suppressed, None),
            Source::Fragmentation => (CauseKind::Fragmentation, None),
            Source::FirstTouch => (CauseKind::FirstTouch, None),
            Source::OtherSites => (CauseKind::OtherSites, None),
            Source::Unseen(_) | Source::Unknown => (CauseKind::Unexplained, None),
        };
        Self {
            kind,
            finding,
            share: cause.share,
            processes: cause.gains.keys().copied().collect(),
            name: wording::growth::name(job, account, cause, Names::default()),
            advice: wording::growth::advice(job, cause),
        }
    }
}

#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct ProcessGrowth {
    /// What its own resident memory gained over the window. The two rates are of the part that goes on.
    bytes: u64,
    /// The share of `bytes` that the findings account for.
    #[cfg_attr(test, schemars(range(min = 0, max = 1)))]
    explained: f64,
    bytes_per_iteration: Option<f64>,
    bytes_per_second: f64,
    /// How many times as slow tracing is estimated to have made it. 1 if unknown.
    slowdown: f64,
}

impl ProcessGrowth {
    pub fn of(job: &Job, account: &Account<'_>, process: u32) -> Option<Self> {
        let (member, balance) = (&job.processes[process as usize], &account.balances[process as usize]);
        let (bytes, rate) = (member.rise.as_ref()?.bytes, balance.ongoing.rate);
        Some(Self {
            bytes: bytes as u64,
            explained: if bytes > 0.0 { (balance.in_findings / bytes).min(1.0) } else { 1.0 },
            bytes_per_iteration: member.phase().per_iteration(rate),
            bytes_per_second: rate * member.pace(),
            slowdown: member.slowdown(),
        })
    }
}

/// Steady growth that leaks explain little of, on which `check` does not pass.
#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Climb {
    rss_growth: u64,
    heap_growth: i64,
    /// The part of memory that its largest cause is in.
    part: &'static str,
    fragmentation: bool,
}

impl Climb {
    pub fn of(job: &Job, account: &Account<'_>, process: u32) -> Option<Self> {
        account.balances[process as usize].climb?;
        let rise = job.processes[process as usize].rise.as_ref()?;
        let parts =
            account.causes.iter().filter_map(|cause| Some((cause.source.part()?, cause.gains.get(&process)?.bytes)));
        let part = parts.max_by(|a, b| a.1.total_cmp(&b.1)).map(|(part, _)| part);
        Some(Self {
            rss_growth: rise.bytes as u64,
            heap_growth: rise.heap as i64,
            part: part.map_or("unknown", wording::memory::part),
            fragmentation: part == Some(Part::Allocator),
        })
    }
}

/// What `--by-iteration` asks for.
#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct ByIteration {
    from: u64,
    to: u64,
    /// Those that grew most come first.
    sites: Vec<ChangedSite>,
}

#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
struct ChangedSite {
    site: SiteId,
    #[serde(flatten)]
    total: Change,
    iterations: Vec<Step>,
}

#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
struct Step {
    iteration: u64,
    #[serde(flatten)]
    change: Change,
}

impl ByIteration {
    pub fn of((from, to): (u64, u64), growth: &[Growth<'_>]) -> Self {
        let site = |each: &Growth<'_>| ChangedSite {
            site: SiteId::of(&each.site.stack),
            total: each.total,
            iterations: each.steps.iter().map(|(&iteration, &change)| Step { iteration, change }).collect(),
        };
        Self { from, to, sites: growth.iter().map(site).collect() }
    }
}
