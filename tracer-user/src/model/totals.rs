//! What a site held at one moment, and its counters.

use super::{CompactTable, Moment};

/// What a site held at a boundary. It holds the same at each later one, until the next reading.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Reading {
    /// The boundary.
    pub at: Moment,
    /// Live bytes.
    pub bytes: u64,
    /// Live blocks.
    pub blocks: u64,
    /// The fewest live bytes since the boundary before.
    pub floor: u64,
}

impl Reading {
    pub(super) fn to_row(self) -> [u64; 4] {
        [self.at.to_number(), self.bytes, self.blocks, self.floor]
    }

    pub(super) fn from_row([at, bytes, blocks, floor]: [u64; 4]) -> Self {
        Self { at: Moment::from_number(at), bytes, blocks, floor }
    }
}

/// A site's counters.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Totals {
    /// What is live now, as the reading that it will be at the next boundary after the site's last call.
    pub live: Reading,
    /// The most bytes live at once.
    pub peak_bytes: u64,
    /// The bytes live when the process's heap was at its highest.
    pub at_heap_peak: u64,
    /// Blocks ever allocated.
    pub allocations: u64,
    /// Bytes ever allocated.
    pub allocated_bytes: u64,
    /// The smallest request.
    pub smallest: u64,
    /// Of the live threads, those that have ended and were neither joined nor detached.
    pub ended: u64,
    /// The tick by which it had last allocated, or zero if that is not known.
    pub last_allocation: u64,
}

/// The totals of each site, by its index.
#[derive(Debug, Default)]
pub struct TotalsTable(CompactTable<11>);

impl TotalsTable {
    /// Adds a site that has done nothing.
    pub fn add_site(&mut self) {
        self.0.push([0; _]);
    }

    pub fn truncate(&mut self, sites: usize) {
        self.0.truncate(sites);
    }

    #[inline(always)]
    pub fn get(&self, site: u32) -> Totals {
        let [live @ .., peak_bytes, at_heap_peak, allocations, allocated_bytes, smallest, ended, last_allocation] =
            self.0.get(site as usize);
        let live = Reading::from_row(live);
        Totals { live, peak_bytes, at_heap_peak, allocations, allocated_bytes, smallest, ended, last_allocation }
    }

    pub fn set(&mut self, site: u32, totals: Totals) {
        let [at, bytes, blocks, floor] = totals.live.to_row();
        let row = [
            at,
            bytes,
            blocks,
            floor,
            totals.peak_bytes,
            totals.at_heap_peak,
            totals.allocations,
            totals.allocated_bytes,
            totals.smallest,
            totals.ended,
            totals.last_allocation,
        ];
        self.0.set(site as usize, row);
    }
}
