//! Judges a series that only rises: are its steps going on, or dying away?

use super::{Judgement, Measure, Series, Shape};

/// Growth must have gone on for this share of the run, and for this many boundaries, to be a leak.
const MIN_SPAN: (f64, u64) = (0.15, 8);
/// Growth must have stopped for this share of the run to be a pool.
const MIN_QUIET: f64 = 0.2;
/// On the time clock, work may have ended this share of the run before the window does.
const GRACE: f64 = 0.08;
/// Steps are regular if steps at random moments would be as even less often than this.
const CHANCE: f64 = 0.002;
/// A step is overdue once the quiet is this many times the gap that the others predict.
const OVERDUE: f64 = 1.1;
/// The rate of a cache that is seen to fill falls by at least e^2 over the run.
const CACHE_DECAY: f64 = 2.0;
const BINS: usize = 16;

type Step = (u64, f64);

pub fn judge(series: &Series, measure: Measure) -> Judgement {
    let steps: Vec<Step> = series.changes().collect();
    let Some(&(last, _)) = steps.last() else {
        return Judgement { figures: (series.at(series.end), series.at(series.end)), ..Judgement::of(Shape::Level) };
    };
    let grace = if measure.is_time { (GRACE * series.length() as f64) as u64 } else { 0 };
    let active = series.until(series.end.saturating_sub(grace).max(last));
    let widest = gaps(&steps).max().unwrap_or(0);
    let leak = regular(&active, &steps, measure)
        .or_else(|| regular(&active, &bursts(&steps, widest / 10), measure))
        .or_else(|| dense(&active, &steps, measure));
    leak.or_else(|| unevenly_paced(&active, &steps, measure)).unwrap_or_else(|| not_a_leak(series, &steps))
}

fn gaps(steps: &[Step]) -> impl DoubleEndedIterator<Item = u64> + '_ {
    steps.windows(2).map(|pair| pair[1].0 - pair[0].0)
}

/// Joins steps that come within `gap` of each other: one slab can take several iterations to fill.
fn bursts(steps: &[Step], gap: u64) -> Vec<Step> {
    steps
        .chunk_by(|a, b| b.0 - a.0 <= gap)
        .map(|burst| (burst[burst.len() - 1].0, burst.iter().map(|step| step.1).sum()))
        .collect()
}

/// The gap to expect after the last step: as the last, or longer by as much again if steps are doubling.
fn next_gap(steps: &[Step]) -> f64 {
    match *steps {
        [.., a, b, c] if c.1 >= 1.3 * b.1 => {
            (c.0 - b.0) as f64 * ((c.0 - b.0) as f64 / (b.0 - a.0) as f64).clamp(1.0, c.1 / b.1)
        }
        [.., b, c] => (c.0 - b.0) as f64,
        _ => 0.0,
    }
}

fn is_long_enough(series: &Series, from: u64, measure: Measure) -> bool {
    let span = series.end - from;
    span as f64 >= MIN_SPAN.0 * series.length() as f64 && span >= MIN_SPAN.1.max(measure.min_length() * 3 / 4)
}

/// The rate in the stretch before `from`, which is at least a quarter of the run where there is that much.
fn rate_before(series: &Series, from: u64) -> f64 {
    let earlier = from.saturating_sub((series.end - from).max(series.length() / 4)).max(series.start);
    series.rise(earlier, from) / (from - earlier).max(1) as f64
}

