//! The rises of a series, and what all the tests ask of them.

use crate::analysis::judge::{Ruler, Series};

/// Growth must have gone on for this share of the run to be a leak...
const MIN_SHARE: f64 = 0.15;
/// ...and for this many boundaries.
const MIN_BOUNDARIES: u64 = 8;
/// A step this many times the one before may be a buffer that is enlarged by a factor. The usual are 1.5 and 2.
pub const ENLARGED: f64 = 1.3;

#[derive(Clone, Copy)]
pub struct Step {
    /// The boundary at which it was first seen.
    pub at: u64,
    pub height: f64,
}

pub fn gaps(steps: &[Step]) -> impl DoubleEndedIterator<Item = u64> + '_ {
    steps.array_windows().map(|[earlier, later]| later.at - earlier.at)
}

/// Joins steps that come within `gap` of each other: one slab can take several iterations to fill.
pub fn bursts(steps: &[Step], gap: u64) -> Vec<Step> {
    let join =
        |burst: &[Step]| Step { at: burst[burst.len() - 1].at, height: burst.iter().map(|step| step.height).sum() };
    steps.chunk_by(|a, b| b.at - a.at <= gap).map(join).collect()
}

/// The gap to expect after the last step: as the last, or longer by as much again if steps are doubling.
pub fn next_gap(steps: &[Step]) -> f64 {
    match *steps {
        [.., earlier, previous, last] if last.height >= ENLARGED * previous.height => {
            let gap = (last.at - previous.at) as f64;
            gap * (gap / (previous.at - earlier.at) as f64).clamp(1.0, last.height / previous.height)
        }
        [.., previous, last] => (last.at - previous.at) as f64,
        _ => 0.0,
    }
}

/// Whether growth from `from` to the end has lasted long enough to be a leak.
pub fn is_long_enough(series: &Series, from: u64, ruler: Ruler) -> bool {
    let span = series.end - from;
    span as f64 >= MIN_SHARE * series.length() as f64 && span >= MIN_BOUNDARIES.max(ruler.steps.min_length() * 3 / 4)
}

/// The rate in the stretch before `from`, which is at least a quarter of the run where there is that much.
pub fn rate_before(series: &Series, from: u64) -> f64 {
    let earlier = from.saturating_sub((series.end - from).max(series.length() / 4)).max(series.start);
    series.rise(earlier, from) / (from - earlier).max(1) as f64
}

/// The iteration in which the growth that is under way at `from` began: after the last long quiet before it.
pub fn onset(steps: &[Step], from: u64) -> u64 {
    let index = steps.partition_point(|step| step.at < from).min(steps.len() - 1);
    let widest = gaps(&steps[index..]).max().unwrap_or(0);
    let last_quiet = steps[..=index].array_windows().rposition(|[earlier, later]| later.at - earlier.at > 2 * widest);
    steps[last_quiet.map_or(0, |before| before + 1)].at - 1
}
