//! Knows a stack again without walking it.
//!
//! A walk is slow because each frame's place follows from the one before. But what it comes to depends only on the few
//! words that it reads. A *shortcut* lists where those lie, and has their hash. They can be read all at once, and if they
//! hash alike, the stack is the same.

use core::sync::atomic::Ordering::{Acquire, Relaxed};
use core::sync::atomic::{AtomicU32, AtomicU64};

use tracer_common::hash::{MIX, mix};
use tracer_common::stack::MAX_DEPTH;

use super::readable::OwnStack;

/// So many words are hashed at a time.
const GROUP: usize = 4;
/// Enough for the deepest stack, if half of its frames need their frame pointers.
const MOST_GROUPS: usize = MAX_DEPTH * 3 / 2 / GROUP;

/// The first digits of π, as numbers that have nothing to do with each other. A recursion has the same words over and over,
/// whose products would else cancel out.
const KEYS: [u64; 3] = [0x243f_6a88_85a3_08d3, 0x1319_8a2e_0370_7344, 0xa409_3822_299f_31d0];

/// The call whose stack is asked for.
#[derive(Clone, Copy)]
pub struct Call {
    /// From its return address outwards.
    pub stack: OwnStack,
    pub frame_pointer: u64,
    /// A hash of all else that the answer depends on.
    pub seed: u64,
}

/// What a walk depends on.
pub enum Input {
    /// The word at this address.
    Word(u64),
    /// The call's frame pointer.
    Register,
}

/// It takes only as much of its room as it has groups for, and the next starts there. All zeroes matches no stack.
#[repr(C)]
pub struct Shortcut {
    hash: AtomicU64,
    answer: AtomicU64,
    /// A hash of the offsets.
    layout: AtomicU32,
    /// All ones if the walk uses the call's frame pointer, else zero.
    register_mask: AtomicU32,
    largest_offset: AtomicU32,
    groups: AtomicU32,
    /// In words, from the return address.
    offsets: [[AtomicU32; GROUP]; MOST_GROUPS],
}

/// Multiplies, and lets the high half of the product stir the low one.
#[inline(always)]
fn fold(a: u64, b: u64) -> u64 {
    let product = u128::from(a) * u128::from(b);
    product as u64 ^ (product >> 64) as u64
}

impl Shortcut {
    /// Its size is a multiple of this.
    pub const UNIT: usize = size_of::<[u32; GROUP]>();

    /// Of its offsets, and of the words that the call's stack has there. `None` if the stack is too short.
    #[inline(always)]
    pub fn hash(&self, call: &Call) -> Option<u64> {
        // This is read before `groups`, which lies beside it, in case the supervisor is making both zero.
        if !call.stack.has(self.largest_offset.load(Acquire)) {
            return None;
        }
        let register = call.frame_pointer & self.register_mask.load(Relaxed) as i32 as u64;
        let seed = KEYS[2] ^ call.seed ^ register.rotate_left(32) ^ u64::from(self.layout.load(Relaxed));
        Some(self.offsets.get(..self.groups.load(Relaxed) as usize)?.iter().fold(seed, |hash, group| {
            // SAFETY: no offset is above the largest, and a shortcut does not change once others can find it.
            let word = |index: usize| unsafe { call.stack.word(group[index].load(Relaxed)) };
            fold(word(0) ^ KEYS[0], word(1) ^ hash) ^ fold(word(2) ^ KEYS[1], word(3) ^ hash)
        }))
    }

    #[inline(always)]
    pub fn answer_for(&self, hash: u64) -> Option<u64> {
        let answer = self.answer.load(Relaxed);
        (self.hash.load(Relaxed) == hash && answer != 0).then_some(answer)
    }

    /// Fills it in, and returns its hash. `walk` tells of its inputs, and returns whether it got to the stack's end.
    ///
    /// # Safety
    /// No other thread may be able to find it yet, nor any later if this fails.
    #[inline(always)]
    pub unsafe fn make(&self, call: &Call, answer: u64, walk: impl Fn(&mut dyn FnMut(Input)) -> bool) -> Option<u64> {
        let offsets = self.offsets.as_flattened();
        let (mut count, mut fits) = (0, true);
        self.register_mask.store(0, Relaxed);
        let mut note = |input: Input| match input {
            Input::Register => self.register_mask.store(u32::MAX, Relaxed),
            Input::Word(address) => {
                let place = offsets.get(count).zip(call.stack.offset_of(address));
                fits &= place.map(|(place, offset)| place.store(offset, Relaxed)).is_some();
                count += 1;
            }
        };
        if !(walk(&mut note) && fits) {
            return None;
        }
        let (used, unused) = offsets.get(..count.next_multiple_of(GROUP))?.split_at_checked(count)?;
        unused.iter().for_each(|offset| offset.store(0, Relaxed));
        let used = used.iter().map(|offset| offset.load(Relaxed));
        self.largest_offset.store(used.clone().max()?, Relaxed);
        self.layout.store(used.map(u64::from).fold(MIX, mix) as u32, Relaxed);
        self.groups.store(count.div_ceil(GROUP) as u32, Relaxed);
        self.answer.store(answer, Relaxed);
        self.hash(call).inspect(|&hash| self.hash.store(hash, Relaxed))
    }

    /// How many of [`Shortcut::UNIT`] it takes.
    #[inline(always)]
    pub fn units(&self) -> usize {
        core::mem::offset_of!(Self, offsets) / Self::UNIT + self.groups.load(Relaxed) as usize
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    #[test]
    fn all_orders_of_two_return_addresses_hash_apart() {
        const DEPTH: usize = 18;
        // SAFETY: all zeroes is an empty shortcut.
        let shortcut: Shortcut = unsafe { core::mem::zeroed() };
        let mut stack = [0; DEPTH];
        let call = |stack: &[u64]| Call { stack: OwnStack::of(stack), frame_pointer: 0, seed: 0 };
        let walk = |note: &mut dyn FnMut(Input)| {
            stack.iter().for_each(|word| note(Input::Word(core::ptr::from_ref(word) as u64)));
            true
        };
        // SAFETY: no other thread knows of it.
        unsafe { shortcut.make(&call(&stack), 1, walk) };
        for (one, other) in
            [(0x40_1000, 0x40_1005), (0x7f12_3456_7000, 0x7f12_3456_7010), (0x5555_5555_4321, 0x7f00_0000_0000)]
        {
            let hashes = (0..1u64 << DEPTH).map(|path| {
                (0..).zip(&mut stack).for_each(|(bit, word)| *word = if path >> bit & 1 == 0 { one } else { other });
                shortcut.hash(&call(&stack)).unwrap()
            });
            // Half of the bits, too, should collide no more often than by chance, which is 8 times.
            let (whole, halves): (HashSet<u64>, HashSet<u32>) = hashes.map(|hash| (hash, hash as u32)).unzip();
            assert!(whole.len() == 1 << DEPTH && whole.len() - halves.len() < 25, "{} {}", whole.len(), halves.len());
        }
    }
}
