//! The ledger's tables: blocks in private memory, sites and events where the supervisor can read them.

use tracer_common::arch::PAGE;
use tracer_common::events::{Event, Payload};
use tracer_common::ledger::{Block, Store};
use tracer_common::preload::{RING, Shared, Site};
use tracer_common::tally::{Amount, Context, Loss, Process, Tally};

use crate::local::local;
use crate::newest_stack::NewestStack;
use crate::room::Room;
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

    /// `None` for the key zero, and for one that was never given out.
    #[inline(always)]
    fn site(&self, key: u64) -> Option<&Site> {
        STATE.chunks.site((key as usize).wrapping_sub(1))
    }

    /// Runs `work` on a stack of the library's. No scan is made meanwhile.
    #[inline(always)]
    pub fn on_own_stack(&self, work: &mut dyn FnMut()) {
        self.process().resizing.add(1);
        STATE.stacks.run(work);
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
            key = site.next.get();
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
            let Some(site) = STATE.chunks.reach(self.shared(), key as usize - 1) else {
                self.process().lose(Loss::Sites);
                return 0;
            };
            if !announce(key, newest) {
                newest.forget();
                return 0;
            }
            site.hash.set(hash);
            self.shared().sites.set(key);
            self.process().site_tables.add(size_of::<Site>() as u64);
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
    fn map(&self, bytes: u64) -> Option<u64> {
        let [start, end] = self.shared().other_tables.get(self.shared().other_table_count.add(1) as usize - 1)?;
        start.set(sys::map_table(bytes)?);
        end.set(start.get() + bytes.next_multiple_of(PAGE));
        Some(start.get())
    }

    #[inline(always)]
    fn count_resident(&self, bytes: u64) {
        self.process().private_tables.add(bytes);
    }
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
            if head - shared.tail.get() >= RING as u64 && !STATE.ask(shared, &shared.wants_room) {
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
    #[inline(always)]
    fn take(&self, address: u64) -> Block {
        let block = STATE.blocks.take(address);
        if block.site != 0 {
            STATE.filter.change(address, -1);
        }
        block
    }

    #[inline(always)]
    fn put(&self, address: u64, block: Block, _: Option<&Tally>) -> Option<Block> {
        let displaced = STATE.blocks.put(address, block, &self.process().private_tables)?;
        if displaced.site == 0 {
            STATE.filter.change(address, 1);
        }
        Some(displaced)
    }

    #[inline(always)]
    fn tally(&self, site: u64) -> Option<&Tally> {
        Some(&self.site(site)?.tally)
    }

    #[inline(always)]
    fn weigh(&self, address: u64, size: u64) -> Amount {
        match self.rate() {
            0 => Amount { bytes: size, blocks: 1 },
            rate => sampling::weigh(rate, address, size),
        }
    }
}
