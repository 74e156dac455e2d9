//! What a site's series runs along: iterations, the repetitions of a loop that was found, or time.

use std::ops::Range;

use super::{Series, SeriesSum, Steps, Trend, Window, without_copies};
use crate::model::{Boundaries, Reading, SiteLog};

/// An idle stretch is the program's own pause between steps if it has at least this many...
const REGULAR_PAUSES: usize = 4;
/// ...and the stretch is at most this many times as long as the usual one.
const LONGEST_PAUSE: u64 = 4;

/// A boundary of the file's clock, and the step that begins there.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cut {
    pub tick: u64,
    pub step: u64,
}

#[derive(Clone, Debug)]
pub struct Axis {
    pub steps: Steps,
    /// On the file's own clock.
    pub window: Window,
    /// In order, from the window's start to its end. Between two, steps are in proportion to ticks.
    cuts: Vec<Cut>,
    boundaries: Boundaries,
}

impl Axis {
    pub fn of_iterations(window: Window, boundaries: Boundaries) -> Self {
        Self { steps: Steps::Iterations, ..Self::of_time(window, &[], boundaries) }
    }

    /// Time, without the stretches in which the process was `idle` for longer than it usually pauses.
    pub fn of_time(window: Window, idle: &[Range<u64>], boundaries: Boundaries) -> Self {
        let inside = idle.iter().map(|ticks| ticks.start.max(window.start)..ticks.end.min(window.end));
        let inside: Vec<Range<u64>> = inside.filter(|ticks| !ticks.is_empty()).collect();
        let mut lengths: Vec<u64> = inside.iter().map(|ticks| ticks.end - ticks.start).collect();
        lengths.sort_unstable();
        let usual = if lengths.len() >= REGULAR_PAUSES { lengths[lengths.len() / 2] } else { 0 };

        let (mut cuts, mut left_out) = (vec![Cut { tick: window.start, step: window.start }], 0);
        for stall in inside.iter().filter(|ticks| ticks.end - ticks.start > LONGEST_PAUSE * usual) {
            let step = stall.start + usual - left_out;
            cuts.extend([Cut { tick: stall.start + usual, step }, Cut { tick: stall.end, step }]);
            left_out = stall.end - step;
        }
        cuts.push(Cut { tick: window.end, step: window.end - left_out });
        Self { steps: Steps::Ticks, window, cuts, boundaries }
    }

    /// `cuts` are the stretches in which repetitions began. `None` if there is no whole repetition between them.
    pub fn of_repetitions(cuts: Vec<Cut>, boundaries: Boundaries) -> Option<Self> {
        let [first, .., last] = cuts[..] else { return None };
        let window = Window { is_time: true, start: first.tick, end: last.tick };
        Some(Self { steps: Steps::Repetitions, window, cuts, boundaries })
    }

    pub fn first_step(&self) -> u64 {
        if self.steps == Steps::Repetitions { self.read_after(0) } else { self.cuts[0].step }
    }

    /// The last repetition runs on into teardown, so it has no reading of its own.
    pub fn last_step(&self) -> u64 {
        self.cuts[self.cuts.len() - 1].step - u64::from(self.steps == Steps::Repetitions)
    }

    /// The repetition that is under way when a cut's stretch ends.
    fn read_after(&self, cut: usize) -> u64 {
        self.cuts[cut + 1].step - 1
    }

    /// How many times sites were read from one repetition to another. A fast loop goes round often between two readings.
    pub(super) fn readings_between(&self, from: u64, to: u64) -> usize {
        self.cuts.partition_point(|cut| cut.step <= to) - self.cuts.partition_point(|cut| cut.step <= from)
    }

    /// A trend of [`Axis::bytes`] or of floors, with its rate for the repetitions in which the rise came about. A growing
    /// site had its floor when the stretch of the reading began, and a fast loop has gone round often since then.
    pub(super) fn with_true_rate(&self, trend: Trend) -> Trend {
        if self.steps != Steps::Repetitions {
            return trend;
        }
        let floor_reached = |step: u64| {
            let stretches_read = self.cuts[1..].partition_point(|next| next.step <= step + 1);
            self.cuts[stretches_read.saturating_sub(1)].step
        };
        match floor_reached(trend.to) - floor_reached(trend.from) {
            0 => trend,
            passed => Trend { rate: trend.rate * ((trend.to - trend.from) as f64 / passed as f64), ..trend },
        }
    }

