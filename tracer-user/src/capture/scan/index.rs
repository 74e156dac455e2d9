//! Finds the block that an address lies in.

use std::ops::Range;

use tracer_common::ledger::Slot;

use super::large;
use crate::capture::arch::prefetch;

/// Blocks further apart than this are in different runs, so that a run's buckets are not spent on a gap.
const GAP: u64 = 16 << 20;

/// Blocks that lie near each other. Its addresses are cut into about as many buckets as it has blocks.
struct Run {
    addresses: Range<u64>,
    /// A bucket has this power of two of addresses.
    bucket_bits: u32,
    first_bucket: usize,
}

pub struct Index<'a> {
    blocks: &'a [Slot],
    runs: Vec<Run>,
    /// For each bucket, and one more for each run, how many blocks start before it.
    blocks_before: Vec<u32>,
}

/// The addresses that point to a block. One of no bytes still has its start.
pub fn extent(slot: Slot) -> Range<u64> {
    slot.address()..slot.address() + slot.block().size.max(1)
}

/// The block that `address` lies in, for a few look-ups that are not worth an index.
pub fn block_at(blocks: &[Slot], address: u64) -> Option<u32> {
    let found = blocks.partition_point(|block| block.address() <= address).checked_sub(1)?;
    extent(blocks[found]).contains(&address).then_some(found as u32)
}

impl<'a> Index<'a> {
    /// `blocks` are in order of address.
    pub fn new(blocks: &'a [Slot]) -> Self {
        let (mut runs, mut blocks_before, mut before) = (Vec::new(), large::table(blocks.len() + 2), 0);
        for near in blocks.chunk_by(|&a, b| b.address() < extent(a).end + GAP) {
            let addresses = near[0].address()..extent(near[near.len() - 1]).end;
            let bucket_bits = (addresses.end - addresses.start).div_ceil(near.len() as u64).next_power_of_two().ilog2();
            let bucket = |address: u64| ((address - addresses.start) >> bucket_bits) as usize;
            let first_bucket = blocks_before.len();
            for block in near {
                blocks_before.resize(first_bucket + bucket(block.address()) + 1, before);
                before += 1;
            }
            blocks_before.resize(first_bucket + bucket(addresses.end) + 2, before);
            runs.push(Run { addresses, bucket_bits, first_bucket });
        }
        Self { blocks, runs, blocks_before }
    }

    /// From the first block to the end of the last.
    pub fn addresses(&self) -> Range<u64> {
        self.runs.first().zip(self.runs.last()).map_or(0..0, |(first, last)| first.addresses.start..last.addresses.end)
    }

    #[inline]
    fn bucket(&self, address: u64) -> Option<usize> {
        let run = self.runs.get(self.runs.partition_point(|run| run.addresses.end <= address))?;
        Some(run.first_bucket + (address.checked_sub(run.addresses.start)? >> run.bucket_bits) as usize)
    }

    /// Brings into the cache what it takes to find these. Their misses then overlap.
    pub fn prepare(&self, addresses: impl Iterator<Item = u64> + Clone) {
        let buckets = addresses.filter_map(|address| self.bucket(address));
        buckets.clone().for_each(|bucket| prefetch(self.blocks_before.get(bucket)));
        for before in buckets.map(|bucket| self.blocks_before[bucket] as usize) {
            prefetch(self.blocks.get(before.wrapping_sub(1)));
            prefetch(self.blocks.get(before + 1));
        }
    }

    #[inline]
    pub fn find(&self, address: u64) -> Option<u32> {
        let bucket = self.bucket(address)?;
        let (from, to) = (self.blocks_before[bucket] as usize, self.blocks_before[bucket + 1] as usize);
        let found = from + self.blocks[from..to].partition_point(|block| block.address() <= address) - 1;
        (address < extent(self.blocks[found]).end).then_some(found as u32)
    }
}

#[cfg(test)]
mod tests {
    use tracer_common::ledger::Block;
    use xxhash_rust::xxh3::xxh3_64;

    use super::*;

    #[test]
    fn the_index_agrees_with_a_plain_search() {
        let (mut blocks, mut address) = (Vec::new(), 0x1000);
        for number in 0..2000u64 {
            let random = xxh3_64(&number.to_le_bytes());
            let size = [0, 8, 24, 100, 5000, 40 << 20][random as usize % 6];
            blocks.push(Slot::new(address, Block { size, site: 1 }));
            address += size.max(1) + [0, 8, 300, 1 << 30][(random >> 32) as usize % 4];
        }
        let index = Index::new(&blocks);
        for Range { start, end } in blocks.iter().copied().map(extent) {
            for address in [start - 1, start, start.midpoint(end), end - 1, end] {
                let plain = blocks.iter().position(|&block| extent(block).contains(&address));
                assert_eq!(index.find(address), plain.map(|found| found as u32));
            }
        }
        assert_eq!(Index::new(&[]).find(0x1000), None);
    }
}
