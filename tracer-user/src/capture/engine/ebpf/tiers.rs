//! A table that grows: a small kernel map, and larger ones added behind it as it fills.

use std::sync::Arc;

use anyhow::Result;
use tracer_common::kernel::TIERS;
use zerocopy::FromBytes;

use super::load::ProbeObject;
use super::syscall::Table;
use crate::capture::room::{Room, Use};

/// A map takes this much at once for each entry that it could hold.
const BUCKET_BYTES: u64 = 16;
/// The kernel puts a header of this size before each entry, and rounds the sum up to one of its sizes of block.
const ENTRY_HEADER_BYTES: usize = 56;
const ENTRY_BYTES: [usize; 4] = [96, 128, 192, 256];

pub struct Tiers<K, V> {
    pub maps: Vec<Arc<Table<K, V>>>,
    /// The array of maps in which the probes find all but the first.
    added: Table<u32, u32>,
    pub capacity: u64,
    limit: u64,
    /// That of the last map.
    last_capacity: u64,
}

impl<K: FromBytes, V: FromBytes> Tiers<K, V> {
    /// The probes call the first map `name`, and the array of the others `MORE_name`.
    pub fn new(probes: &ProbeObject, name: &str, capacity: usize, limit: u64) -> Result<Self> {
        let (added, capacity) = (probes.table(&format!("MORE_{name}"))?, capacity as u64);
        Ok(Self { maps: vec![probes.table(name)?.into()], added, capacity, limit, last_capacity: capacity })
    }

    pub fn can_grow(&self) -> bool {
        self.capacity < self.limit && self.maps.len() <= TIERS
    }

    /// About how much of the kernel's memory it takes with so many entries.
    pub fn bytes(&self, entries: u64) -> u64 {
        let entry = ENTRY_HEADER_BYTES + size_of::<K>().next_multiple_of(8) + size_of::<V>();
        let rounded = ENTRY_BYTES.into_iter().find(|&size| size >= entry).unwrap_or(entry);
        self.capacity * BUCKET_BYTES + entries * rounded as u64
    }

    /// Makes room for `wanted` entries, as far as the limit allows. The probes count what does not fit.
    ///
    /// Each map is twice as large as the last, so that no step takes more than the entries so far do.
    pub fn reserve(&mut self, wanted: u64, room: &Room) {
        while self.capacity < wanted && self.can_grow() {
            let added = (2 * self.last_capacity).min(self.limit - self.capacity);
            if !room.allows(Use::Counting, added * BUCKET_BYTES) {
                return;
            }
            let slot = self.maps.len() as u32 - 1;
            match Table::create(added as u32).and_then(|map| self.added.set(&slot, &map.number()).map(|()| map)) {
                Ok(map) => self.maps.push(map.into()),
                Err(error) => {
                    log::debug!("a map for {added} more entries cannot be made: {error}");
                    self.limit = self.capacity;
                    return;
                }
            }
            (self.capacity, self.last_capacity) = (self.capacity + added, added);
        }
    }
}
