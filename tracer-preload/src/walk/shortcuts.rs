//! Keeps the [shortcuts](super::shortcut), and guesses which one a call needs.
//!
//! Programs repeat themselves, so the one to try is the one that came after the thread's last site before. Shortcuts are
//! only ever added, so readers take no lock.

use core::sync::atomic::{AtomicU32, AtomicU64, Ordering::*};

use tracer_common::arch::PAGE;
use tracer_common::hash::{MIX, mix};

use super::shortcut::{Call, Input, Shortcut};
use crate::lock::Lock;
use crate::room::Room;

/// A table's index has two to the power of its *bits* entries. A full table is left for a larger one. The last has room for
/// some 100,000 shortcuts, in 22 MiB. CP2K's loop needs 40,000.
const FIRST_BITS: u32 = 13;
const MORE_BITS: u32 = 2;
const LAST_BITS: u32 = 19;
/// A shortcut's number is its place, in its units. There are so many for each entry of the index.
const NUMBERS_PER_ENTRY: usize = 2;

/// Few sites are followed by more than one or two others.
const SUCCESSORS: usize = 4;

#[derive(Clone, Copy)]
struct Table<'a> {
    /// Numbers of shortcuts, by three kinds of hash: of the site before, of the stack's words, and of the answer.
    index: &'a [AtomicU32],
    /// For each site, [`SUCCESSORS`] numbers of shortcuts that have come after it. Sites have their keys in the order in
    /// which they first ran, so these are mostly read in order too, and are in the cache.
    successors: &'a [AtomicU32],
    shortcuts: *const u8,
}

impl<'a> Table<'a> {
    /// Of the index, and of the successors.
    #[inline(always)]
    fn lengths(bits: u32) -> [usize; 2] {
        [1 << bits, 2 << bits]
    }

    /// Maps a table. Returns its address plus its bits.
    #[inline(always)]
    fn map(bits: u32, room: &impl Room) -> Option<u64> {
        let [index, successors] = Self::lengths(bits);
        let entry_bytes = (index + successors) * size_of::<u32>();
        let shortcut_bytes = index * NUMBERS_PER_ENTRY * Shortcut::UNIT + size_of::<Shortcut>();
        let memory = room.map(((entry_bytes + shortcut_bytes) as u64).next_multiple_of(PAGE))?.address;
        // SAFETY: that much has just been mapped.
        unsafe { core::ptr::write_bytes(memory as *mut u8, 0, entry_bytes) };
        room.count_resident(entry_bytes as u64);
        Some(memory + u64::from(bits))
    }

    /// # Safety
    /// `mapped` must come from [`Table::map`].
    #[inline(always)]
    unsafe fn at(mapped: u64) -> Self {
        let start = (mapped - mapped % PAGE) as *const AtomicU32;
        let [index, successors] = Self::lengths(mapped as u32 % u32::BITS);
        // SAFETY: the mapping has these parts, and stays for the life of the process.
        unsafe {
            Self {
                index: core::slice::from_raw_parts(start, index),
                successors: core::slice::from_raw_parts(start.add(index), successors),
                shortcuts: start.add(index + successors).cast(),
            }
        }
    }

    #[inline(always)]
    fn has_number(self, number: usize) -> bool {
        number < self.index.len() * NUMBERS_PER_ENTRY
    }

