//! All that it takes to say why a site has its verdict.

use super::phases::JudgedPhase;
use super::who::ProcessName;
use super::{Course, Entry, Job, Site};
use crate::analysis::judge::{LONGER_RUN, Steps, Trend};
use crate::model::{Kind, TICKS_PER_SECOND};

/// No undecided site asks for a run shorter than these, at which most series are decided.
const AMPLE_ITERATIONS: u64 = 100;
const AMPLE_TICKS: u64 = 5 * TICKS_PER_SECOND;

/// What amounts and steps are measured in.
#[derive(Clone, Copy, Debug)]
pub struct Scale {
    pub steps: Steps,
    /// What is counted, or `None` for bytes.
    pub counted: Option<Kind>,
}

/// A site in the process that gives it its verdict.
#[derive(Clone, Debug)]
pub struct Evidence {
    /// `None` if no other process allocated.
    pub process: Option<ProcessName>,
    pub trend: Trend,
    pub scale: Scale,
    pub first_step: u64,
    pub last_step: u64,
    /// The trend is that of its sum with its twins.
    pub has_twins: bool,
    /// Growth that has ended with its phase: that of `trend` itself, or an earlier one.
    pub ended: Option<EndedGrowth>,
    /// The amount at the end.
    pub live: f64,
    /// The amount at its highest.
    pub peak: f64,
    pub is_sampled: bool,
    /// Its blocks are Python's arenas, and its twins all others that have those.
    pub takes_arenas: bool,
}

#[derive(Clone, Debug)]
pub struct EndedGrowth {
    /// For each step of the phase.
    pub rate: f64,
    pub phase: JudgedPhase,
}

impl Job {
    /// The scale of the phase that gave an entry its verdict.
    pub(crate) fn scale(&self, site: &Site, entry: &Entry) -> Scale {
        let kind = site.stack.kind;
        Scale { steps: self.phase(entry).steps, counted: (!kind.has_size()).then_some(kind) }
    }

    pub(crate) fn ended_growth(&self, entry: &Entry) -> Option<EndedGrowth> {
        let own = entry.course()?;
        let Course { trend, phase, has_ended, .. } = own.earlier.as_deref().unwrap_or(own);
        has_ended.then(|| EndedGrowth { rate: trend.rate, phase: self.member(entry).phases[*phase].clone() })
    }

    pub(crate) fn evidence(&self, site: &Site) -> Evidence {
        let entry = site.worst();
        let member = self.member(entry);
        let mut scale = self.scale(site, entry);
        if entry.detail().is_counted {
            scale.counted = Some(site.stack.kind);
        }
        let (live, peak) = match scale.counted {
            Some(_) => (entry.totals().live.blocks, entry.totals().allocations),
            None => (entry.totals().live.bytes, entry.totals().peak_bytes),
        };
        let phase = self.phase(entry);
        let mut trend = entry.trend();
        if trend.needs == 0 {
            trend.needs = LONGER_RUN * phase.last_step;
        }
        trend.needs = trend.needs.max(if scale.steps == Steps::Ticks { AMPLE_TICKS } else { AMPLE_ITERATIONS });
        let has_company = self.processes.iter().filter(|other| other.allocations != 0).nth(1).is_some();
        Evidence {
            process: has_company.then(|| member.name()),
            trend,
            scale,
            first_step: phase.first_step,
            last_step: phase.last_step,
            has_twins: entry.course().is_some_and(|course| course.has_twins),
            ended: self.ended_growth(entry),
            live: live as f64,
            peak: peak as f64,
            is_sampled: member.identity.sample != 0,
            takes_arenas: site.stack.takes_arenas(),
        }
    }
}
