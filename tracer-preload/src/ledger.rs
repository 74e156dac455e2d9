//! The ledger's tables of blocks, sites and events.

use core::sync::atomic::Ordering;

use tracer_common::events::{Event, Payload};
use tracer_common::ledger::{Block, Store};
use tracer_common::preload::{RING, STAMP_SHIFT, Shared};
use tracer_common::site::Site;
use tracer_common::tally::{Amount, Context, Loss, Process, Tally};

use crate::local::local;
use crate::newest_stack::NewestStack;
use crate::room::{Room, Table};
use crate::state::STATE;
use crate::{sampling, sys};

pub struct Ledger(pub &'static Shared);

impl Ledger {
    #[inline(always)]
    pub fn shared(&self) -> &Shared {
        self.0
    }

    /// The mean bytes between samples, or zero if every block is counted.
    #[inline(always)]
    pub fn rate(&self) -> u64 {
        self.shared().sample.get()
    }

    /// The counters of a site that has outgrown its own room for them.
    #[inline(always)]
    pub fn wide_tally(&self, site: &Site) -> Option<&Tally> {
        Some(&STATE.tallies.get(site.wide()?)?.0)
    }

    /// Locks a site's packed counters, and returns this thread's copy of them. If they have become wide, it returns those.
    #[inline(never)]
    fn unpack(&self, site: &Site) -> &Tally {
        while !site.try_lock() {
            match self.wide_tally(site) {
                Some(tally) => return tally,
                None => sys::nap(),
            }
        }
        site.unpack(&local().tally);
        &local().tally
    }

    /// Stores this thread's copy, and unlocks the site.
    #[inline(never)]
    fn pack(&self, site: &Site) {
        site.unlock(if site.pack(&local().tally) { None } else { self.widen() });
    }

    /// Moves this thread's copy to a new wide tally, and returns the index of that.
    #[cold]
    #[inline(never)]
    fn widen(&self) -> Option<usize> {
        STATE.tally_count.with(|count| {
            let Some(wide) = STATE.tallies.reach(*count, self, &self.shared().tally_chunks) else {
                self.process().lose(Loss::Sites);
                return None;
            };
            wide.0.words().iter().zip(local().tally.words()).for_each(|(to, from)| to.set(from.get()));
            Some(core::mem::replace(count, *count + 1))
        })
    }

    /// Lets the tracer give its own memory back, if the heap and `mapped` bytes more could use up what is free.
    #[inline(always)]
    pub fn wait_for_memory(&self, mapped: u64) {
        /// It stands apart, so that its frame is not a part of every allocation's.
        #[cold]
        #[inline(never)]
        fn wait(shared: &Shared, mapped: u64) {
            STATE.ask(shared, &shared.wants_memory, mapped | 1);
        }
        if self.process().heap.get().saturating_add(mapped) > self.process().heap_ceiling.get() {
            wait(self.shared(), mapped);
        }
    }

    /// Runs `work` on a stack of the library's, which a scan would not find the thread on.
    #[inline(always)]
    pub fn on_own_stack(&self, work: &mut dyn FnMut()) {
        self.process().resizing.add(1);
        STATE.stacks.run(self.shared().signal_changes.get(), work);
        self.process().resizing.add(u64::MAX);
    }

    /// The key of the site whose stack has this hash.
    #[inline(always)]
    pub fn find_site(&self, hash: u64) -> Option<u64> {
        let mut key = STATE.buckets.newest(hash);
        loop {
            let site = self.site(key)?;
            if site.hash.get() == hash {
                return Some(key);
            }
            key = site.next.load(Ordering::Acquire).into();
        }
    }

    /// Makes a site, which `announce` describes to the supervisor. Returns its key, or zero if it cannot be kept.
    #[inline(always)]
    pub fn add_site(&self, hash: u64, announce: impl FnOnce(u64, &mut NewestStack) -> bool) -> u64 {
        STATE.new_site.with(|newest| {
            if let Some(key) = self.find_site(hash) {
                return key;
            }
            let key = self.shared().sites.get() + 1;
            let reach = || STATE.sites.reach(key as usize - 1, self, &self.shared().site_chunks);
            let Some(site) = (key <= self.shared().site_capacity.get()).then(reach).flatten() else {
                self.process().lose(Loss::Sites);
                return 0;
            };
            if !announce(key, newest) {
                newest.forget();
                return 0;
            }
            site.hash.set(hash);
            self.shared().sites.set(key);
            STATE.buckets.link(key, site);
            if STATE.buckets.are_outnumbered_by(key) {
                self.add_buckets(key);
            }
            key
        })
    }

    #[cold]
    #[inline(never)]
    fn add_buckets(&self, sites: u64) {
        STATE.buckets.grow(self, (1..=sites).filter_map(|key| Some((key, self.site(key)?))));
    }
}

impl Room for Ledger {
    #[inline(always)]
    fn map(&self, bytes: u64) -> Option<Table> {
        STATE.frontier.with(|frontier| frontier.take(bytes, self.shared().file_bytes.get()))
    }

    #[inline(always)]
    fn count_resident(&self, bytes: u64) {
        self.process().own_tables.add(bytes);
    }

    #[inline(always)]
    fn resident(&self) -> u64 {
        self.process().own_tables.get()
    }
}

/// A block as it was before it was stamped.
#[inline(always)]
fn unstamped(block: Block) -> Block {
    Block { site: block.site % (1 << STAMP_SHIFT), ..block }
}

impl Context for Ledger {
    #[inline(always)]
    fn process(&self) -> &Process {
        &self.shared().process
    }

    #[inline(always)]
    fn send(&self, payload: impl Payload) -> bool {
        let event = &local().event;
        event.set(Event::new(0, payload));
        // SAFETY: the cell is this thread's, and sending does not write it.
        self.send_event(unsafe { &*event.as_ptr() })
    }

    #[inline(never)]
    fn send_event(&self, event: &Event) -> bool {
        let shared = self.shared();
        STATE.ring.with(|()| {
            let head = shared.head.get();
            if head - shared.tail.get() >= RING as u64 && !STATE.ask(shared, &shared.wants_room, 1) {
                return false;
            }
            if head < RING as u64 {
                self.process().shared_tables.add(size_of::<Event>() as u64);
            }
            shared.ring[head as usize % RING].set(*event);
            shared.head.set(head + 1);
            true
        })
    }
}

impl Store for Ledger {
    type Site = Site;

    #[inline(always)]
    fn take(&self, address: u64) -> Block {
        let block = STATE.blocks.take(address);
        if block.site != 0 {
            STATE.filter.change(address, -1);
        }
        unstamped(block)
    }

    #[inline(always)]
    fn put(&self, address: u64, block: Block, _: Option<&Site>) -> Option<Block> {
        let stamped = Block { site: block.site | self.process().scan_stamp.get() << STAMP_SHIFT, ..block };
        let displaced = STATE.blocks.put(address, stamped, self)?;
        if displaced.site == 0 {
            STATE.filter.change(address, 1);
        }
        Some(unstamped(displaced))
    }

    #[inline(always)]
    fn site(&self, key: u64) -> Option<&Site> {
        STATE.sites.get((key as usize).wrapping_sub(1))
    }

    #[inline(always)]
    fn count(&self, site: &Site, change: impl FnOnce(&Tally)) {
        let tally = self.wide_tally(site).unwrap_or_else(|| self.unpack(site));
        change(tally);
        if core::ptr::eq(tally, &local().tally) {
            self.pack(site);
        }
    }

    #[inline(always)]
    fn weigh(&self, address: u64, size: u64) -> Amount {
        match self.rate() {
            0 => Amount { bytes: size, blocks: 1 },
            rate => sampling::weigh(rate, address, size),
        }
    }
}
