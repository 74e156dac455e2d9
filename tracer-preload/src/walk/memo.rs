//! Walks as little of a stack as possible.
//!
//! A thread's outer frames seldom change between two allocations. The last walk is kept, and once the new one
//! reaches a frame of it, the rest is only compared with the stack.

use tracer_common::arch::{Cursor, RETURN_SLOT};
use tracer_common::hash::mix;
use tracer_common::stack::{End, MAX_DEPTH};
use tracer_common::unwind::Place;

use super::OURS;

#[derive(Clone, Copy)]
struct KeptFrame {
    sp: u64,
    address: u64,
    frame: u64,
    /// Of this frame and all outside it.
    hash: u64,
}

#[derive(Clone, Copy)]
struct FreshFrame {
    sp: u64,
    address: u64,
    frame: u64,
    has_fixed_size: bool,
}

pub struct Memo {
    salt: u64,
    /// How many of the outermost frames have fixed sizes, and so stand or fall with their return addresses.
    reusable: usize,
    /// The last walk, outermost first.
    frames: [KeptFrame; MAX_DEPTH],
    /// The frames of this walk that differ, innermost first.
    fresh: [FreshFrame; MAX_DEPTH],
}

/// A stack that has been walked.
pub struct Walked<'a> {
    /// Outermost first. Never empty.
    frames: &'a [KeptFrame],
    pub end: End,
}

impl Walked<'_> {
    #[inline(always)]
    pub fn hash(&self) -> u64 {
        self.frames[self.frames.len() - 1].hash
    }

    /// Of the instruction that made the call.
    pub fn innermost_address(&self) -> u64 {
        self.frames[self.frames.len() - 1].address
    }

    /// Innermost first.
    pub fn frames(&self) -> impl DoubleEndedIterator<Item = u64> {
        self.frames.iter().rev().map(|kept| kept.frame).filter(|&frame| frame != OURS)
    }
}

impl Memo {
    /// `salt` changes whenever `place_of` may give other answers. `read` gives the word at an address, or zero. Frames
    /// that are `hidden` are left out of the hash. If `place_of` has no answer, neither has this.
    #[inline(always)]
    pub fn walk(
        &mut self,
        mut cursor: Cursor,
        salt: u64,
        place_of: impl Fn(u64) -> Option<Place>,
        read: impl Fn(u64) -> u64,
        hidden: impl Fn(u64) -> bool,
    ) -> Option<Walked<'_>> {
        let mut kept = if self.salt == salt { self.reusable.min(MAX_DEPTH) } else { 0 };
        let mut fresh = 0;
        let end = loop {
            while kept > 0 && self.frames[kept - 1].sp < cursor.sp {
                kept -= 1;
            }
            if kept > 0 && (self.frames[kept - 1].sp, self.frames[kept - 1].address) == (cursor.sp, cursor.address) {
                // Each word is read only after all inside it have matched, so the full walk would read it too.
                let changed = |frame: &KeptFrame| read(frame.sp - RETURN_SLOT).wrapping_sub(1) != frame.address;
                match self.frames[..kept - 1].iter().rposition(changed) {
                    None if kept + fresh <= MAX_DEPTH => break End::Complete,
                    differs => kept = differs.unwrap_or(0),
                }
            }
            if fresh == MAX_DEPTH {
                kept = 0;
                break End::TooDeep;
            }
            let Cursor { sp, address, .. } = cursor;
            let Place { frame, rule } = place_of(address)?;
            self.fresh[fresh] = FreshFrame { sp, address, frame, has_fixed_size: rule.has_fixed_size() };
            fresh += 1;
            if let Err(end) = cursor.step(rule, &read) {
                kept = 0;
                break end;
            }
        };
        let mut hash = if kept == 0 { 0 } else { self.frames[kept - 1].hash };
        let mut is_reusable = end == End::Complete;
        (self.salt, self.reusable) = (salt, kept);
        for (slot, new) in self.frames[kept..].iter_mut().zip(self.fresh[..fresh].iter().rev()) {
            hash = if new.frame == OURS || hidden(new.frame) { hash } else { mix(hash, new.frame) };
            is_reusable &= new.has_fixed_size;
            self.reusable += usize::from(is_reusable);
            *slot = KeptFrame { sp: new.sp, address: new.address, frame: new.frame, hash };
        }
        Some(Walked { frames: &self.frames[..kept + fresh], end })
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use tracer_common::arch::{Base, Rule};

    use super::*;

    const TOP: u64 = 0x10_0000;

    fn empty() -> Box<Memo> {
        // SAFETY: all zeroes is a memo that holds no walk, as it is in the library's own state.
        unsafe { Box::new_zeroed().assume_init() }
    }

    /// Walks a stack of frames of one word each, at `addresses`, outermost first. The frame at address 1 has no caller.
    /// Returns its frames, its hash, its end, and how many addresses were looked up.
    fn walk(memo: &mut Memo, salt: u64, addresses: &[u64]) -> (Vec<u64>, u64, End, u32) {
        let look_ups = Cell::new(0);
        let place_of = |address| {
            look_ups.set(look_ups.get() + 1);
            Some(Place { frame: address, rule: if address == 1 { Rule::OUTERMOST } else { Rule::new(Base::Sp, 8, 0) } })
        };
        let read = |at: u64| addresses[((TOP - at) / 8 - 1) as usize] + 1;
        let depth = addresses.len() - 1;
        let cursor = Cursor { address: addresses[depth], sp: TOP - 8 * depth as u64, bp: 0, bp_at: 0 };
        let walked = memo.walk(cursor, salt, place_of, read, |_| false).unwrap();
        (walked.frames().collect(), walked.hash(), walked.end, look_ups.get())
    }

    #[test]
    fn only_the_frames_that_differ_are_walked_until_the_salt_changes() {
        let mut memo = empty();
        assert_eq!(walk(&mut memo, 0, &[1, 2, 3, 4]).3, 4);
        assert_eq!(walk(&mut memo, 0, &[1, 2, 3, 5, 6]).3, 2);
        assert_eq!(walk(&mut memo, 9, &[1, 2, 3, 5, 6]).3, 5);
    }

    #[test]
    fn a_walk_never_depends_on_the_one_before() {
        let (mut memo, mut rng) = (empty(), fastrand::Rng::with_seed(1));
        let mut stack = vec![1];
        for _ in 0..3000 {
            stack.truncate(rng.usize(1..=stack.len()));
            let added = if rng.u8(..50) == 0 { 250 } else { rng.usize(..6) };
            stack.extend((0..added).map(|_| rng.u64(2..4)));
            let (frames, hash, end, _) = walk(&mut memo, 0, &stack);
            assert!(frames.iter().eq(stack.iter().rev().take(MAX_DEPTH)));
            assert_eq!((hash, end == End::TooDeep), (walk(&mut empty(), 0, &stack).1, stack.len() > MAX_DEPTH));
        }
    }
}
