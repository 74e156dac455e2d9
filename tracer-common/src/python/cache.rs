//! Remembers the code objects that have been read.

use crate::hash::MIX;
use crate::word::Word;

/// Few stacks have more frames than a 16th of this, so two of one stack seldom want the same slot.
const RECENT: usize = 1 << 12;
/// Importing a large package runs a few thousand functions that allocate. One that is pushed out is only sent again.
const SENT: usize = 1 << 15;

/// Direct-mapped tables that need no lock. All zeroes is empty.
#[repr(C)]
pub struct CodeCache {
    recent: [Slot; RECENT],
    sent: [Word; SENT],
}

#[repr(C)]
struct Slot {
    /// `key ^ hash`, so that a slot which two threads have torn matches no key.
    check: Word,
    hash: Word,
}

#[inline(always)]
fn place<T, const N: usize>(table: &[T; N], key: u64) -> &T {
    &table[(key.wrapping_mul(MIX) >> (64 - N.ilog2())) as usize]
}

impl CodeCache {
    /// The hash of the code object that `key` stands for, or zero.
    #[inline(always)]
    pub(super) fn hash_of(&self, key: u64) -> u64 {
        let slot = place(&self.recent, key);
        let hash = slot.hash.get();
        if slot.check.get() ^ hash == key { hash } else { 0 }
    }

    #[inline(always)]
    pub(super) fn remember(&self, key: u64, hash: u64) {
        let slot = place(&self.recent, key);
        slot.check.set(key ^ hash);
        slot.hash.set(hash);
    }

    /// `salted` is a code object's hash, mixed with its process's salt.
    #[inline(always)]
    pub(super) fn is_sent(&self, salted: u64) -> bool {
        place(&self.sent, salted).get() == salted
    }

    #[inline(always)]
    pub(super) fn mark_sent(&self, salted: u64) {
        place(&self.sent, salted).set(salted);
    }
}
