//! What each site of one process did.
//!
//! A process can have a million sites, most with a reading or two. So all readings lie in one table, and not in a
//! list for each site.

use std::ops::Range;

use super::{CompactTable, Moment, Reading, Stack, Totals, TotalsTable};

/// Requests for one size that failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FailedRequests {
    /// The index of their site.
    pub site: u32,
    pub size: u64,
    pub count: u64,
}

/// The sites of one process, in the order in which it first met them.
#[derive(Debug, Default)]
pub struct Sites {
    /// These four have a row for each site.
    pub(crate) stacks: Vec<Stack>,
    births: Vec<u64>,
    totals: TotalsTable,
    ends: Vec<Ends>,
    /// These two are in the order of their sites.
    readings: CompactTable<4>,
    sizes: Vec<u64>,
    pub(crate) failures: Vec<FailedRequests>,
}

/// Where a site's readings and sizes end, and so where those of the next begin.
#[derive(Clone, Copy, Debug, Default)]
struct Ends {
    readings: u32,
    sizes: u32,
}

/// What one site did.
#[derive(Clone, Copy)]
pub struct SiteLog<'a> {
    /// The calls that lead to it.
    pub stack: &'a Stack,
    /// When it was first seen.
    pub born: Moment,
    /// Its last counters.
    pub totals: Totals,
    sites: &'a Sites,
    index: usize,
}

impl<'a> SiteLog<'a> {
    /// In order, one for each boundary at which it had changed. The last may lie beyond the end of the run.
    pub fn readings(self) -> impl Iterator<Item = Reading> + use<'a> {
        let (sites, live) = (self.sites, self.totals.live);
        let stored = sites.rows(self.index, |ends| ends.readings).map(|row| Reading::from_row(sites.readings.get(row)));
        // The totals hold the reading that was still to be sent.
        let is_newer = stored.clone().next_back().is_none_or(|last| last.at < live.at);
        stored.chain(is_newer.then_some(live))
    }

    /// Requests that were each much larger than all before.
    pub(crate) fn sizes(self) -> &'a [u64] {
        &self.sites.sizes[self.sites.rows(self.index, |ends| ends.sizes)]
    }
}

impl Sites {
    /// How many there are.
    pub fn len(&self) -> usize {
        self.stacks.len()
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.stacks.is_empty()
    }

    /// Each site, with its series.
    pub fn iter(&self) -> impl Iterator<Item = SiteLog<'_>> {
        (0..self.len()).map(|index| self.get(index))
    }

    #[inline(always)]
    pub(crate) fn get(&self, index: usize) -> SiteLog<'_> {
        let (born, totals) = (Moment::from_number(self.births[index]), self.totals.get(index as u32));
        SiteLog { stack: &self.stacks[index], born, totals, sites: self, index }
    }

    fn rows(&self, site: usize, end: fn(&Ends) -> u32) -> Range<usize> {
        let start = self.ends[..site].last().map_or(0, end);
        start as usize..end(&self.ends[site]) as usize
    }

    /// Gives back the memory of all but the first `count` sites.
    pub(crate) fn truncate(&mut self, count: usize) {
        fn shrink<T>(rows: &mut Vec<T>, count: usize) {
            rows.truncate(count);
            rows.shrink_to_fit();
        }
        let ends = self.ends[..count].last().copied().unwrap_or_default();
        shrink(&mut self.stacks, count);
        shrink(&mut self.births, count);
        shrink(&mut self.ends, count);
        shrink(&mut self.sizes, ends.sizes as usize);
        self.totals.truncate(count);
        self.readings.truncate(ends.readings as usize);
    }

    /// The same sites by time alone. `timed` takes the place of all that was read by iterations.
    pub(super) fn by_time(&self, timed: &[(u32, Reading)]) -> Self {
        let mut builder = self.without_readings();
        for site in 0..self.len() {
            let stored = self.rows(site, |ends| ends.readings).map(|row| Reading::from_row(self.readings.get(row)));
            for reading in stored.filter(|reading| matches!(reading.at, Moment::Tick(_))) {
                builder.add_reading(site as u32, reading);
            }
        }
        for &(site, reading) in timed {
            // Every tick comes before every iteration.
            builder.set_birth(site, Moment::from_number(builder.sites.births[site as usize]).min(reading.at));
            let mut totals = builder.sites.totals.get(site);
            if matches!(totals.live.at, Moment::Iteration(_)) || totals.live.at < reading.at {
                totals.live.at = reading.at;
                builder.set_totals(site, totals);
            }
            builder.add_reading(site, reading);
        }
        builder.finish()
    }

    /// The same sites on another clock.
    pub(crate) fn with_ticks(&self, convert: impl Fn(u64) -> u64 + Copy) -> Self {
        let mut builder = self.without_readings();
        let converted = |reading: Reading| Reading { at: reading.at.with_ticks(convert), ..reading };
        for (site, log) in (0..).zip(self.iter()) {
            let (live, last_allocation) = (converted(log.totals.live), convert(log.totals.last_allocation));
            builder.set_birth(site, log.born.with_ticks(convert));
            builder.set_totals(site, Totals { live, last_allocation, ..log.totals });
            log.readings().for_each(|reading| builder.add_reading(site, converted(reading)));
        }
        builder.finish()
    }

    fn without_readings(&self) -> SitesBuilder {
        let mut builder = SitesBuilder::default();
        for log in self.iter() {
            let site = builder.add_site();
            builder.set_stack(site, log.stack.clone());
            builder.set_birth(site, log.born);
            builder.set_totals(site, log.totals);
            log.sizes().iter().for_each(|&size| builder.add_size(site, size));
        }
        builder.sites.failures.clone_from(&self.failures);
        builder
    }

    /// Brings counters up to their site's last reading. A file that ends early can have readings without the counters that followed.
    pub(crate) fn catch_up_totals(&mut self) {
        for site in 0..self.len() {
            let mut totals = self.get(site).totals;
            if let Some(last) = self.get(site).readings().last().filter(|last| last.at > totals.live.at) {
                totals.live = last;
                totals.peak_bytes = totals.peak_bytes.max(last.bytes);
                totals.allocations = totals.allocations.max(last.blocks);
                totals.allocated_bytes = totals.allocated_bytes.max(last.bytes);
                self.totals.set(site as u32, totals);
            }
        }
    }
}

