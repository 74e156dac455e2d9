//! When a leak of handles, threads or mappings will have used all that a process can have.

use serde::Serialize;

use super::findings::Finding;
use crate::analysis::{Job, Verdict};
use crate::recording::Kind;

/// Linux's default for `vm.max_map_count`. A thread takes two: its stack and the guard below.
const MAPPINGS: u64 = 65_530;
/// Communicators, windows and files each take a context id. These three were measured on MPICH 4.0 and Open MPI 4.1.
const MPICH_CONTEXTS: u64 = 2048;
const OPEN_MPI_CONTEXTS: u64 = 65_535;
const MPICH_REQUESTS: u64 = 262_144;

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Shortage {
    /// The usual limit. The recording does not have the real one.
    pub limit: u64,
    /// Of the untraced job.
    pub seconds: f64,
    pub iterations: Option<f64>,
}

/// `None` for a kind of which there can be as many as memory holds.
pub fn usual_limit(job: &Job, kind: Kind) -> Option<u64> {
    let is_mpich = || {
        job.modules.iter().any(|module| ["/libmpich", "/libmpi.so.12"].iter().any(|name| module.path.contains(name)))
    };
    match kind {
        Kind::Mmap => Some(MAPPINGS),
        Kind::Thread => Some(MAPPINGS / 2),
        Kind::MpiComm | Kind::MpiWin | Kind::MpiFile => {
            Some(if is_mpich() { MPICH_CONTEXTS } else { OPEN_MPI_CONTEXTS })
        }
        Kind::MpiRequest => is_mpich().then_some(MPICH_REQUESTS),
        Kind::Heap | Kind::MpiGroup | Kind::MpiDatatype | Kind::MpiInfo | Kind::MpiOp => None,
    }
}

impl Finding<'_> {
    /// In its worst process. `None` too if that already has more than the usual limit, and so must have another.
    pub fn shortage(&self, job: &Job) -> Option<Shortage> {
        // The kernel joins mappings that lie side by side, so their count says nothing.
        let (lead, kind) = (self.lead(), Some(self.lead().stack.kind).filter(|kind| !kind.has_size())?);
        let limit = usual_limit(job, kind).filter(|_| lead.verdict == Verdict::Leak)?;
        let left = limit as f64 - self.in_worst_process(|_, entry| entry.kept().blocks as f64);
        let ticks = left / self.in_worst_process(|_, entry| entry.detail().block_rate);
        let member = job.member(lead.worst());
        (ticks.is_finite() && ticks > 0.0).then(|| Shortage {
            limit,
            seconds: ticks / member.pace() / member.slowdown(),
            iterations: job.phase(lead.worst()).per_iteration(1.0).map(|ticks_in_one| (ticks / ticks_in_one).round()),
        })
    }
}
