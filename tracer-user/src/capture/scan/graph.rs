//! Which block points to which. A block is named by its index.

use tracer_common::ledger::Slot;

/// A pointer from a root.
#[derive(Clone, Copy)]
pub struct Seed {
    pub block: u32,
    pub region: u32,
    /// Where the pointer is, or zero for a register.
    pub address: u64,
}

#[derive(Default)]
pub struct Graph {
    /// In order of address.
    pub blocks: Vec<Slot>,
    /// The blocks that the first block points to, then those of the second, and so on.
    pub targets: Vec<u32>,
    /// Where each block's targets start. It ends early if the last blocks have none.
    pub first_targets: Vec<u32>,
    pub seeds: Vec<Seed>,
}

impl Graph {
    /// Sources must come in order.
    #[inline]
    pub fn add_pointer(&mut self, source: u32, target: u32) {
        if self.first_targets.len() <= source as usize {
            self.first_targets.resize(source as usize + 1, self.targets.len() as u32);
        } else if self.targets.last() == Some(&target) {
            return;
        }
        self.targets.push(target);
    }

    #[inline]
    pub fn targets_of(&self, block: u32) -> &[u32] {
        let start = |block: usize| self.first_targets.get(block).map_or(self.targets.len(), |&start| start as usize);
        &self.targets[start(block as usize)..start(block as usize + 1)]
    }

    #[inline]
    pub fn site(&self, block: u32) -> u32 {
        self.blocks[block as usize].block().site as u32
    }
}
