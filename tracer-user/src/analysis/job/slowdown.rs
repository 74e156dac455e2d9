//! What tracing cost a process, so that a forecast can be for the job as it runs untraced.

use super::{Member, Role};
use crate::analysis::Window;
use crate::model::{MemorySample, Process};

/// A malloc and its free take three traps: entry, return and entry.
const TRAPS_PER_BLOCK: f64 = 3.0;
/// With their programs, probes take at most this many times as long as their traps. System time beyond is the job's own.
const PROGRAMS: f64 = 4.0;
/// CPU time is counted too coarsely to show a slowdown above this.
const MOST: f64 = 50.0;

/// How many times as long as untraced a process took.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Slowdown {
    /// By the tracer's profile of it, or of another rank. One is recorded only if the job was twice as slow.
    Measured(f64),
    /// Probes run in the kernel, so their cost is system time. Without probes it is 1.
    BySystemTime(f64),
}

impl Default for Slowdown {
    fn default() -> Self {
        Self::BySystemTime(1.0)
    }
}

impl Slowdown {
    /// `allocations` is how many the process made.
    pub(super) fn of(file: &Process, window: Window, allocations: u64) -> Self {
        if file.slowdown_percent != 0 {
            return Self::Measured((f64::from(file.slowdown_percent) / 100.0).clamp(1.0, MOST));
        }
        let is_inside = |sample: &&MemorySample| (window.start..=window.end).contains(&window.position(sample.at));
        let mut inside = file.memory.iter().filter(is_inside).filter_map(|sample| Some((sample.uptime, sample.cpu?)));
        let (Some((from, first)), Some((to, last))) = (inside.next(), inside.next_back()) else {
            return Self::default();
        };
        let system = last.system_millis.saturating_sub(first.system_millis);
        let cpu = last.user_millis.saturating_sub(first.user_millis).saturating_add(system);
        // Several threads can make the CPU time more than the wall time.
        let all = to.saturating_sub(from).max(cpu).max(1) as f64;
        let traps = allocations as f64 * TRAPS_PER_BLOCK * f64::from(file.identity.probe_nanos) / 1e6;
        Self::BySystemTime((all / (all - (system as f64).min(PROGRAMS * traps))).min(MOST))
    }
}

/// A tracer profiles only its busiest process. Ranks wait for each other, so the others are as slow as the slowest.
pub(super) fn share_measurements(processes: &mut [Member]) {
    let measured = |member: &Member| match member.slowdown {
        Slowdown::Measured(times) if member.role != Role::Other => Some(times),
        _ => None,
    };
    let Some(slowest) = processes.iter().filter_map(measured).reduce(f64::max) else { return };
    for member in processes.iter_mut().filter(|member| member.rank.is_some()) {
        member.slowdown = Slowdown::Measured(slowest);
    }
}

impl Member {
    /// How many times as long as untraced it took. Every output has this one figure.
    pub fn slowdown(&self) -> f64 {
        let (Slowdown::Measured(times) | Slowdown::BySystemTime(times)) = self.slowdown;
        times
    }

    /// Whether tracing may have slowed it by much more than that. Ranks that wait for each other, the tracer's own work
    /// and all that the preloaded library does are not system time.
    pub fn is_slowed_unseen(&self) -> bool {
        /// From here on the preloaded library takes a tenth of the run.
        const ALLOCATIONS_PER_SECOND: f64 = 300_000.0;
        const SLOWED: f64 = 2.0;
        let Slowdown::BySystemTime(times) = self.slowdown else { return false };
        times >= SLOWED || self.allocations as f64 >= ALLOCATIONS_PER_SECOND * self.seconds()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::analysis::fixtures::{job, rank, with_resident};
    use crate::model::CpuTime;

    /// Three quarters of its time are system time.
    fn in_kernel(number: u32, probe_nanos: u32) -> Process {
        let mut process = with_resident(rank(number, 2, []), |_| (0, 0), |regions| &mut regions.arenas);
        for sample in &mut process.memory {
            sample.uptime *= 2;
            sample.cpu = Some(CpuTime { user_millis: 0, system_millis: sample.uptime * 3 / 4 });
        }
        process.identity.probe_nanos = probe_nanos;
        process
    }

    #[test]
    fn system_time_is_laid_to_the_probes_only_as_far_as_they_could_have_taken_it() {
        let window = Window { is_time: false, start: 1, end: 100 };
        let slowdown = |allocations, probe_nanos| Slowdown::of(&in_kernel(0, probe_nanos), window, allocations);
        let found = [slowdown(200_000, 1000), slowdown(0, 1000), slowdown(200_000, 0)];
        assert_eq!(found, [4.0, 1.0, 1.0].map(Slowdown::BySystemTime));
    }

    #[test]
    fn a_measurement_comes_first_and_holds_for_all_ranks() {
        let job = job([in_kernel(0, 1000), Process { slowdown_percent: 260, ..in_kernel(1, 1000) }]);
        assert!(job.processes.iter().map(Member::slowdown).eq([2.6; 2]));
    }
}
