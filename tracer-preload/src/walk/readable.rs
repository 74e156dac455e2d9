//! Reads the stack. Wrong unwind information must not crash the job, so only pages that the kernel has read are.
//!
//! That is remembered for the stack that the thread was born with. Any other, such as a fiber's, may be gone by the next
//! walk.

use core::cell::Cell;
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

use tracer_common::arch::PAGE;

use crate::local::{KnownStack, Local, local};
use crate::{newcomers, sys};

/// A stack pointer further than this below the stack's end is not followed there page by page. The kernel keeps at least
/// twice as much free below the main stack, so asking about those pages cannot extend it towards another mapping.
const DEEPEST: u64 = 64 << 20;
const WORD: u64 = size_of::<u64>() as u64;

/// The address of the main thread's [`Local`]. No other thread can exist before the first allocation.
static MAIN_THREAD: AtomicU64 = AtomicU64::new(0);

/// How often the job has made pages unreadable.
static PROTECTIONS: AtomicU64 = AtomicU64::new(0);

/// Makes each thread check its stack again. A program can carve stacks for fibers out of its own, with guards between them.
#[inline(always)]
pub fn doubt_stacks() {
    PROTECTIONS.fetch_add(1, Relaxed);
}

/// Whether some of these bytes are in what is known of the calling thread's stack.
#[inline(always)]
pub fn overlaps_own_stack(start: u64, bytes: u64) -> bool {
    let known = &local().stack;
    start < known.end.get() && start.saturating_add(bytes) > known.lowest.get()
}

#[inline(always)]
fn is_in_doubt(known: &KnownStack) -> bool {
    known.protections.get() != PROTECTIONS.load(Relaxed)
}

pub fn note_main_thread(local: &Local) {
    _ = MAIN_THREAD.compare_exchange(0, local as *const Local as u64, Relaxed, Relaxed);
}

/// The words of the calling thread's own stack, from a stack pointer up to its end. All are readable.
#[derive(Clone, Copy)]
pub struct OwnStack {
    first: *const u64,
    last_index: u64,
}

impl OwnStack {
    /// `None` if no walk has yet found `sp` to be on that stack.
    #[inline(always)]
    pub fn above(local: &Local, sp: u64) -> Option<Self> {
        let end = local.stack.end.get();
        let is_known = local.stack.lowest.get() <= sp && sp + WORD <= end && !is_in_doubt(&local.stack);
        is_known.then(|| Self { first: sp as *const u64, last_index: (end - sp) / WORD - 1 })
    }

    #[cfg(test)]
    pub fn of(words: &[u64]) -> Self {
        Self { first: words.as_ptr(), last_index: words.len() as u64 - 1 }
    }

    /// Whether it has a word at this offset.
    #[inline(always)]
    pub fn has(self, offset: u32) -> bool {
        u64::from(offset) <= self.last_index
    }

    /// # Safety
    /// It must have that word.
    #[inline(always)]
    pub unsafe fn word(self, offset: u32) -> u64 {
        // SAFETY: all words up to the last are readable.
        unsafe { self.first.add(offset as usize).read_unaligned() }
    }

    #[inline(always)]
    pub fn first(self) -> u64 {
        // SAFETY: it is never empty.
        unsafe { self.word(0) }
    }

    /// `None` if no word of it starts at `address`.
    #[inline(always)]
    pub fn offset_of(self, address: u64) -> Option<u32> {
        let distance = address.wrapping_sub(self.first as u64);
        u32::try_from(distance / WORD).ok().filter(|&offset| distance.is_multiple_of(WORD) && self.has(offset))
    }

    /// The word at `address`, or zero.
    #[inline(always)]
    pub fn read(self, address: u64) -> u64 {
        // SAFETY: it has any word that it gives the offset of.
        self.offset_of(address).map_or(0, |offset| unsafe { self.word(offset) })
    }
}

/// What one walk may read.
pub struct Readable {
    start: Cell<u64>,
    /// Words that start fewer than this many bytes after `start` are readable.
    reach: Cell<u64>,
}

impl Readable {
    /// `sp` is where the walk begins.
    #[inline(always)]
    pub fn new(local: &Local, sp: u64) -> Self {
        let known = &local.stack;
        let is_known = || (known.lowest.get()..known.end.get()).contains(&sp);
        if is_in_doubt(known) || (!is_known() && !known.is_whole.get()) {
            explore(local, sp);
        }
        let start = sp & !(PAGE - 1);
        let reach = if is_known() { known.end.get() - start - WORD + 1 } else { 0 };
        Self { start: start.into(), reach: reach.into() }
    }

    /// The word at `address`, or zero.
    #[inline(always)]
    pub fn word(&self, address: u64) -> u64 {
        if address.wrapping_sub(self.start.get()) < self.reach.get() || self.move_to(address) {
            // SAFETY: the kernel could read its page.
            unsafe { (address as *const u64).read_unaligned() }
        } else {
            0
        }
    }

    #[cold]
    #[inline(never)]
    fn move_to(&self, address: u64) -> bool {
        let is_readable = sys::is_readable(address);
        if is_readable {
            self.start.set(address & !(PAGE - 1));
            self.reach.set(PAGE - WORD + 1);
        }
        is_readable
    }
}

/// Extends what is known of the thread's stack down to `sp`, unless a guard page comes first.
#[cold]
#[inline(never)]
fn explore(local: &Local, sp: u64) {
    unsafe extern "C" {
        static __libc_stack_end: u64;
    }
    // Without hooks a new guard would go unnoticed, so no page is remembered.
    if !newcomers::can_hook() {
        return;
    }
    let KnownStack { lowest, end, is_whole, protections } = &local.stack;
    if end.get() == 0 || is_in_doubt(&local.stack) {
        protections.set(PROTECTIONS.load(Relaxed));
        is_whole.set(false);
        // Every other thread has its thread-locals at the top of its stack.
        let here = local as *const Local as u64;
        // SAFETY: the loader has set it before any other code ran.
        let top = if here == MAIN_THREAD.load(Relaxed) { unsafe { __libc_stack_end } } else { here };
        end.set((top | (PAGE - 1)) + 1);
        lowest.set(end.get() - PAGE);
    }
    while sp < lowest.get() && end.get() - sp < DEEPEST && !is_whole.get() {
        if sys::is_readable(lowest.get() - PAGE) { lowest.set(lowest.get() - PAGE) } else { is_whole.set(true) }
    }
}
