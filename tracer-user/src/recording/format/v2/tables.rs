//! Rows into columns and back, for the records that a file has millions of.

use super::messages::{join_moment, split_moment};
use super::wire;
use crate::model::{Beat, Kind, Moment, Reading, StackEnd, Totals};
use crate::recording::Update;

/// A column's value in a row. A column that has ended is zero.
pub fn cell<T: Copy + Default>(column: &[T], row: usize) -> T {
    column.get(row).copied().unwrap_or_default()
}

/// One field of each row, without the zeroes at the end.
fn column<R, T: Default + PartialEq>(rows: &[R], field: impl Fn(&R) -> T) -> Vec<T> {
    let mut values: Vec<T> = rows.iter().map(field).collect();
    while values.pop_if(|last| *last == T::default()).is_some() {}
    values
}

/// A column of differences. It has every row.
fn steps(numbers: impl Iterator<Item = impl Into<u64>>) -> Vec<i64> {
    let mut previous = 0;
    numbers.map(Into::into).map(|number| number.wrapping_sub(std::mem::replace(&mut previous, number)) as i64).collect()
}

/// The numbers in a column of differences.
fn wide_sums(steps: impl Iterator<Item = i64>) -> impl Iterator<Item = u64> {
    steps.scan(0u64, |sum, step| {
        *sum = sum.wrapping_add_signed(step);
        Some(*sum)
    })
}

/// The same for the numbers of sites and nodes.
fn sums(steps: impl Iterator<Item = i64>) -> impl Iterator<Item = u32> {
    wide_sums(steps).map(|sum| sum as u32)
}

/// A row of [`wire::Sites`].
pub struct SiteRow {
    pub number: u32,
    pub node: u32,
    /// `None` for a kind that this release does not know.
    pub kind: Option<Kind>,
    /// An index into the table's names.
    pub allocator: u32,
    pub end: StackEnd,
    pub born: Moment,
    /// `None` if it is the one that the frames give.
    pub id: Option<u64>,
}

impl wire::Sites {
    fn of(rows: &[SiteRow], allocator_names: Vec<String>) -> Self {
        Self {
            site_step: steps(rows.iter().map(|row| row.number)),
            node_step: steps(rows.iter().map(|row| row.node)),
            kind: column(rows, |row| wire::Kind::from(row.kind.unwrap_or_default()).into()),
            allocator: column(rows, |row| row.allocator),
            end: column(rows, |row| wire::StackEnd::from(row.end).into()),
            tick: column(rows, |row| split_moment(row.born).tick),
            iteration: column(rows, |row| split_moment(row.born).iteration),
            id: column(rows, |row| row.id.unwrap_or(0)),
            allocator_names,
        }
    }

    pub fn rows(&self) -> impl Iterator<Item = SiteRow> {
        let nodes = sums((0..).map(|row| cell(&self.node_step, row)));
        sums(self.site_step.iter().copied()).zip(nodes).enumerate().map(|(row, (number, node))| SiteRow {
            number,
            node,
            kind: wire::Kind::try_from(cell(&self.kind, row)).ok().map(Kind::from),
            allocator: cell(&self.allocator, row),
            end: wire::StackEnd::try_from(cell(&self.end, row)).map_or(StackEnd::Broken, StackEnd::from),
            born: join_moment(cell(&self.tick, row), cell(&self.iteration, row)),
            id: Some(cell(&self.id, row)).filter(|&id| id != 0),
        })
    }
}

impl wire::Readings {
    fn of<T>(rows: &[(u32, T)], reading: impl Fn(&T) -> &Reading) -> Self {
        Self {
            site_step: steps(rows.iter().map(|(site, _)| *site)),
            tick: column(rows, |(_, row)| split_moment(reading(row).at).tick),
            iteration: column(rows, |(_, row)| split_moment(reading(row).at).iteration),
            bytes: column(rows, |(_, row)| reading(row).bytes),
            blocks: column(rows, |(_, row)| reading(row).blocks),
            floor: column(rows, |(_, row)| reading(row).floor),
        }
    }

    fn rows(&self) -> impl Iterator<Item = (u32, Reading)> {
        sums(self.site_step.iter().copied()).enumerate().map(|(row, site)| {
            let reading = Reading {
                at: join_moment(cell(&self.tick, row), cell(&self.iteration, row)),
                bytes: cell(&self.bytes, row),
                blocks: cell(&self.blocks, row),
                floor: cell(&self.floor, row),
            };
            (site, reading)
        })
    }

    pub fn updates(&self) -> impl Iterator<Item = Update> {
        self.rows().map(|(site, reading)| Update::Reading { site, reading })
    }

    pub fn timed_updates(&self) -> impl Iterator<Item = Update> {
        self.rows().map(|(site, reading)| Update::TimedReading { site, reading })
    }
}

