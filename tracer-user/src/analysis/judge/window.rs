//! The part of a process's run that is judged, and where start-up ends.

use super::{Measure, Series};
use crate::recording::{History, MILLIS_PER_TICK, Moment, ProcessFile, Reading};

/// On the time clock, start-up lasts while new sites keep coming in crowds of at least this many...
const CROWD_SITES: usize = 20;
/// ...within this many ticks...
const CROWD_TICKS: u64 = 2;
/// ...with pauses shorter than this share of the run.
const STARTUP_PAUSE: f64 = 0.1;

/// The part of a process's run that is judged.
#[derive(Clone, Copy, Debug, Default)]
pub struct Window {
    /// Boundaries are ticks of time and not iterations.
    pub is_time: bool,
    /// The first boundary.
    pub start: u64,
    /// The last boundary.
    pub end: u64,
}

impl Window {
    /// `in_mpi_init` tells by a site's index whether it lies under `MPI_Init`. `warmup` is in iterations or seconds.
    pub(crate) fn of(file: &ProcessFile, in_mpi_init: impl Fn(usize) -> bool, warmup: Option<f64>) -> Self {
        let is_time = file.progress.iterations == 0;
        let start = match warmup {
            Some(seconds) if is_time => (seconds * 1e3) as u64 / MILLIS_PER_TICK,
            Some(iterations) => (iterations as u64).saturating_add(1),
            None if is_time && !file.identity.attached => end_of_startup(file, in_mpi_init),
            None => 1,
        };
        let boundaries = file.header.clock.boundaries(is_time);
        let end = boundaries.at_or_before(if is_time { file.progress.ticks } else { file.progress.iterations });
        Self { is_time, start: boundaries.after(start.saturating_sub(1).min(end)).min(end), end }
    }

    /// Whether it is too short to show any trend.
    pub fn is_short(&self) -> bool {
        self.end - self.start < Measure { is_time: self.is_time, quantum: 0.0 }.min_length()
    }

    /// Where a moment falls on this clock. All that came before the first iteration is at its start.
    pub fn position(&self, moment: Moment) -> u64 {
        match moment {
            Moment::Tick(tick) if self.is_time => tick,
            Moment::Iteration(iteration) if !self.is_time => iteration,
            Moment::Tick(_) => 0,
            Moment::Iteration(_) => u64::MAX,
        }
    }

    /// One field of a site's readings, over this window.
    pub fn series(&self, site: &History, field: fn(&Reading) -> u64) -> Series {
        self.series_of(site.readings.iter(), field)
    }

    pub(super) fn series_of<'a>(
        &self,
        readings: impl Iterator<Item = &'a Reading>,
        field: fn(&Reading) -> u64,
    ) -> Series {
        Series::new(self.start, self.end, readings.map(|reading| (self.position(reading.at), field(reading) as f64)))
    }
}

/// The tick at which start-up ended.
fn end_of_startup(file: &ProcessFile, in_mpi_init: impl Fn(usize) -> bool) -> u64 {
    let tick = |born: Moment| if let Moment::Tick(tick) = born { tick } else { 0 };
    let mut births: Vec<u64> = file.sites.iter().map(|site| tick(site.born)).collect();
    let in_init = births.iter().enumerate().filter(|&(index, _)| in_mpi_init(index));
    let initialised = in_init.map(|(_, born)| born.saturating_add(1)).max().unwrap_or(0);
    births.sort_unstable();
    let pause = (file.progress.ticks as f64 * STARTUP_PAUSE) as u64;
    // A program that finds new paths all the time has no start-up that could be told from the rest.
    let latest = initialised.max(file.progress.ticks / 2);
    let mut end = initialised;
    for &[first, .., last] in births.array_windows::<CROWD_SITES>() {
        if last - first <= CROWD_TICKS && first <= end.saturating_add(pause) && first <= latest {
            end = end.max(last.saturating_add(1));
        }
    }
    end
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::recording::{Process, Progress};

    fn window(births: &[u64], in_mpi_init: usize, warmup: Option<f64>) -> (u64, u64) {
        let sites = births.iter().map(|&tick| History { born: Moment::Tick(tick), ..History::default() }).collect();
        let process =
            Process { sites, progress: Progress { ticks: 1000, ..Progress::default() }, ..Process::default() };
        let window = Window::of(&ProcessFile::from_released(process), |index| index < in_mpi_init, warmup);
        (window.start, window.end)
    }

    #[test]
    fn start_up_lasts_through_mpi_init_and_the_crowds_soon_after() {
        assert_eq!(window(&[30, 5, 400], 2, None), (31, 1000));
        assert_eq!(window(&[&[30][..], &[90; 20], &[400; 20]].concat(), 1, None), (91, 1000));
        assert_eq!(window(&[90; 19], 0, None), (1, 1000));
    }

    #[test]
    fn a_warm_up_replaces_start_up() {
        assert_eq!(window(&[90; 20], 0, Some(0.5)), (50, 1000));
        assert_eq!(window(&[], 0, Some(1e9)), (1000, 1000));
    }
}
