//! One scan of one process, from its first pass to its snapshot.
//!
//! A thread that runs can move a pointer from memory that a pass has yet to read to memory that it has read. So unless all stood
//! still, a block is lost only if it is older than the scan, outlives it, and was missed by each of several passes.

use std::ops::Deref;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tracer_common::tally::Process;

use super::blocks::{Ledger, NO_SITE, SiteKeys, is_young, with_site};
use super::catch_up::Changes;
use super::graph::{Graph, Pointers, Seed};
use super::names::Snapshot;
use super::regions::{Place, Precedence, Regions};
use super::roots::{Finder, Knowledge, Roots, Subject};
use super::sweep::{seeds_of, sweep};
use super::threads::Threads;
use super::{Deadline, Memory, Source};
use crate::capture::os::procfs;
use crate::model::Skipped;

/// A pass is *calm* if it finds no block that those before it missed. A pointer that never rests is missed by about one pass
/// in three, so by this many in a row about once in a million times.
const CALM_PASSES: u32 = 12;
/// These do if no thread was running at the start of any pass. When time is short, no more are made, calm or not.
const FEWER_CALM_PASSES: u32 = 3;
/// A job whose pointers keep turning up for longer than this has shown all that it will.
const MOST_PASSES: u32 = 60;
/// A block that is being resized is out of the ledger for microseconds.
const RESIZE_PATIENCE: Duration = Duration::from_millis(2);

/// The counters that an engine shares with the tracer.
pub type Counters = Arc<dyn Deref<Target = Process> + Send + Sync>;

pub struct Scan {
    subject: Subject,
    source: Box<dyn Source>,
    counters: Counters,
    knowledge: Knowledge,
    memory: Memory,
    stamp: u64,
    sites: SiteKeys,
    ledger: Ledger,
    /// What the last pass found.
    pointers: Pointers,
    regions: Regions,
    /// For each block, whether any pass has reached it. Empty until that matters.
    was_reached: Vec<bool>,
    /// The addresses of blocks that the program had yet to see when the ledger was read. They are not counted.
    unseen: Vec<u64>,
    /// A thread was running at the start of a pass.
    is_busy: bool,
    /// How long the last pass took.
    pass_time: Duration,
}

impl Drop for Scan {
    fn drop(&mut self) {
        self.counters.scan_stamp.replace_if(self.stamp, 0);
    }
}

impl Scan {
    /// `number` counts the process's scans.
    pub fn begin(
        subject: Subject,
        source: Box<dyn Source>,
        counters: Counters,
        knowledge: Knowledge,
        number: u64,
    ) -> Result<Self, Skipped> {
        if !procfs::is_ours() {
            return Err(Skipped::NotAllowed);
        }
        let (memory, stamp) = (Memory::open(&subject.proc)?, 1 + number % Process::STAMPS);
        counters.scan_stamp.set(stamp);
        let (sites, ledger, pointers, regions, was_reached, unseen, is_busy, pass_time) = Default::default();
        Ok(Self {
            subject,
            source,
            counters,
            knowledge,
            memory,
            stamp,
            sites,
            ledger,
            pointers,
            regions,
            was_reached,
            unseen,
            is_busy,
            pass_time,
        })
    }

    pub fn counters(&self) -> &Process {
        &self.counters
    }

    fn look(&self) -> Threads {
        Threads::look(&self.subject.proc, &*self.source, &self.memory)
    }

    /// Also returns whether no block was out of it.
    fn read_ledger(&mut self, deadline: &Deadline) -> Result<(Ledger, bool), Skipped> {
        let (started, is_whole) = (Instant::now(), || self.counters.resizing.get() == 0);
        while !is_whole() && started.elapsed() < RESIZE_PATIENCE {
            std::thread::yield_now();
        }
        let from = (&*self.source, &self.memory);
        let ledger = Ledger::read(from, self.stamp, &self.subject.arena_sites, &mut self.sites, deadline)?;
        Ok((ledger, is_whole()))
    }

    fn roots(&self, ledger: &Ledger, threads: &mut Threads, deadline: &Deadline) -> Result<Roots, Skipped> {
        threads.sample(&self.subject.proc, deadline);
        let finder =
            Finder { subject: &self.subject, memory: &self.memory, own_code: self.source.own_code(), deadline };
        finder.find(ledger, &threads.all, &self.knowledge)
    }

    /// Reads all memory.
    fn pass(&mut self, threads: &mut Threads, deadline: &Deadline) -> Result<(), Skipped> {
        let started = Instant::now();
        self.is_busy |= threads.are_any_running();
        self.pointers = Pointers::default();
        let Roots { mut regions, spans } = self.roots(&self.ledger, threads, deadline)?;
        self.pointers = sweep(&self.ledger.blocks, &regions, (&self.memory, &spans), deadline)?;
        let in_passing = regions.add(Place::Stale, Precedence::STALE);
        let sampled: Vec<(u32, u64)> = threads.sampled_values().into_iter().map(|value| (in_passing, value)).collect();
        self.pointers.seeds.extend(seeds_of(&sampled, &self.ledger.blocks));
        (self.regions, self.pass_time) = (regions, started.elapsed());
        if self.memory.is_alive() { Ok(()) } else { Err(Skipped::Busy) }
    }

