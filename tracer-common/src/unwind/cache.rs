//! Remembers the place of each return address, in front of the search through the unwind tables.

use super::Place;
use crate::arch::Rule;
use crate::hash::MIX;
use crate::word::Word;

/// A cache that needs no lock. An address may be in any of the `WAYS` slots of one of `SETS` sets, a power of two.
#[repr(transparent)]
pub struct Cache<const SETS: usize, const WAYS: usize>([[Slot; WAYS]; SETS]);

#[repr(C)]
struct Slot {
    /// `key ^ frame ^ rule`, so that a slot which two threads have torn matches no key.
    check: Word,
    frame: Word,
    rule: Word,
}

impl Slot {
    #[inline(always)]
    fn copy(&self, other: &Self) {
        self.check.set(other.check.get());
        self.frame.set(other.frame.get());
        self.rule.set(other.rule.get());
    }
}

impl<const SETS: usize, const WAYS: usize> Cache<SETS, WAYS> {
    /// The place for `key`, an address mixed with its process's salt. `search` fills it in if it is not here.
    #[inline(always)]
    pub fn place(&self, key: u64, search: impl FnOnce(&mut Place)) -> Place {
        let set = &self.0[(key.wrapping_mul(MIX) >> (64 - SETS.ilog2())) as usize];
        for Slot { check, frame, rule } in set {
            let cached = Place { frame: frame.get(), rule: Rule(rule.get() as u32) };
            if check.get() ^ cached.frame ^ u64::from(cached.rule.0) == key {
                return cached;
            }
        }
        let mut place = Place::NOWHERE;
        search(&mut place);
        // An address in no object may be in one that the tracer is about to add.
        if place.frame != 0 {
            (1..WAYS).rev().for_each(|way| set[way].copy(&set[way - 1]));
            set[0].check.set(key ^ place.frame ^ u64::from(place.rule.0));
            set[0].frame.set(place.frame);
            set[0].rule.set(place.rule.0.into());
        }
        place
    }
}