    #[inline(always)]
    fn entry(self, hash: u64) -> &'a AtomicU32 {
        &self.index[(hash.wrapping_mul(MIX) >> 40) as usize & (self.index.len() - 1)]
    }

    /// # Safety
    /// The table must have that number.
    #[inline(always)]
    unsafe fn numbered(self, number: usize) -> &'a Shortcut {
        // SAFETY: there is room for the longest shortcut after the last number.
        unsafe { &*self.shortcuts.add(number * Shortcut::UNIT).cast() }
    }

    /// `entry` is one of this table's.
    #[inline(always)]
    fn shortcut(self, entry: &AtomicU32) -> &'a Shortcut {
        // SAFETY: entries hold the numbers of finished shortcuts, or zero.
        unsafe { self.numbered(entry.load(Acquire) as usize) }
    }

    /// Where the number of the call's shortcut may be. The second place is for a successor that has lost the first.
    #[inline(always)]
    fn guesses(self, call: &Call, last_site: u64) -> [&'a AtomicU32; 2] {
        let hash = call.seed ^ call.stack.first();
        let successor = (hash.wrapping_mul(MIX) >> (u64::BITS - SUCCESSORS.ilog2())) as usize;
        let place = (last_site as usize * SUCCESSORS + successor) & (self.successors.len() - 1);
        [&self.successors[place], self.entry(hash ^ last_site << 32)]
    }

    #[inline(always)]
    fn try_guess(self, entry: &AtomicU32, call: &Call) -> Option<u64> {
        let guess = self.shortcut(entry);
        let hash = guess.hash(call)?;
        // Calls from two lines of one function have their words in the same places.
        guess.answer_for(hash).or_else(|| self.shortcut(self.entry(hash)).answer_for(hash))
    }
}

struct Maker {
    sizes_tried: u32,
    /// The number of the next shortcut.
    next: usize,
}

pub struct Shortcuts {
    /// What [`Table::map`] last gave, or zero.
    mapped: AtomicU64,
    maker: Lock<Maker>,
}

