//! Messages that pile up inside MPI stop doing so when their sender's work ends, which can be long before the
//! receiver's does. By its own curve, such a backlog is a pool that has filled.

use super::{Entry, Job, Member};

/// Growth stopped with a sender's work if the two ends are within this share of the time that it lasted. Ranks do not
/// start in the same instant, and each has its own clock.
const TOGETHER: f64 = 0.15;

/// A site inside MPI that grew as a leak does, and then stopped.
pub struct Stopped {
    /// Into the job's sites.
    pub site: u32,
    /// The tick of its last allocation.
    pub tick: u64,
    /// As judged up to then.
    pub entry: Entry,
}

/// Makes leaks of those that went on for as long as another rank was at work.
pub fn confirm(job: &mut Job, all: Vec<Stopped>) {
    for Stopped { site, tick, entry } in all {
        let receiver = job.member(&entry);
        let ended_then = |other: &Member| other.progress.ticks.abs_diff(tick) as f64 <= TOGETHER * tick as f64;
        let is_sender = |other: &Member| other.progress.finalized && other.rank != receiver.rank && ended_then(other);
        if job.processes.iter().any(is_sender)
            && let Some(own) = job.sites[site as usize].entries.iter_mut().find(|own| own.process == entry.process)
        {
            *own = entry;
        }
    }
}

#[cfg(test)]
mod tests {
    use crate::analysis::Verdict;
    use crate::analysis::fixtures::{Timed, job_of_files, timed_rank};

    fn verdict(module: &str, senders_end: u64) -> Verdict {
        let queue = Timed::keeps(&format!("grow@{module}"), 0..200);
        job_of_files([timed_rank(0, 600, vec![queue]), timed_rank(1, senders_end, Vec::new())]).sites[0].verdict
    }

    #[test]
    fn growth_inside_mpi_that_ends_with_another_ranks_work_is_a_leak() {
        assert_eq!(verdict("/usr/lib/libmpi.so.40", 205), Verdict::Leak);
        assert_eq!(verdict("/usr/lib/libmpi.so.40", 600), Verdict::Pool);
        assert_eq!(verdict("/work/app", 205), Verdict::Pool);
    }
}
