//! Live blocks by address: many small open-addressed tables, each under its own lock.
//!
//! A slot is 16 bytes and a table that has grown is at least three eighths full, so a block costs under 43 bytes. Only
//! while the tables are small are busy ones kept emptier.

use tracer_common::hash::MIX;
use tracer_common::ledger::{Block, Slot};
use tracer_common::preload::{LockedShard, SHARDS, Shard};

use crate::lock::Lock;
use crate::room::{self, Room};

const SHARD_BITS: u32 = SHARDS.ilog2();
/// Blocks within one megabyte share a table. Threads allocate from different regions, and so take different locks.
const REGION_BITS: u32 = 20;
/// One page of slots.
const FIRST_CAPACITY: usize = 256;

/// A table that has taken this many blocks without having to grow is busy...
const BUSY: usize = 1 << 15;
/// ...and gets this many slots for each block, so that nearly every search ends at its first...
const SPARSE: usize = 8;
/// ...as long as all the library's tables take less than this.
const SPARSE_BELOW: u64 = 16 << 20;

#[repr(transparent)]
struct Table(Shard);

#[repr(transparent)]
pub struct Blocks([Lock<Table>; SHARDS]);

const _: () = assert!(size_of::<Lock<Table>>() == size_of::<LockedShard>());

impl Blocks {
    #[inline(always)]
    fn shard(&self, address: u64) -> &Lock<Table> {
        &self.0[((address >> REGION_BITS).wrapping_mul(MIX) >> (64 - SHARD_BITS)) as usize]
    }

    #[inline(always)]
    pub fn take(&self, address: u64) -> Block {
        self.shard(address).with(|table| table.take(address))
    }

    #[inline(always)]
    pub fn put(&self, address: u64, block: Block, room: &impl Room) -> Option<Block> {
        if (address | block.size) > Slot::MOST {
            return None;
        }
        self.shard(address).with(|table| {
            table.0.puts += 1;
            let is_full = table.0.used * 4 >= table.0.capacity * 3;
            let is_crowded =
                table.0.puts == BUSY && table.0.used * SPARSE > table.0.capacity && room.resident() < SPARSE_BELOW;
            let has_grown = (is_full || is_crowded) && table.grow(room).is_some();
            if is_full && !has_grown {
                return None;
            }
            Some(table.put(Slot::new(address, block)).block())
        })
    }
}

impl Table {
    #[inline(always)]
    fn slots(&mut self) -> &mut [Slot] {
        if self.0.memory == 0 {
            return &mut [];
        }
        // SAFETY: only `grow` sets the two fields, and it keeps them as `memory` describes.
        unsafe { core::slice::from_raw_parts_mut(self.0.memory as *mut Slot, self.0.capacity) }
    }

    #[inline(always)]
    fn home(address: u64, mask: usize) -> usize {
        (address.wrapping_mul(MIX) >> 32) as usize & mask
    }

    /// The index of `address`, or of the empty slot where it would go.
    #[inline(always)]
    fn find(slots: &[Slot], address: u64) -> usize {
        let mask = slots.len() - 1;
        let mut index = Self::home(address, mask);
        while slots[index].address() != address && !slots[index].is_empty() {
            index = (index + 1) & mask;
        }
        index
    }

    #[inline(always)]
    fn put(&mut self, slot: Slot) -> Slot {
        let index = Self::find(self.slots(), slot.address());
        let old = core::mem::replace(&mut self.slots()[index], slot);
        self.0.used += usize::from(old.is_empty());
        old
    }

    #[inline(always)]
    fn take(&mut self, address: u64) -> Block {
        if self.0.used == 0 {
            return Block::default();
        }
        let (mut hole, mask) = (Self::find(self.slots(), address), self.0.capacity - 1);
        let slots = self.slots();
        let found = slots[hole];
        if found.is_empty() {
            return Block::default();
        }
        // Later slots move back into the hole if their search passes over it, so that no tombstone is needed.
        let mut index = (hole + 1) & mask;
        while !slots[index].is_empty() {
            if index.wrapping_sub(Self::home(slots[index].address(), mask)) & mask >= index.wrapping_sub(hole) & mask {
                slots[hole] = slots[index];
                hole = index;
            }
            index = (index + 1) & mask;
        }
        slots[hole] = Slot::default();
        self.0.used -= 1;
        found.block()
    }

