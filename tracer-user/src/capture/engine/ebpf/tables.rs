//! The kernel's side of the ledgers: their slots, modules, sites and blocks.

use std::collections::VecDeque;
use std::sync::{Arc, PoisonError};

use anyhow::Result;
use foldhash::HashSet;
use tracer_common::brief::BriefBlocks;
use tracer_common::kernel::{BlockKey, CROWD_SAMPLE, Control, FIRST_BLOCKS, SLOTS, is_in_crowd, module_key};
use tracer_common::ledger::Block;
use tracer_common::tally::Process;
use tracer_common::unwind::Module;

use super::load::ProbeObject;
use super::mapped::Mapped;
use super::reader::{BlockMaps, Reader, ThreadEntry};
use super::rows::Rows;
use super::sites::Sites;
use super::syscall::Table;
use super::tiers::Tiers;
use crate::capture::options::Options;
use crate::capture::room::Room;

/// A process that runs can add this many blocks before the tracer has made more room.
const HEADROOM: u64 = 24 << 10;

/// What the maps take that do not grow, with a ring of the usual size.
const FIXED_BYTES: u64 = 16 << 20;

/// So many processes for each core are taken to be running. Should more get ahead of the tracer, the probes hold them.
const RUNNING_ON_A_CORE: usize = 2;

pub struct Tables {
    /// Slot 0, whose tag is zero, which only trials use.
    pub trial: Mapped<Process>,
    pub control: Mapped<Control>,
    /// The next tag of each free slot, the longest free first.
    free: VecDeque<u64>,
    pub modules: Table<u64, Module>,
    pub rows: Rows,
    pub sites: Sites,
    brief: Mapped<BriefBlocks>,
    blocks: Tiers<BlockKey, Block>,
    /// The same maps, for scans.
    shared_blocks: BlockMaps,
    threads: Arc<Table<u32, ThreadEntry>>,
    room: Arc<Room>,
    /// Closed ledgers that may still have blocks in the table.
    dead: HashSet<u32>,
    /// About how many blocks those are.
    pub dead_blocks: u64,
    cores: usize,
}

impl Tables {
    pub fn new(probes: &ProbeObject, options: &Options, ring_bytes: u32, room: Arc<Room>) -> Result<Self> {
        let control = Mapped::<Control>::map(&probes.map("CONTROL")?, 1)?;
        control.wake_at.set((ring_bytes / 8).into());
        let modules = probes.table("MODULES")?;
        let blocks = Tiers::new(probes, "BLOCKS", FIRST_BLOCKS, options.max_blocks)?;
        let brief = Mapped::map(&probes.map("BRIEF_BLOCKS")?, 1)?;
        let sites = Sites::new(probes, options.max_sites, ring_bytes)?;
        let (trial, rows) = (Mapped::map(&probes.map("PROCESSES")?, SLOTS)?, Rows::new(probes.table("ROWS")?));
        let cores = aya::util::nr_cpus().map_err(|(_, error)| error)?;
        let free = (1..SLOTS as u64).collect();
        Ok(Self {
            trial,
            control,
            free,
            modules,
            rows,
            sites,
            brief,
            blocks,
            shared_blocks: BlockMaps::default(),
            threads: probes.table("THREADS")?.into(),
            room,
            dead: HashSet::default(),
            dead_blocks: 0,
            cores,
        })
    }

    /// Takes a free slot, with all its counters zero but the tag.
    pub fn open(&mut self) -> Option<Mapped<Process>> {
        let tag = self.free.pop_front()?;
        let entry = self.trial.at(tag as usize % SLOTS);
        // Its tag has matched no probe since it was closed, so none is using it.
        entry.clear();
        entry.tag.set(tag);
        Some(entry)
    }

    /// Frees a slot. Probes that are still attached for it do nothing from now on.
    pub fn close(&mut self, tag: u64) {
        let entry = self.trial.at(tag as usize % SLOTS);
        entry.tag.set(0);
        self.brief.forget(tag);
        (0..entry.modules.get() as u32).for_each(|index| _ = self.modules.remove(&module_key(tag, index)));
        self.free.push_back((tag + SLOTS as u64) & u64::from(u32::MAX));
        self.dead.insert(tag as u32);
    }

    /// About how many blocks all ledgers have.
    fn crowd(&self) -> u64 {
        (self.control.crowd.get() as i64).max(0) as u64 * CROWD_SAMPLE
    }

    /// Keeps the tables well ahead of the sites and of the live blocks.
    pub fn make_room(&mut self) {
        let headroom = (SLOTS - 1 - self.free.len()).min(RUNNING_ON_A_CORE * self.cores) as u64 * HEADROOM;
        self.sites.make_room(&self.room);
        if self.dead_blocks > self.blocks.capacity / 4 && self.crowd() >= self.blocks.capacity / 2 {
            self.sweep();
        }
        let blocks = self.crowd();
        self.blocks.reserve((blocks + blocks / 2 + CROWD_SAMPLE).max(blocks + headroom), &self.room);
        self.shared_blocks.lock().unwrap_or_else(PoisonError::into_inner).clone_from(&self.blocks.maps);
        self.control.crowd_limit.set(self.blocks.capacity * 2 / 3 / CROWD_SAMPLE);
        let stop = self.blocks.capacity * 5 / 6 / CROWD_SAMPLE;
        self.control.crowd_stop.set(if self.blocks.can_grow() { stop } else { i64::MAX as u64 });
        self.room.set_kernel_bytes(FIXED_BYTES + self.blocks.bytes(blocks) + self.sites.bytes() + self.rows.bytes());
    }

    /// What a scan needs to read the ledger that has this tag.
    pub fn reader(&self, tag: u64) -> Reader {
        Reader { tag, brief: self.brief.at(0), blocks: self.shared_blocks.clone(), threads: self.threads.clone() }
    }

    /// Removes the blocks of closed ledgers.
    fn sweep(&mut self) {
        for map in &self.blocks.maps {
            map.for_each(|key, _| {
                if self.dead.contains(&key.ledger) {
                    map.remove(key);
                    let counted = is_in_crowd(key.address());
                    self.control.crowd.add(u64::from(counted).wrapping_neg());
                }
            });
        }
        self.dead.clear();
        self.dead_blocks = 0;
    }
}
