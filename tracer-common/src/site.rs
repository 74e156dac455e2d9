//! A site as the preload library keeps it.
//!
//! Importing PyTorch meets 800,000 sites, and nearly all of them allocate a few small blocks and never run again. So a site's
//! counters are packed into three words, until they outgrow those and move to a [`WideTally`].

use core::sync::atomic::{AtomicU32, Ordering};

use zerocopy::FromBytes;

use crate::tally::Tally;
use crate::word::Word;

/// Address space counts against `ulimit -v`, so a process maps its sites and their wide tallies this many at a time.
pub const CHUNK_SITES: usize = 4096;
/// The most sites that one process can have.
pub const MOST_SITES: usize = 1 << 25;
/// The most chunks of either kind.
pub const CHUNKS: usize = MOST_SITES / CHUNK_SITES;

/// The bits for a number of bytes, a number of blocks, a value of the clock, and the peak of the whole heap.
const BYTES: u32 = 12;
const BLOCKS: u32 = 3;
const CLOCK: u32 = 22;
const HEAP: u32 = 42;

/// For each of [`Tally::words`], the packed word that has it and its number of bits. None lies in two words, so the
/// supervisor never reads half of a change to one.
const LAYOUT: [(usize, u32); Tally::WORDS] = [
    (0, BYTES),     // allocated
    (0, BLOCKS),    // allocations
    (0, BYTES),     // freed
    (0, BLOCKS),    // frees
    (0, BYTES),     // peak
    (0, CLOCK),     // until
    (2, BYTES),     // floor
    (1, CLOCK),     // allocated_until
    (1, HEAP),      // seen_peak
    (2, BYTES),     // at_peak
    (2, BYTES),     // grew_to
    (2, BYTES + 1), // smallest
    (2, BYTES),     // sent_bytes
    (2, BLOCKS),    // sent_blocks
];

/// The states of a site whose counters are packed. Any higher is [`FIRST_WIDE`] plus the index of its wide tally.
const UNLOCKED: u32 = 0;
const LOCKED: u32 = 1;
const FIRST_WIDE: u32 = 2;

/// Its key is its index plus one. All zeroes is a site that has done nothing.
#[repr(C)]
#[derive(Default, FromBytes)]
pub struct Site {
    /// The hash of its stack.
    pub hash: Word,
    /// The key of the next site in the same bucket.
    pub next: AtomicU32,
    state: AtomicU32,
    packed: [Word; 3],
}

/// The counters of a site that has outgrown its own room. Threads share them without a lock.
#[repr(C, align(64))]
#[derive(FromBytes)]
pub struct WideTally(pub Tally);

impl Site {
    /// The index of its wide tally, if it has one.
    #[inline(always)]
    pub fn wide(&self) -> Option<usize> {
        self.state.load(Ordering::Acquire).checked_sub(FIRST_WIDE).map(|index| index as usize)
    }

    /// Takes the packed counters for the calling thread. Fails if another has them, or if they have become wide.
    #[inline(always)]
    pub fn try_lock(&self) -> bool {
        self.state.compare_exchange(UNLOCKED, LOCKED, Ordering::Acquire, Ordering::Relaxed).is_ok()
    }

    /// Gives them back. `wide` is the index of the tally that has them from now on.
    #[inline(always)]
    pub fn unlock(&self, wide: Option<usize>) {
        self.state.store(wide.map_or(UNLOCKED, |index| FIRST_WIDE + index as u32), Ordering::Release);
    }

    /// Copies the packed counters out.
    #[inline(always)]
    pub fn unpack(&self, tally: &Tally) {
        let mut packed = self.packed.each_ref().map(Word::get);
        for (counter, &(word, bits)) in tally.words().iter().zip(&LAYOUT) {
            counter.set(packed[word] % (1 << bits));
            packed[word] >>= bits;
        }
    }

    /// Copies them in. Returns false, and changes nothing, if they do not fit.
    #[inline(always)]
    pub fn pack(&self, tally: &Tally) -> bool {
        let (mut packed, mut excess) = ([0; 3], 0);
        for (counter, &(word, bits)) in tally.words().iter().zip(&LAYOUT).rev() {
            packed[word] = packed[word] << bits | counter.get();
            excess |= counter.get() >> bits;
        }
        if excess == 0 {
            self.packed.iter().zip(packed).for_each(|(word, value)| word.set(value));
        }
        excess == 0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_counter_comes_back_at_its_largest_and_is_refused_beyond() {
        for (index, (_, bits)) in LAYOUT.into_iter().enumerate() {
            let (site, tally, back) = (Site::default(), Tally::default(), Tally::default());
            tally.words().iter().for_each(|counter| counter.set(5));
            tally.words()[index].set((1 << bits) - 1);
            assert!(site.pack(&tally));
            let expected = tally.words().each_ref().map(Word::get);
            tally.words()[index].add(1);
            assert!(!site.pack(&tally));
            site.unpack(&back);
            assert_eq!(back.words().each_ref().map(Word::get), expected);
        }
    }
}