    #[cold]
    #[inline(never)]
    fn grow(&mut self, room: &impl Room) -> Option<()> {
        let bytes = |capacity: usize| (capacity * size_of::<Slot>()) as u64;
        let capacity = (self.0.capacity * 2).max(FIRST_CAPACITY);
        let new = room.map(bytes(capacity)).filter(|&new| room::populate(new, bytes(capacity)))?;
        // SAFETY: the mapping is of this size, and all zeroes.
        let slots = unsafe { core::slice::from_raw_parts_mut(new.address as *mut Slot, capacity) };
        // A scan may read the table at any time, so the new one is filled before it takes the old one's place.
        for &slot in self.slots().iter().filter(|slot| !slot.is_empty()) {
            slots[Self::find(slots, slot.address())] = slot;
        }
        let (old_memory, old_bytes) = (self.0.memory, bytes(self.0.capacity));
        self.0 = Shard { memory: new.address, offset: new.offset, capacity, puts: 0, ..self.0 };
        room.count_resident(bytes(capacity) - old_bytes);
        if old_bytes != 0 {
            // SAFETY: nothing refers to the old mapping any more.
            unsafe { room::unmap(old_memory, old_bytes) };
        }
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use super::*;
    use crate::room::Unaccounted;

    fn empty() -> Box<Blocks> {
        // SAFETY: all zeroes is an empty table, as it is in the library's own state.
        unsafe { Box::new_zeroed().assume_init() }
    }

    #[test]
    fn the_largest_address_size_and_site_fit_and_no_larger() {
        let (blocks, block) = (empty(), Block { size: Slot::MOST, site: u32::MAX.into() });
        assert_eq!(blocks.put(Slot::MOST, block, &Unaccounted), Some(Block::default()));
        assert_eq!([blocks.take(Slot::MOST), blocks.take(Slot::MOST)], [block, Block::default()]);
        assert_eq!(blocks.put(Slot::MOST + 1, block, &Unaccounted), None);
        assert_eq!(blocks.put(16, Block { size: Slot::MOST + 1, site: 1 }, &Unaccounted), None);
    }

    /// The addresses lie in one region, so one table grows, collides, wraps round and closes its holes.
    #[test]
    fn a_crowded_table_agrees_with_a_hash_map() {
        let (blocks, mut model, mut rng) = (empty(), HashMap::new(), fastrand::Rng::with_seed(1));
        for round in 0..200_000 {
            let address = (5 << REGION_BITS) + 16 * rng.u64(..round / 40 + 8);
            if rng.u8(..5) < 3 {
                let block = Block { size: rng.u64(..1 << 40), site: rng.u64(1..1 << 32) };
                assert_eq!(
                    blocks.put(address, block, &Unaccounted),
                    Some(model.insert(address, block).unwrap_or_default())
                );
            } else {
                assert_eq!(blocks.take(address), model.remove(&address).unwrap_or_default());
            }
        }
        assert!(blocks.shard(5 << REGION_BITS).with(|table| table.0.used == model.len() && table.0.capacity > 2048));
        assert!(model.into_iter().all(|(address, block)| blocks.take(address) == block));
    }

    #[test]
    fn threads_that_share_a_table_lose_nothing() {
        let blocks = &empty();
        std::thread::scope(|scope| {
            for site in 1..=4 {
                scope.spawn(move || {
                    let addresses = || (0..10_000).map(move |index| 64 * index + 8 * site);
                    addresses()
                        .for_each(|address| _ = blocks.put(address, Block { size: address, site }, &Unaccounted));
                    assert!(addresses().all(|address| blocks.take(address) == Block { size: address, site }));
                });
            }
        });
    }
}
