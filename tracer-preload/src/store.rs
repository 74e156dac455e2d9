//! The ledger's tables: blocks in private memory, sites and events where the supervisor can read them.

use core::sync::atomic::{AtomicU32, Ordering};

use tracer_common::event::Event;
use tracer_common::ledger::{Block, Store};
use tracer_common::preload::{DRAIN, RING, Shared, Site};
use tracer_common::tally::{Amount, Context, Loss, Process, Tally};

use crate::sampling;
use crate::session::{self, STATE};

const BUCKET_BITS: u32 = 16;

/// For each hash, the key of the newest site that has it. Readers take no lock.
pub struct Buckets([AtomicU32; 1 << BUCKET_BITS]);

/// The mapping that the supervisor gave this process.
#[derive(Clone, Copy)]
pub struct Ledger(pub *mut Shared);

impl Ledger {
    #[inline(always)]
    pub fn shared(&self) -> &Shared {
        // SAFETY: a `Ledger` is made only from the mapping, which lasts as long as the process.
        unsafe { &*self.0 }
    }

    #[inline(always)]
    pub fn rate(&self) -> u64 {
        self.shared().sample.get()
    }

    #[inline(always)]
    fn site(&self, key: u64) -> &Site {
        // SAFETY: keys are made by `add_site`, from 1 up to the capacity of the array that follows `Shared`.
        unsafe { &*self.0.add(1).cast::<Site>().add(key as usize - 1) }
    }

    #[inline(always)]
    fn bucket(hash: u64) -> &'static AtomicU32 {
        &STATE.buckets.0[(hash >> (64 - BUCKET_BITS)) as usize]
    }

    /// The key of the site whose stack has this hash, or zero.
    #[inline(always)]
    pub fn find_site(&self, hash: u64) -> u64 {
        let mut key = u64::from(Self::bucket(hash).load(Ordering::Acquire));
        while key != 0 && self.site(key).hash.get() != hash {
            key = self.site(key).next.get();
        }
        key
    }

    /// Makes a site, which `announce` describes to the supervisor. Returns its key, or zero if it cannot be kept.
    #[cold]
    pub fn add_site(&self, hash: u64, announce: impl FnOnce(u64) -> bool) -> u64 {
        STATE.new_site.with(|()| {
            let (found, key) = (self.find_site(hash), self.shared().sites.get() + 1);
            if found != 0 {
                return found;
            }
            if key > self.shared().site_capacity.get() {
                self.process().lose(Loss::Sites);
                return 0;
            }
            if !announce(key) {
                return 0;
            }
            self.site(key).hash.set(hash);
            self.site(key).next.set(Self::bucket(hash).load(Ordering::Relaxed).into());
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
    fn send(&self, event: &Event) -> bool {
        STATE.ring.with(|()| {
            let head = self.shared().head.get();
            let is_full = || head - self.shared().tail.get() >= RING as u64;
            if is_full() && (session::ask(DRAIN).is_none() || is_full()) {
                self.process().lose(Loss::Ring);
                return false;
            }
            // SAFETY: the lock admits one writer, and the supervisor reads an entry only once `head` has passed it.
            unsafe { (&raw mut (*self.0).ring[head as usize % RING]).write(*event) };
            self.shared().head.set(head + 1);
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
        Some(&self.site(site).tally)
    }

    #[inline(always)]
    fn weigh(&self, address: u64, size: u64) -> Amount {
        match self.rate() {
            0 => Amount { bytes: size, blocks: 1 },
            rate => sampling::weigh(rate, address, size),
        }
    }
}
