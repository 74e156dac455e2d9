//! The latest counts of each site, in little room. A job can have a million sites, and nearly all have small counts.

use foldhash::HashMap;
use zerocopy::{FromBytes, Immutable, IntoBytes, transmute};

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
pub struct Counts {
    pub bytes: u64,
    pub blocks: u64,
    pub floor: u64,
    pub peak_bytes: u64,
    pub at_heap_peak: u64,
    pub allocations: u64,
    pub allocated_bytes: u64,
    pub smallest: u64,
    pub ended: u64,
    /// The most at any reading.
    pub most_bytes: u64,
    pub most_blocks: u64,
}

impl Counts {
    /// What changes otherwise than by allocating and freeing alike.
    pub fn held(&self) -> [u64; 4] {
        [self.bytes, self.blocks, self.peak_bytes, self.at_heap_peak]
    }
}

const FIELDS: usize = size_of::<Counts>() / size_of::<u64>();

/// Stands first in the place of counts that do not fit there.
const WIDE: u32 = u32::MAX;

/// By the site's number.
#[derive(Default)]
pub struct CountTable {
    narrow: Vec<[u32; FIELDS]>,
    wide: HashMap<u32, Counts>,
}

impl CountTable {
    /// Adds a site that has done nothing.
    pub fn push(&mut self) {
        self.narrow.push([0; FIELDS]);
    }

    #[inline(always)]
    pub fn get(&self, site: u32) -> Counts {
        match self.narrow[site as usize] {
            [WIDE, ..] => self.wide[&site],
            narrow => transmute!(narrow.map(u64::from)),
        }
    }

    pub fn set(&mut self, site: u32, counts: Counts) {
        let fields: [u64; FIELDS] = transmute!(counts);
        if fields.iter().all(|&field| field < WIDE.into()) {
            self.narrow[site as usize] = fields.map(|field| field as u32);
        } else {
            self.narrow[site as usize][0] = WIDE;
            self.wide.insert(site, counts);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counts_of_any_size_come_back_whole() {
        let mut table = CountTable::default();
        (0..2).for_each(|_| table.push());
        for value in [1, u64::from(WIDE) - 1, WIDE.into(), 1 << 32, u64::MAX, 2] {
            for counts in
                [Counts { bytes: value, ..Counts::default() }, Counts { most_blocks: value, ..Counts::default() }]
            {
                table.set(1, counts);
                assert_eq!([table.get(0), table.get(1)], [Counts::default(), counts]);
            }
        }
    }
}
