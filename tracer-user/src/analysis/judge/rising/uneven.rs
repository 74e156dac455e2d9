//! Looks for a last stretch of many uneven steps, whose rate is not decaying as a filling cache's would.

use super::steps::{Step, gaps, is_long_enough, onset, rate_before};
use crate::analysis::judge::{Pattern, Ruler, Series, Steps, Trend};

/// The rate of a cache that is seen to fill falls by at least e^2 over the run.
const CACHE_DECAY: f64 = 2.0;
/// Fewer steps than this say nothing of their rate's decay.
const FEWEST_STEPS: usize = 8;
/// Rates are compared over this many equal parts of a stretch.
const BINS: usize = 16;

pub fn leak(series: &Series, steps: &[Step], ruler: Ruler) -> Option<Trend> {
    let first = steps[0].at - 1;
    let [_, after_widest_gap] = steps.array_windows().max_by_key(|[earlier, later]| later.at - earlier.at)?;
    // Growth may begin at once, after a warm-up of one of several lengths, or after a pause.
    let starts = [first, series.part_way(0.1), series.part_way(0.25), after_widest_gap.at - 1, series.part_way(0.5)];
    let mut starts = starts.into_iter().filter(|&from| from >= first && is_long_enough(series, from, ruler));
    starts.find_map(|from| leak_from(series, steps, from))
}

fn leak_from(series: &Series, steps: &[Step], from: u64) -> Option<Trend> {
    /// Steps at more than half the boundaries, or more than half this many, look like a slope.
    const SLOPE: u64 = 400;
    let inside = &steps[steps.partition_point(|step| step.at <= from)..];
    let span = series.end - from;
    let quiet = series.end - inside.last()?.at;
    let quarter = |number: u64| from + span * number / 4;
    let quarters_grow = (0..4).all(|number| series.rise(quarter(number), quarter(number + 1)) > 0.0);
    if inside.len() < FEWEST_STEPS || !quarters_grow || quiet > 2 * gaps(inside).max()? {
        return None;
    }
    let rate = series.rise(from, series.end) / span as f64;
    let share = span as f64 / series.length() as f64;
    let decay = Decay::of(series, inside, from);
    let is_a_tail = rate_before(series, from) > 0.5 * rate;
    if !decay.is_below(least_decay_of_a_cache(share, is_a_tail)) || !decay.may_be_none(share) {
        return None;
    }
    Some(Trend {
        pattern: if inside.len() as u64 * 2 > span.min(SLOPE) { Pattern::Steady } else { Pattern::Stairs },
        from,
        to: series.end,
        since: onset(steps, from + 1),
        rate,
        steps: inside.len() as u32,
        needs: 0,
    })
}

/// Less of a cache's decay shows in a shorter stretch, and in the tail of what slows as a logarithm does, less still.
fn least_decay_of_a_cache(share: f64, is_a_tail: bool) -> f64 {
    /// A cache that starts to fill late still shows this much of its decay.
    const FRESH: f64 = 0.6;
    CACHE_DECAY * if is_a_tail { share * share } else { share.max(FRESH) }
}

/// How fast the rate decays over a stretch.
struct Decay {
    /// The rate falls by e to this power.
    exponent: f64,
    /// The standard error of that.
    error: f64,
}

impl Decay {
    /// The growth's centre lies before the stretch's by a twelfth of the exponent.
    fn of(series: &Series, steps: &[Step], from: u64) -> Self {
        /// From this many steps on, their real scatter can be measured: less than chance if they are even, and more
        /// if they come in bursts.
        const MANY_STEPS: usize = 24;
        let span = (series.end - from) as f64;
        let grown = series.rise(from, series.end);
        let centre = steps.iter().map(|step| step.height * ((step.at - from) as f64 - 0.5)).sum::<f64>() / grown / span;
        let exponent = 12.0 * (0.5 - centre);
        let by_chance = (12.0 * steps.iter().map(|step| (step.height / grown).powi(2)).sum::<f64>()).sqrt();
        if steps.len() < MANY_STEPS {
            return Self { exponent, error: by_chance };
        }
        let bins = BINS.min(span as usize / 2);
        let rates = rates(series, bins, |bin| from + (span * bin as f64 / bins as f64) as u64);
        let differences = rates.array_windows().map(|[earlier, later]| (later - earlier).powi(2));
        let variance = differences.sum::<f64>() / (2 * (bins - 1)) as f64;
        let measured = (12.0 * variance / bins as f64).sqrt() * span / grown;
        // A few bins can agree by chance, so the scatter is believed only as far as the count of steps allows.
        Self { exponent, error: measured.max(by_chance * (12.0 / steps.len() as f64).min(0.5)) }
    }

    /// Whether it is known well enough to lie surely below `bound`.
    fn is_below(&self, bound: f64) -> bool {
        /// Standard errors that one cache in 200 exceeds.
        const SURE: f64 = 2.6;
        // A rate that seems to rise earns no more than one standard error of credit.
        self.error < 1.0 && self.exponent.max(-self.error) + SURE * self.error < bound
    }

    /// Whether it is within three standard errors of no decay, or of one too slight to matter.
    fn may_be_none(&self, share: f64) -> bool {
        const SLIGHT: f64 = 0.3;
        self.exponent < SLIGHT * share + 3.0 * self.error
    }
}

/// The rate in each of `bins` parts, which `edge` gives the starts of.
fn rates(series: &Series, bins: usize, edge: impl Fn(usize) -> u64) -> Vec<f64> {
    (0..bins).map(|bin| series.rise(edge(bin), edge(bin + 1)) / (edge(bin + 1) - edge(bin)) as f64).collect()
}

/// On the time clock a leak's rate follows the machine's load. It is told from a cache's by growing all the time, by
/// speeding up as well as slowing, and by still being strong at the end.
pub fn leak_under_changing_load(series: &Series, steps: &[Step], ruler: Ruler) -> Option<Trend> {
    /// In the last quarter, a cache that decays by [`CACHE_DECAY`] grows at this share of its mean rate.
    const STILL_STRONG: f64 = 0.45;
    /// Below this share of the mean rate, growth has paused.
    const PAUSED: f64 = 0.1;
    let from = steps[0].at - 1;
    let span = series.end - from;
    if ruler.steps != Steps::Ticks || steps.len() < 3 * BINS || span < series.length() / 2 {
        return None;
    }
    let rates = rates(series, BINS, |bin| from + span * bin as u64 / BINS as u64);
    let rate = series.rise(from, series.end) / span as f64;
    let never_pauses = rates.iter().all(|&each| each > PAUSED * rate);
    let speeds_up = rates.array_windows().filter(|[earlier, later]| later > earlier).count() >= BINS / 4;
    let is_strong = rates[BINS * 3 / 4..].iter().sum::<f64>() > STILL_STRONG * rate * (BINS / 4) as f64;
    let steps = steps.len() as u32;
    let found = Trend { pattern: Pattern::Steady, from, to: series.end, since: from, rate, steps, needs: 0 };
    (never_pauses && speeds_up && is_strong).then_some(found)
}
