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
}

pub struct Graph {
    /// In order of address.
    pub blocks: Vec<Slot>,
    /// Those of all memory.
    pub pointers: Pointers,
}

impl Graph {
    /// `stretches` are in order of address.
    pub fn new(blocks: Vec<Slot>, stretches: Vec<Pointers>) -> Self {
        let targets = large::table(stretches.iter().map(Pointers::count).sum());
        let mut all = Pointers { targets, starts: large::table(blocks.len()), ..Pointers::default() };
        for Pointers { first_source, targets, starts, seeds } in stretches {
            let before = all.targets.len() as u32;
            all.starts.resize(all.starts.len().max(first_source), before);
            // A block that began in an earlier stretch has its start already.
            all.starts.extend(starts.iter().skip(all.starts.len() - first_source).map(|start| before + start));
            all.targets.extend(targets);
            all.seeds.extend(seeds);
        }
        Self { blocks, pointers: all }
    }

    #[inline]
    pub fn targets_of(&self, block: u32) -> &[u32] {
        let Pointers { targets, starts, .. } = &self.pointers;
        let start = |block: usize| starts.get(block).map_or(targets.len(), |&start| start as usize);
        &targets[start(block as usize)..start(block as usize + 1)]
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
        let graph = Graph::new(vec![Slot::default(); 7], stretches.into());
        let expected: [&[u32]; 7] = [&[], &[0], &[4, 5], &[1], &[], &[0], &[]];
        assert_eq!([0, 1, 2, 3, 4, 5, 6].map(|block| graph.targets_of(block)), expected);
    }
}
