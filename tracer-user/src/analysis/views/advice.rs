//! What to do about a site, where its owner alone would mislead.

use crate::analysis::{Entry, Job, Owner, Site, Verdict};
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
    },
    /// It grows, or grew, inside MPI on a rank that was receiving, and no handle is seen to leak there.
    Backlog {
        /// It went on until another rank's work ended.
        ended_with_sender: bool,
        handles_were_tracked: bool,
    },
    /// It grows inside another library.
    InsideLibrary,
    /// It is Python's arenas, and its line a guess.
    CountObjects,
    /// It belongs to Python objects, which something keeps.
    DropReferences,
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
    if site.stack.takes_arenas() {
        return (site.verdict >= Verdict::Undecided).then_some(Advice::CountObjects);
    }
    let is_in_mpi = site.origin.owner == Owner::Mpi || site.mpi_call().is_some();
    if let Some(backlog) = backlog(job, site).filter(|_| is_in_mpi) {
        return Some(backlog);
    }
    if site.verdict == Verdict::Pool && site.stack.kind.has_size() && is_in_mpi {
        return Some(Advice::MpiPool);
    }
    if site.verdict != Verdict::Leak {
        return None;
    }
    match site.stack.kind {
        Kind::Heap | Kind::Mmap if is_in_mpi => Some(inside_mpi(job, site)),
        Kind::Heap if site.is_in_python_objects() => Some(Advice::DropReferences),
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

fn backlog(job: &Job, site: &Site) -> Option<Advice> {
    /// MPI's own pools grow by less than this once the loop is under way.
    const PILED_UP: u64 = 1 << 20;
    let entry = site.worst();
    let call = site.mpi_call().unwrap_or_default().to_lowercase();
    let ended_with_sender = entry.course().is_some_and(|course| course.ended_with_sender);
    // The request that it makes is the likelier cause.
    let receives =
        RECEIVES.iter().any(|part| call.contains(part)) && !call.contains("irecv") && !call.contains("_init");
    let has_grown = site.verdict == Verdict::Leak || entry.detail().growth >= PILED_UP;
    let leaks_a_handle = || {
        let mut leaks = job.sites.iter().take_while(|other| other.verdict == Verdict::Leak);
        leaks.any(|other| {
            let is_here = |own: &Entry| own.process == entry.process && own.verdict() == Verdict::Leak;
            Track::needed_for(other.stack.kind) == Some(Track::MpiHandles) && other.entries.iter().any(is_here)
        })
    };
    let is_likely = site.stack.kind.has_size() && (ended_with_sender || (receives && has_grown)) && !leaks_a_handle();
    let handles_were_tracked = job.member(entry).identity.tracks(Track::MpiHandles);
    is_likely.then_some(Advice::Backlog { ended_with_sender, handles_were_tracked })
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
    Advice::InsideMpi { cause, handles_were_tracked }
}
