//! Messages that pile up inside MPI stop doing so when their sender's work ends, which can be long before the
//! receiver's does. By its own curve, such a backlog is a pool that has filled.

use super::{Entry, Job, Member};
use crate::model::{MILLIS_PER_TICK, Moment, Process};

/// Growth stopped with a sender's work if the two ends are within this share of the time that it lasted. Ranks do not
/// start in the same instant, and each has its own clock.
const TOGETHER: f64 = 0.15;

/// A site inside MPI that grew as a leak does, and then stopped.
pub struct Stopped {
    /// Into the job's sites.
    pub site: u32,
    /// As judged up to then.
    pub entry: Entry,
}

/// The ticks by which a process had begun some of its named iterations, as its memory samples tell.
#[derive(Debug, Default)]
pub struct Timetable(Vec<(u64, u64)>);

impl Timetable {
    pub fn of(file: &Process) -> Self {
        let known = file.memory.iter().filter_map(|sample| match sample.at {
            Moment::Iteration(iteration) => {
                Some((iteration, sample.uptime.saturating_sub(file.identity.started) / MILLIS_PER_TICK))
            }
            Moment::Tick(_) => None,
        });
        let first = (0, file.progress.first_iteration_tick);
        Self([first].into_iter().chain(known).chain([(file.progress.iterations, file.progress.ticks)]).collect())
    }

    fn tick_at(&self, iteration: u64) -> f64 {
        let Some(&[(from, start), (to, end)]) = self.0.array_windows().find(|[_, next]| next.0 >= iteration) else {
            return 0.0;
        };
        let share = iteration.saturating_sub(from) as f64 / to.saturating_sub(from).max(1) as f64;
        start as f64 + share * end.saturating_sub(start) as f64
    }
}

/// Makes leaks of those that went on for as long as another rank was at work. `timetables` has one for each process.
pub fn confirm(job: &mut Job, all: Vec<Stopped>, timetables: &[Timetable]) {
    for Stopped { site, entry } in all {
        let (receiver, last_rise) = (job.member(&entry), entry.detail().span.to);
        let tick = if receiver.window.is_time {
            last_rise as f64
        } else {
            timetables[entry.process as usize].tick_at(last_rise)
        };
        let ended_then = |other: &Member| (other.progress.ticks as f64 - tick).abs() <= TOGETHER * tick;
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
    use crate::analysis::fixtures::{Timed, job, timed_rank};

    fn verdict(module: &str, senders_end: u64) -> Verdict {
        let queue = Timed::keeps(&format!("grow@{module}"), 0..200);
        job([timed_rank(0, 600, vec![queue]), timed_rank(1, senders_end, Vec::new())]).sites[0].verdict
    }

    #[test]
    fn growth_inside_mpi_that_ends_with_another_ranks_work_is_a_leak() {
        assert_eq!(verdict("/usr/lib/libmpi.so.40", 205), Verdict::Leak);
        assert_eq!(verdict("/usr/lib/libmpi.so.40", 600), Verdict::Pool);
        assert_eq!(verdict("/work/app", 205), Verdict::Pool);
    }
}
