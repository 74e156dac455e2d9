//! What to do about a site.

use crate::analysis::views::advice::{self, Advice, MpiCause};
use crate::analysis::{Job, Site};
use crate::units;

pub fn advice(job: &Job, site: &Site) -> Option<String> {
    Some(match advice::advice(job, site)? {
        Advice::MpiPool => "The MPI library keeps this for reuse. It is not yours to free.".to_owned(),
        Advice::InsideMpi { cause, handles_were_tracked, may_be_a_backlog } => {
            inside_mpi(cause, handles_were_tracked, may_be_a_backlog)
        }
        Advice::InsideLibrary => {
            "A library allocated this, perhaps for an object that your code must close or free.".to_owned()
        }
        Advice::Threads { running, ended } => format!(
            "{} still running, and {} ended but never joined or detached.",
            units::counted(running, "threads"),
            units::count(ended)
        ),
        Advice::CompleteRequests => {
            "These requests are never completed. Wait for each, or free it with MPI_Request_free.".to_owned()
        }
        Advice::FreeHandles => {
            "These handles are never freed. MPI runs out of ids for them long before memory runs out.".to_owned()
        }
    })
}

fn inside_mpi(cause: MpiCause, handles_were_tracked: bool, may_be_a_backlog: bool) -> String {
    let handles = if handles_were_tracked {
        "Handles were tracked, so any that leak are listed too."
    } else {
        "Record again with --track mpi-handles to find out."
    };
    let mut sentences = match cause {
        MpiCause::AllocMem => vec!["Memory from MPI_Alloc_mem is yours to give back, with MPI_Free_mem."],
        MpiCause::Handle => vec![
            "This call makes a handle, and the likely cause is that your code never frees it or waits for it.",
            handles,
        ],
        MpiCause::Unknown => vec![
            "Growth inside MPI is most often a handle that your code did not free, and only sometimes a fault of the library.",
            handles,
        ],
    };
    if may_be_a_backlog {
        sentences.push("If another rank sends faster than this one receives, the cause is on that rank.");
    }
    sentences.join(" ")
}
