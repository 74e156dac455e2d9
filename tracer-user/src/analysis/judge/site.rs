//! Judges one site of one process: by its bytes, then by their floor, then by its count of blocks.

use super::shape::trend;
use super::{Axis, Halves, Pattern, Ruler, Series, Steps, Trend, Verdict, floor, garbage};
use crate::model::{Moment, SiteLog};

/// Floors that only rise are a leak if they do so in more steps than this. A few can be a saw's long teeth.
const FLOOR_STEPS: u32 = 16;
/// Less than this, allocated after the last iteration has begun, is an output buffer or the like.
const AFTERWARDS_BYTES: u64 = 1 << 20;

/// So few blocks and bytes take no job's memory, and a longer run will show more of them if they are a leak.
const FEW_BLOCKS: f64 = 64.0;
const FEW_BYTES: f64 = 64.0 * 1024.0;

/// A site's verdict in one process.
pub struct Judged {
    pub trend: Trend,
    /// The trend is of blocks, and not of bytes.
    pub is_counted: bool,
    /// The trend is that of its sum with its twins.
    pub has_twins: bool,
    /// Growth for each step of the axis.
    pub byte_rate: f64,
    pub block_rate: f64,
    /// Bytes, or blocks for a kind with no size.
    pub series: Series,
}

impl Judged {
    fn of(trend: Trend, series: Series) -> Self {
        Self { trend, is_counted: false, has_twins: false, byte_rate: 0.0, block_rate: 0.0, series }
    }
}

/// What all the sites of one process are judged against, in one phase.
#[derive(Clone, Copy)]
pub struct SiteJudge<'a> {
    pub axis: &'a Axis,
    pub(super) ruler: Ruler,
}

impl<'a> SiteJudge<'a> {
    /// `sample` is the mean bytes between samples, or zero if every block was counted.
    pub fn new(axis: &'a Axis, sample: u64) -> Self {
        Self { axis, ruler: Ruler { steps: axis.steps, quantum: sample as f64 } }
    }

    /// Whether it has a reading inside the window. If not, no other site can change its verdict.
    pub fn may_move(&self, site: SiteLog<'_>) -> bool {
        let window = self.axis.window;
        site.readings().any(|reading| (window.start + 1..=window.end).contains(&window.position(reading.at)))
    }

