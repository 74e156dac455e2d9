//! All that it takes to say why a site has its verdict.

use super::who::ProcessName;
use super::{Entry, Job, Site};
use crate::analysis::Window;
use crate::analysis::judge::{LONGER_RUN, Trend};
use crate::recording::{Kind, TICKS_PER_SECOND};

/// No undecided site asks for a run shorter than these, at which most series are decided.
const AMPLE_ITERATIONS: u64 = 100;
const AMPLE_TICKS: u64 = 5 * TICKS_PER_SECOND;

/// What amounts and steps are measured in.
#[derive(Clone, Copy, Debug)]
pub struct Scale {
    /// Steps are ticks and not iterations.
    pub is_time: bool,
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
    pub window: Window,
    /// The amount at the end.
    pub live: f64,
    /// The amount at its highest.
    pub peak: f64,
    pub is_sampled: bool,
}

impl Job {
    /// The scale of an entry's [`Site::rate`].
    pub(crate) fn scale(&self, site: &Site, entry: &Entry) -> Scale {
        let kind = site.stack.kind;
        Scale { is_time: self.member(entry).window.is_time, counted: (!kind.has_size()).then_some(kind) }
    }

    pub(crate) fn evidence(&self, site: &Site) -> Evidence {
        let entry = site.worst();
        let member = self.member(entry);
        let mut scale = self.scale(site, entry);
        if entry.detail().is_counted {
            scale.counted = Some(site.stack.kind);
        }
        let (live, peak) = match scale.counted {
            Some(_) => (entry.live_blocks, entry.allocations),
            None => (entry.live_bytes, entry.peak_bytes),
        };
        let mut trend = entry.trend();
        if trend.needs == 0 {
            trend.needs = LONGER_RUN * member.window.end;
        }
        trend.needs = trend.needs.max(if scale.is_time { AMPLE_TICKS } else { AMPLE_ITERATIONS });
        let has_company = self.processes.iter().filter(|other| other.allocations != 0).nth(1).is_some();
        Evidence {
            process: has_company.then(|| member.name()),
            trend,
            scale,
            window: member.window,
            live: live as f64,
            peak: peak as f64,
            is_sampled: member.identity.sample != 0,
        }
    }
}
