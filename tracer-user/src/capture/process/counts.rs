//! The latest counts of each site, in little room. A job can have a million sites, and nearly all have small counts.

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

/// Stands first in the place of counts that do not fit there. The next two fields are then the halves of their index.
const WIDE: u16 = u16::MAX;

/// By the site's number.
#[derive(Default)]
pub struct CountTable {
    narrow: Vec<[u16; FIELDS]>,
    wide: Vec<Counts>,
}

fn index_of(low: u16, high: u16) -> usize {
    usize::from(high) << u16::BITS | usize::from(low)
}

impl CountTable {
    /// Adds a site that has done nothing.
    pub fn push(&mut self) {
        self.narrow.push([0; FIELDS]);
    }

    #[inline(always)]
    pub fn get(&self, site: u32) -> Counts {
        match self.narrow[site as usize] {
            [WIDE, low, high, ..] => self.wide[index_of(low, high)],
            narrow => transmute!(narrow.map(u64::from)),
        }
    }

    pub fn set(&mut self, site: u32, counts: Counts) {
        let (fields, index): ([u64; FIELDS], usize) = (transmute!(counts), self.wide.len());
        match &mut self.narrow[site as usize] {
            &mut [WIDE, low, high, ..] => self.wide[index_of(low, high)] = counts,
            narrow if fields.iter().all(|&field| field < WIDE.into()) => *narrow = fields.map(|field| field as u16),
            [mark, low, high, ..] => {
                (*mark, *low, *high) = (WIDE, index as u16, (index >> u16::BITS) as u16);
                self.wide.push(counts);
            }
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