impl wire::Totals {
    fn of(rows: &[(u32, Totals)]) -> Self {
        let of_totals = |field: fn(&Totals) -> u64| column(rows, |(_, totals)| field(totals));
        Self {
            live: Some(wire::Readings::of(rows, |totals| &totals.live)),
            peak_bytes: of_totals(|totals| totals.peak_bytes),
            at_heap_peak: of_totals(|totals| totals.at_heap_peak),
            allocations: of_totals(|totals| totals.allocations),
            allocated_bytes: of_totals(|totals| totals.allocated_bytes),
            smallest: of_totals(|totals| totals.smallest),
            ended: of_totals(|totals| totals.ended),
            last_allocation: of_totals(|totals| totals.last_allocation),
        }
    }

    pub fn updates(&self) -> impl Iterator<Item = Update> {
        self.live.iter().flat_map(wire::Readings::rows).enumerate().map(|(row, (site, live))| {
            let totals = Totals {
                live,
                peak_bytes: cell(&self.peak_bytes, row),
                at_heap_peak: cell(&self.at_heap_peak, row),
                allocations: cell(&self.allocations, row),
                allocated_bytes: cell(&self.allocated_bytes, row),
                smallest: cell(&self.smallest, row),
                ended: cell(&self.ended, row),
                last_allocation: cell(&self.last_allocation, row),
            };
            Update::Totals { site, totals }
        })
    }
}

impl wire::Beats {
    fn of(rows: &[(u32, Beat)]) -> Self {
        Self {
            site_step: steps(rows.iter().map(|(site, _)| *site)),
            tick_step: steps(rows.iter().map(|(_, beat)| beat.tick)),
            allocations_step: steps(rows.iter().map(|(_, beat)| beat.allocations)),
        }
    }

    pub fn updates(&self) -> impl Iterator<Item = Update> {
        let ticks = wide_sums((0..).map(|row| cell(&self.tick_step, row)));
        let counts = wide_sums((0..).map(|row| cell(&self.allocations_step, row)));
        let beats = ticks.zip(counts).map(|(tick, allocations)| Beat { tick, allocations });
        sums(self.site_step.iter().copied()).zip(beats).map(|(site, beat)| Update::Beat { site, beat })
    }
}

impl wire::LargerRequests {
    fn of(rows: &[(u32, u64)]) -> Self {
        Self { site_step: steps(rows.iter().map(|(site, _)| *site)), size: column(rows, |(_, size)| *size) }
    }

    pub fn updates(&self) -> impl Iterator<Item = Update> {
        let sites = sums(self.site_step.iter().copied()).enumerate();
        sites.map(|(row, site)| Update::LargerRequest { site, size: cell(&self.size, row) })
    }
}

/// The rows that wait for their block to be closed. All but the sites' own come with their site's number.
#[derive(Default)]
pub struct Rows {
    pub sites: Vec<SiteRow>,
    allocator_names: Vec<String>,
    pub readings: Vec<(u32, Reading)>,
    pub timed_readings: Vec<(u32, Reading)>,
    pub totals: Vec<(u32, Totals)>,
    pub beats: Vec<(u32, Beat)>,
    pub larger_requests: Vec<(u32, u64)>,
}

impl Rows {
    /// The index by which a site's row names this function.
    pub fn allocator(&mut self, name: &str) -> u32 {
        let known = self.allocator_names.iter().position(|known| known == name);
        known.unwrap_or_else(|| {
            self.allocator_names.push(name.to_owned());
            self.allocator_names.len() - 1
        }) as u32
    }

    pub fn count(&self) -> usize {
        let readings = self.readings.len() + self.timed_readings.len();
        self.sites.len() + readings + self.totals.len() + self.beats.len() + self.larger_requests.len()
    }

    /// A record for each table that has rows.
    pub fn into_records(mut self) -> impl Iterator<Item = wire::record::Body> {
        use wire::record::Body;
        // In the order of their sites, the steps are small and neighbours are alike. Each site's rows keep their order.
        self.readings.sort_by_key(|(site, _)| *site);
        self.timed_readings.sort_by_key(|(site, _)| *site);
        self.beats.sort_by_key(|(site, _)| *site);
        self.totals.sort_by_key(|(site, _)| *site);
        self.larger_requests.sort_by_key(|(site, _)| *site);
        let Self { sites, allocator_names, readings, timed_readings, totals, beats, larger_requests } = self;
        [
            (!sites.is_empty()).then(|| Body::Sites(wire::Sites::of(&sites, allocator_names))),
            (!larger_requests.is_empty()).then(|| Body::LargerRequests(wire::LargerRequests::of(&larger_requests))),
            (!readings.is_empty()).then(|| Body::Readings(wire::Readings::of(&readings, |reading| reading))),
            (!timed_readings.is_empty())
                .then(|| Body::TimedReadings(wire::Readings::of(&timed_readings, |reading| reading))),
            (!beats.is_empty()).then(|| Body::Beats(wire::Beats::of(&beats))),
            (!totals.is_empty()).then(|| Body::Totals(wire::Totals::of(&totals))),
        ]
        .into_iter()
        .flatten()
    }
}
