//! Remembers the place of each return address, in front of the search through the unwind tables.

use super::Place;
use crate::arch::Rule;
use crate::hash::MIX;
use crate::word::Word;

/// A direct-mapped cache of `N` entries, a power of two, that needs no lock.
#[repr(transparent)]
pub struct Cache<const N: usize>([Slot; N]);

#[repr(C)]
struct Slot {
    /// `key ^ frame ^ rule`, so that a slot which two threads have torn matches no key.
    check: Word,
    frame: Word,
    rule: Word,
}

impl<const N: usize> Cache<N> {
    /// The place for `key`, an address mixed with its process's salt. `search` fills it in if it is not here.
    #[inline(always)]
    pub fn place(&self, key: u64, search: impl FnOnce(&mut Place)) -> Place {
        let Slot { check, frame, rule } = &self.0[(key.wrapping_mul(MIX) >> (64 - N.ilog2())) as usize];
        let cached = Place { frame: frame.get(), rule: Rule(rule.get() as u32) };
        if check.get() ^ cached.frame ^ u64::from(cached.rule.0) == key {
            return cached;
        }
        let mut place = Place::NOWHERE;
        search(&mut place);
        // An address in no object may be in one that the tracer is about to add.
        if place.frame != 0 {
            check.set(key ^ place.frame ^ u64::from(place.rule.0));
            frame.set(place.frame);
            rule.set(place.rule.0.into());
        }
        place
    }
}
