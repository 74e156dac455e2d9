//! Whether a process was still growing when it was killed, in a way that no leak accounts for.

use crate::analysis::Window;
use crate::analysis::judge::SeriesSum;
use crate::model::{Ending, Process, SiteLog};

/// The heap at the end is held against the most that it was before this share of the time in which it was at work.
const LATELY: f64 = 0.75;
/// It must have passed that by this share of itself, or by this many bytes, which no mid-step reading does by chance.
const SHARE: f64 = 0.05;
const BYTES: f64 = (16 << 20) as f64;
/// Less than this is never what a job dies of.
const LEAST_BYTES: f64 = (64 << 10) as f64;

/// Sums the heap of a process that did not end by itself.
pub struct LastGrowth {
    /// From the start of the judged window up to its last call of the allocator, whatever stall came after.
    window: Window,
    heap: SeriesSum,
}

impl LastGrowth {
    /// `None` if the process ran to its end, or outlived the tracer.
    pub fn of(file: &Process, judged: Window) -> Option<Self> {
        /// A shell, or a program that catches the signal, exits with this plus its number.
        const SIGNALLED: i32 = 128;
        let was_killed = match file.ending? {
            Ending::Killed(_) | Ending::Exited(SIGNALLED..) => true,
            Ending::Exited(_) | Ending::Gone => file.progress.in_mpi && !file.identity.attached,
            Ending::Left => false,
        };
        if !was_killed || file.progress.finalized {
            return None;
        }
        let end = file.sites.iter().map(|site| judged.position(site.totals.live.at)).max()?;
        Some(Self { window: Window { end, ..judged }, heap: SeriesSum::default() })
    }

    pub fn add(&mut self, site: SiteLog<'_>) {
        self.heap.add(&self.window.series_of(site.readings(), |reading| reading.bytes));
    }

    /// By how many bytes the heap had lately passed all its earlier readings.
    pub fn finish(self) -> Option<u64> {
        let heap = self.heap.finish(self.window.start, self.window.end);
        let before = heap.extremes(heap.start, heap.part_way(LATELY).min(heap.end.saturating_sub(1))).most;
        let gained = heap.at(heap.end) - before;
        (gained >= (SHARE * before).clamp(LEAST_BYTES, BYTES)).then_some(gained as u64)
    }
}

#[cfg(test)]
mod tests {
    use crate::analysis::check::{Outcome, Rules, check};
    use crate::analysis::fixtures::{job, rank, site};
    use crate::model::{Ending, Process};

    fn outcome(ending: Ending, grows_from: u64) -> Outcome {
        let sites = [
            site(&["pool"], |_| 1 << 20),
            site(&["burst"], |at| u64::from(at > grows_from) << 30),
            site(&["busy"], |at| at % 2),
        ];
        let mut process = Process { ending: Some(ending), ..rank(0, 1, sites) };
        process.progress.in_mpi = false;
        check(&job([process]), &Rules::default(), &[]).outcome
    }

    #[test]
    fn a_job_that_was_killed_as_it_grew_does_not_pass() {
        assert_eq!(outcome(Ending::Killed(9), 100), Outcome::Inconclusive);
        assert_eq!(outcome(Ending::Killed(9), 20), Outcome::Clean);
        assert_eq!(outcome(Ending::Exited(0), 100), Outcome::Clean);
    }
}
