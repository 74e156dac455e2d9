//! What each site of one process did.
//!
//! A process can have a million sites, most with a reading or two. So all readings lie in one array, and not in a
//! list for each site.

use std::ops::Range;
use std::sync::{Arc, LazyLock};

use super::{History, Moment, Reading, Stack, Totals};

/// Until its record is read, which damage may prevent, a site has this empty stack.
static UNKNOWN_STACK: LazyLock<Arc<Stack>> = LazyLock::new(Arc::default);

/// Requests for one size that failed.
#[derive(Clone, Copy, Debug)]
pub struct FailedRequests {
    pub size: u64,
    pub count: u64,
}

/// A value, and the index of its site.
#[derive(Debug)]
struct Row<T> {
    site: u32,
    value: T,
}

#[derive(Debug)]
pub(super) struct StoredSite {
    pub stack: Arc<Stack>,
    pub born: Moment,
    pub totals: Totals,
    pub last_allocation: u64,
    readings: Range<u32>,
    sizes: Range<u32>,
}

/// The sites in the order in which they were first met. Rows are in the order of their sites.
#[derive(Debug, Default)]
pub struct Sites {
    sites: Vec<StoredSite>,
    readings: Vec<Row<Reading>>,
    sizes: Vec<Row<u64>>,
    failures: Vec<Row<FailedRequests>>,
    /// As in a file, the totals hold the reading that was still to be sent.
    totals_hold_last_reading: bool,
}

/// What one site did.
#[derive(Clone, Copy)]
pub struct SiteLog<'a> {
    pub stack: &'a Arc<Stack>,
    /// When it was first seen.
    pub born: Moment,
    /// Its last counters.
    pub totals: &'a Totals,
    /// The tick by which it had last allocated. Zero if the file does not say.
    pub last_allocation: u64,
    readings: &'a [Row<Reading>],
    last_reading: Option<&'a Reading>,
    sizes: &'a [Row<u64>],
    failures: &'a [Row<FailedRequests>],
}

impl<'a> SiteLog<'a> {
    /// In order, one for each boundary at which it had changed. The last may lie beyond the end of the run.
    pub fn readings(self) -> impl Iterator<Item = &'a Reading> {
        self.readings.iter().map(|row| &row.value).chain(self.last_reading)
    }

    /// Requests that were each much larger than all before.
    pub fn sizes(self) -> impl ExactSizeIterator<Item = u64> {
        self.sizes.iter().map(|row| row.value)
    }

    pub fn failures(self) -> impl Iterator<Item = FailedRequests> {
        self.failures.iter().map(|row| row.value)
    }
}

impl Sites {
    pub fn count(&self) -> usize {
        self.sites.len()
    }

    pub fn get(&self, index: usize) -> SiteLog<'_> {
        let StoredSite { stack, born, totals, last_allocation, readings, sizes } = &self.sites[index];
        let readings = &self.readings[readings.start as usize..readings.end as usize];
        let is_newer = readings.last().is_none_or(|last| last.value.at < totals.live.at);
        let failures_before = |index| self.failures.partition_point(|row| (row.site as usize) < index);
        SiteLog {
            stack,
            born: *born,
            totals,
            last_allocation: *last_allocation,
            readings,
            last_reading: (self.totals_hold_last_reading && is_newer).then_some(&totals.live),
            sizes: &self.sizes[sizes.start as usize..sizes.end as usize],
            failures: &self.failures[failures_before(index)..failures_before(index + 1)],
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = SiteLog<'_>> {
        (0..self.count()).map(|index| self.get(index))
    }

    /// Visits each site with its index, the last first, and gives back their memory on the way.
    pub fn consume(mut self, mut visit: impl FnMut(usize, SiteLog<'_>)) {
        /// Sites between two releases, which come to a megabyte.
        const BATCH: usize = 8192;
        while let Some(index) = self.count().checked_sub(1) {
            visit(index, self.get(index));
            self.sites.pop();
            if index != 0 && index.is_multiple_of(BATCH) {
                self.sites.shrink_to_fit();
            }
        }
    }

    pub(super) fn to_histories(&self) -> Vec<History> {
        let history = |site: SiteLog<'_>| History {
            stack: site.stack.clone(),
            born: site.born,
            totals: *site.totals,
            readings: site.readings().copied().collect(),
            sizes: site.sizes().collect(),
            failures: site.failures().map(|failed| (failed.size, failed.count)).collect(),
        };
        self.iter().map(history).collect()
    }

    pub(super) fn from_histories(histories: Vec<History>) -> Self {
        let mut builder = SitesBuilder::default();
        for History { stack, born, totals, readings, sizes, failures } in histories {
            let index = builder.add_site();
            let site = builder.site(index);
            site.stack = stack;
            site.born = born;
            site.totals = totals;
            readings.into_iter().for_each(|reading| builder.add_reading(index, reading));
            sizes.into_iter().for_each(|size| builder.add_size(index, size));
            failures.into_iter().for_each(|(size, count)| builder.add_failure(index, FailedRequests { size, count }));
        }
        builder.0.with_ranges()
    }