    pub fn length(&self) -> u64 {
        self.last_step() - self.first_step()
    }

    pub fn is_short(&self) -> bool {
        self.length() < self.steps.min_length()
    }

    /// How many steps there are for each tick of the window, if they are repetitions. Else the steps are the file's own.
    pub fn steps_per_tick(&self) -> f64 {
        if self.steps != Steps::Repetitions {
            return 1.0;
        }
        (self.cuts[self.cuts.len() - 1].step - self.cuts[0].step) as f64 / (self.window.end - self.window.start) as f64
    }

    /// The step that a point of the file's clock lies in.
    pub fn step_at(&self, tick: u64) -> u64 {
        self.look_up(tick, |cut| cut.tick, |cut| cut.step)
    }

    /// The point of the file's clock at which a step begins.
    pub fn tick_at(&self, step: u64) -> u64 {
        self.look_up(step, |cut| cut.step, |cut| cut.tick)
    }

    fn look_up(&self, at: u64, from: fn(&Cut) -> u64, to: fn(&Cut) -> u64) -> u64 {
        let next = self.cuts.partition_point(|cut| from(cut) < at);
        let (Some(before), Some(after)) = (self.cuts[..next].last(), self.cuts.get(next)) else {
            return to(&self.cuts[next.min(self.cuts.len() - 1)]);
        };
        let gained = u128::from(at - from(before)) * u128::from(to(after) - to(before));
        to(before) + (gained / u128::from(from(after) - from(before))) as u64
    }

    /// The same series along the file's own clock.
    pub fn in_ticks(&self, series: &Series) -> Series {
        let points = series.points().iter().map(|&(step, value)| (self.tick_at(step), value));
        Series::new(self.window.start, self.window.end, points)
    }

    /// A site's bytes at each step. A found loop's readings fall in mid-step, so there it is the fewest in each.
    pub fn bytes(&self, site: SiteLog<'_>) -> Series {
        if self.steps == Steps::Repetitions { self.floors(site) } else { self.read(site, |reading| reading.bytes) }
    }

    /// What several sites hold together. Summed by ticks, a buffer that passes from one to another leaves no dip.
    pub(super) fn joint_bytes<'s>(&self, sites: impl Iterator<Item = SiteLog<'s>>) -> Series {
        let mut sum = SeriesSum::default();
        sites.for_each(|site| sum.add(&self.window.series_of(without_copies(site), |reading| reading.bytes)));
        self.in_steps(sum.finish(self.window.start, self.window.end))
    }

    pub(super) fn blocks(&self, site: SiteLog<'_>) -> Series {
        self.read(site, |reading| reading.blocks)
    }

    fn read(&self, site: SiteLog<'_>, field: fn(&Reading) -> u64) -> Series {
        self.in_steps(self.window.series_of(without_copies(site), field))
    }

    /// The fewest bytes between boundaries.
    pub(super) fn floors(&self, site: SiteLog<'_>) -> Series {
        let points = without_copies(site).flat_map(|reading| {
            let at = self.window.position(reading.at).min(self.window.end + 1);
            [(at, reading.floor as f64), (self.boundaries.after(at), reading.bytes as f64)]
        });
        self.in_steps(Series::new(self.window.start, self.window.end, points))
    }

    fn in_steps(&self, in_ticks: Series) -> Series {
        let (first, last) = (self.first_step(), self.last_step());
        if in_ticks.is_constant() {
            return Series::new(first, last, [(first, in_ticks.at(in_ticks.start))]);
        }
        let points = in_ticks.points().iter();
        if self.steps != Steps::Repetitions {
            return Series::new(first, last, points.map(|&(tick, value)| (self.step_at(tick), value)));
        }
        // A change shows in the repetition in which it came, or in the one before or after.
        let mut changed: Vec<usize> = points
            .map(|&(tick, _)| self.cuts.partition_point(|cut| cut.tick < tick))
            .flat_map(|next| next.saturating_sub(2)..(next + 1).min(self.cuts.len() - 1))
            .collect();
        changed.sort_unstable();
        changed.dedup();
        // Both stretches in which a repetition begins are taken in, so that the whole of one is surely between them.
        let least = |index: usize| {
            let [from, to] = [index, index + 1].map(|index| self.boundaries.after(self.cuts[index].tick));
            (self.read_after(index), in_ticks.extremes(from, to).least)
        };
        Series::new(first, last, changed.into_iter().map(least))
    }
}
