//! Tells, from a profile of a thread, how much tracing slows it.
//!
//! Under eBPF a job may be left a twentieth of its time. That cannot be had by taking an estimate of the probes' cost from
//! the whole, so the job's own time is what is counted.

use std::time::{Duration, Instant};

use nix::time::ClockId;

use super::TracedProcess;
use crate::capture::arch::samples::SampledRegisters;
use crate::capture::os::Proc;
use crate::capture::os::maps::Mapping;
use crate::capture::os::perf::{PERIOD, Sample};
use crate::capture::writer::News;
use crate::model::last_part;
use crate::model::libraries::{MPI, is_among};
use crate::recording::Update;

/// They spin while they wait.
const OPENMP: &str = "libgomp libomp libiomp5";

/// Ranks that are slowed alike still wait for each other, for up to this part of what tracing takes.
const INDUCED_WAITS: f64 = 0.15;
/// After a trap the job runs with cold caches and predictors. That takes these shares of what seems its own time, and of
/// the traps'. Both were fitted to Quantum ESPRESSO, icoFoam, CP2K and dolfinx.
const COLD_SHARE_OF_OWN: f64 = 0.15;
const COLD_SHARE_OF_TRAPS: f64 = 0.01;
/// The library mostly waits for memory, and the processor gets on with the job meanwhile, for this share of its time.
const OVERLAP_WITH_LIBRARY: f64 = 0.1;

/// What tells whether a process is worth profiling, and what a profile must leave out.
#[derive(Default)]
pub struct Effort {
    /// Since this was last taken.
    pub new_allocations: u64,
    /// When it was last read.
    system_millis: u64,
    /// How long it has waited for pointer scans, or others have that it may have waited for.
    pub time_in_scans: Duration,
}

/// A thread's clocks at one moment.
pub struct ThreadTimes {
    pub now: Instant,
    running: Duration,
    in_queue: Duration,
    in_scans: Duration,
    tracers_cpu: Duration,
    /// How many its process has.
    sites: usize,
}

/// Shares of a thread's time. The rest is the job's own work, or sleep.
#[derive(Clone, Copy, Debug, Default)]
pub struct Shares {
    pub tracing: f64,
    /// In libraries that spin.
    pub waiting: f64,
}

impl Shares {
    /// How many times as long as untraced the thread takes.
    pub fn slowdown(self, has_traps: bool) -> f64 {
        let induced = self.waiting.min(INDUCED_WAITS * self.tracing);
        let own = 1.0 - self.tracing - induced;
        let misplaced = if has_traps { COLD_SHARE_OF_OWN * own + COLD_SHARE_OF_TRAPS } else { -OVERLAP_WITH_LIBRARY };
        1.0 / (own - misplaced * self.tracing).max(f64::EPSILON)
    }
}

impl TracedProcess {
    pub fn has_many_sites_since(&self, times: &ThreadTimes) -> bool {
        self.sites.start_up.has_many_sites_since(times.sites)
    }

    pub fn is_starting_mpi(&self) -> bool {
        self.sites.start_up.is_starting_mpi
    }

    /// How many blocks the surveys have found it to allocate since the last call.
    pub fn take_allocations(&mut self) -> u64 {
        std::mem::take(&mut self.effort.new_allocations)
    }

    /// The milliseconds that it has spent in the kernel since the last call.
    pub fn take_system_time(&mut self) -> u64 {
        let now = self.proc.cpu_time().map_or(0, |time| time.system_millis);
        now.saturating_sub(std::mem::replace(&mut self.effort.system_millis, now))
    }

    pub fn record_slowdown(&mut self, times: f64) {
        self.sites.news.push(News::Update(Update::Slowdown { percent: (times * 100.0) as u32 }));
    }

    pub fn times_of(&self, thread: &Proc) -> ThreadTimes {
        let [running, in_queue] = thread.scheduled_times();
        let tracers_cpu = ClockId::CLOCK_PROCESS_CPUTIME_ID.now().map(Duration::from).unwrap_or_default();
        ThreadTimes {
            now: Instant::now(),
            tracers_cpu,
            running,
            in_queue,
            in_scans: self.effort.time_in_scans,
            sites: self.sites.start_up.sites,
        }
    }

    /// Of the time in which `samples` were taken. Scans, and waits for a core that others have, are left out of it.
    pub fn shares(
        &self,
        samples: &[Sample<SampledRegisters>],
        [from, to]: [ThreadTimes; 2],
        has_traps: bool,
    ) -> Shares {
        let maps = self.proc.living().text("maps");
        let kernels_pages =
            maps.lines().filter_map(Mapping::parse).filter(|mapping| mapping.path.starts_with("[uprobes"));
        let mut tracing: Vec<_> = kernels_pages.map(|mapping| mapping.start..mapping.end).collect();
        let mut waiting = Vec::new();
        for loaded in self.coverage.modules.iter() {
            let (object, code) = (&loaded.object, loaded.in_process(loaded.object.code_range()));
            let name = last_part(&object.path);
            if object.number == self.sites.own_object {
                tracing.push(code);
            } else if is_among(name, MPI) || is_among(name, OPENMP) {
                waiting.push(code);
            }
        }
        if has_traps {
            tracing.extend(self.coverage.heap_functions.iter().cloned());
        }
        let (running, in_queue) = (
            to.running.saturating_sub(from.running).max(PERIOD * samples.len() as u32),
            to.in_queue.saturating_sub(from.in_queue),
        );
        let in_scans = to.in_scans - from.in_scans;
        let asleep = (to.now - from.now).saturating_sub(running + in_queue + in_scans);
        let behind_tracer = in_queue.min(to.tracers_cpu.saturating_sub(from.tracers_cpu + in_scans));
        let share = |time: Duration| time.div_duration_f64((running + asleep + behind_tracer).max(PERIOD));
        // With traps the samples stand for all the time that it ran, though the buffer may have filled. Else the kernel has none.
        let each = if has_traps { share(running) / samples.len() as f64 } else { share(PERIOD) };
        let mut shares = Shares { tracing: share(behind_tracer), waiting: 0.0 };
        for Sample { is_in_kernel, registers } in samples {
            let is_in = |code: &[std::ops::Range<u64>]| code.iter().any(|range| range.contains(&registers.instruction));
            // A return probe runs with the registers of the caller.
            let is_in_trap = *is_in_kernel && !registers.is_in_system_call();
            if (is_in(&tracing) || is_in_trap) && !(*is_in_kernel && registers.is_in_fault()) {
                shares.tracing += each;
            } else if is_in(&waiting) {
                shares.waiting += each;
            }
        }
        shares
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn waiting_is_laid_to_tracing_only_as_far_as_tracing_could_have_caused_it() {
        let slowdown = |tracing, waiting| (Shares { tracing, waiting }.slowdown(false) * 10.0).round() / 10.0;
        assert_eq!(
            [slowdown(0.0, 0.9), slowdown(0.5, 0.0), slowdown(0.8, 0.1), slowdown(0.2, 0.7)],
            [1.0, 1.8, 5.6, 1.3]
        );
    }
}