    pub(super) fn sum<'s>(&self, all: impl IntoIterator<Item = &'s Series>) -> Series {
        Series::sum(self.axis.first_step(), self.axis.last_step(), all)
    }

    fn trend_of_floors(&self, floors: &Series) -> Trend {
        self.axis.with_true_rate(trend(floors, self.ruler))
    }

    /// The trend of what several sites hold together.
    pub(super) fn trend_of_sum<'s>(&self, all: impl Iterator<Item = (SiteLog<'s>, &'s Series)> + Clone) -> Trend {
        let bytes = self.sum(all.clone().map(|(_, series)| series));
        let together = self.trend_of_floors(&bytes);
        if self.axis.steps == Steps::Repetitions && !together.is_leak() {
            let joint = trend(&self.axis.joint_bytes(all.clone().map(|(site, _)| site)), self.ruler);
            if joint.pattern == Pattern::Doubling {
                return joint;
            }
        }
        if together.verdict() < Verdict::Undecided {
            return together;
        }
        if all.clone().any(|(site, _)| site.stack.has_python()) && garbage::is_collected(&bytes) {
            return floor::resting(&bytes);
        }
        let blocks = self.sum(&all.map(|(site, _)| self.axis.blocks(site)).collect::<Vec<Series>>());
        if self.only_wobbles(&together, &bytes, &blocks) {
            floor::resting(&bytes)
        } else {
            self.without_stragglers(together, &blocks)
        }
    }

    pub fn judge(&self, site: SiteLog<'_>) -> Judged {
        self.judge_series(site, if site.stack.kind.has_size() { self.axis.bytes(site) } else { self.axis.blocks(site) })
    }

    /// A site's verdict if the window had ended with its last rise, should that make it a leak.
    pub fn judge_while_growing(&self, site: SiteLog<'_>, whole: &Series) -> Option<Judged> {
        let (last_rise, _) = whole.changes().rfind(|&(_, change)| change > 0.0)?;
        let trend = self.trend_of_floors(&whole.until(last_rise));
        let mut found = Judged::of(trend, whole.clone());
        found.byte_rate = trend.rate;
        found.block_rate = self.block_rate(&trend, &self.axis.blocks(site));
        trend.is_leak().then_some(found)
    }

    /// What a site under an import is, if it seems to grow against time and that import did not last. A module that is
    /// imported again and again makes a loop, or goes on through the run.
    pub fn excuse_import(&self, site: SiteLog<'_>, judged: &Judged) -> Option<Judged> {
        let window = self.axis.window;
        let Moment::Tick(born) = site.born else { return None };
        let is_brief = site.totals.last_allocation.saturating_sub(born) < window.end / 2;
        let gained = judged.series.rise(judged.series.start, judged.series.end);
        let seems_to_grow = judged.trend.verdict() >= Verdict::Undecided && gained > 0.0 && !self.axis.is_short();
        (self.axis.steps == Steps::Ticks && is_brief && seems_to_grow)
            .then(|| Judged::of(Trend::of(Pattern::InImport { gained }), judged.series.clone()))
    }

    fn judge_series(&self, site: SiteLog<'_>, series: Series) -> Judged {
        let has_size = site.stack.kind.has_size();
        let mut trend = self.trend_of_floors(&series);
        if let Some(pattern) = self.without_evidence(site, &series, trend.pattern) {
            trend = Trend::of(pattern);
        }
        let mut found = Judged { is_counted: !has_size, block_rate: trend.rate, ..Judged::of(trend, series) };
        let is_idle = found.series.is_constant() && site.readings().count() <= 2;
        if has_size && !is_idle {
            self.look_beneath_churn(site, &mut found);
        }
        let Trend { pattern, from, to, steps, .. } = found.trend;
        // These are stairs only because the loop is faster than the readings.
        if pattern == Pattern::Stairs
            && self.axis.steps == Steps::Repetitions
            && 2 * steps as usize > self.axis.readings_between(from, to)
        {
            found.trend.pattern = Pattern::Steady;
        }
        found
    }

    /// What a site is, if its series says less than it seems to.
    fn without_evidence(&self, site: SiteLog<'_>, series: &Series, pattern: Pattern) -> Option<Pattern> {
        let live = site.totals.live;
        let has_freed = site.totals.allocations > live.blocks;
        match pattern {
            // Nothing at the boundaries is no sign of giving back, if the run had few or the site has never freed.
            Pattern::Empty if live.blocks != 0 && self.axis.is_short() => Some(Pattern::Short),
            Pattern::Empty if live.blocks != 0 && !has_freed => {
                // A named function may have been left long before the job's work ended. A found loop has been looked beyond.
                let may_be_work =
                    self.axis.steps == Steps::Iterations && live.blocks > 1 && live.bytes >= AFTERWARDS_BYTES;
                Some(if may_be_work { Pattern::Afterwards } else { Pattern::Once { is_held: true } })
            }
            Pattern::Sparse(_) if self.ran_once(site, series) => Some(Pattern::Once { is_held: live.blocks != 0 }),
            _ => None,
        }
    }

    /// Whether all that it ever allocated came in one step, or in one moment that a boundary split.
    fn ran_once(&self, site: SiteLog<'_>, series: &Series) -> bool {
        let step = |moment| self.axis.step_at(self.axis.window.position(moment));
        let last = if site.totals.last_allocation == 0 {
            site.totals.live.at
        } else {
            Moment::Tick(site.totals.last_allocation)
        };
        let is_brief = self.axis.window.is_time && step(last) <= step(site.born) + 2;
        is_brief || (series.changes().count() == 1 && series.at(series.start) == 0.0)
    }

    /// Gives a site its rates, and finds a leak that blocks which come and go would hide.
    fn look_beneath_churn(&self, site: SiteLog<'_>, found: &mut Judged) {
        let falls = found.series.changes().any(|(_, change)| change < 0.0);
        if falls && !found.trend.is_leak() {
            let floors = self.trend_of_floors(&self.axis.floors(site));
            let is_no_saw = matches!(floors.pattern, Pattern::RisingFloor(_) | Pattern::Doubling);
            if is_no_saw || (floors.is_leak() && floors.steps > FLOOR_STEPS) {
                found.trend = floors;
            }
        }
        found.byte_rate = found.trend.rate;

        let blocks = self.axis.blocks(site);
        let by_blocks = self.trend_of_floors(&blocks);
        // Sampled counts of blocks are too coarse to stand alone.
        let count_leaks = by_blocks.is_leak() && self.ruler.quantum == 0.0;
        found.block_rate = if count_leaks { by_blocks.rate } else { self.block_rate(&found.trend, &blocks) };
        // Small blocks that pile up beneath large ones of changing size show in the count alone.
        if count_leaks && !found.trend.is_leak() && (falls || found.series.is_constant()) {
            found.trend = by_blocks;
            found.is_counted = true;
            found.byte_rate = by_blocks.rate * site.totals.smallest as f64;
        }
        let is_garbage = |found: &Judged| {
            site.stack.has_python() && garbage::is_collected(&found.series) && garbage::is_collected(&blocks)
        };
        if found.trend.verdict() >= Verdict::Undecided
            && (self.only_wobbles(&found.trend, &self.axis.floors(site), &blocks) || is_garbage(found))
        {
            *found = Judged::of(floor::resting(&found.series), std::mem::take(&mut found.series));
        }
        found.trend = self.without_stragglers(found.trend, &blocks);
    }

    fn without_stragglers(&self, trend: Trend, blocks: &Series) -> Trend {
        match trend.pattern {
            Pattern::Unclear(halves) if self.are_stragglers(halves, blocks) => {
                Trend { pattern: Pattern::Sparse(halves), ..trend }
            }
            _ => trend,
        }
    }

    /// Whether all that it gained in the second half is a few small blocks, after a warm-up or at rare moments of a found
    /// loop. Those leave a site open, but are no growth that goes on. A library's free list fills so.
    fn are_stragglers(&self, halves: Halves, blocks: &Series) -> bool {
        /// So few blocks at chance moments show no slowing, even where there is one...
        const RARE_BLOCKS: f64 = 16.0;
        /// ...and come in fewer than this share of the repetitions.
        const RARE_SHARE: f64 = 0.2;
        let middle = blocks.part_way(0.5);
        let late = blocks.rise(middle, blocks.end);
        let are_rare =
            self.axis.steps == Steps::Repetitions && late < RARE_BLOCKS.min(RARE_SHARE * (blocks.end - middle) as f64);
        halves.second < FEW_BYTES && (are_rare || (halves.is_slowing() && late < FEW_BLOCKS))
    }

    fn block_rate(&self, trend: &Trend, blocks: &Series) -> f64 {
        let rise = if trend.rate > 0.0 { blocks.rise(trend.from, trend.to).max(0.0) } else { 0.0 };
        self.axis.with_true_rate(Trend { rate: rise / (trend.to - trend.from).max(1) as f64, ..*trend }).rate
    }

    /// Whether all that it keeps is a few small blocks, among as many that come and go. A garbage collector that gets to
    /// some objects only now and then looks like that, and so does a queue.
    fn only_wobbles(&self, trend: &Trend, bytes: &Series, blocks: &Series) -> bool {
        /// A floor has left the wobble behind once it has risen this many times as far.
        const CLEAR: f64 = 3.0;
        let (bytes, blocks) = (bytes.until(trend.to), blocks.until(trend.to));
        // The last quarter has a trough in it, where the very end may be on a crest.
        let gained =
            |series: &Series| series.extremes(series.part_way(0.75), series.end).least - series.at(series.start);
        let kept = blocks.kept();
        let wobble = blocks.points().iter().map(|&(at, count)| count - kept.at(at)).fold(0.0, f64::max);
        // Read exactly at each iteration, a saw that never gives back what it has once kept is not wobbling.
        let floor = bytes.kept();
        let is_a_saw = self.axis.steps == Steps::Iterations
            && bytes.changes().all(|(at, change)| change > 0.0 || bytes.at(at) == floor.at(at));
        wobble > 0.0 && !is_a_saw && gained(&blocks) < FEW_BLOCKS.min(CLEAR * wobble) && gained(&bytes) < FEW_BYTES
    }
}