/// Looks for a run of last steps in which each is as high as the gap before it is long. Steady growth, stairs and
/// a doubling buffer all are that.
fn regular(series: &Series, steps: &[Step], measure: Measure) -> Option<Judgement> {
    let &(last, height) = steps.last()?;
    if (series.end - last) as f64 > OVERDUE * next_gap(steps) + 1.0 {
        return None;
    }
    let (mut least, mut most, mut grown, mut found) = (f64::MAX, 0f64, 0.0, None);
    for (count, pair) in (1..).zip(steps.windows(2).rev()) {
        let (first, rate) = (pair[0].0, pair[1].1 / (pair[1].0 - pair[0].0) as f64);
        (least, most, grown) = (least.min(rate), most.max(rate), grown + pair[1].1);
        let (mean, mean_gap) = (grown / (last - first) as f64, (last - first) as f64 / f64::from(count));
        if most - least > 0.5 * mean {
            break;
        }
        // Gaps are whole numbers, so equal ones may differ by a fraction.
        let spread = (most - least) / mean + 0.2 / mean_gap;
        let is_even = (spread / 2.0).powi(count - 1) < CHANCE * if count == 2 { 2.5 } else { 1.0 };
        let after_warm_up = rate_before(series, first - 1) > 1.05 * mean;
        // Three steps prove little unless they fill the run, and the tail of a warm-up unless it is half of it.
        let covers = match count {
            2 => (first - series.start) as f64 <= OVERDUE * mean_gap + 1.0 && steps.len() == 3,
            _ => is_long_enough(series, first - 1, measure) && (!after_warm_up || first <= series.part_way(0.5) + 1),
        };
        let middle = steps[steps.len() - 1 - count as usize / 2].0;
        let (early, late) = (
            series.rise(first, middle) / (middle - first) as f64,
            series.rise(middle, last) / (last - middle).max(1) as f64,
        );
        if is_even && covers && late >= early * if after_warm_up { 0.98 } else { 0.92 } {
            let shape = match steps[steps.len() - 2].1 {
                before if height >= 1.3 * before && mean_gap > 2.0 && height >= 1.6 * pair[1].1 => Shape::Doubling,
                _ if mean_gap < 1.5 || f64::from(count) > 200.0 => Shape::Steady,
                _ => Shape::Stairs,
            };
            found = Some(Judgement {
                shape,
                span: (first, last),
                since: onset(steps, first),
                rate: mean,
                steps: count as u32 + 1,
                ..Judgement::default()
            });
        }
    }
    found
}

/// The iteration in which the growth that is under way at `from` began: after the last long quiet before it.
fn onset(steps: &[Step], from: u64) -> u64 {
    let index = steps.partition_point(|step| step.0 < from).min(steps.len() - 1);
    let widest = gaps(&steps[index..]).max().unwrap_or(0);
    let first =
        steps[..=index].windows(2).rposition(|pair| pair[1].0 - pair[0].0 > 2 * widest).map_or(0, |before| before + 1);
    steps[first].0 - 1
}

/// How fast the rate decays over a stretch, as the exponent of e, and the standard error of that.
fn decay(series: &Series, steps: &[Step], from: u64) -> (f64, f64) {
    let (span, grown) = ((series.end - from) as f64, series.rise(from, series.end));
    let centre = steps.iter().map(|&(at, height)| height * ((at - from) as f64 - 0.5)).sum::<f64>() / grown / span;
    let by_chance = (12.0 * steps.iter().map(|step| (step.1 / grown).powi(2)).sum::<f64>()).sqrt();
    let bins = BINS.min(span as usize / 2);
    let error = if steps.len() >= 24 {
        // With many steps their real scatter can be measured: less than chance if they are even, more if in bursts.
        let edge = |bin: usize| from + (span * bin as f64 / bins as f64) as u64;
        let rates: Vec<f64> =
            (0..bins).map(|bin| series.rise(edge(bin), edge(bin + 1)) / (edge(bin + 1) - edge(bin)) as f64).collect();
        let variance = rates.windows(2).map(|pair| (pair[1] - pair[0]).powi(2)).sum::<f64>() / (2 * (bins - 1)) as f64;
        let measured = (12.0 * variance / bins as f64).sqrt() * span / grown;
        measured.max(by_chance * (12.0 / steps.len() as f64).min(0.5))
    } else {
        by_chance
    };
    (12.0 * (0.5 - centre), error)
}

/// Looks for a last stretch of many steps whose rate is clearly not decaying as a cache's would.
fn dense(series: &Series, steps: &[Step], measure: Measure) -> Option<Judgement> {
    let after_widest = steps.windows(2).max_by_key(|pair| pair[1].0 - pair[0].0).map(|pair| pair[1].0 - 1)?;
    let starts = [steps[0].0 - 1, series.part_way(0.1), series.part_way(0.25), after_widest, series.part_way(0.5)];
    starts.into_iter().filter(|&from| from + 1 >= steps[0].0 && is_long_enough(series, from, measure)).find_map(
        |from| {
            let inside = &steps[steps.partition_point(|step| step.0 <= from)..];
            let span = series.end - from;
            let quiet = series.end - inside.last()?.0;
            let quarters_grow =
                (0..4).all(|quarter| series.rise(from + span * quarter / 4, from + span * (quarter + 1) / 4) > 0.0);
            if inside.len() < 8 || !quarters_grow || quiet > 2 * gaps(inside).max()? {
                return None;
            }
            let (rate, share) = (series.rise(from, series.end) / span as f64, span as f64 / series.length() as f64);
            // Less of a cache's decay shows in a shorter stretch, and what slows as a logarithm does shows less still.
            let bound =
                CACHE_DECAY * if rate_before(series, from) > 0.5 * rate { share * share } else { share.max(0.6) };
            let (exponent, error) = decay(series, inside, from);
            let holds =
                error < 1.0 && exponent.max(-error) + 2.6 * error < bound && exponent < 0.3 * share + 3.0 * error;
            let shape = if inside.len() as u64 * 2 > span.min(400) { Shape::Steady } else { Shape::Stairs };
            holds.then(|| Judgement {
                shape,
                span: (from, series.end),
                since: onset(steps, from + 1),
                rate,
                steps: inside.len() as u32,
                ..Judgement::default()
            })
        },
    )
}

