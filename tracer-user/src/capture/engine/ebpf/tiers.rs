//! A table that grows: a small kernel map, and larger ones added behind it as it fills.

use anyhow::Result;
use tracer_common::kernel::TIERS;
use zerocopy::FromBytes;

use super::load::ProbeObject;
use super::syscall::Table;

/// Each map is this many times larger than all before it together.
const GROWTH: u64 = 7;

pub struct Tiers<K, V> {
    pub maps: Vec<Table<K, V>>,
    /// The array of maps in which the probes find all but the first.
    added: Table<u32, u32>,
    pub capacity: u64,
    limit: u64,
}

impl<K: FromBytes, V: FromBytes> Tiers<K, V> {
    /// The probes call the first map `name`, and the array of the others `MORE_name`.
    pub fn new(probes: &ProbeObject, name: &str, capacity: usize, limit: u64) -> Result<Self> {
        let added = probes.table(&format!("MORE_{name}"))?;
        Ok(Self { maps: vec![probes.table(name)?], added, capacity: capacity as u64, limit })
    }

    pub fn can_grow(&self) -> bool {
        self.capacity < self.limit && self.maps.len() <= TIERS
    }

    /// Makes room for `wanted` entries, as far as the limit allows. The probes count what does not fit.
    pub fn reserve(&mut self, wanted: u64) {
        while self.capacity < wanted && self.can_grow() {
            let added = (self.capacity * GROWTH).min(self.limit - self.capacity).min(1 << 27);
            let slot = self.maps.len() as u32 - 1;
            match Table::create(added as u32).and_then(|map| self.added.set(&slot, &map.number()).map(|()| map)) {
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
