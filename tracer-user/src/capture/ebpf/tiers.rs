//! A table that grows: a small kernel map, and larger ones added behind it as it fills.

use std::os::fd::{AsFd as _, OwnedFd};

use tracer_common::kernel::TIERS;

use super::sys::Table;

/// Each map is this many times larger than all before it together.
const GROWTH: u64 = 7;

pub struct Tiers<K, V> {
    pub maps: Vec<Table<K, V>>,
    outer: OwnedFd,
    pub capacity: u64,
    limit: u64,
}

impl<K: Default, V: Default> Tiers<K, V> {
    /// # Safety
    /// As for [`Table::new`].
    pub unsafe fn new(first: OwnedFd, outer: OwnedFd, capacity: u64, limit: u64) -> Self {
        // SAFETY: passed on to the caller.
        Self { maps: vec![unsafe { Table::new(first) }], outer, capacity, limit }
    }

    /// Makes room for `wanted` entries, as far as the limit allows. The probes count what does not fit.
    pub fn reserve(&mut self, wanted: u64) {
        while self.capacity < wanted.min(self.limit) && self.maps.len() <= TIERS {
            let added = (self.capacity * GROWTH).min(self.limit - self.capacity).min(1 << 27);
            // SAFETY: `new` has the same condition.
            match unsafe { Table::add_to(self.outer.as_fd(), self.maps.len() as u32 - 1, added as u32) } {
                Ok(map) => self.maps.push(map),
                Err(error) => {
                    log::debug!("a map for {added} more entries cannot be made: {error}");
                    self.limit = self.capacity;
                    return;
                }
            }
            self.capacity += added;
        }
    }
}
