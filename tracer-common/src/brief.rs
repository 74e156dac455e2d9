//! Where the probes keep blocks that will soon be freed. Adding a block to a hash map and removing it takes several times
//! as long as it does here.

use crate::ledger::{Block, Slot};
use crate::word::Word;

/// One slot for each 32 bytes of a megabyte of heap, which is the size of glibc's smallest chunk.
const SLOTS: usize = 1 << 15;
const GRAIN: u64 = 32;
const ADDRESS_BITS: u32 = Slot::MOST.count_ones();

/// Each block has one slot that it can be in. All ledgers of a tracer share them.
#[repr(transparent)]
#[derive(zerocopy::FromBytes)]
pub struct BriefBlocks([BriefSlot; SLOTS]);

#[repr(C)]
#[derive(zerocopy::FromBytes)]
struct BriefSlot {
    /// The block's address, and above it the low bits of its ledger's tag. Zero if the slot is free.
    key: Word,
    /// Only the thread that has the block uses these two.
    size: Word,
    site: Word,
}

impl BriefSlot {
    #[inline(always)]
    fn block(&self) -> Block {
        Block { size: self.size.get(), site: self.site.get() }
    }
}

impl BriefBlocks {
    /// A block's slot and its key there. `None` if its address is too large for one.
    #[inline(always)]
    fn slot(&self, tag: u64, address: u64) -> Option<(&BriefSlot, u64)> {
        // Forked processes have the same addresses.
        let index = (address / GRAIN).wrapping_add(tag.wrapping_mul(crate::hash::MIX) >> 32) as usize % SLOTS;
        (address <= Slot::MOST).then(|| (&self.0[index], address | tag << ADDRESS_BITS))
    }

    /// Returns false if its slot is taken.
    #[inline(always)]
    pub fn put(&self, tag: u64, address: u64, block: Block) -> bool {
        let Some((slot, _)) = self.slot(tag, address).filter(|(slot, key)| slot.key.replace_if(0, *key)) else {
            return false;
        };
        slot.size.set(block.size);
        slot.site.set(block.site);
        true
    }

    /// Removes and returns the block at `address`.
    #[inline(always)]
    pub fn take(&self, tag: u64, address: u64) -> Option<Block> {
        let (slot, _) = self.slot(tag, address).filter(|(slot, key)| slot.key.get() == *key)?;
        let block = slot.block();
        slot.key.set(0);
        Some(block)
    }

    fn slots_of(&self, tag: u64) -> impl Iterator<Item = &BriefSlot> {
        self.0.iter().filter(move |slot| slot.key.get() != 0 && slot.key.get() & !Slot::MOST == tag << ADDRESS_BITS)
    }

    /// The blocks of one ledger, with their addresses.
    pub fn of_ledger(&self, tag: u64) -> impl Iterator<Item = (u64, Block)> {
        self.slots_of(tag).map(|slot| (slot.key.get() & Slot::MOST, slot.block()))
    }

    /// Frees the slots of a ledger that has been closed.
    pub fn forget(&self, tag: u64) {
        self.slots_of(tag).for_each(|slot| slot.key.set(0));
    }
}

#[cfg(test)]
mod tests {
    extern crate std;

    use std::boxed::Box;
    use std::vec::Vec;

    use super::*;

    #[test]
    fn a_block_is_given_only_to_its_own_ledger_and_never_displaced() {
        // SAFETY: all zeroes is free slots, as in a new map.
        let brief: Box<BriefBlocks> = unsafe { Box::new_zeroed().assume_init() };
        let (block, rival) = (Block { size: 5, site: 6 }, 0x1000 + SLOTS as u64 * GRAIN);
        assert_eq!([0x1000, rival, 1 << 48].map(|address| brief.put(1, address, block)), [true, false, false]);
        assert!(brief.put(2, 0x1000, block));
        assert_eq!([brief.take(1, rival), brief.take(3, 0x1000)], [None, None]);
        brief.forget(2);
        assert_eq!([1, 2].map(|tag| Vec::from_iter(brief.of_ledger(tag))), [[(0x1000, block)].into(), Vec::new()]);
        assert_eq!([brief.take(1, 0x1000), brief.take(1, 0x1000)], [Some(block), None]);
    }
}