/// Takes the sites' readings and sizes in any order.
#[derive(Default)]
pub struct SitesBuilder {
    sites: Sites,
    /// The site of each of the readings and sizes so far.
    sites_of_readings: Vec<u32>,
    sites_of_sizes: Vec<u32>,
}

impl SitesBuilder {
    /// Returns the new site's index.
    pub fn add_site(&mut self) -> u32 {
        self.sites.births.push(0);
        self.sites.totals.add_site();
        self.sites.births.len() as u32 - 1
    }

    /// A site that is given none, as after damage, has an empty stack.
    pub fn set_stack(&mut self, site: u32, stack: Stack) {
        let stacks = &mut self.sites.stacks;
        if (site as usize) < stacks.len() {
            stacks[site as usize] = stack;
        } else {
            stacks.resize_with(site as usize, Stack::default);
            stacks.push(stack);
        }
    }

    pub fn set_birth(&mut self, site: u32, born: Moment) {
        self.sites.births[site as usize] = born.to_number();
    }

    pub fn set_totals(&mut self, site: u32, totals: Totals) {
        self.sites.totals.set(site, totals);
    }

    pub fn add_reading(&mut self, site: u32, reading: Reading) {
        self.sites_of_readings.push(site);
        self.sites.readings.push(reading.to_row());
    }

    pub fn add_size(&mut self, site: u32, size: u64) {
        self.sites_of_sizes.push(site);
        self.sites.sizes.push(size);
    }

    pub fn add_failure(&mut self, failure: FailedRequests) {
        self.sites.failures.push(failure);
    }

    pub fn finish(self) -> Sites {
        let mut sites = self.sites;
        let readings = std::mem::take(&mut sites.readings);
        sites.stacks.resize_with(sites.births.len(), Stack::default);
        sites.ends.resize(sites.births.len(), Ends::default());

        let (mut own, mut end) = (Vec::new(), 0);
        for_each_site(self.sites_of_readings, sites.births.len(), |site, rows| {
            own.extend(rows.iter().map(|&row| Reading::from_row(readings.get(row as usize))));
            put_in_order(&mut own);
            end += own.len() as u32;
            sites.ends[site].readings = end;
            own.drain(..).for_each(|reading| sites.readings.push(reading.to_row()));
        });
        drop(readings);
        let sizes = std::mem::take(&mut sites.sizes);
        for_each_site(self.sites_of_sizes, sites.births.len(), |site, rows| {
            sites.sizes.extend(rows.iter().map(|&row| sizes[row as usize]));
            sites.ends[site].sizes = sites.sizes.len() as u32;
        });
        sites
    }
}

/// Visits each of `count` sites with the indexes of its rows, in order. It is a counting sort.
fn for_each_site(sites_of_rows: Vec<u32>, count: usize, mut visit: impl FnMut(usize, &[u32])) {
    let mut starts = vec![0u32; count + 1];
    sites_of_rows.iter().for_each(|&site| starts[site as usize] += 1);
    (1..=count).for_each(|site| starts[site] += starts[site - 1]);
    let mut rows = vec![0; sites_of_rows.len()];
    for (row, site) in sites_of_rows.into_iter().enumerate().rev() {
        starts[site as usize] -= 1;
        rows[starts[site as usize] as usize] = row as u32;
    }
    for (site, &[start, end]) in starts.array_windows().enumerate() {
        visit(site, &rows[start as usize..end as usize]);
    }
}

/// Threads can send readings out of order, or twice. The later one counts, with the lower floor.
fn put_in_order(readings: &mut Vec<Reading>) {
    readings.sort_by_key(|reading| reading.at);
    readings.dedup_by(|later, earlier| {
        let is_same_boundary = later.at == earlier.at;
        if is_same_boundary {
            *earlier = Reading { floor: earlier.floor.min(later.floor), ..*later };
        }
        is_same_boundary
    });
}
