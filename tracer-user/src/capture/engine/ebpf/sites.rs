//! The sites' counters in the kernel, and how to read them without copying all of them each time.

use anyhow::Result;
use foldhash::HashMap;
use tracer_common::events::Event;
use tracer_common::kernel::{FIRST_SITES, Marks};
use tracer_common::tally::Tally;

use super::load::ProbeObject;
use super::tiers::Tiers;
use crate::capture::room::Room;

/// [`Sites::make_room`] must be called at least once for this many events that are read.
pub const EVENTS_BETWEEN_CHECKS: u64 = 4096;

const MAX_SITES: u64 = 1 << 23;

/// Looking one site up takes about as long as copying this many in a batch.
const LOOKUP_COST: usize = 4;

/// A thread may mark a site before one survey and count after it, so a mark holds for one survey more.
const SURVEYS_PER_MARK: u8 = 2;

pub struct Sites {
    tiers: Tiers<u64, Tally>,
    /// The keys of the sites of each open ledger, by its pid.
    open: HashMap<u32, Vec<u64>>,
    /// How many those are in all.
    open_count: usize,
    /// The most that can be made between two calls of [`Sites::make_room`].
    unseen: u64,
    /// The sites of each closed ledger. They are removed later, which at the end of a job is never.
    dead: Vec<Vec<u64>>,
    /// For each group of sites, how many more surveys are to read it.
    due: Vec<u8>,
}

impl Sites {
    pub fn new(probes: &ProbeObject, limit: Option<u64>, ring_bytes: u32) -> Result<Self> {
        let tiers = Tiers::new(probes, "SITES", FIRST_SITES, limit.unwrap_or(MAX_SITES))?;
        // A site is made only after two events for it have entered the ring.
        let unseen = (u64::from(ring_bytes) / size_of::<Event>() as u64 + EVENTS_BETWEEN_CHECKS) / 2;
        Ok(Self {
            tiers,
            open: HashMap::default(),
            open_count: 0,
            unseen,
            dead: Vec::new(),
            due: vec![0; Marks::GROUPS],
        })
    }

    /// Notes a site that the probes have made.
    pub fn add(&mut self, key: u64, pid: u32) {
        self.open.entry(pid).or_default().push(key);
        self.open_count += 1;
    }

    pub fn make_room(&mut self, room: &Room) {
        let wanted = self.open_count as u64 + self.unseen;
        if self.count() as u64 + self.unseen > self.tiers.capacity {
            self.remove_dead();
        }
        self.tiers.reserve(wanted, room);
    }

    /// How many the maps have.
    fn count(&self) -> usize {
        self.open_count + self.dead.iter().map(Vec::len).sum::<usize>()
    }

    /// About how much of the kernel's memory they take.
    pub fn bytes(&self) -> u64 {
        self.tiers.bytes(self.count() as u64)
    }

    /// Visits, with their pids, the sites that may have changed.
    pub fn survey(&mut self, touched: &Marks, mut visit: impl FnMut(u32, u64, &Tally)) {
        self.remove_dead();
        for (group, due) in self.due.iter_mut().enumerate() {
            *due = if touched.replace(group, false) { SURVEYS_PER_MARK } else { due.saturating_sub(1) };
        }
        let mut wanted: Vec<(u64, u32)> = Vec::new();
        for (&pid, keys) in &self.open {
            wanted.extend(keys.iter().filter(|&&key| self.due[Marks::group(key)] != 0).map(|&key| (key, pid)));
        }
        wanted.sort_unstable();
        self.read(&wanted, |(key, _)| key, |(key, pid), tally| visit(pid, key, tally));
    }

    /// Visits the sites of the closed ledger of `pid` for the last time.
    pub fn bury(&mut self, pid: u32, visit: impl FnMut(u64, &Tally)) {
        let mut keys = self.open.remove(&pid).unwrap_or_default();
        self.open_count -= keys.len();
        keys.sort_unstable();
        keys.dedup();
        self.read(&keys, |key| key, visit);
        self.dead.push(keys);
    }

    /// Visits each of `sites` that has counters. They are in the order of their keys.
    fn read<T: Copy>(&self, sites: &[T], key_of: impl Fn(T) -> u64, mut visit: impl FnMut(T, &Tally)) {
        let mut is_read = vec![false; sites.len()];
        // A batch also passes over every empty bucket, so a few sites are always looked up.
        if sites.len() * LOOKUP_COST > self.count().max(self.tiers.capacity as usize / 64) {
            for map in &self.tiers.maps {
                map.for_each(|key, tally| {
                    if let Ok(index) = sites.binary_search_by_key(key, |&site| key_of(site)) {
                        is_read[index] = true;
                        visit(sites[index], tally);
                    }
                });
            }
        }
        // This also makes good a batch that the kernel has broken off.
        for (&site, _) in sites.iter().zip(is_read).filter(|&(_, is_read)| !is_read) {
            self.tiers.maps.iter().find_map(|map| map.get(&key_of(site))).inspect(|tally| visit(site, tally));
        }
    }

    fn remove_dead(&mut self) {
        for key in std::mem::take(&mut self.dead).into_iter().flatten() {
            self.tiers.maps.iter().find(|map| map.remove(&key));
        }
    }
}
