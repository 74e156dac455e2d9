//! Which block points to which. A block is named by its index.

use tracer_common::ledger::Slot;

use super::large;
use crate::capture::arch::prefetch;

/// A pointer from a root.
#[derive(Clone, Copy)]
pub struct Seed {
    pub block: u32,
    pub region: u32,
    /// Where the pointer is, or zero for a register.
    pub address: u64,
}

/// The pointers in a stretch of memory.
#[derive(Default)]
pub struct Pointers {
    /// The first block that has any.
    first_source: usize,
    /// The blocks that it points to, then those of the next, and so on.
    targets: Vec<u32>,
    /// Where each block's targets start. It ends early if the last blocks have none.
    starts: Vec<u32>,
    pub seeds: Vec<Seed>,
    /// Words that lead to no block, but would to one that is made while the scan runs: where each is, and its value.
    pub misses: Vec<(u64, u64)>,
}

impl Pointers {
    /// Sources must come in order.
    #[inline]
    pub fn add(&mut self, source: usize, target: u32) {
        if self.starts.is_empty() {
            self.first_source = source;
        }
        if self.starts.len() <= source - self.first_source {
            self.starts.resize(source - self.first_source + 1, self.targets.len() as u32);
        } else if self.targets.last() == Some(&target) {
            return;
        }
        self.targets.push(target);
    }

    pub fn count(&self) -> usize {
        self.targets.len()
    }

    /// `stretches` are in order of address.
    pub fn join(stretches: Vec<Self>, blocks: usize) -> Self {
        let targets = large::table(stretches.iter().map(Self::count).sum());
        let mut all = Self { targets, starts: large::table(blocks), ..Self::default() };
        for Self { first_source, targets, starts, seeds, misses } in stretches {
            let before = all.targets.len() as u32;
            all.starts.resize(all.starts.len().max(first_source), before);
            // A block that began in an earlier stretch has its start already.
            all.starts.extend(starts.iter().skip(all.starts.len() - first_source).map(|start| before + start));
            all.targets.extend(targets);
            all.seeds.extend(seeds);
            all.misses.extend(misses);
        }
        all
    }

    /// They must have been joined.
    #[inline]
    pub fn targets_of(&self, block: u32) -> &[u32] {
        let start = |block: usize| self.starts.get(block).map_or(self.targets.len(), |&start| start as usize);
        &self.targets[start(block as usize)..start(block as usize + 1)]
    }

    /// Marks all that can be reached from the seeds and from `more`.
    pub fn mark(&self, blocks: usize, more: impl Iterator<Item = u32>) -> Vec<bool> {
        let (mut is_reached, mut waiting) = (vec![false; blocks], Vec::new());
        for start in self.seeds.iter().map(|seed| seed.block).chain(more) {
            waiting.extend((!std::mem::replace(&mut is_reached[start as usize], true)).then_some(start));
            while let Some(source) = waiting.pop() {
                let targets = self.targets_of(source).iter();
                waiting.extend(targets.filter(|&&block| !std::mem::replace(&mut is_reached[block as usize], true)));
            }
        }
        is_reached
    }
}

pub struct Graph {
    /// In order of address. A site is its number in the file.
    pub blocks: Vec<Slot>,
    /// Those of all memory.
    pub pointers: Pointers,
}

impl Graph {
    #[inline]
    pub fn targets_of(&self, block: u32) -> &[u32] {
        self.pointers.targets_of(block)
    }

    /// Brings into the cache what [`Graph::targets_of`] needs first.
    #[inline]
    pub fn prepare(&self, block: u32) {
        prefetch(self.pointers.starts.get(block as usize));
    }

    #[inline]
    pub fn site(&self, block: u32) -> u32 {
        self.blocks[block as usize].block().site as u32
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_block_keeps_its_pointers_from_all_the_stretches_that_it_lies_in() {
        let stretch = |pointers: &[(usize, u32)]| {
            let mut stretch = Pointers::default();
            pointers.iter().for_each(|&(source, target)| stretch.add(source, target));
            stretch
        };
        let stretches = [&[(1, 0), (2, 4), (2, 4)][..], &[], &[(2, 5), (3, 1)], &[(5, 0)]].map(stretch);
        let graph = Pointers::join(stretches.into(), 7);
        let expected: [&[u32]; 7] = [&[], &[0], &[4, 5], &[1], &[], &[0], &[]];
        assert_eq!([0, 1, 2, 3, 4, 5, 6].map(|block| graph.targets_of(block)), expected);
    }
}
