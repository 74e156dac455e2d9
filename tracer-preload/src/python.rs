//! Python's frames, read from inside its process.

use core::sync::atomic::Ordering::{Relaxed, SeqCst};

use tracer_common::arch::SavedRegisters;
use tracer_common::interpreter::Offsets;
use tracer_common::pause::Point;
use tracer_common::python::{Chunk, CodeCache, Entry, Host, Walk, innermost_frame};
use tracer_common::stack::{End, MAX_DEPTH};
use tracer_common::tally::Context as _;

use crate::arch::define_pause;
use crate::ledger::Ledger;
use crate::local::local;
use crate::state::STATE;
use crate::walk::Walked;
use crate::{loader, mapping, pause, sys};

/// A reader that has not finished after so many naps is not going to: it is under the signal's handler that waits for it.
const PATIENCE: u32 = 1 << 14;

impl Host for Ledger {
    #[inline(always)]
    fn word(&self, address: u64) -> u64 {
        // SAFETY: a walk follows only what the calling thread's frames point to, which the interpreter keeps alive.
        unsafe { (address as *const u64).read_unaligned() }
    }

    #[inline(always)]
    fn copy(&self, address: u64, bytes: u64, chunk: &mut Chunk) -> bool {
        let bytes = (bytes as usize).min(size_of::<Chunk>());
        // SAFETY: as above, and the chunk has room.
        unsafe { core::ptr::copy_nonoverlapping(address as *const u8, chunk.as_mut_ptr().cast(), bytes) };
        true
    }

    #[inline(always)]
    fn codes(&self) -> Option<&CodeCache> {
        Some(&STATE.python_codes)
    }
}

/// Calls one of the interpreter's functions that only read a variable.
///
/// # Safety
/// The interpreter must be loaded, and have started.
#[inline(always)]
unsafe fn ask(function: u64) -> u64 {
    // SAFETY: the supervisor has found it by its name, and it takes no arguments.
    unsafe { core::mem::transmute::<u64, unsafe extern "C" fn() -> u64>(function)() }
}

/// The calling thread's innermost frame, or zero.
///
/// # Safety
/// As for [`ask`].
#[inline(always)]
unsafe fn own_frame(ledger: &Ledger, offsets: &Offsets) -> u64 {
    let python = &ledger.process().python;
    // SAFETY: passed on to the caller.
    unsafe {
        if ask(python.is_finalizing.get()) as u32 != 0 {
            return 0;
        }
        local().asking_python.set(true);
        let state = ask(python.this_thread.get());
        local().asking_python.set(false);
        if state == 0 { 0 } else { innermost_frame(ledger, offsets, state) }
    }
}

/// A thread's frames, which stay in place for as long as this lives.
pub struct Reading<'a> {
    ledger: &'a Ledger,
    offsets: Offsets,
    /// Zero if it has none.
    innermost: u64,
    is_counted: bool,
}

impl<'a> Reading<'a> {
    /// `may_ask` is what [`may_ask`] has said of the thread's native stack, now or when it last had the same.
    #[inline(always)]
    pub fn of_this_thread(ledger: &'a Ledger, may_ask: bool) -> Self {
        let python = &ledger.process().python;
        let main = python.main.get();
        let is_counted = may_ask && main != 0 && ledger.word(main) != 0;
        let mut reading = Self { ledger, offsets: python.offsets(), innermost: 0, is_counted };
        if reading.is_counted {
            STATE.python_readers.fetch_add(1, SeqCst);
            // SAFETY: the interpreter is there, and has started.
            reading.innermost = unsafe { own_frame(ledger, &reading.offsets) };
        }
        reading
    }

    #[inline(always)]
    fn walk(&self, site: u64) -> Walk {
        let mut walk = Walk::default();
        walk.start(self.ledger, self.innermost, site);
        while walk.step(self.ledger, &self.offsets) {}
        walk
    }

    #[inline(always)]
    pub fn hash(&self) -> u64 {
        self.walk(0).hash
    }

    /// Returns false if they did not get through.
    pub fn send(&self, site: u64) -> bool {
        self.walk(site).is_unsent == 0
    }
}

impl Drop for Reading<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        if self.is_counted {
            STATE.python_readers.fetch_sub(1, SeqCst);
        }
    }
}

/// Whether the interpreter is there. The supervisor hears of a library before it is relocated, and of
/// its removal only some time after.
#[inline(always)]
pub fn may_ask(ledger: &Ledger, stack: &Walked<'_>) -> bool {
    let python = &ledger.process().python;
    let function = python.this_thread.get();
    let is_intact = || sys::is_readable(function) && ledger.word(function) == python.this_thread_code.get();
    let is_mapped = stack.frames().any(|frame| python.has(frame)) || (stack.end != End::Complete && is_intact());
    // An interpreter that keeps the answer in a thread-local variable asks the loader for it, which is not re-entrant.
    let would_reenter = python.asks_loader.get() != 0 && loader::is_loader(stack.innermost_address());
    is_mapped && !would_reenter
}

/// Must come before any memory is given back. An interpreter that shuts down frees the frames of threads that are still
/// running. No reader starts after that has begun, but one may be under way.
#[inline(always)]
pub fn let_readers_finish() {
    #[cold]
    fn wait() {
        let Some(shared) = mapping::current().filter(|_| !local().busy.get()) else { return };
        let python = &shared.process.python;
        // SAFETY: a reader has just found that it has started.
        let is_finalizing = unsafe { ask(python.is_finalizing.get()) } as u32 != 0;
        for _ in (0..PATIENCE).take_while(|_| is_finalizing && STATE.python_readers.load(SeqCst) != 0) {
            sys::nap();
        }
    }
    if STATE.python_readers.load(Relaxed) != 0 {
        wait();
    }
}

define_pause!(fn entry, wait: enter);

/// Where the stubs call at the start of each Python function.
pub fn entry_address() -> u64 {
    entry as *const () as u64
}

/// `frame` is the one that starts, or zero if that is the thread's innermost already.
extern "C" fn enter(saved: &SavedRegisters, frame: u64) {
    let Some(ledger) = mapping::current().map(Ledger).filter(|ledger| ledger.process().python.exists()) else { return };
    let process = ledger.process();
    let (offsets, mut entry) = (process.python.offsets(), Entry::default());
    // SAFETY: the caller is the interpreter's evaluator. It has the GIL, so no other thread can free its frames.
    let frame = if frame == 0 { unsafe { own_frame(&ledger, &offsets) } } else { frame };
    entry.start(&ledger, &offsets, frame);
    _ = (0..MAX_DEPTH).find(|_| entry.counts == 0 || !entry.step(&ledger, &offsets));
    if entry.counts != 0 {
        process.python.entries.add(1);
        if process.pauses.is_due(Point::Boundary, process.calls.add(1)) {
            pause::wait(core::ptr::from_ref(saved) as u64, process.pauses.due(Point::Boundary));
        }
    }
}
