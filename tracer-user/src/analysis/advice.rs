//! What to do about a site, where its owner alone would mislead.

use super::{Job, Owner, Site, Verdict};
use crate::recording::Kind;
use crate::units;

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

/// Whose job it is to free it.
pub fn advice(job: &Job, site: &Site) -> Option<String> {
    let (call, entry) = (site.mpi_call(), site.worst());
    let tracks_handles = job.member(entry).identity.tracked.iter().any(|kind| kind == "mpi-handles");
    let lower = call.as_deref().unwrap_or_default().to_lowercase();
    let makes_handle = MAKES_HANDLE.iter().any(|part| lower.contains(part))
        && !lower.starts_with("mpi_init")
        && !lower.contains("probe");
    let receives = ["recv", "wait", "test", "probe", "barrier"].iter().any(|part| lower.contains(part));
    let is_in_mpi = site.origin.owner == Owner::Mpi || call.is_some();
    Some(match (site.verdict, site.stack.kind) {
        (Verdict::Pool, Kind::Heap | Kind::Mmap) if is_in_mpi => {
            "The MPI library keeps this for reuse. It is not yours to free.".to_owned()
        }
        (Verdict::Leak, Kind::Thread) => {
            let (ended, running) = (entry.detail().ended, entry.live_blocks.saturating_sub(entry.detail().ended));
            format!(
                "{} still running, and {} ended but never joined or detached.",
                units::counted(running, "threads"),
                units::count(ended)
            )
        }
        (Verdict::Leak, Kind::MpiRequest) => {
            "These requests are never completed. Wait for each, or free it with MPI_Request_free.".to_owned()
        }
        (Verdict::Leak, Kind::Heap | Kind::Mmap) if is_in_mpi => {
            let cause = match () {
                () if lower.contains("alloc_mem") => {
                    "Memory from MPI_Alloc_mem is yours to give back, with MPI_Free_mem."
                }
                () if makes_handle => {
                    "This call makes a handle, and the likely cause is that your code never frees it or waits for it."
                }
                () => {
                    "Growth inside MPI is most often a handle that your code did not free, and only sometimes a fault of the library."
                }
            };
            let next = if tracks_handles {
                " Handles were tracked, so any that leak are listed too."
            } else {
                " Record again with --track mpi-handles to find out."
            };
            let backlog = if receives {
                " If another rank sends faster than this one receives, the cause is on that rank."
            } else {
                ""
            };
            format!("{cause}{}{backlog}", if lower.contains("alloc_mem") { "" } else { next })
        }
        (Verdict::Leak, Kind::Heap | Kind::Mmap) if site.origin.owner == Owner::Application => return None,
        (Verdict::Leak, Kind::Heap | Kind::Mmap) => {
            "A library allocated this, perhaps for an object that your code must close or free.".to_owned()
        }
        (Verdict::Leak, _) => {
            "These handles are never freed. MPI runs out of ids for them long before memory runs out.".to_owned()
        }
        _ => return None,
    })
}
