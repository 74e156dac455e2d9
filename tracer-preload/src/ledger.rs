//! The ledger's tables: blocks in private memory, sites and events where the supervisor can read them.

use core::sync::atomic::{AtomicU32, Ordering};

use tracer_common::events::Event;
use tracer_common::ledger::{Block, Store};
use tracer_common::preload::{RING, Request, Shared, Site, View};
use tracer_common::tally::{Amount, Context, Loss, Process, Tally};

use crate::sampling;
use crate::state::{BUCKET_BITS, STATE};

pub struct Ledger(pub View<'static>);

impl Ledger {
    #[inline(always)]
    pub fn shared(&self) -> &Shared {
        self.0.shared
    }

    /// The mean bytes between samples, or zero if every block is counted.
    #[inline(always)]
    pub fn rate(&self) -> u64 {
        self.shared().sample.get()
    }

    /// `None` for the key zero, and for one beyond the room for sites.
    #[inline(always)]
    fn site(&self, key: u64) -> Option<&Site> {
        self.0.sites.get((key as usize).wrapping_sub(1))
    }

    #[inline(always)]
    fn bucket(hash: u64) -> &'static AtomicU32 {
        &STATE.buckets[(hash >> (64 - BUCKET_BITS)) as usize]
    }

    /// The key of the site whose stack has this hash.
    #[inline(always)]
    pub fn find_site(&self, hash: u64) -> Option<u64> {
        let mut key = u64::from(Self::bucket(hash).load(Ordering::Acquire));
        loop {
            let site = self.site(key)?;
            if site.hash.get() == hash {
                return Some(key);
            }
            key = site.next.get();
        }
    }

    /// Makes a site, which `announce` describes to the supervisor. Returns its key, or zero if it cannot be kept.
    #[cold]
    pub fn add_site(&self, hash: u64, announce: impl FnOnce(u64) -> bool) -> u64 {
        STATE.new_site.with(|()| {
            if let Some(key) = self.find_site(hash) {
                return key;
            }
            let key = self.shared().sites.get() + 1;
            let Some(site) = self.site(key) else {
                self.process().lose(Loss::Sites);
                return 0;
            };
            if !announce(key) {
                return 0;
            }
            site.hash.set(hash);
            site.next.set(Self::bucket(hash).load(Ordering::Relaxed).into());
            self.shared().sites.set(key);
            Self::bucket(hash).store(key as u32, Ordering::Release);
            key
        })
    }
}

impl Context for Ledger {
    #[inline(always)]
    fn process(&self) -> &Process {
        &self.shared().process
    }

    #[inline(never)]
    fn send_event(&self, event: &Event) -> bool {
        let shared = self.shared();
        STATE.ring.with(|()| {
            let head = shared.head.get();
            let is_full = || head - shared.tail.get() >= RING as u64;
            if is_full() && (STATE.ask(Request::Drain).is_none() || is_full()) {
                self.process().lose(Loss::Ring);
                return false;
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
    fn put(&self, address: u64, block: Block) -> Option<Block> {
        let displaced = STATE.blocks.put(address, block)?;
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