#[cfg(test)]
mod tests {
    use crate::analysis::fixtures::History;
    use crate::analysis::fixtures::{Timed, job, named, rank, site, timed_rank};
    use crate::analysis::{Pattern, Verdict};

    #[test]
    fn small_blocks_beneath_large_churn_are_found_by_their_count() {
        let mut churns =
            site(&["work"], |at| 1_000_000 + xxhash_rust::xxh3::xxh3_64(&at.to_le_bytes()) % 7_000_000 + 8 * at);
        churns.readings.iter_mut().zip(1..).for_each(|(reading, blocks)| reading.blocks = blocks);
        churns.totals.smallest = 8;
        let job = job([rank(0, 1, [churns])]);
        let detail = job.sites[0].worst().detail();
        assert_eq!((job.sites[0].verdict, detail.is_counted), (Verdict::Leak, true));
        assert_eq!((detail.block_rate, detail.byte_rate), (1.0, 8.0));
    }

    #[test]
    fn a_few_small_blocks_at_rare_moments_of_a_found_loop_are_no_growth_that_goes_on() {
        let shape = |ticks_in_a_step: usize, times_as_large: u64| {
            let mut cache = Timed::keeps("cache", [12, 19, 58, 83, 121, 127, 160, 181]);
            for reading in cache.history.readings.iter_mut().chain([&mut cache.history.totals.live]) {
                reading.bytes *= times_as_large;
                reading.floor *= times_as_large;
            }
            let sites = vec![Timed::scratch("step", (0..200).step_by(ticks_in_a_step)), cache];
            named(&job([timed_rank(0, 200, sites)]), "cache").worst().pattern()
        };
        let shapes = [shape(1, 1), shape(1, 10), shape(5, 1)];
        assert!(matches!(shapes, [Pattern::Sparse(_), Pattern::Unclear(_), Pattern::Unclear(_)]), "{shapes:?}");
    }

