//! A helper that a job starts, such as a compiler, may grow all its short life. That is not the job's growth.

use super::{Job, Member, Role};
use crate::analysis::Verdict;
use crate::analysis::judge::Pattern;
use crate::model::{Ending, Kind};

/// A helper is brief if a main process runs at least this many times as long...
const OUTLIVED: u64 = 4;
/// ...and harmless at a site that never held this much.
const HARMLESS_BYTES: u64 = 16 << 20;

/// Makes pools of the sites that grew a little in a helper which soon ended by itself.
pub fn excuse_brief_ones(job: &mut Job) {
    let longest = job.main_processes().map(|member| member.progress.ticks).max().unwrap_or(0);
    let is_brief = |member: &Member| {
        member.role == Role::Other
            && member.ending == Some(Ending::Exited(0))
            && member.progress.ticks <= longest / OUTLIVED
    };
    let heap = job.sites.iter_mut().filter(|site| site.stack.kind == Kind::Heap);
    for entry in heap.flat_map(|site| &mut site.entries) {
        if entry.verdict() >= Verdict::Undecided
            && entry.totals().peak_bytes < HARMLESS_BYTES
            && is_brief(&job.processes[entry.process as usize])
            && entry.detail().growth != 0
        {
            entry.excuse(Pattern::InHelper { gained: entry.detail().growth as f64 });
        }
    }
}

#[cfg(test)]
mod tests {
    use crate::analysis::Verdict;
    use crate::analysis::fixtures::{Timed, job, named, timed_rank};
    use crate::model::Ending;

    fn verdict(job_ticks: u64, helpers_ending: Ending, megabytes: u64) -> Verdict {
        let mut leak = Timed::keeps("leak", 0..100);
        leak.history.totals.peak_bytes = megabytes << 20;
        let mut helper = timed_rank(1, 100, vec![leak]);
        helper.identity.rank = None;
        helper.progress.in_mpi = false;
        helper.ending = Some(helpers_ending);
        named(&job([timed_rank(0, job_ticks, Vec::new()), helper]), "leak").verdict
    }

    #[test]
    fn growth_in_a_helper_is_a_leak_unless_it_is_small_and_the_helper_soon_ends_well() {
        assert_eq!(verdict(1000, Ending::Exited(0), 1), Verdict::Pool);
        assert_eq!(verdict(1000, Ending::Exited(0), 100), Verdict::Leak);
        assert_eq!(verdict(1000, Ending::Killed(9), 1), Verdict::Leak);
        assert_eq!(verdict(200, Ending::Exited(0), 1), Verdict::Leak);
    }
}
