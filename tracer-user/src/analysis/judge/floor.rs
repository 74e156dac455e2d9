//! Judges a series that rises and falls, by its lowest value in each of a row of slices.

use super::{Extremes, Halves, LONGER_RUN, Pattern, Series, Trend};

/// One way of looking for a rising floor.
struct Trial {
    /// The last share of the run to look at.
    share: f64,
    /// How many slices to cut that into. Fewer see through longer teeth, and must agree more closely.
    slices: usize,
    /// The standard errors that the floor's mean rise must come to.
    significance: f64,
}

/// A random walk passes each about once in a few thousand runs.
const TRIALS: [Trial; 7] = [
    Trial { share: 1.0, slices: 16, significance: 7.0 },
    Trial { share: 0.85, slices: 16, significance: 7.0 },
    Trial { share: 1.0, slices: 8, significance: 13.0 },
    Trial { share: 0.85, slices: 8, significance: 13.0 },
    Trial { share: 1.0, slices: 5, significance: 200.0 },
    Trial { share: 0.5, slices: 8, significance: 15.0 },
    Trial { share: 0.25, slices: 8, significance: 20.0 },
];

/// A floor that rises by fewer standard errors than this is only moving around.
const DRIFT: f64 = 4.0;
/// A saw with more teeth than this is left to the slices.
const MOST_TEETH: usize = 32;
/// With fewer teeth than this, even rises can be chance.
const FEWEST_TEETH: usize = 4;
/// The standard errors that the mean rise from one tooth to the next must come to.
const EVEN_TEETH: f64 = 40.0;

/// The series over a stretch, or at one tooth of a saw.
struct Slice {
    /// Where its lowest value is.
    at: f64,
    low: f64,
    high: f64,
    falls: bool,
}

/// `None` if the slices would have fewer than two boundaries each.
fn slices(series: &Series, from: u64, count: usize) -> Option<Vec<Slice>> {
    let span = series.end - from + 1;
    let edge = |index: u64| from + span * index / count as u64;
    let slice = |index: u64| {
        let mut found = Slice { at: 0.0, low: f64::MAX, high: 0.0, falls: false };
        let mut previous = series.at(edge(index).saturating_sub(1));
        for (at, value) in series.between(edge(index), edge(index + 1) - 1) {
            if value < found.low {
                found.at = at as f64;
                found.low = value;
            }
            found.high = found.high.max(value);
            found.falls |= value < previous;
            previous = value;
        }
        found
    };
    (span >= 2 * count as u64).then(|| (0..count as u64).map(slice).collect())
}

/// The mean of `values` over its standard error.
fn significance(values: impl Iterator<Item = f64> + Clone) -> f64 {
    let count = values.clone().count() as f64;
    let mean = values.clone().sum::<f64>() / count;
    let variance = values.map(|value| (value - mean).powi(2)).sum::<f64>() / (count - 1.0);
    if mean > 0.0 { mean / (variance / count).sqrt() } else { 0.0 }
}

/// How surely the floor climbs, judged by its rises and not its values, which a random walk would fake.
fn climb(slices: &[Slice]) -> f64 {
    let rises = slices.array_windows().map(|[earlier, later]| (later.low - earlier.low, later.at - earlier.at));
    significance(rises.clone().map(|(rise, _)| rise)).max(significance(rises.map(|(rise, time)| rise / time)))
}

/// The least-squares line through the floor.
struct Line {
    slope: f64,
    /// How far the floor lies from it, as a standard deviation.
    scatter: f64,
}

fn line(slices: &[Slice]) -> Line {
    let mean = |value: &dyn Fn(&Slice) -> f64| slices.iter().map(value).sum::<f64>() / slices.len() as f64;
    let (at, low) = (mean(&|slice| slice.at), mean(&|slice| slice.low));
    let slope = mean(&|slice| (slice.at - at) * (slice.low - low)) / mean(&|slice| (slice.at - at).powi(2));
    Line { slope, scatter: mean(&|slice| (slice.low - low - slope * (slice.at - at)).powi(2)).sqrt() }
}

