//! What to do about a site, where its owner alone would mislead.

use crate::analysis::{Job, Owner, Site, Verdict};
use crate::recording::{Kind, Track};

/// MPI functions whose names hold these make a handle, which the caller has to free or complete.
const MAKES_HANDLE: [&str; 12] = [
    "mpi_comm_",
    "mpi_type_",
    "mpi_group_",
    "mpi_win_",
    "mpi_file_open",
    "mpi_info_",
    "mpi_op_",
    "mpi_cart_",
    "graph_create",
    "mpi_intercomm_",
    "_init",
    "mpi_i",
];

/// MPI functions whose names hold these take in what other ranks have sent.
const RECEIVES: [&str; 5] = ["recv", "wait", "test", "probe", "barrier"];

/// Whose job it is to free what a site holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Advice {
    /// The MPI library keeps it for reuse.
    MpiPool,
    /// It grows inside the MPI library.
    InsideMpi {
        cause: MpiCause,
        handles_were_tracked: bool,
        may_be_a_backlog: bool,
    },
    /// It grows inside another library.
    InsideLibrary,
    Threads {
        running: u64,
        ended: u64,
    },
    CompleteRequests,
    FreeHandles,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MpiCause {
    /// The call hands out memory.
    AllocMem,
    /// The call makes a handle.
    Handle,
    Unknown,
}

pub fn advice(job: &Job, site: &Site) -> Option<Advice> {
    let is_in_mpi = site.origin.owner == Owner::Mpi || site.mpi_call().is_some();
    if site.verdict == Verdict::Pool && site.stack.kind.has_size() && is_in_mpi {
        return Some(Advice::MpiPool);
    }
    if site.verdict != Verdict::Leak {
        return None;
    }
    match site.stack.kind {
        Kind::Heap | Kind::Mmap if is_in_mpi => Some(inside_mpi(job, site)),
        Kind::Heap | Kind::Mmap => (site.origin.owner != Owner::Application).then_some(Advice::InsideLibrary),
        Kind::Thread => {
            let ended = site.worst().detail().ended;
            Some(Advice::Threads { running: site.worst().live_blocks.saturating_sub(ended), ended })
        }
        Kind::MpiRequest => Some(Advice::CompleteRequests),
        Kind::MpiComm
        | Kind::MpiGroup
        | Kind::MpiDatatype
        | Kind::MpiWin
        | Kind::MpiFile
        | Kind::MpiInfo
        | Kind::MpiOp => Some(Advice::FreeHandles),
    }
}

fn inside_mpi(job: &Job, site: &Site) -> Advice {
    let call = site.mpi_call().unwrap_or_default().to_lowercase();
    let holds_any = |parts: &[&str]| parts.iter().any(|part| call.contains(part));
    let cause = if call.contains("alloc_mem") {
        MpiCause::AllocMem
    } else if holds_any(&MAKES_HANDLE) && !call.starts_with("mpi_init") && !call.contains("probe") {
        MpiCause::Handle
    } else {
        MpiCause::Unknown
    };
    let handles_were_tracked = job.member(site.worst()).identity.tracks(Track::MpiHandles);
    Advice::InsideMpi { cause, handles_were_tracked, may_be_a_backlog: holds_any(&RECEIVES) }
}
