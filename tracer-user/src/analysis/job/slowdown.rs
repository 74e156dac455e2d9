//! What eBPF's probes cost a process, so that a forecast can be for the job as it runs untraced.

use super::Member;
use crate::analysis::Window;
use crate::recording::{CpuTime, MemorySample};

/// A malloc and its free take three traps: entry, return and entry.
const TRAPS_PER_BLOCK: f64 = 3.0;
/// With their programs, probes take at most this many times as long as their traps. System time beyond is the job's own.
const PROGRAMS: f64 = 4.0;
/// CPU time is counted too coarsely to show a slowdown above this.
const MOST: f64 = 50.0;

impl Member {
    /// What the traps alone took, over its whole run.
    pub(super) fn trap_millis(&self) -> f64 {
        self.allocations as f64 * TRAPS_PER_BLOCK * f64::from(self.identity.probe_nanos) / 1e6
    }

    /// How many times as long as untraced its window took. Probes run in the kernel, so their cost is system time.
    pub(crate) fn slowdown(&self) -> f64 {
        let Some(Spent { system_millis, all_millis }) = self.spent else { return 1.0 };
        (all_millis / (all_millis - system_millis.min(PROGRAMS * self.trap_millis()))).min(MOST)
    }

    /// Whether tracing may have slowed it by much more than [`Member::slowdown`] says. Ranks that wait for each other, the
    /// tracer's own work and all that the preloaded library does are not system time.
    pub(crate) fn is_slowed_unseen(&self) -> bool {
        /// From here on the preloaded library takes a tenth of the run.
        const ALLOCATIONS_PER_SECOND: f64 = 300_000.0;
        const SLOWED: f64 = 2.0;
        self.slowdown() >= SLOWED || self.allocations as f64 >= ALLOCATIONS_PER_SECOND * self.seconds()
    }
}

/// The time between the first and the last reading in a window.
#[derive(Clone, Copy, Debug)]
pub(super) struct Spent {
    system_millis: f64,
    /// Wall time or, if several threads made that more, CPU time.
    all_millis: f64,
}

impl Spent {
    pub fn of(samples: &[MemorySample], cpu_times: &[Option<CpuTime>], window: Window) -> Option<Self> {
        let is_inside = |sample: &MemorySample| (window.start..=window.end).contains(&window.position(sample.at));
        let inside = samples.iter().zip(cpu_times).filter(|(sample, _)| is_inside(sample));
        let mut inside = inside.filter_map(|(sample, cpu)| Some((sample.uptime, (*cpu)?)));
        let ((from, first), (to, last)) = (inside.next()?, inside.next_back()?);
        let system = last.system_millis.saturating_sub(first.system_millis);
        let cpu = last.user_millis.saturating_sub(first.user_millis).saturating_add(system);
        Some(Self { system_millis: system as f64, all_millis: to.saturating_sub(from).max(cpu).max(1) as f64 })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::recording::Identity;

    #[test]
    fn system_time_is_laid_to_the_probes_only_as_far_as_they_could_have_taken_it() {
        let slowdown = |allocations, probe_nanos| {
            let identity = Identity { probe_nanos, ..Identity::default() };
            let spent = Some(Spent { system_millis: 750.0, all_millis: 1000.0 });
            Member { allocations, identity, spent, ..Member::default() }.slowdown()
        };
        assert_eq!([slowdown(100_000, 1000), slowdown(0, 1000), slowdown(100_000, 0)], [4.0, 1.0, 1.0]);
    }
}
