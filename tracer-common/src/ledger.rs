//! What each call of the allocator does to the live blocks. Both engines run this over their own tables.

use crate::arch::ADDRESS_SPACE;
use crate::calls::{Allocation, Size};
use crate::events::FailedRequest;
use crate::tally::{Amount, Context, Loss, Tally};

/// A live block.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, zerocopy::FromBytes)]
pub struct Block {
    /// The size that was asked for.
    pub size: u64,
    /// The key of its site. Zero means no block.
    pub site: u64,
}

/// A block and its address in 16 bytes: the address and the size in the low 48 bits of each word, and half of a 32-bit
/// site in the rest. All zeroes is no block.
#[repr(C)]
#[derive(Clone, Copy, Default, zerocopy::FromBytes, zerocopy::IntoBytes)]
pub struct Slot {
    address_word: u64,
    size_word: u64,
}

impl Slot {
    /// The highest address, and the largest size.
    pub const MOST: u64 = (1 << 48) - 1;

    /// Both the address and the size must fit.
    #[inline(always)]
    pub fn new(address: u64, block: Block) -> Self {
        Self { address_word: address | block.site << 48, size_word: block.size | block.site >> 16 << 48 }
    }

    /// Whether it holds no block.
    #[inline(always)]
    pub fn is_empty(self) -> bool {
        self.address_word == 0
    }

    /// Where its block starts.
    #[inline(always)]
    pub fn address(self) -> u64 {
        self.address_word & Self::MOST
    }

    /// Its block.
    #[inline(always)]
    pub fn block(self) -> Block {
        Block { size: self.size_word & Self::MOST, site: self.address_word >> 48 | self.size_word >> 48 << 16 }
    }
}

/// An engine's tables.
pub trait Store: Context + Sized {
    /// What the engine keeps for a site.
    type Site;
    /// Removes and returns the block at `address`, or a block of site zero.
    fn take(&self, address: u64) -> Block;
    /// Stores a block of `site`, with the process's [stamp](crate::tally::Process::scan_stamp). Returns the one that it
    /// displaces, if any. `None` if there is no room.
    fn put(&self, address: u64, block: Block, site: Option<&Self::Site>) -> Option<Block>;
    /// The site that has this key.
    fn site(&self, key: u64) -> Option<&Self::Site>;
    /// Lets `change` work on a site's counters.
    fn count(&self, site: &Self::Site, change: impl FnOnce(&Tally));
    /// What the block at `address` stands for.
    #[inline(always)]
    fn weigh(&self, _address: u64, size: u64) -> Amount {
        Amount { bytes: size, blocks: 1 }
    }
    /// Counts the end of a block that has left the table, as [`Tally::remove`] does. The probes override it to keep one copy
    /// of the code.
    #[inline(always)]
    fn retire(&self, address: u64, block: Block, replaced_by: u64) {
        retire(self, address, block, replaced_by);
    }
}

/// The body of [`Store::retire`].
#[inline(always)]
pub fn retire(store: &impl Store, address: u64, block: Block, replaced_by: u64) {
    if block.site != 0
        && let Some(site) = store.site(block.site)
    {
        let amount = store.weigh(address, block.size);
        store.count(
            site,
            #[inline(always)]
            |tally| tally.remove(store, block.site, amount, replaced_by),
        );
    }
}

/// Handles a free. A block that was never seen is passed over.
#[inline(always)]
pub fn free(store: &impl Store, address: u64) {
    store.retire(address, store.take(address), 0);
}

/// A request that the allocator has yet to answer.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct Request {
    /// The bytes asked for.
    pub size: u64,
    /// The address of the block to be resized, or zero.
    pub address: u64,
    /// That block, out of the table: another thread may be given its address before this call returns.
    pub old: Block,
}

/// `a * b`, or `u64::MAX` if that overflows. BPF has no wide multiplication, which `checked_mul` compiles to.
#[inline(always)]
pub fn product(a: u64, b: u64) -> u64 {
    let (large, small) = if a > b { (a, b) } else { (b, a) };
    let high = (large >> 32).wrapping_mul(small);
    let low = (large & 0xffff_ffff).wrapping_mul(small);
    if small >> 32 != 0 || high >> 32 != 0 { u64::MAX } else { (high << 32).saturating_add(low) }
}

impl Request {
    /// Reads the arguments of an allocating function.
    #[inline(always)]
    pub fn new(allocation: Allocation, [first, second, third]: [u64; 3]) -> Self {
        let size = match allocation.size {
            Size::First => first,
            Size::Second => second,
            Size::Third => third,
            Size::FirstTimesSecond => product(first, second),
            Size::SecondTimesThird => product(second, third),
        };
        Self { size, address: if allocation.resizes { first } else { 0 }, old: Block::default() }
    }

    /// A `new` of all the address space will throw and never return, so an engine finishes it on entry.
    #[inline(always)]
    pub fn is_sure_to_throw(&self, allocation: Allocation) -> bool {
        allocation.throws && self.size >= ADDRESS_SPACE
    }

    /// Takes the block that is to be resized out of the table.
    #[inline(always)]
    pub fn begin(&mut self, store: &impl Store) {
        if self.address != 0 {
            // Counted first, so that the block is never out of the table unannounced.
            store.process().resizing.add(1);
            self.old = store.take(self.address);
            if self.old.site == 0 {
                store.process().resizing.add(u64::MAX);
            }
        }
    }

    /// Takes the allocator's answer: the new block's address, or zero. `site` is zero if the request is not counted.
    #[inline(always)]
    pub fn finish(&self, store: &impl Store, result: u64, site: u64) {
        self.count(store, result, site);
        if self.old.site != 0 {
            store.process().resizing.add(u64::MAX);
        }
    }

    #[inline(always)]
    fn count(&self, store: &impl Store, result: u64, site: u64) {
        // A resize to nothing frees the block and returns null without having failed.
        let failed = result == 0 && self.size != 0;
        let (address, block) = if failed {
            if site != 0 {
                store.send(FailedRequest { site, size: self.size });
            }
            (self.address, self.old)
        } else {
            store.retire(self.address, self.old, if site == self.old.site { self.size } else { 0 });
            (result, Block { size: self.size, site })
        };
        if address == 0 || block.site == 0 {
            return;
        }
        let counters = store.site(block.site);
        let Some(displaced) = store.put(address, block, counters) else { return store.process().lose(Loss::Blocks) };
        // The allocator has handed this address out again, so what was there has been freed unseen.
        store.retire(address, displaced, 0);
        if !failed && let Some(counters) = counters {
            let amount = store.weigh(address, self.size);
            store.count(
                counters,
                #[inline(always)]
                |tally| tally.add(store, site, self.size, amount),
            );
        }
    }
}

#[cfg(test)]
mod tests {
    use super::product;

    #[test]
    fn product_saturates_like_checked_multiplication() {
        let edges =
            [0, 1, 2, 3, 0xffff_ffff, 1 << 32, (1 << 32) + 1, 0x1_ffff_ffff, 1 << 63, u64::MAX / 3 + 1, u64::MAX];
        for a in edges {
            for b in edges {
                assert_eq!(product(a, b), a.saturating_mul(b), "{a} * {b}");
            }
        }
    }
}