impl Shortcuts {
    #[inline(always)]
    fn table(&self) -> Option<Table<'_>> {
        let mapped = self.mapped.load(Acquire);
        // SAFETY: nothing else is stored there.
        (mapped != 0).then(|| unsafe { Table::at(mapped) })
    }

    /// The answer that was learnt for the call's stack, if the right shortcut is guessed.
    #[inline(always)]
    pub fn answer(&self, call: &Call, last_site: u64) -> Option<u64> {
        let table = self.table()?;
        let [first, second] = table.guesses(call, last_site);
        table.try_guess(first, call).or_else(|| table.try_guess(second, call))
    }

    /// Takes the `answer` of a walk, which is not zero. `walk` repeats that walk, tells of its inputs, and returns whether
    /// it got to the end.
    #[inline(always)]
    pub fn learn(
        &self,
        (call, last_site): (&Call, u64),
        answer: u64,
        room: &impl Room,
        walk: impl Fn(&mut dyn FnMut(Input)) -> bool,
    ) {
        self.maker.try_with(|maker| {
            let table = self.table_with_room(maker, room)?;
            let by_answer = table.entry(mix(call.seed, answer));
            let known = table.shortcut(by_answer);
            if known.hash(call).and_then(|hash| known.answer_for(hash)) != Some(answer) {
                // SAFETY: the table has the number, and no entry holds it yet.
                let (shortcut, hash) = unsafe {
                    let shortcut = table.has_number(maker.next).then(|| table.numbered(maker.next))?;
                    (shortcut, shortcut.make(call, answer, walk)?)
                };
                [by_answer, table.entry(hash)].iter().for_each(|entry| entry.store(maker.next as u32, Release));
                maker.next += shortcut.units();
                room.count_resident((shortcut.units() * Shortcut::UNIT) as u64);
            }
            table.guesses(call, last_site).iter().for_each(|guess| guess.store(by_answer.load(Relaxed), Release));
            Some(())
        });
    }

    /// Starts on a larger table if this one is full. Each size is tried once. The old one stays, for threads that read it.
    #[inline(always)]
    fn table_with_room(&self, maker: &mut Maker, room: &impl Room) -> Option<Table<'_>> {
        let bits = FIRST_BITS + maker.sizes_tried * MORE_BITS;
        if bits <= LAST_BITS && self.table().is_none_or(|table| !table.has_number(maker.next)) {
            maker.sizes_tried += 1;
            self.mapped.store(Table::map(bits, room)?, Release);
            // An entry of zero leads to a shortcut that stays empty.
            maker.next = self.table()?.shortcut(&AtomicU32::new(0)).units();
        }
        self.table()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::room::Unaccounted;
    use crate::walk::OwnStack;

    fn empty() -> Box<Shortcuts> {
        // SAFETY: all zeroes is no shortcuts, as it is in the library's own state.
        unsafe { Box::new_zeroed().assume_init() }
    }

    fn call(stack: &[u64], frame_pointer: u64) -> Call {
        Call { stack: OwnStack::of(stack), frame_pointer, seed: 7 }
    }

    /// Learns the answer of a walk that reads the words at `indexes`, and the frame pointer if `uses_register` is set.
    fn learn(
        shortcuts: &Shortcuts,
        call: &Call,
        stack: &[u64],
        (indexes, uses_register): (&[usize], bool),
        answer: u64,
    ) {
        shortcuts.learn((call, 0), answer, &Unaccounted, |note| {
            indexes.iter().for_each(|&index| note(Input::Word(stack.as_ptr().wrapping_add(index) as u64)));
            uses_register.then(|| note(Input::Register));
            true
        });
    }

    #[test]
    fn a_stack_is_known_by_the_words_that_its_walk_reads_and_by_no_others() {
        let (shortcuts, mut stack, read) = (empty(), [0x400; 12], [0, 2, 3, 7, 11]);
        assert_eq!(shortcuts.answer(&call(&stack, 1), 0), None);
        learn(&shortcuts, &call(&stack, 1), &stack, (&read, false), 42);
        for index in 0..stack.len() {
            stack[index] += 1;
            assert_eq!(shortcuts.answer(&call(&stack, 2), 0), (!read.contains(&index)).then_some(42), "{index}");
            stack[index] -= 1;
        }
        assert_eq!(shortcuts.answer(&Call { seed: 8, ..call(&stack, 1) }, 0), None);
    }

    #[test]
    fn the_frame_pointer_counts_if_the_walk_used_it() {
        let (shortcuts, stack) = (empty(), [0x400; 4]);
        learn(&shortcuts, &call(&stack, 16), &stack, (&[0, 3], true), 42);
        assert_eq!([16, 32].map(|register| shortcuts.answer(&call(&stack, register), 0)), [Some(42), None]);
    }

    #[test]
    fn a_walk_that_leaves_the_stack_gets_no_shortcut() {
        let (shortcuts, stack) = (empty(), [0x400; 4]);
        learn(&shortcuts, &call(&stack, 0), &stack, (&[0, 4], false), 42);
        assert_eq!(shortcuts.answer(&call(&stack, 0), 0), None);
    }

    #[test]
    fn a_shortcut_is_not_tried_on_a_stack_that_is_too_short_for_it() {
        let (shortcuts, stack) = (empty(), [0x400; 8]);
        learn(&shortcuts, &call(&stack, 0), &stack, (&[0, 7], false), 42);
        assert_eq!([8, 7].map(|words| shortcuts.answer(&call(&stack[..words], 0), 0)), [Some(42), None]);
    }

    /// The stacks differ only in the order of two addresses, and there are more of them than there is room for.
    #[test]
    fn no_answer_is_ever_another_stacks() {
        let (shortcuts, mut rng, mut stack) = (empty(), fastrand::Rng::with_seed(1), [0; 18]);
        let mut answered = 0;
        for _ in 0..400_000 {
            let path = rng.u64(1..1 << 18);
            (0..).zip(&mut stack).for_each(|(bit, word)| *word = 0x40_1000 + 5 * (path >> bit & 1));
            match shortcuts.answer(&call(&stack, 0), 0) {
                Some(answer) => answered += u32::from(Some(answer) == Some(path) || panic!("{answer} for {path}")),
                None => learn(&shortcuts, &call(&stack, 0), &stack, (&Vec::from_iter(0..18), false), path),
            }
        }
        assert!(answered > 20_000, "{answered}");
    }
}