/// Whether the floor follows a rising line far more closely than the series moves within a slice. A random walk
/// does not: its floor wanders by as much as it does itself.
fn follows_a_line(slices: &[Slice]) -> bool {
    /// Fewer points lie near a line by chance.
    const FEWEST_SLICES: usize = 16;
    /// The most scatter, as a share of the movement within a slice.
    const CLOSE: f64 = 0.22;
    /// The least rise, in scatters.
    const CLEAR: f64 = 12.0;
    let Line { slope, scatter } = line(slices);
    let span = slices[slices.len() - 1].at - slices[0].at;
    let movement = slices.iter().map(|slice| slice.high - slice.low).sum::<f64>() / slices.len() as f64;
    slices.len() >= FEWEST_SLICES && scatter < CLOSE * movement && slope * span > CLEAR * scatter
}

/// The low points of a rising saw with few teeth, which slices of a fixed length would cut badly. Empty for any other.
fn troughs(series: &Series) -> Vec<Slice> {
    let deepest = series.changes().map(|(_, change)| -change).fold(0.0, f64::max);
    let trough = |(at, change): (u64, f64)| {
        let low = series.at(at);
        // A fall of under a third of the deepest is noise, and no tooth.
        Slice { at: at as f64, low, high: low - change, falls: -change > deepest / 3.0 }
    };
    let found: Vec<_> = series.changes().filter(|(_, change)| *change < 0.0).map(trough).take(MOST_TEETH + 1).collect();
    let [first, .., last] = found.as_slice() else { return Vec::new() };
    let is_a_rising_saw = found.len() <= MOST_TEETH
        && found.iter().all(|trough| trough.falls)
        && found.is_sorted_by(|a, b| a.low < b.low);
    let goes_on_to_the_end = series.end as f64 - last.at <= 2.0 * (last.at - first.at) / (found.len() - 1) as f64;
    if is_a_rising_saw && goes_on_to_the_end { found } else { Vec::new() }
}

fn rising_floor(lows: &[Slice], since: u64) -> Trend {
    let (first, last) = (&lows[0], &lows[lows.len() - 1]);
    Trend {
        pattern: Pattern::RisingFloor(Extremes { least: first.low, most: last.low }),
        from: first.at as u64,
        to: last.at as u64,
        since,
        rate: line(lows).slope,
        steps: lows.len() as u32,
        needs: 0,
    }
}

pub fn leak(series: &Series) -> Option<Trend> {
    let troughs = troughs(series);
    if troughs.len() >= FEWEST_TEETH && climb(&troughs) >= EVEN_TEETH {
        return Some(rising_floor(&troughs, series.start));
    }
    TRIALS.iter().find_map(|trial| trial.run(series))
}

impl Trial {
    fn run(&self, series: &Series) -> Option<Trend> {
        let from = series.part_way(1.0 - self.share);
        let all = slices(series, from, self.slices)?;
        // A trial of half the run or less is held against what came before, the first tenth aside.
        let before = if self.share <= 0.5 { slices(&series.until(from), series.part_way(0.1), 4)? } else { Vec::new() };
        let climbs = line(&all).slope > 0.0 && (climb(&all) >= self.significance || follows_a_line(&all));
        (climbs && self.keeps_pace(&all, &before) && self.is_a_floor(&all, &before)).then(|| rising_floor(&all, from))
    }

    fn is_under_half(&self) -> bool {
        self.share < 0.5
    }

    /// Whether the floor climbs at the end about as it did at first, which a cache's does not.
    fn keeps_pace(&self, all: &[Slice], before: &[Slice]) -> bool {
        /// The second half's slope as a share of the first's, with room for noise.
        const STEADY: f64 = 0.75;
        /// The same after a faster climb, whose tail this may be.
        const STEADY_AFTER_FASTER: f64 = 0.97;
        /// The last quarter's slope as a share of the whole's. Below this the climb has stopped.
        const STILL_CLIMBING: f64 = 0.3;
        let count = all.len();
        let whole = line(all).slope;
        let first_half = line(&all[..count / 2 + 1]).slope;
        let second_half = line(&all[(count - 1) / 2..]).slope;
        let last_quarter = line(&all[count - 1 - count.div_ceil(4)..]).slope;
        let was_faster = !before.is_empty() && line(before).slope > whole;
        if was_faster && self.is_under_half() {
            return false;
        }
        let steady = if was_faster { STEADY_AFTER_FASTER } else { STEADY };
        second_half >= first_half * steady && last_quarter > STILL_CLIMBING * whole
    }

