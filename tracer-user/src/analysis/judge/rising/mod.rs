//! Judges a series that only rises: are its steps going on, or dying away?

mod even;
mod settling;
mod steps;
mod uneven;

use self::steps::Step;
use super::{Extremes, Pattern, Ruler, Series, Steps, Trend};

/// On the time clock, work may have ended this share of the run before the window does.
const GRACE: f64 = 0.08;
/// Steps this many times nearer together than the furthest apart are one burst.
const BURST: u64 = 10;

pub fn trend(series: &Series, ruler: Ruler) -> Trend {
    let steps: Vec<Step> = series.changes().map(|(at, height)| Step { at, height }).collect();
    let Some(last) = steps.last() else {
        let held = series.at(series.end);
        return Trend::of(Pattern::Level(Extremes { least: held, most: held }));
    };
    let grace = if ruler.steps == Steps::Ticks { (GRACE * series.length() as f64) as u64 } else { 0 };
    let active = series.until(series.end.saturating_sub(grace).max(last.at));
    let widest = steps::gaps(&steps).max().unwrap_or(0);
    even::leak(&active, &steps, ruler)
        .or_else(|| even::leak(&active, &steps::bursts(&steps, widest / BURST), ruler))
        .or_else(|| uneven::leak(&active, &steps, ruler))
        .or_else(|| even::blurred_leak(&active, &steps, ruler).filter(|_| ruler.steps != Steps::Iterations))
        .or_else(|| uneven::leak_under_changing_load(&active, &steps, ruler))
        .unwrap_or_else(|| settling::trend(series, &steps))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::analysis::Pattern;
    use crate::analysis::fixtures::series;

    fn shape(end: u64, value: impl Fn(u64) -> u64) -> Pattern {
        trend(&series(end, value), Ruler::default()).pattern
    }

    #[test]
    fn steps_as_high_as_their_gaps_are_long_leak() {
        assert_eq!(shape(100, |at| 48 * at), Pattern::Steady);
        assert_eq!(shape(100, |at| 4096 * (at / 10)), Pattern::Stairs);
        assert_eq!(shape(1000, |at| at.next_power_of_two()), Pattern::Doubling);
    }

    #[test]
    fn steady_growth_whose_last_reading_comes_late_is_no_doubling() {
        assert_eq!(shape(300, |at| 48 * if at < 300 { at.min(270) / 10 * 10 } else { at }), Pattern::Stairs);
    }

    #[test]
    fn a_leak_that_starts_late_says_since_when() {
        let found = trend(&series(300, |at| 5 * at.saturating_sub(181)), Ruler::default());
        assert_eq!((found.pattern, found.since, found.rate), (Pattern::Steady, 181, 5.0));
    }

    #[test]
    fn uneven_steps_leak_unless_their_rate_decays() {
        let jitter = |at: u64| (1..=at).map(|step| step * step % 7).sum::<u64>();
        assert_eq!(shape(400, jitter), Pattern::Steady);
        assert!(matches!(shape(400, |at| (1e6 * (1.0 - (at as f64 / -100.0).exp())) as u64), Pattern::Slowed(_)));
    }

    #[test]
    fn a_few_blurred_stairs_are_a_leak_but_not_as_the_tail_of_a_cache() {
        let is_leak = |warm_up: u64| {
            let stairs =
                |at: u64| [110, 135, 188, 222, 258, 272, 314, 350].partition_point(|&stair| stair <= at) as u64;
            let held = series(393, |at| 128 * (stairs(at) + (at / 5).min(warm_up)));
            trend(&held, Ruler { steps: Steps::Repetitions, ..Ruler::default() }).is_leak()
        };
        assert_eq!([0, 19].map(is_leak), [true, false]);
    }

    #[test]
    fn growth_that_has_stopped_is_a_pool_and_a_recent_step_is_open() {
        assert!(matches!(shape(100, |at| at.min(30)), Pattern::Settled(_)));
        assert!(matches!(shape(100, |at| u64::from(at > 95)), Pattern::Sparse(_)));
    }
}
