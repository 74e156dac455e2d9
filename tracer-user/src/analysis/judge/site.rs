//! Judges one site of one process: by its bytes, then by their floor, then by its count of blocks.

use super::shape::trend;
use super::{Measure, Pattern, Series, Trend, Window};
use crate::recording::{Boundaries, ProcessFile, SiteLog};

/// Floors that only rise are a leak if they do so in more steps than this. A few can be a saw's long teeth.
const FLOOR_STEPS: u32 = 16;

/// A site's verdict in one process.
pub struct Judged {
    pub trend: Trend,
    /// The trend is of blocks, and not of bytes.
    pub is_counted: bool,
    /// Growth for each iteration or tick.
    pub byte_rate: f64,
    pub block_rate: f64,
    /// Bytes, or blocks for a kind with no size.
    pub series: Series,
}

/// What all the sites of one process are judged against.
#[derive(Clone, Copy)]
pub struct SiteJudge {
    pub(super) window: Window,
    pub(super) measure: Measure,
    boundaries: Boundaries,
}

impl SiteJudge {
    pub fn new(file: &ProcessFile, window: Window) -> Self {
        let measure = Measure { is_time: window.is_time, quantum: file.identity.sample as f64 };
        Self { window, measure, boundaries: file.header.clock.boundaries(window.is_time) }
    }

    /// Whether it has a reading inside the window. If not, no other site can change its verdict.
    pub fn may_move(&self, site: SiteLog<'_>) -> bool {
        let inside = self.window.start + 1..=self.window.end;
        site.readings().any(|reading| inside.contains(&self.window.position(reading.at)))
    }

    pub fn judge(&self, site: SiteLog<'_>) -> Judged {
        let has_size = site.stack.kind.has_size();
        let series =
            if has_size { self.window.series_of(site.readings(), |reading| reading.bytes) } else { self.blocks(site) };
        let mut trend = trend(&series, self.measure);
        if trend.pattern == Pattern::Empty && site.totals.live.blocks != 0 {
            // Nothing at the boundaries is no sign of giving back, if the run had few or the site has never freed.
            let has_freed = site.totals.allocations > site.totals.live.blocks;
            if self.window.is_short() {
                trend.pattern = Pattern::Short;
            } else if !has_freed {
                trend.pattern = Pattern::Afterwards;
            }
        }
        let mut found = Judged { trend, is_counted: !has_size, byte_rate: 0.0, block_rate: trend.rate, series };
        let is_idle = found.series.is_constant() && site.readings().count() <= 2;
        if has_size && !is_idle {
            self.look_beneath_churn(site, &mut found);
        }
        found
    }

    /// Gives a site its rates, and finds a leak that blocks which come and go would hide.
    fn look_beneath_churn(&self, site: SiteLog<'_>, found: &mut Judged) {
        let falls = found.series.changes().any(|(_, change)| change < 0.0);
        if falls && !found.trend.is_leak() {
            let floors = trend(&self.floors(site), self.measure);
            if matches!(floors.pattern, Pattern::RisingFloor(_)) || (floors.is_leak() && floors.steps > FLOOR_STEPS) {
                found.trend = floors;
            }
        }
        found.byte_rate = found.trend.rate;

        let blocks = self.blocks(site);
        let by_blocks = trend(&blocks, self.measure);
        // Sampled counts of blocks are too coarse to stand alone.
        if !by_blocks.is_leak() || self.measure.quantum != 0.0 {
            let Trend { from, to, .. } = found.trend;
            let rise = if found.byte_rate > 0.0 { blocks.rise(from, to).max(0.0) } else { 0.0 };
            found.block_rate = rise / (to - from).max(1) as f64;
            return;
        }
        found.block_rate = by_blocks.rate;
        // Small blocks that pile up beneath large ones of changing size show in the count alone.
        if !found.trend.is_leak() && (falls || found.series.is_constant()) {
            found.trend = by_blocks;
            found.is_counted = true;
            found.byte_rate = by_blocks.rate * site.totals.smallest as f64;
        }
    }

    pub(super) fn blocks(&self, site: SiteLog<'_>) -> Series {
        self.window.series_of(site.readings(), |reading| reading.blocks)
    }

    /// The fewest bytes between boundaries.
    fn floors(&self, site: SiteLog<'_>) -> Series {
        let points = site.readings().flat_map(|reading| {
            let at = self.window.position(reading.at).min(self.window.end + 1);
            [(at, reading.floor as f64), (self.boundaries.after(at), reading.bytes as f64)]
        });
        Series::new(self.window.start, self.window.end, points)
    }
}

#[cfg(test)]
mod tests {
    use crate::analysis::fixtures::{job, rank, site};
    use crate::analysis::{Shape, Verdict};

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
    fn a_first_block_after_the_last_boundary_is_undecided() {
        let mut late = site(&["report"], |at| if at > 100 { 64 } else { 0 });
        late.totals.allocations = 1;
        assert_eq!(job([rank(0, 1, [late.clone()])]).sites[0].worst().shape, Shape::Afterwards);
        late.totals.allocations = 50;
        assert_eq!(job([rank(0, 1, [late])]).sites[0].worst().shape, Shape::Empty);
    }
}