    /// Within one long tooth of a saw the floor climbs too, but nothing falls, and it has been as high before.
    fn is_a_floor(&self, all: &[Slice], before: &[Slice]) -> bool {
        const FEWEST_FALLS: usize = 3;
        let reached = |slice: &Slice| if self.is_under_half() { slice.high } else { slice.low };
        all.iter().filter(|slice| slice.falls).count() >= FEWEST_FALLS
            && before.iter().all(|slice| reached(slice) < all[all.len() - 1].low)
    }
}

/// What a series that rises and falls is, if its floor goes nowhere.
pub fn resting(series: &Series) -> Trend {
    let middle = series.part_way(0.5);
    let least = series.extremes(middle, series.end).least;
    let range = Extremes { least, ..series.extremes(series.start, series.end) };
    let pattern = if range.least * 2.0 >= range.most { Pattern::Level(range) } else { Pattern::GivesBack(range) };
    Trend { from: middle, to: series.end, ..Trend::of(pattern) }
}

/// What a series that rises and falls is, if it is not a leak.
pub fn level(series: &Series) -> Trend {
    let resting = resting(series);
    let Some(all) = [16, 8, 4].into_iter().find_map(|count| slices(series, series.start, count)) else {
        return resting;
    };
    let count = all.len();
    let halves = Halves { first: all[count / 2].low - all[0].low, second: all[count - 1].low - all[count / 2].low };
    let has_stopped = halves.second <= 0.0 || halves.is_slowing() && still_slows(&all);
    if (has_stopped || !drifts(series, &all)) && troughs(series).is_empty() {
        return resting;
    }
    Trend {
        pattern: Pattern::Unclear(halves),
        from: series.start,
        to: series.end,
        since: series.start,
        rate: line(&all).slope.max(0.0),
        steps: count as u32,
        needs: LONGER_RUN * (series.length() + 1),
    }
}

fn drifts(series: &Series, all: &[Slice]) -> bool {
    climb(all) >= DRIFT
        || follows_a_line(all)
        || slices(series, series.start, 4).is_some_and(|quarters| climb(&quarters) >= 2.0 * DRIFT)
}

fn still_slows(all: &[Slice]) -> bool {
    let count = all.len();
    let third_quarter = line(&all[count / 2 - 1..count * 3 / 4]).slope;
    let last_quarter = line(&all[count * 3 / 4 - 1..]).slope;
    last_quarter <= Halves::STILL_SLOWING * third_quarter
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::analysis::fixtures::series;

    #[test]
    fn a_saw_leaks_by_what_each_tooth_leaves_behind() {
        let found = leak(&series(200, |at| at % 20 * 100 + at / 20 * 60)).unwrap();
        assert_eq!((found.pattern, found.rate), (Pattern::RisingFloor(Extremes { least: 60.0, most: 600.0 }), 3.0));
    }

    #[test]
    fn a_saw_that_leaves_nothing_is_a_pool_only_if_it_keeps_half_its_peak() {
        let (empties, rests) = (series(200, |at| at % 20), series(200, |at| 100 + at % 20));
        assert!(leak(&empties).is_none() && leak(&rests).is_none());
        assert_eq!(level(&empties).pattern, Pattern::GivesBack(Extremes { least: 0.0, most: 19.0 }));
        assert_eq!(level(&rests).pattern, Pattern::Level(Extremes { least: 100.0, most: 119.0 }));
    }

    #[test]
    fn a_floor_that_has_stopped_climbing_is_no_leak() {
        assert!(leak(&series(400, |at| at.min(250) * 10 + at % 3 * 500)).is_none());
        assert!(leak(&series(400, |at| at * 10 + at % 3 * 500)).is_some());
    }
}