    /// The same sites by time alone. `timed` takes the place of all that was read by iterations.
    pub(super) fn by_time(&self, timed: &[(u32, Reading)]) -> Self {
        let mut builder = SitesBuilder::default();
        for StoredSite { stack, born, totals, last_allocation, .. } in &self.sites {
            let index = builder.add_site();
            *builder.site(index) = StoredSite {
                stack: stack.clone(),
                born: *born,
                totals: *totals,
                last_allocation: *last_allocation,
                readings: 0..0,
                sizes: 0..0,
            };
        }
        for row in self.readings.iter().filter(|row| matches!(row.value.at, Moment::Tick(_))) {
            builder.add_reading(row.site, row.value);
        }
        for &(index, reading) in timed {
            let site = builder.site(index);
            // Every tick comes before every iteration.
            site.born = site.born.min(reading.at);
            let is_later = matches!(site.totals.live.at, Moment::Iteration(_)) || site.totals.live.at < reading.at;
            if is_later {
                site.totals.live.at = reading.at;
            }
            builder.add_reading(index, reading);
        }
        self.sizes.iter().for_each(|row| builder.add_size(row.site, row.value));
        self.failures.iter().for_each(|row| builder.add_failure(row.site, row.value));
        builder.finish()
    }

    /// Brings counters up to their site's last reading. A file that ends early can have readings without the counters that followed.
    pub fn catch_up_totals(&mut self) {
        for StoredSite { totals, readings, .. } in &mut self.sites {
            let last = self.readings[readings.start as usize..readings.end as usize].last().map(|row| row.value);
            if let Some(last) = last.filter(|last| last.at > totals.live.at) {
                totals.live = last;
                totals.peak_bytes = totals.peak_bytes.max(last.bytes);
                totals.allocations = totals.allocations.max(last.blocks);
                totals.allocated_bytes = totals.allocated_bytes.max(last.bytes);
            }
        }
    }

    /// `ticks` has one for each site.
    pub fn with_last_allocations(mut self, ticks: Vec<u64>) -> Self {
        self.sites.iter_mut().zip(ticks).for_each(|(site, tick)| site.last_allocation = tick);
        self
    }

    fn with_ranges(mut self) -> Self {
        for (site, range) in ranges(&self.readings) {
            self.sites[site].readings = range;
        }
        for (site, range) in ranges(&self.sizes) {
            self.sites[site].sizes = range;
        }
        self
    }
}

/// The index of each site that has rows, and where they are.
fn ranges<T>(rows: &[Row<T>]) -> impl Iterator<Item = (usize, Range<u32>)> {
    let mut end = 0;
    rows.chunk_by(|a, b| a.site == b.site).map(move |same| {
        let start = end;
        end += same.len() as u32;
        (same[0].site as usize, start..end)
    })
}

/// Takes the sites' rows in any order.
#[derive(Default)]
pub(super) struct SitesBuilder(Sites);

impl SitesBuilder {
    /// Returns the new site's index.
    pub fn add_site(&mut self) -> u32 {
        let stack = UNKNOWN_STACK.clone();
        let site = StoredSite {
            stack,
            born: Moment::default(),
            totals: Totals::default(),
            last_allocation: 0,
            readings: 0..0,
            sizes: 0..0,
        };
        self.0.sites.push(site);
        self.0.sites.len() as u32 - 1
    }

    pub fn site(&mut self, index: u32) -> &mut StoredSite {
        &mut self.0.sites[index as usize]
    }

    pub fn add_reading(&mut self, site: u32, value: Reading) {
        self.0.readings.push(Row { site, value });
    }

    pub fn add_size(&mut self, site: u32, value: u64) {
        self.0.sizes.push(Row { site, value });
    }

    pub fn add_failure(&mut self, site: u32, value: FailedRequests) {
        self.0.failures.push(Row { site, value });
    }

    pub fn finish(self) -> Sites {
        let mut sites = Sites { totals_hold_last_reading: true, ..self.0 };
        // Threads can send readings out of order, or twice. The later one counts, with the lower floor.
        sites.readings.sort_by_key(|row| (row.site, row.value.at));
        sites.readings.dedup_by(|later, earlier| {
            let same = (later.site, later.value.at) == (earlier.site, earlier.value.at);
            if same {
                earlier.value = Reading { floor: earlier.value.floor.min(later.value.floor), ..later.value };
            }
            same
        });
        sites.sizes.sort_by_key(|row| row.site);
        sites.failures.sort_by_key(|row| row.site);
        sites.with_ranges()
    }
}