    #[test]
    fn a_found_loop_that_starts_far_faster_than_its_readings_leaks_at_its_true_rate() {
        let steps_in = |tick: u64| (60.0 / (tick as f64 + 1.0).sqrt()) as usize + tick as usize % 3 * 2;
        let ticks = (0..200).flat_map(|tick| std::iter::repeat_n(tick, steps_in(tick)));
        let mut leak = Timed::keeps("leak", ticks.clone());
        leak.history.readings.dedup_by(|later, first| {
            let is_same_tick = later.at == first.at;
            if is_same_tick {
                (first.bytes, first.blocks) = (later.bytes, later.blocks);
            }
            is_same_tick
        });
        let job = job([timed_rank(0, 200, vec![Timed::scratch("step", ticks), leak])]);
        assert_eq!(named(&job, "leak").worst().course().unwrap().trend.rate.round(), 10_000.0);
    }

    #[test]
    fn a_site_that_ran_once_at_the_end_is_not_undecided() {
        let shape = |site: &History| job([rank(0, 1, [site.clone()])]).sites[0].worst().pattern();
        let mut late = site(&["report"], |at| if at > 100 { 4 << 20 } else { 0 });
        late.totals.allocations = 1;
        assert_eq!(shape(&late), Pattern::Once { is_held: true });
        late.totals.allocations = 50;
        assert_eq!(shape(&late), Pattern::Empty);
        assert_eq!(shape(&site(&["report"], |at| if at == 100 { 64 } else { 0 })), Pattern::Once { is_held: false });
        // Many blocks may be the work of a loop that the named function is not in.
        late.totals.live.blocks = 50;
        assert_eq!(shape(&late), Pattern::Afterwards);
    }
}
