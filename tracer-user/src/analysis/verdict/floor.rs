//! Judges a series that rises and falls, by its lowest value in each of a row of windows.

use super::{Judgement, Series, Shape};

/// The last share of the run to look at, the windows to cut it into, and how many standard errors the floor's
/// mean rise must come to. Fewer windows see through longer teeth, and must agree more closely. A random walk
/// passes each about once in a few thousand runs.
const TRIALS: [(f64, usize, f64); 7] = [
    (1.0, 16, 7.0),
    (0.85, 16, 7.0),
    (1.0, 8, 13.0),
    (0.85, 8, 13.0),
    (1.0, 5, 200.0),
    (0.5, 8, 15.0),
    (0.25, 8, 20.0),
];

/// A floor that rises by fewer standard errors than this is only moving around.
const DRIFT: f64 = 4.0;

/// A saw with more teeth than this is left to the windows.
const MOST_TEETH: usize = 32;
/// The standard errors that the mean rise from one tooth to the next must come to.
const EVEN_TEETH: f64 = 40.0;

struct Window {
    /// Where its lowest value is.
    at: f64,
    low: f64,
    high: f64,
    falls: bool,
}

fn windows(series: &Series, from: u64, count: usize) -> Option<Vec<Window>> {
    let span = series.end - from + 1;
    let window = |index: u64| {
        let (start, end) = (from + span * index / count as u64, from + span * (index + 1) / count as u64 - 1);
        let mut found = Window { at: 0.0, low: f64::MAX, high: 0.0, falls: false };
        let mut previous = series.at(start.saturating_sub(1));
        for (at, value) in series.between(start, end) {
            if value < found.low {
                (found.at, found.low) = (at as f64, value);
            }
            found.high = found.high.max(value);
            found.falls |= value < std::mem::replace(&mut previous, value);
        }
        found
    };
    (span >= 2 * count as u64).then(|| (0..count as u64).map(window).collect())
}

/// The mean of `values` over its standard error.
fn significance(values: impl Iterator<Item = f64> + Clone) -> f64 {
    let count = values.clone().count() as f64;
    let mean = values.clone().sum::<f64>() / count;
    let variance = values.map(|value| (value - mean).powi(2)).sum::<f64>() / (count - 1.0);
    if mean > 0.0 { mean / (variance / count).sqrt() } else { 0.0 }
}

/// How surely the floor climbs, judged by its rises and not its values, which a random walk would fake.
fn climb(windows: &[Window]) -> f64 {
    let rises = windows.windows(2).map(|pair| (pair[1].low - pair[0].low, pair[1].at - pair[0].at));
    significance(rises.clone().map(|(rise, _)| rise)).max(significance(rises.map(|(rise, time)| rise / time)))
}

/// The least-squares slope of the floor, and the scatter around that line.
fn line(windows: &[Window]) -> (f64, f64) {
    let mean = |value: &dyn Fn(&Window) -> f64| windows.iter().map(value).sum::<f64>() / windows.len() as f64;
    let (at, low) = (mean(&|window| window.at), mean(&|window| window.low));
    let slope = mean(&|window| (window.at - at) * (window.low - low)) / mean(&|window| (window.at - at).powi(2));
    (slope, mean(&|window| (window.low - low - slope * (window.at - at)).powi(2)).sqrt())
}

/// Whether the floor follows a rising line far more closely than the series moves within a window. A random walk
/// does not: its floor wanders by as much as it does itself.
fn follows_a_line(windows: &[Window]) -> bool {
    let ((slope, scatter), span) = (line(windows), windows[windows.len() - 1].at - windows[0].at);
    let movement = windows.iter().map(|window| window.high - window.low).sum::<f64>() / windows.len() as f64;
    windows.len() >= 16 && scatter < 0.22 * movement && slope * span > 12.0 * scatter
}

