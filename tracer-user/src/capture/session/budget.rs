//! How much time scans may take. Ranks wait for each other, so a tracer has one budget for all.

use std::time::Duration;

/// A scan that has been given up needs a moment to let go, so this much is never granted.
const MARGIN: Duration = Duration::from_millis(10);

/// What a scan is worth.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Worth {
    /// It is of a brief helper, or of a job that has yet to enter the function that was named.
    Slight,
    InLoop,
    Last,
}

/// The least time in which a scan of this `cost` is begun. One that is cut short has taken its time for nothing.
pub fn time_needed(cost: Duration) -> Duration {
    cost + cost / 4
}

/// What to expect of the next scan, after one that was cut short when it had `worked` so long on a core.
pub fn cost_after_cut(expected: Duration, worked: Duration) -> Duration {
    let has_waited_for_its_core = worked < time_needed(expected);
    if has_waited_for_its_core { expected.max(worked) } else { 2 * worked }
}

pub struct Budget {
    /// Scans take at most this much, and one part in `parts` of the run so far.
    allowance: Duration,
    parts: u32,
    pub is_unlimited: bool,
    pub spent: Duration,
}

impl Budget {
    pub fn for_pauses(is_unlimited: bool) -> Self {
        Self { allowance: Duration::from_millis(200), parts: 100, is_unlimited, spent: Duration::ZERO }
    }

    /// That costs the job nothing while it leaves a core free. The allowance is for a few scans of a Python job's heap.
    pub fn for_work_beside(is_unlimited: bool) -> Self {
        Self { allowance: Duration::from_secs(3), parts: 50, is_unlimited, spent: Duration::ZERO }
    }

    /// How long a scan may take. `round` is what the last scans would, of those that are to be kept time for.
    pub fn grant(&self, elapsed: Duration, worth: Worth, round: Duration) -> Duration {
        let all = self.allowance - MARGIN + elapsed.saturating_sub(self.spent) / self.parts;
        let kept_back = match worth {
            Worth::Slight => all * 3 / 4,
            // Without a scan in the loop, the last tells little.
            Worth::InLoop if round > all * 2 / 3 => all / 4,
            // Beside ranks that spin, a scan has to wait for its core.
            Worth::InLoop | Worth::Last => (round * 3 / 2).min(all * 2 / 3),
        };
        if self.is_unlimited { Duration::MAX } else { all.saturating_sub(self.spent + kept_back) }
    }

    /// How many times as long a process is to have run at its next scan. Nobody knows how long the run will be, so the
    /// fewer rounds are left, the further apart they lie.
    pub fn spacing(&self, elapsed: Duration, round: Duration) -> f64 {
        match self.grant(elapsed, Worth::InLoop, round).div_duration_f64(round) {
            _ if self.is_unlimited => 2.0,
            20.0.. => 1.4,
            6.0.. => 1.7,
            2.0.. => 2.0,
            _ => 2.5,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_scan_that_is_cut_short_makes_the_next_seem_dearer_only_if_it_had_its_core() {
        let after = |worked| cost_after_cut(Duration::from_millis(20), Duration::from_millis(worked)).as_millis();
        assert_eq!([3, 22, 25, 100].map(after), [20, 22, 50, 200]);
    }

    #[test]
    fn however_long_the_run_and_however_dear_the_scans_they_stay_within_the_limit_and_go_on() {
        for millis in [1, 30, 120, 5000] {
            let (round, mut budget) = (Duration::from_millis(millis), Budget::for_pauses(false));
            let (mut elapsed, mut last) = (Duration::from_millis(50), Duration::ZERO);
            while elapsed < Duration::from_secs(10_000) {
                if budget.grant(elapsed, Worth::InLoop, round) >= round {
                    (budget.spent, last) = (budget.spent + round, elapsed);
                }
                assert!(budget.spent <= Duration::from_millis(200) + elapsed / 100);
                elapsed = elapsed.mul_f64(budget.spacing(elapsed, round));
            }
            assert!(last > Duration::from_secs(4000), "{millis}");
        }
    }
}
