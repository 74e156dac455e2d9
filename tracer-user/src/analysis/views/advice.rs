//! What to do about a site, where its owner alone would mislead.

use std::borrow::Cow;

use crate::analysis::{Entry, Job, Owner, Site, Verdict};
use crate::model::Kind;

/// MPI functions whose names hold these make a handle of this kind, which the caller has to free or complete.
const MAKES_HANDLE: [(&str, Kind); 12] = [
    ("mpi_comm_", Kind::MpiComm),
    ("mpi_type_", Kind::MpiDatatype),
    ("mpi_group_", Kind::MpiGroup),
    ("mpi_win_", Kind::MpiWin),
    ("mpi_file_open", Kind::MpiFile),
    ("mpi_info_", Kind::MpiInfo),
    ("mpi_op_", Kind::MpiOp),
    ("mpi_cart_", Kind::MpiComm),
    ("graph_create", Kind::MpiComm),
    ("mpi_intercomm_", Kind::MpiComm),
    ("_init", Kind::MpiRequest),
    ("mpi_i", Kind::MpiRequest),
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
    FreeHandles {
        /// MPI has only so many ids for their kind.
        run_out: bool,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MpiCause {
    /// The call hands out memory.
    AllocMem,
    /// The call makes a handle.
    Handle,
    /// Its own handles are freed, and others leak that may keep what it allocated for them.
    OtherHandles,
    /// Its handles are freed, and so are all others that were tracked.
    FreedHandles,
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
            let ended = site.worst().totals().ended;
            Some(Advice::Threads { running: site.worst().totals().live.blocks.saturating_sub(ended), ended })
        }
        Kind::MpiRequest => Some(Advice::CompleteRequests),
        Kind::MpiComm | Kind::MpiWin | Kind::MpiFile => Some(Advice::FreeHandles { run_out: true }),
        Kind::MpiGroup | Kind::MpiDatatype | Kind::MpiInfo | Kind::MpiOp => {
            Some(Advice::FreeHandles { run_out: false })
        }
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
    let is_likely = site.stack.kind.has_size()
        && (ended_with_sender || (receives && has_grown))
        && leaked_handles(job, entry).next().is_none();
    let handles_were_tracked = job.member(entry).identity.tracks(Kind::MpiRequest);
    is_likely.then_some(Advice::Backlog { ended_with_sender, handles_were_tracked })
}

/// The sites whose handles leak in the process of `entry`.
fn leaked_handles<'a>(job: &'a Job, entry: &Entry) -> impl Iterator<Item = &'a Site> {
    let is_here = |own: &Entry| own.process == entry.process && own.verdict() == Verdict::Leak;
    let leaks = job.sites.iter().take_while(|site| site.verdict == Verdict::Leak);
    leaks.filter(move |site| site.stack.kind.is_mpis() && site.entries.iter().any(is_here))
}

/// Whether handles were seen to come from the site's MPI call, and none of them may be piling up.
fn are_its_handles_freed(job: &Job, site: &Site) -> bool {
    let call = site.mpi_call().unwrap_or_default();
    // Fortran's bindings have the names of C's in other letters.
    let is_same = |other: Cow<'_, str>| other.eq_ignore_ascii_case(call.trim_end_matches('_'));
    let makers = job.sites.iter().filter(|other| other.stack.kind.is_mpis() && other.mpi_call().is_some_and(is_same));
    job.complete && makers.map(|maker| maker.verdict).max().is_some_and(|worst| worst < Verdict::Undecided)
}

fn inside_mpi(job: &Job, site: &Site) -> Advice {
    let call = site.mpi_call().unwrap_or_default().to_lowercase();
    let makes = MAKES_HANDLE.iter().find(|(part, _)| call.contains(part)).map(|&(_, kind)| kind);
    let makes = makes.filter(|_| !call.starts_with("mpi_init") && !call.contains("probe"));
    let tracks = |kind| job.member(site.worst()).identity.tracks(kind);
    let cause = match makes {
        _ if call.contains("alloc_mem") => MpiCause::AllocMem,
        None => MpiCause::Unknown,
        Some(_) if !are_its_handles_freed(job, site) => MpiCause::Handle,
        Some(_) if leaked_handles(job, site.worst()).next().is_some() => MpiCause::OtherHandles,
        Some(_) => MpiCause::FreedHandles,
    };
    let handles_were_tracked = tracks(makes.filter(|_| cause == MpiCause::Handle).unwrap_or(Kind::MpiRequest));
    Advice::InsideMpi { cause, handles_were_tracked }
}

/// Whether a site grows only for what a leaked handle of some other call keeps.
pub fn is_kept_by_other_handles(job: &Job, site: &Site) -> bool {
    matches!(advice(job, site), Some(Advice::InsideMpi { cause: MpiCause::OtherHandles, .. }))
}

pub fn is_backlog(job: &Job, site: &Site) -> bool {
    site.verdict == Verdict::Leak && matches!(advice(job, site), Some(Advice::Backlog { .. }))
}

/// Whether a site grows inside a call that sends and makes no handle, as it does when the receiver has a backlog.
pub fn is_senders_side(job: &Job, site: &Site) -> bool {
    site.mpi_call().is_some_and(|call| call.to_lowercase().contains("send"))
        && matches!(advice(job, site), Some(Advice::InsideMpi { cause: MpiCause::Unknown, .. }))
}
