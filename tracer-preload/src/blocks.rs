//! Live blocks by address: many small open-addressed tables, each under its own lock.
//!
//! An entry is 16 bytes and a table that has grown is at least three eighths full, so a block costs under 43 bytes.

use tracer_common::arch::MIX;
use tracer_common::ledger::Block;

use crate::arch::sys;
use crate::lock::Lock;

const SHARD_BITS: u32 = 10;
/// Blocks within one megabyte share a table. Threads allocate from different regions, and so take different locks.
const REGION_BITS: u32 = 20;
/// One page of entries.
const FIRST_CAPACITY: usize = 256;
const LOW: u64 = (1 << 48) - 1;

/// The address and the size in the low 48 bits of each word, and half of the site in the rest. Zero is empty.
#[derive(Clone, Copy, Default)]
struct Entry(u64, u64);

impl Entry {
    fn new(address: u64, block: Block) -> Self {
        Self(address | block.site << 48, block.size | block.site >> 16 << 48)
    }

    fn address(self) -> u64 {
        self.0 & LOW
    }

    fn block(self) -> Block {
        Block { size: self.1 & LOW, site: self.0 >> 48 | self.1 >> 48 << 16 }
    }
}

struct Table {
    memory: u64,
    capacity: usize,
    used: usize,
}

pub struct Blocks([Lock<Table>; 1 << SHARD_BITS]);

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
    pub fn put(&self, address: u64, block: Block) -> Option<Block> {
        if (address | block.size) > LOW {
            return None;
        }
        self.shard(address).with(|table| {
            if table.used * 4 >= table.capacity * 3 {
                table.grow()?;
            }
            Some(table.put(Entry::new(address, block)).block())
        })
    }
}

impl Table {
    #[inline(always)]
    fn entries(&mut self) -> &mut [Entry] {
        // SAFETY: callers have checked that there is a mapping. It holds `capacity` entries and is this table's.
        unsafe { core::slice::from_raw_parts_mut(self.memory as *mut Entry, self.capacity) }
    }

    #[inline(always)]
    fn home(address: u64, mask: usize) -> usize {
        (address.wrapping_mul(MIX) >> 32) as usize & mask
    }

    /// The index of `address`, or of the empty entry where it would go.
    #[inline(always)]
    fn find(&mut self, address: u64) -> usize {
        let mask = self.capacity - 1;
        let entries = self.entries();
        let mut index = Self::home(address, mask);
        while entries[index].address() != address && entries[index].0 != 0 {
            index = (index + 1) & mask;
        }
        index
    }

    #[inline(always)]
    fn put(&mut self, entry: Entry) -> Entry {
        let index = self.find(entry.address());
        let old = core::mem::replace(&mut self.entries()[index], entry);
        self.used += usize::from(old.0 == 0);
        old
    }

    #[inline(always)]
    fn take(&mut self, address: u64) -> Block {
        if self.used == 0 {
            return Block::default();
        }
        let (mut hole, mask) = (self.find(address), self.capacity - 1);
        let entries = self.entries();
        let found = entries[hole];
        if found.0 == 0 {
            return Block::default();
        }
        // Later entries move back into the hole if their search passes over it, so that no tombstone is needed.
        let mut index = (hole + 1) & mask;
        while entries[index].0 != 0 {
            if index.wrapping_sub(Self::home(entries[index].address(), mask)) & mask >= index.wrapping_sub(hole) & mask
            {
                entries[hole] = entries[index];
                hole = index;
            }
            index = (index + 1) & mask;
        }
        entries[hole] = Entry::default();
        self.used -= 1;
        found.block()
    }

    #[cold]
    fn grow(&mut self) -> Option<()> {
        let bytes = |capacity: usize| (capacity * size_of::<Entry>()) as u64;
        let capacity = (self.capacity * 2).max(FIRST_CAPACITY);
        // SAFETY: the kernel picks the address, and the advice concerns the new mapping alone.
        let memory = unsafe {
            let memory = sys::map(0, bytes(capacity), libc::MAP_PRIVATE | libc::MAP_ANONYMOUS, -1)?;
            sys::call(libc::SYS_madvise, [memory, bytes(capacity), libc::MADV_DONTFORK as u64]);
            memory
        };
        let mut old = core::mem::replace(self, Self { memory, capacity, used: 0 });
        if old.capacity != 0 {
            for &entry in old.entries().iter().filter(|entry| entry.0 != 0) {
                self.put(entry);
            }
            // SAFETY: nothing refers to the old mapping any more.
            unsafe { sys::call(libc::SYS_munmap, [old.memory, bytes(old.capacity)]) };
        }
        Some(())
    }
}
