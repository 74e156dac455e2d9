//! The saw that Python's garbage collector makes. Its teeth can be few and long, and its floor creeps up for a long time:
//! whatever is in use during a collection is not looked at again until an older generation's turn.

use super::Series;

/// A collection takes the series from above this share of its range...
const CREST: f64 = 0.5;
/// ...to below this one...
const TROUGH: f64 = 0.25;
/// ...and it then rises again by this share, which it would not after shutdown.
const RISES_AGAIN: f64 = 0.05;
/// The next collection is overdue after this many times the longest wait for one.
const OVERDUE: f64 = 1.5;

/// Whether most of it has been collected at least once, and it has not been growing for much longer since.
pub fn is_collected(series: &Series) -> bool {
    let range = series.extremes(series.start, series.end);
    let share = |value: f64| (value - range.least) / (range.most - range.least);
    let (mut last, mut longest, mut is_high) = (series.start, 0, false);
    for &(at, value) in series.points() {
        is_high |= share(value) > CREST;
        if is_high && share(value) < TROUGH {
            is_high = false;
            let mut after = series.between(at, series.end).scan(value, |least, (_, later)| {
                *least = later.min(*least);
                Some(share(later) - share(*least))
            });
            if after.any(|rise| rise >= RISES_AGAIN) {
                longest = longest.max(at - last);
                last = at;
            }
        }
    }
    (series.end - last) as f64 <= OVERDUE * longest as f64 && longest != 0
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::analysis::fixtures::series;

    #[test]
    fn a_saw_is_collected_though_its_floor_creeps_or_its_teeth_are_few() {
        assert!(is_collected(&series(1000, |at| at % 100 + at / 100)));
        assert!(is_collected(&series(1000, |at| at % 600)));
    }

    #[test]
    fn a_leak_is_not_whether_it_lies_beneath_a_saw_or_comes_before_shutdown_or_after_a_spike() {
        assert!(!is_collected(&series(1000, |at| at % 100 + at / 5)));
        assert!(!is_collected(&series(1000, |at| if at < 990 { at } else { 0 })));
        assert!(!is_collected(&series(1000, |at| if at == 20 { 2000 } else { at })));
    }
}
