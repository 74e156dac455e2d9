//! What to do about a site.

use crate::analysis::views::advice::{self, Advice, MpiCause};
use crate::analysis::{Job, Site};
use crate::units;

pub fn advice(job: &Job, site: &Site) -> Option<String> {
    Some(match advice::advice(job, site)? {
        Advice::MpiPool => "The MPI library keeps this for reuse. It is not yours to free.".to_owned(),
        Advice::InsideMpi { cause, handles_were_tracked } => inside_mpi(cause, handles_were_tracked),
        Advice::Backlog { ended_with_sender, handles_were_tracked } => format!(
            "{}This is likely a backlog: another rank sends faster than this one receives, and MPI queues the messages. \
             This call is not at fault; make the sender wait, with MPI_Ssend now and then, say. {}",
            if ended_with_sender { "It grew for as long as another rank was at work. " } else { "" },
            if handles_were_tracked {
                "No handle leaks here."
            } else {
                "To rule out a leaked handle, add --track mpi-handles."
            }
        ),
        Advice::InsideLibrary => {
            "A library allocated this, perhaps for an object that your code must close or free.".to_owned()
        }
        Advice::CountObjects => "Python takes small objects from large arenas, and each is charged to the line that needed a new \
             one. That may be a line whose objects are soon freed. To count each object, record again with --python-objects."
            .to_owned(),
        Advice::DropReferences => {
            "Python frees an object once nothing refers to it: look for the list, dict or cache that keeps these. \
             Cycles wait for the garbage collector, and gc.collect() in the loop shows whether it is those.".to_owned()
        }
        Advice::Threads { running, ended } => format!(
            "{} still running, and {} ended but never joined or detached.{}",
            units::counted(running, "threads"),
            units::count(ended),
            if ended > running { " Each keeps its stack until pthread_join or pthread_detach is called for it." } else { "" }
        ),
        Advice::CompleteRequests => {
            "These requests are never completed. Wait for each, or free it with MPI_Request_free.".to_owned()
        }
        Advice::FreeHandles { run_out: false } => "These handles are never freed, nor is what MPI keeps for each.".to_owned(),
        Advice::FreeHandles { run_out: true } => {
            "These handles are never freed. MPI has only so many ids for them, and fails when those run out.".to_owned()
        }
    })
}

fn inside_mpi(cause: MpiCause, handles_were_tracked: bool) -> String {
    let handles = if handles_were_tracked {
        "Handles were tracked, so any that leak are listed too."
    } else {
        "Record again with --track mpi-handles to find out."
    };
    let sentences = match cause {
        MpiCause::AllocMem => vec!["Memory from MPI_Alloc_mem is yours to give back, with MPI_Free_mem."],
        MpiCause::Handle => vec![
            "This call makes a handle, and the likely cause is that your code never frees it or waits for it.",
            handles,
        ],
        MpiCause::OtherHandles => vec![
            "The handles that this call makes are freed. What it allocated for them is likely kept by others that do leak, \
             as a group outlives its communicator: free those.",
        ],
        MpiCause::FreedHandles => {
            vec!["The handles that this call makes are freed, so this may be a fault of the library.", handles]
        }
        MpiCause::Unknown => vec![
            "Growth inside MPI is most often a handle that your code did not free, and only sometimes a fault of the library.",
            handles,
        ],
    };
    sentences.join(" ")
}