    /// Returns true if it is exact, because no thread has run meanwhile. If not, [`Scan::confirm`] and [`Scan::catch_up`] must follow.
    pub fn first_pass(&mut self, deadline: &Deadline) -> Result<bool, Skipped> {
        let mut threads = self.look();
        self.unseen = threads.unseen_blocks();
        let is_whole;
        (self.ledger, is_whole) = self.read_ledger(deadline)?;
        self.pass(&mut threads, deadline)?;
        Ok(is_whole && threads.have_stood_still(&self.subject.proc, &*self.source, &self.memory))
    }

    /// Notes what the last pass has reached. Returns how many blocks no pass has.
    fn note_reached(&mut self) -> usize {
        let blocks = &self.ledger.blocks;
        let young = (0..blocks.len() as u32).filter(|&block| is_young(blocks[block as usize]));
        let mut is_reached = self.pointers.mark(blocks.len(), young);
        is_reached.iter_mut().zip(&self.was_reached).for_each(|(now, before)| *now |= before);
        self.was_reached = is_reached;
        self.was_reached.iter().filter(|&&is_reached| !is_reached).count()
    }

    /// Looks again for the blocks that the first pass missed. `has_time` is asked before each pass that could be done without,
    /// and is told how long one takes.
    pub fn confirm(&mut self, deadline: &Deadline, has_time: impl Fn(Duration) -> bool) -> Result<(), Skipped> {
        let at_first = self.note_reached();
        let (mut missing, mut calm) = (at_first, 0);
        for made in 0..MOST_PASSES {
            let has_time = has_time(self.pass_time);
            let needed = match (has_time, missing < at_first) {
                (true, has_moved) if has_moved || self.is_busy => CALM_PASSES,
                (true, _) | (false, true) => FEWER_CALM_PASSES,
                (false, false) => 1,
            };
            if missing == 0 || calm >= needed || (!has_time && made >= FEWER_CALM_PASSES) {
                break;
            }
            self.pass(&mut self.look(), deadline)?;
            let before = std::mem::replace(&mut missing, self.note_reached());
            calm = if missing == before { calm + 1 } else { 0 };
        }
        Ok(())
    }

    /// Reads the ledger again, and the memory that has to do with its changes. That is best done while a thread pauses, and
    /// `has_read` is called once that is no longer of use.
    pub fn catch_up(&mut self, deadline: &Deadline, has_read: impl FnOnce()) -> Result<(), Skipped> {
        let mut threads = self.look();
        self.unseen = threads.unseen_blocks();
        let (ledger, _) = self.read_ledger(deadline)?;
        let Roots { mut regions, spans } = self.roots(&ledger, &mut threads, deadline)?;
        let changes = Changes::between(&self.ledger.blocks, &ledger.blocks);
        let pages = changes.pages_to_read(&self.pointers, &regions, &spans);
        let again = sweep(&ledger.blocks, &regions, (&self.memory, &pages), deadline)?;
        has_read();
        let pointers = changes.merge(&self.pointers, &self.regions.all, &regions, again);
        regions.all.append(&mut self.regions.all);
        // An old block that the first reading of the ledger missed has not been looked for often enough.
        let was_reached =
            (0..ledger.blocks.len()).map(|block| changes.before_of(block).is_none_or(|old| self.was_reached[old]));
        (self.was_reached, self.pointers, self.regions, self.ledger) =
            (was_reached.collect(), pointers, regions, ledger);
        self.excuse();
        if self.memory.is_alive() { Ok(()) } else { Err(Skipped::Busy) }
    }

    /// Keeps the blocks that cannot be called lost from being so. Of those, the young ones are not counted at all.
    fn excuse(&mut self) {
        let is_reached = self.pointers.mark(self.ledger.blocks.len(), std::iter::empty());
        let region = self.regions.add(Place::Stale, Precedence::STALE);
        for (index, block) in self.ledger.blocks.iter_mut().enumerate() {
            if self.was_reached[index] && !is_reached[index] {
                self.pointers.seeds.push(Seed { block: index as u32, region, address: 0 });
                if is_young(*block) {
                    *block = with_site(*block, NO_SITE);
                }
            }
        }
    }

    /// `number` gives a site's number in the file by its key.
    pub fn finish(mut self, number: impl Fn(u64) -> Option<u32>) -> Snapshot {
        let (Ledger { mut blocks, .. }, mut pointers) =
            (std::mem::take(&mut self.ledger), std::mem::take(&mut self.pointers));
        pointers.misses = Vec::new();
        for address in &self.unseen {
            if let Ok(index) = blocks.binary_search_by_key(address, |block| block.address()) {
                blocks[index] = with_site(blocks[index], NO_SITE);
            }
        }
        Snapshot {
            _knowledge: self.knowledge.clone(),
            clues: seeds_of(&self.regions.clues, &blocks).collect(),
            graph: Graph { blocks, pointers },
            regions: std::mem::take(&mut self.regions.all),
            site_numbers: self.sites.keys.iter().map(|&key| number(key).unwrap_or(NO_SITE)).collect(),
        }
    }
}