/// On the time clock a leak's rate follows the machine's load. It is told from a cache's by growing all the time, by
/// speeding up as well as slowing, and by still being strong at the end.
fn unevenly_paced(series: &Series, steps: &[Step], measure: Measure) -> Option<Judgement> {
    /// In the last quarter, a cache that decays by [`CACHE_DECAY`] grows at this share of its mean rate.
    const STILL_STRONG: f64 = 0.45;
    let (from, span) = (steps[0].0 - 1, series.end + 1 - steps[0].0);
    if !measure.is_time || steps.len() < 3 * BINS || span < series.length() / 2 {
        return None;
    }
    let edge = |bin: usize| from + span * bin as u64 / BINS as u64;
    let rates: Vec<f64> =
        (0..BINS).map(|bin| series.rise(edge(bin), edge(bin + 1)) / (edge(bin + 1) - edge(bin)) as f64).collect();
    let rate = series.rise(from, series.end) / span as f64;
    let speeds_up = rates.windows(2).filter(|pair| pair[1] > pair[0]).count() >= BINS / 4;
    let is_strong = rates[BINS * 3 / 4..].iter().sum::<f64>() > STILL_STRONG * rate * (BINS / 4) as f64;
    let found = Judgement {
        shape: Shape::Steady,
        span: (from, series.end),
        since: from,
        rate,
        steps: steps.len() as u32,
        ..Judgement::default()
    };
    (rates.iter().all(|&each| each > 0.1 * rate) && speeds_up && is_strong).then_some(found)
}

fn not_a_leak(series: &Series, steps: &[Step]) -> Judgement {
    let (first, last, length) = (steps[0].0, steps[steps.len() - 1].0, series.length());
    let quiet = (series.end - last) as f64;
    let widest = gaps(steps).rev().take(steps.len().div_ceil(2).max(3)).max().unwrap_or(0) as f64;
    let patience = if steps.len() < 5 { 1.25 } else { 2.0 };
    let is_settled = quiet >= MIN_QUIET * length as f64 && quiet > (patience * widest).max(1.25 * next_gap(steps));

    let [middle, three_quarters] =
        [0.5, 0.75].map(|share| first - 1 + ((series.end + 1 - first) as f64 * share) as u64);
    let (early, late) = (series.rise(series.start, middle), series.rise(middle, series.end));
    let late_steps = steps.len() - steps.partition_point(|step| step.0 <= middle);
    let still_slows = series.rise(three_quarters, series.end) <= 0.72 * series.rise(middle, three_quarters);
    let has_slowed = first <= series.part_way(0.6)
        && match late_steps {
            0 => steps.len() >= 3,
            1..=3 => late <= 0.2 * early && steps.len() >= 3 * late_steps,
            _ => late <= 0.4 * early && still_slows && (late_steps * 3 <= steps.len() || late_steps >= 24),
        };
    let shape = match () {
        () if is_settled => Shape::Settled,
        () if has_slowed => Shape::Slowed,
        () if late_steps < 4 => Shape::Sparse,
        () => Shape::Unclear,
    };
    let is_open = !is_settled && !has_slowed;
    Judgement {
        shape,
        span: (first - 1, if is_settled { last } else { series.end }),
        since: first - 1,
        rate: if is_open { (early + late) / length as f64 } else { 0.0 },
        steps: steps.len() as u32,
        figures: (early, late),
        needs: if is_open { 4 * (length + 1) } else { 0 },
    }
}
