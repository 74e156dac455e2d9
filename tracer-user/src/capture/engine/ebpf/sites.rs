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
    /// The pid of each site of the open ledgers.
    owners: HashMap<u64, u32>,
    /// The most that can be made between two calls of [`Sites::make_room`].
    unseen: u64,
    /// The sites of closed ledgers, with their maps. They are removed later, which at the end of a job is never.
    dead: Vec<(usize, u64)>,
    /// For each group of sites, how many more surveys are to read it.
    due: Vec<u8>,
}

impl Sites {
    pub fn new(probes: &ProbeObject, limit: Option<u64>, ring_bytes: u32) -> Result<Self> {
        let tiers = Tiers::new(probes, "SITES", FIRST_SITES, limit.unwrap_or(MAX_SITES))?;
        // A site is made only after two events for it have entered the ring.
        let unseen = (u64::from(ring_bytes) / size_of::<Event>() as u64 + EVENTS_BETWEEN_CHECKS) / 2;
        Ok(Self { tiers, owners: HashMap::default(), unseen, dead: Vec::new(), due: vec![0; Marks::GROUPS] })
    }

    /// Notes a site that the probes have made.
    pub fn add(&mut self, key: u64, pid: u32) {
        self.owners.insert(key, pid);
    }

    pub fn make_room(&mut self, room: &Room) {
        let wanted = self.owners.len() as u64 + self.unseen;
        if wanted + self.dead.len() as u64 > self.tiers.capacity {
            self.remove_dead();
        }
        self.tiers.reserve(wanted, room);
    }

    /// About how much of the kernel's memory they take.
    pub fn bytes(&self) -> u64 {
        self.tiers.bytes((self.owners.len() + self.dead.len()) as u64)
    }

    /// Visits, with their pids, the sites that may have changed.
    pub fn survey(&mut self, touched: &Marks, mut visit: impl FnMut(u32, u64, &Tally)) {
        self.remove_dead();
        for (group, due) in self.due.iter_mut().enumerate() {
            *due = if touched.replace(group, false) { SURVEYS_PER_MARK } else { due.saturating_sub(1) };
        }
        let wanted = self.owners.iter().filter(|(key, _)| self.due[Marks::group(**key)] != 0);
        self.read(wanted.map(|(&key, &pid)| (key, pid)).collect(), |_, pid, key, tally| visit(pid, key, tally));
    }

    /// Visits the sites of a closed ledger for the last time.
    pub fn bury(&mut self, keys: Vec<u64>, mut visit: impl FnMut(u64, &Tally)) {
        let (sites, mut found) = (keys.iter().filter_map(|key| self.owners.remove_entry(key)).collect(), Vec::new());
        self.read(sites, |tier, _, key, tally| {
            visit(key, tally);
            found.push((tier, key));
        });
        self.dead.append(&mut found);
    }

    /// Visits each of `sites` that has counters, with the number of the map that holds them and its pid.
    fn read(&self, mut sites: HashMap<u64, u32>, mut visit: impl FnMut(usize, u32, u64, &Tally)) {
        let maps = || self.tiers.maps.iter().enumerate();
        // A batch also passes over every empty bucket, so a few sites are always looked up.
        if sites.len() * LOOKUP_COST > (self.owners.len() + self.dead.len()).max(self.tiers.capacity as usize / 64) {
            for (tier, map) in maps() {
                map.for_each(|key, tally| sites.remove(key).into_iter().for_each(|pid| visit(tier, pid, *key, tally)));
            }
        }
        for (key, pid) in sites {
            if let Some((tier, tally)) = maps().find_map(|(tier, map)| Some((tier, map.get(&key)?))) {
                visit(tier, pid, key, &tally);
            }
        }
    }

    fn remove_dead(&mut self) {
        std::mem::take(&mut self.dead).iter().for_each(|(tier, key)| self.tiers.maps[*tier].remove(key));
    }
}
