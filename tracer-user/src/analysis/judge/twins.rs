//! Judges as one the sites that the compiler made from one call: by peeling a loop, unrolling it, or copying a branch.

use std::hash::{BuildHasher as _, Hash as _, Hasher as _};

use foldhash::HashMap;
use foldhash::fast::FixedState;

use super::shape::trend;
use super::{Judged, MovingSite, Pattern, Series, SiteJudge, Trend, Verdict};
use crate::model::{Sites, Stack};

/// What twins have in common and is quick to compare: their depth, and their innermost line. Without any line there are none.
fn outline(stack: &Stack) -> Option<(usize, u32)> {
    let line = stack.frames().find_map(|frame| frame.line)?;
    Some((stack.frames().count(), line))
}

/// A hash of a stack's functions and lines. A frame with no line is known by its address.
pub fn source_of(stack: &Stack) -> u64 {
    let mut hasher = FixedState::default().build_hasher();
    (stack.kind, stack.allocator()).hash(&mut hasher);
    for frame in stack.frames() {
        (&frame.module_path, frame.function(), &frame.path, frame.line.ok_or(frame.offset)).hash(&mut hasher);
    }
    hasher.finish()
}

/// The indexes of each set of twins in which one may be growing.
pub fn twins(sites: &Sites, moving: &[MovingSite]) -> Vec<Vec<u32>> {
    let growing = moving.iter().filter(|site| site.judged.trend.verdict() >= Verdict::Undecided);
    let mut sets: HashMap<(usize, u32), HashMap<u64, Vec<u32>>> = HashMap::default();
    for stack in growing.map(|site| sites.get(site.index as usize).stack) {
        if let Some(outline) = outline(stack) {
            sets.entry(outline).or_default().entry(source_of(stack)).or_default();
        }
    }
    if sets.is_empty() {
        return Vec::new();
    }
    for (index, site) in (0..).zip(sites.iter()) {
        let alike = outline(site.stack).and_then(|outline| sets.get_mut(&outline));
        if let Some(set) = alike.and_then(|alike| alike.get_mut(&source_of(site.stack))) {
            set.push(index);
        }
    }
    sets.into_values().flat_map(HashMap::into_values).filter(|set| set.len() > 1).collect()
}

/// Gives the twins at these `places` of `all` the verdict of their sum, and each its share of the rate.
pub fn judge_twins(judge: &SiteJudge<'_>, sites: &Sites, all: &mut [MovingSite], places: &[usize]) {
    // Scratch memory from the same line is no part of what the others hold.
    let holding = places.iter().copied().filter(|&place| all[place].judged.trend.pattern != Pattern::Empty);
    let places: Vec<usize> = holding.collect();
    let judged = |place: &usize| &all[*place].judged;
    let together =
        judge.trend_of_sum(places.iter().map(|place| (sites.get(all[*place].index as usize), &judged(place).series)));
    // A sum of bytes would hide again what a floor or a count of blocks has shown.
    let is_hidden = |twin: &Judged| twin.trend.is_leak() && !trend(&twin.series, judge.ruler).is_leak();
    if places.len() < 2
        || together.pattern == Pattern::Short
        || (!together.is_leak() && places.iter().map(judged).any(is_hidden))
    {
        return;
    }
    let Trend { from, to, rate, .. } = together;
    let rise = |series: &Series| series.rise(from, to).max(0.0);
    let whole: f64 = places.iter().map(|place| rise(&judged(place).series)).sum();
    for place in places {
        let (log, found) = (sites.get(all[place].index as usize), &mut all[place].judged);
        let has_size = log.stack.kind.has_size();
        let grows = rate > 0.0 && whole > 0.0;
        found.trend = together;
        found.has_twins = true;
        found.is_counted = !has_size;
        found.byte_rate = if grows && has_size { rate * rise(&found.series) / whole } else { 0.0 };
        found.block_rate = if grows { rise(&judge.axis.blocks(log)) / (to - from) as f64 } else { 0.0 };
    }
}

#[cfg(test)]
mod tests {
    use crate::analysis::fixtures::{History, frame, job, rank, site, stack_of};
    use crate::analysis::{Site, Verdict};
    use crate::model::Frame;

    fn copy(number: u32, line: u32, bytes: impl Fn(u64) -> u64) -> History {
        let frame = Frame { line: Some(line), offset: number, ..frame("keep") };
        History { stack: stack_of(number.into(), [frame], "malloc"), ..site(&[], bytes) }
    }

    #[test]
    fn a_peeled_iteration_and_the_rest_of_its_loop_are_one_leak_and_the_next_line_is_not() {
        let sites =
            [copy(1, 7, |at| 64 * u64::from(at > 1)), copy(2, 7, |at| 64 * at.saturating_sub(2)), copy(3, 8, |_| 64)];
        let job = job([rank(0, 1, sites)]);
        let verdicts: Vec<_> = job.sites.iter().map(|site| (site.stack.id, site.verdict)).collect();
        assert_eq!(verdicts, [(2, Verdict::Leak), (1, Verdict::Leak), (3, Verdict::Pool)]);
        assert_eq!(job.findings(Verdict::Leak)[0].in_worst_process(Site::rate), 64.0);
    }
}
