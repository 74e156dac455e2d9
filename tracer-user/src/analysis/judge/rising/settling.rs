//! What a series that only rises is, if it is not a leak: a pool that has filled, or still open.

use super::steps::{Step, gaps, next_gap};
use crate::analysis::judge::{Halves, LONGER_RUN, Pattern, Series, Trend};

/// Fewer steps than this in the second half show no rate.
const FEW_STEPS: usize = 4;

pub fn trend(series: &Series, steps: &[Step]) -> Trend {
    let since = steps[0].at - 1;
    let part_way = |share: f64| since + ((series.end - since) as f64 * share) as u64;
    let middle = part_way(0.5);
    let halves = Halves { first: series.rise(series.start, middle), second: series.rise(middle, series.end) };
    let late_steps = steps.len() - steps.partition_point(|step| step.at <= middle);
    let last_quarter = series.rise(part_way(0.75), series.end);
    let still_slows = last_quarter <= Halves::STILL_SLOWING * series.rise(middle, part_way(0.75));

    let grown = Trend { from: since, to: series.end, since, steps: steps.len() as u32, ..Trend::default() };
    if has_settled(series, steps) {
        return Trend { pattern: Pattern::Settled(halves), to: steps[steps.len() - 1].at, ..grown };
    }
    if began_in_time(series, steps) && has_slowed(halves, steps.len(), late_steps, still_slows) {
        return Trend { pattern: Pattern::Slowed(halves), ..grown };
    }
    Trend {
        pattern: if late_steps < FEW_STEPS { Pattern::Sparse(halves) } else { Pattern::Unclear(halves) },
        rate: (halves.first + halves.second) / series.length() as f64,
        needs: LONGER_RUN * (series.length() + 1),
        ..grown
    }
}

/// Whether it has been quiet for long, both for the run and for its own steps.
fn has_settled(series: &Series, steps: &[Step]) -> bool {
    /// Growth must have stopped for this share of the run.
    const MIN_QUIET: f64 = 0.2;
    /// The quiet must be this many times the gap that the steps predict.
    const PATIENCE: f64 = 1.25;
    /// From five steps on, gaps at random are likely, and the next may well be twice the widest.
    const PATIENCE_WITH_MANY: f64 = 2.0;
    let quiet = (series.end - steps[steps.len() - 1].at) as f64;
    let widest_lately = gaps(steps).rev().take(steps.len().div_ceil(2).max(3)).max().unwrap_or(0) as f64;
    let patience = if steps.len() < 5 { PATIENCE } else { PATIENCE_WITH_MANY };
    quiet >= MIN_QUIET * series.length() as f64 && quiet > (patience * widest_lately).max(PATIENCE * next_gap(steps))
}

/// Growth that began after this share of the run has had no time to show that it slows.
fn began_in_time(series: &Series, steps: &[Step]) -> bool {
    const LATEST: f64 = 0.6;
    steps[0].at <= series.part_way(LATEST)
}

fn has_slowed(halves: Halves, steps: usize, late_steps: usize, still_slows: bool) -> bool {
    /// A few late steps are stragglers if they add at most this share of the first half's growth.
    const STRAGGLERS: f64 = 0.2;
    /// With so many late steps, their heights show the slowing even if their count does not.
    const MANY_STEPS: usize = 24;
    let are_rarer = late_steps * 3 <= steps;
    match late_steps {
        0 => steps >= 3,
        1..FEW_STEPS => halves.second <= STRAGGLERS * halves.first && are_rarer,
        _ => halves.is_slowing() && still_slows && (are_rarer || late_steps >= MANY_STEPS),
    }
}
