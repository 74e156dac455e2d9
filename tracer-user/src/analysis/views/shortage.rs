//! When a leak of handles or threads will have used all that a process can have.

use std::collections::BTreeMap;

use serde::Serialize;

use super::findings::Finding;
use crate::analysis::{Job, Verdict};
use crate::model::Kind;

/// Linux's default for `vm.max_map_count`. A thread takes two: its stack and the guard below.
const MAPPINGS: u64 = 65_530;
/// Communicators, windows and files each take a context id. These three were measured on MPICH 4.0 and Open MPI 4.1.
const MPICH_CONTEXTS: u64 = 2048;
const OPEN_MPI_CONTEXTS: u64 = 65_535;
const MPICH_REQUESTS: u64 = 262_144;

#[derive(Clone, Copy, Debug, Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Shortage {
    pub kind: Kind,
    /// The usual limit. The recording does not have the real one.
    pub limit: u64,
    /// Of the untraced job.
    pub seconds: f64,
    pub iterations: Option<f64>,
}

/// `None` for a kind of which there can be as many as memory holds.
fn usual_limit(job: &Job, kind: Kind) -> Option<u64> {
    let is_mpich = || {
        job.modules.iter().any(|module| ["/libmpich", "/libmpi.so.12"].iter().any(|name| module.path.contains(name)))
    };
    match kind {
        Kind::Thread => Some(MAPPINGS / 2),
        Kind::MpiComm | Kind::MpiWin | Kind::MpiFile => {
            Some(if is_mpich() { MPICH_CONTEXTS } else { OPEN_MPI_CONTEXTS })
        }
        Kind::MpiRequest => is_mpich().then_some(MPICH_REQUESTS),
        // The kernel joins mappings that lie side by side, so their count says nothing.
        Kind::Heap | Kind::Mmap | Kind::MpiGroup | Kind::MpiDatatype | Kind::MpiInfo | Kind::MpiOp => None,
    }
}

impl Finding<'_> {
    /// The first in its worst process. A kind of which that has more than the usual limit must have another, and is left out.
    pub fn shortage(&self, job: &Job) -> Option<Shortage> {
        let mut by_kind: BTreeMap<Kind, (f64, f64)> = BTreeMap::new();
        for (site, entry) in self.growing_in_worst_process().filter(|(site, _)| site.verdict == Verdict::Leak) {
            let (count, rate) = by_kind.entry(site.stack.kind).or_default();
            (*count, *rate) = (*count + entry.kept().blocks as f64, *rate + entry.detail().block_rate);
        }
        let (member, phase) = (job.member(self.lead().worst()), job.phase(self.lead().worst()));
        let shortage = |(kind, (count, rate)): (Kind, (f64, f64))| {
            let limit = usual_limit(job, kind)?;
            let ticks = Some((limit as f64 - count) / rate).filter(|ticks| ticks.is_finite() && *ticks > 0.0)?;
            let iterations = phase.per_iteration(1.0).map(|ticks_in_one| (ticks / ticks_in_one).round());
            Some(Shortage { kind, limit, seconds: ticks / member.pace() / member.slowdown(), iterations })
        };
        by_kind.into_iter().filter_map(shortage).min_by(|a, b| a.seconds.total_cmp(&b.seconds))
    }
}
