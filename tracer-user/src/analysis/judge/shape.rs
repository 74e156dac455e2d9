//! Finds the shape of one series, by choosing between the tests for what only rises and for what also falls.

use super::{Pattern, Ruler, Series, Steps, Trend, floor, rising};

/// A run that is too short asks for this many times the shortest that can be judged, where few series stay undecided.
const AMPLE_RUN: u64 = 10;
/// Any other undecided series asks for a run this many times as long.
pub const LONGER_RUN: u64 = 4;
/// A fall of less than this share of the growth is not a sign of memory being given back.
const SLACK: f64 = 0.02;
/// Falls of this share of a rise make it noise, however small they are beside the pool before it.
const NOISE: f64 = 5.0 * SLACK;
/// Falls within this first share of the run belong to its warm-up.
const WARM_UP: f64 = 0.25;
/// A climb after the last fall is more than a saw's next tooth once it is this many times as high as the others...
const OUTGROWN: f64 = 2.5;
/// ...and it is a leak only if it began within this share of the run.
const LATEST_CLIMB: f64 = 0.75;
/// On the time clock, a last fall within this share of the run is taken for shutdown.
const TEARDOWN: f64 = 0.15;
/// With sampling, growth of fewer samples than this could be chance.
const MIN_SAMPLES: f64 = 8.0;

pub(super) fn trend(series: &Series, ruler: Ruler) -> Trend {
    let is_short = series.length() < ruler.steps.min_length();
    // What is allocated before the first iteration is not the loop's doing, however short the loop.
    let has_looped = ruler.steps != Steps::Ticks && series.length() > 0;
    match *series.points() {
        [(_, 0.0)] => return Trend::of(Pattern::Empty),
        [(_, held)] if !is_short || has_looped => return Trend::of(Pattern::Flat { held }),
        _ if is_short => {
            return Trend { needs: AMPLE_RUN * (ruler.steps.min_length() + 1), ..Trend::of(Pattern::Short) };
        }
        _ => {}
    }
    let trimmed = if ruler.steps == Steps::Ticks { without_teardown(series) } else { None };
    let found = of_changing_series(trimmed.as_ref().unwrap_or(series), ruler);
    let grown = found.rate * (found.to - found.from) as f64;
    if found.is_leak() && grown < MIN_SAMPLES * ruler.quantum {
        let floor = if let Pattern::RisingFloor(floor) = found.pattern { Some(floor) } else { None };
        let needs = (2.0 * MIN_SAMPLES * ruler.quantum / found.rate) as u64;
        return Trend { pattern: Pattern::FewSamples { floor }, needs, ..found };
    }
    found
}

/// The series up to the falls that it ends with, if they all come late enough to be shutdown.
fn without_teardown(series: &Series) -> Option<Series> {
    let last_falls = series.changes().rev().take_while(|&(_, change)| change < 0.0);
    let (first, _) = last_falls.last()?;
    (first > series.part_way(1.0 - TEARDOWN)).then(|| series.until(first - 1))
}

fn of_changing_series(series: &Series, ruler: Ruler) -> Trend {
    let kept = series.kept();
    let calm = last_giving_back(series, &kept);
    let by_its_floor = || floor::leak(series).unwrap_or_else(|| floor::level(series));
    if calm <= series.part_way(WARM_UP) && series.at(series.end) > 0.0 {
        let found = rising::trend(&kept, ruler);
        let noise = NOISE * kept.rise(found.from, found.to);
        let is_noise = series.between(found.from.max(calm), found.to).any(|(at, value)| value - kept.at(at) > noise);
        return if found.is_leak() && is_noise { by_its_floor() } else { found };
    }
    if let Some(leak) = floor::leak(series) {
        return leak;
    }
    if series.at(series.end) > OUTGROWN * series.extremes(series.start, calm).most {
        let climb = rising::trend(&kept, ruler);
        if calm <= series.part_way(LATEST_CLIMB) || !climb.is_leak() {
            return climb;
        }
    }
    floor::level(series)
}

/// The boundary from which nothing more is given back.
fn last_giving_back(series: &Series, kept: &Series) -> u64 {
    let slack = SLACK * kept.rise(kept.start, kept.end);
    let mut pairs = series.points().array_windows().rev();
    let last = pairs.find(|&&[(at, value), _]| value - kept.at(at) > slack);
    last.map_or(series.start, |&[_, (fall, _)]| fall)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::analysis::fixtures::series;

    const TIME: Ruler = Ruler { steps: Steps::Ticks, quantum: 0.0 };

    #[test]
    fn nine_iterations_are_too_few_and_ten_are_enough() {
        let steady = |end| trend(&series(end, |at| at), Ruler::default());
        assert_eq!((steady(9).pattern, steady(9).needs), (Pattern::Short, 100));
        assert_eq!(steady(10).pattern, Pattern::Steady);
    }

    #[test]
    fn what_came_before_a_short_loop_is_flat_but_a_short_time_shows_nothing() {
        assert_eq!(trend(&series(3, |_| 64), Ruler::default()).pattern, Pattern::Flat { held: 64.0 });
        assert_eq!(trend(&series(3, |_| 64), TIME).pattern, Pattern::Short);
        assert_eq!(trend(&series(3, |_| 0), TIME).pattern, Pattern::Empty);
    }

    #[test]
    fn on_the_time_clock_only_a_late_fall_is_teardown() {
        let freed_at = |fall| trend(&series(200, |at| if at < fall { at } else { 0 }), TIME);
        assert_eq!(freed_at(190).pattern, Pattern::Steady);
        assert!(matches!(freed_at(120).pattern, Pattern::GivesBack(_)));
    }

    #[test]
    fn growth_of_a_few_samples_is_undecided() {
        let sampled = |quantum| trend(&series(100, |at| at), Ruler { steps: Steps::Iterations, quantum });
        assert_eq!(sampled(10.0).pattern, Pattern::Steady);
        assert_eq!((sampled(20.0).pattern, sampled(20.0).needs), (Pattern::FewSamples { floor: None }, 320));
    }
}
