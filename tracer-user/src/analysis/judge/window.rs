//! The part of a process's run that is judged.

use super::{Series, Steps};
use crate::model::{Boundaries, Moment, Reading};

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
    /// From the first boundary at or after `start` to the last at or before `end`.
    pub(crate) fn between(start: u64, end: u64, is_time: bool, boundaries: Boundaries) -> Self {
        let end = boundaries.at_or_before(end);
        Self { is_time, start: boundaries.after(start.saturating_sub(1).min(end)).min(end), end }
    }

    /// Whether it is too short to show any trend.
    pub fn is_short(&self) -> bool {
        self.end - self.start < if self.is_time { Steps::Ticks } else { Steps::Iterations }.min_length()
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
    pub(crate) fn series_of(&self, readings: impl Iterator<Item = Reading>, field: fn(&Reading) -> u64) -> Series {
        Series::new(self.start, self.end, readings.map(|reading| (self.position(reading.at), field(&reading) as f64)))
    }
}
