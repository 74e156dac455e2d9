//! The kernel's side of the ledgers: their slots, modules, sites and blocks.

use std::collections::VecDeque;
use std::ops::Deref;
use std::os::fd::OwnedFd;
use std::rc::Rc;

use anyhow::Result;
use foldhash::HashSet;
use memmap2::{MmapOptions, MmapRaw};
use tracer_common::arch::Module;
use tracer_common::kernel::{BlockKey, CROWD_SAMPLE, Control, FIRST_BLOCKS, SLOTS, is_in_crowd};
use tracer_common::ledger::Block;
use tracer_common::tally::Process;

use super::load::Loaded;
use super::sites::Sites;
use super::sys::Table;
use super::tiers::Tiers;
use super::unwind::Rows;
use crate::capture::options::Options;

/// Each process can add this many blocks before the tracer has made more room.
const HEADROOM: u64 = 24 << 10;

/// An entry of an array map that is mapped into the tracer.
pub struct Entry<T> {
    memory: Rc<MmapRaw>,
    index: usize,
    kind: std::marker::PhantomData<T>,
}

impl<T> Entry<T> {
    fn map(map: &OwnedFd, entries: usize) -> Result<Self> {
        let memory = MmapOptions::new().len(entries * size_of::<T>()).map_raw(map)?;
        Ok(Self { memory: Rc::new(memory), index: 0, kind: std::marker::PhantomData })
    }

    fn at(&self, index: usize) -> Self {
        assert!((index + 1) * size_of::<T>() <= self.memory.len());
        Self { memory: self.memory.clone(), index, kind: self.kind }
    }
}

impl<T> Deref for Entry<T> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: the index is within the mapping, and the only types used are made of atomic words.
        unsafe { &*self.memory.as_ptr().cast::<T>().add(self.index) }
    }
}

pub struct Tables {
    /// Slot 0, whose tag is zero, which only trials use.
    pub trial: Entry<Process>,
    pub control: Entry<Control>,
    /// The next tag of each free slot, the longest free first.
    free: VecDeque<u64>,
    pub modules: Table<u64, Module>,
    pub rows: Rows,
    pub sites: Sites,
    blocks: Tiers<BlockKey, Block>,
    /// Closed ledgers that may still have blocks in the table.
    dead: HashSet<u32>,
    /// About how many blocks those are.
    pub dead_blocks: u64,
}

pub fn module_key(tag: u64, index: usize) -> u64 {
    (tag % SLOTS as u64) << 32 | index as u64
}

impl Tables {
    pub fn new(loaded: &Loaded, options: &Options, ring_bytes: u32) -> Result<Self> {
        let control = Entry::<Control>::map(&loaded.map("CONTROL")?, 1)?;
        control.wake_at.set((ring_bytes / 8).into());
        // SAFETY: the probes declare the maps with these types, which are all integers.
        let (modules, blocks) = unsafe {
            let (first, more) = (loaded.map("BLOCKS")?, loaded.map("MORE_BLOCKS")?);
            (Table::new(loaded.map("MODULES")?), Tiers::new(first, more, FIRST_BLOCKS as u64, options.max_blocks))
        };
        let sites = Sites::new(loaded, options.max_sites, ring_bytes)?;
        let (trial, rows) = (Entry::map(&loaded.map("PROCESSES")?, SLOTS)?, Rows::new(loaded.map("ROWS")?));
        let free = (1..SLOTS as u64).collect();
        Ok(Self { trial, control, free, modules, rows, sites, blocks, dead: HashSet::default(), dead_blocks: 0 })
    }

    /// Takes a free slot, with all its counters zero but the tag.
    pub fn open(&mut self) -> Option<Entry<Process>> {
        let tag = self.free.pop_front()?;
        let entry = self.trial.at(tag as usize % SLOTS);
        // SAFETY: the slot is in the mapping. Its tag has matched no probe since it was closed, so none is using it.
        unsafe { entry.memory.as_mut_ptr().cast::<Process>().add(entry.index).write_volatile(Process::default()) };
        entry.tag.set(tag);
        Some(entry)
    }

    /// Frees a slot. Probes that are still attached for it do nothing from now on.
    pub fn close(&mut self, tag: u64) {
        let entry = self.trial.at(tag as usize % SLOTS);
        entry.tag.set(0);
        (0..entry.modules.get() as usize).for_each(|index| self.modules.remove(&module_key(tag, index)));
        self.free.push_back((tag + SLOTS as u64) & u64::from(u32::MAX));
        self.dead.insert(tag as u32);
    }

    /// Keeps the tables well ahead of the sites and of the live blocks.
    pub fn make_room(&mut self) {
        let headroom = (SLOTS - 1 - self.free.len()) as u64 * HEADROOM;
        self.sites.make_room();
        let blocks = |control: &Control| (control.crowd.get() as i64).max(0) as u64 * CROWD_SAMPLE;
        if self.dead_blocks > self.blocks.capacity / 4 && blocks(&self.control) >= self.blocks.capacity / 2 {
            self.sweep();
        }
        let blocks = blocks(&self.control);
        self.blocks.reserve((blocks * 2 + CROWD_SAMPLE).max(blocks + headroom));
        self.control.crowd_limit.set(self.blocks.capacity / 2 / CROWD_SAMPLE);
    }

    /// Removes the blocks of closed ledgers.
    fn sweep(&mut self) {
        for map in &self.blocks.maps {
            map.for_each(|key, _| {
                if self.dead.contains(&key[0]) {
                    map.remove(key);
                    let counted = is_in_crowd(u64::from(key[1]) | u64::from(key[2]) << 32);
                    self.control.crowd.add(u64::from(counted).wrapping_neg());
                }
            });
        }
        self.dead.clear();
        self.dead_blocks = 0;
    }
}