/// The low points of a saw with few teeth, which windows of a fixed length would cut badly.
fn troughs(series: &Series) -> Vec<Window> {
    let deepest = series.changes().map(|(_, change)| -change).fold(0.0, f64::max);
    let falls = series.changes().filter(|(_, change)| *change < 0.0);
    let found: Vec<_> = falls
        .map(|(at, change)| Window {
            at: at as f64,
            low: series.at(at),
            high: series.at(at) - change,
            falls: -change > deepest / 3.0,
        })
        .take(MOST_TEETH + 1)
        .collect();
    let is_a_rising_saw = (2..=MOST_TEETH).contains(&found.len())
        && found.iter().all(|trough| trough.falls)
        && found.is_sorted_by(|a, b| a.low < b.low);
    // The teeth must go on to the end of the run.
    let is_current = |all: &[Window]| {
        series.end as f64 - all[all.len() - 1].at <= 2.0 * (all[all.len() - 1].at - all[0].at) / (all.len() - 1) as f64
    };
    if is_a_rising_saw && is_current(&found) { found } else { Vec::new() }
}

fn rising_floor(lows: &[Window], since: u64) -> Judgement {
    let (first, last) = (&lows[0], &lows[lows.len() - 1]);
    let (span, figures) = ((first.at as u64, last.at as u64), (first.low, last.low));
    Judgement {
        shape: Shape::RisingFloor,
        span,
        since,
        rate: line(lows).0,
        steps: lows.len() as u32,
        figures,
        needs: 0,
    }
}

pub fn leak(series: &Series) -> Option<Judgement> {
    let troughs = troughs(series);
    if troughs.len() >= 4 && climb(&troughs) >= EVEN_TEETH {
        return Some(rising_floor(&troughs, series.start));
    }
    TRIALS.into_iter().find_map(|(share, count, threshold)| {
        let from = series.part_way(1.0 - share);
        let all = windows(series, from, count)?;
        let (last, rate) = (&all[count - 1], line(&all).0);
        let (early, late, latest) = (
            line(&all[..count / 2 + 1]).0,
            line(&all[(count - 1) / 2..]).0,
            line(&all[count - 1 - count.div_ceil(4)..]).0,
        );
        let is_tail = share <= 0.5;
        let before = if is_tail { windows(&series.until(from), series.part_way(0.1), 4)? } else { Vec::new() };
        let was_faster = is_tail && line(&before).0 > rate;
        let keeps_pace =
            late >= early * if was_faster { 0.97 } else { 0.75 } && latest > 0.3 * rate && !(was_faster && share < 0.5);
        // Within one long tooth of a saw the floor climbs too, but nothing falls, and it has been as high before.
        let is_a_floor = all.iter().filter(|window| window.falls).count() >= (count - 1).min(3)
            && before.iter().all(|window| if share < 0.5 { window.high } else { window.low } < last.low);
        let holds = rate > 0.0 && keeps_pace && is_a_floor && (climb(&all) >= threshold || follows_a_line(&all));
        holds.then(|| rising_floor(&all, from))
    })
}

/// What a series that rises and falls is, if it is not a leak.
pub fn level(series: &Series) -> Judgement {
    let middle = series.part_way(0.5);
    let (low, high) = (series.extremes(middle, series.end).0, series.extremes(series.start, series.end).1);
    let resting = Judgement {
        figures: (low, high),
        span: (middle, series.end),
        ..Judgement::of(if low * 2.0 >= high { Shape::Level } else { Shape::GivesBack })
    };
    let Some(all) = [16, 8, 4].into_iter().find_map(|count| windows(series, series.start, count)) else {
        return resting;
    };
    let (count, rate) = (all.len(), line(&all).0);
    let figures = (all[count / 2].low - all[0].low, all[count - 1].low - all[count / 2].low);
    let drifts = climb(&all) >= DRIFT
        || follows_a_line(&all)
        || windows(series, series.start, 4).is_some_and(|few| climb(&few) >= 2.0 * DRIFT);
    let slows = figures.1 <= 0.4 * figures.0
        && line(&all[count * 3 / 4 - 1..]).0 <= 0.72 * line(&all[count / 2 - 1..count * 3 / 4]).0;
    if (!drifts || slows || figures.1 <= 0.0) && troughs(series).is_empty() {
        return resting;
    }
    let (span, needs) = ((series.start, series.end), 4 * (series.length() + 1));
    Judgement {
        shape: Shape::Unclear,
        span,
        since: series.start,
        rate: rate.max(0.0),
        steps: count as u32,
        figures,
        needs,
    }
}
