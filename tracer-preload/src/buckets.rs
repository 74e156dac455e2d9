//! For each hash of a stack, the key of the newest site that has it. That site leads to the others.
//!
//! Readers take no lock. One that misses a site while the buckets grow finds it once it has the lock for adding one.

use core::sync::atomic::{AtomicU32, AtomicU64, Ordering};

use tracer_common::arch::PAGE;
use tracer_common::site::{MOST_SITES, Site};

use crate::room::{self, Room, Table};

/// There are two to this power at first, and four times as many whenever the sites outnumber them.
const FIRST_BITS: u32 = 14;

/// A bucket has the key in its low bits. In each of the others it says whether a site has that [`mark`], which spares most
/// searches for a new site the look at any old one.
const KEY_BITS: u32 = MOST_SITES.ilog2() + 1;
const KEY_MASK: u32 = (1 << KEY_BITS) - 1;

#[inline(always)]
fn mark(hash: u64) -> u32 {
    1 << (KEY_BITS + (hash >> 16) as u16 as u32 % (u32::BITS - KEY_BITS))
}

pub struct Buckets {
    /// The address of the buckets that have taken the place of the first, plus the logarithm of their number. Or zero.
    grown: AtomicU64,
    first: [AtomicU32; 1 << FIRST_BITS],
}

#[inline(always)]
fn of(buckets: &[AtomicU32], hash: u64) -> &AtomicU32 {
    &buckets[(hash >> 32) as usize & (buckets.len() - 1)]
}

#[inline(always)]
fn link(buckets: &[AtomicU32], key: u64, site: &Site) {
    let bucket = of(buckets, site.hash.get());
    let before = bucket.load(Ordering::Relaxed);
    site.next.store(before & KEY_MASK, Ordering::Release);
    bucket.store(before & !KEY_MASK | mark(site.hash.get()) | key as u32, Ordering::Release);
}

impl Buckets {
    #[inline(always)]
    fn all(&self) -> &[AtomicU32] {
        match self.grown.load(Ordering::Acquire) {
            0 => &self.first,
            // SAFETY: `grow` has mapped so many there, for the life of the process.
            grown => unsafe { core::slice::from_raw_parts((grown - grown % PAGE) as *const _, 1 << (grown % PAGE)) },
        }
    }

    /// Zero if there is none.
    #[inline(always)]
    pub fn newest(&self, hash: u64) -> u64 {
        let bucket = of(self.all(), hash).load(Ordering::Acquire);
        if bucket & mark(hash) == 0 { 0 } else { (bucket & KEY_MASK).into() }
    }

    /// One thread at a time may call this, or [`Buckets::grow`].
    #[inline(always)]
    pub fn link(&self, key: u64, site: &Site) {
        link(self.all(), key, site);
    }

    /// It is true only once, so buckets that could not grow stay as they are.
    #[inline(always)]
    pub fn are_outnumbered_by(&self, sites: u64) -> bool {
        sites == self.all().len() as u64 + 1
    }

    /// `sites` are all, in the order of their keys. So each still leads to a lower key, and every search ends.
    #[inline(always)]
    pub fn grow<'a>(&self, room: &impl Room, sites: impl Iterator<Item = (u64, &'a Site)>) {
        let count = self.all().len() * 4;
        let bytes = (count * size_of::<AtomicU32>()) as u64;
        let Some(Table { address: memory, .. }) = room.map(bytes) else { return };
        room.count_resident(bytes);
        // SAFETY: the mapping is of this size, and all zeroes.
        let buckets = unsafe { core::slice::from_raw_parts(memory as *const AtomicU32, count) };
        sites.for_each(|(key, site)| link(buckets, key, site));
        let old = self.grown.swap(memory + u64::from(count.ilog2()), Ordering::Release);
        if old != 0 {
            // SAFETY: to a reader that still has them, empty buckets mean only that it has missed its site.
            unsafe { room::wipe(old - old % PAGE, bytes / 4) };
            room.count_resident((bytes / 4).wrapping_neg());
        }
    }
}
