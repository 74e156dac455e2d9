//! Python's frames, read from inside its process.

use core::sync::atomic::Ordering::{Relaxed, SeqCst};

use tracer_common::arch::SavedRegisters;
use tracer_common::events::{Event, Payload};
use tracer_common::interpreter::Offsets;
use tracer_common::pause::Point;
use tracer_common::python::{Chunk, CodeCache, Entry, Host, Walk, innermost_frame};
use tracer_common::stack::{End, MAX_DEPTH};
use tracer_common::tally::{Context, Process};

use crate::arch::define_pause;
use crate::ledger::Ledger;
use crate::local::local;
use crate::state::STATE;
use crate::walk::Walked;
use crate::{loader, mapping, pause, sys};

/// A reader that has not finished after so many naps is not going to: it is under the signal's handler that waits for it.
const PATIENCE: u32 = 1 << 14;

/// The ledger, with the right to follow the calling thread's frames. Only the walks in `tracer_common` are given one.
struct Interpreter<'a>(&'a Ledger);

impl<'a> Interpreter<'a> {
    /// # Safety
    /// The interpreter must be loaded and have started, and must keep this thread's frames for as long as this is used. Only
    /// its variables, those frames, and what they lead to may be read through it.
    #[inline(always)]
    unsafe fn new(ledger: &'a Ledger) -> Self {
        Self(ledger)
    }
}

impl Context for Interpreter<'_> {
    #[inline(always)]
    fn process(&self) -> &Process {
        self.0.process()
    }

    #[inline(always)]
    fn send_event(&self, event: &Event) -> bool {
        self.0.send_event(event)
    }

    #[inline(always)]
    fn send(&self, payload: impl Payload) -> bool {
        self.0.send(payload)
    }
}

impl Host for Interpreter<'_> {
    #[inline(always)]
    fn word(&self, address: u64) -> u64 {
        // SAFETY: whoever made this value has promised that the address is in one of the interpreter's live objects.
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
#[inline(always)]
fn own_frame(interpreter: &Interpreter<'_>, offsets: &Offsets) -> u64 {
    let python = &interpreter.process().python;
    // SAFETY: there is such a value only once the interpreter has started.
    unsafe {
        if ask(python.is_finalizing.get()) as u32 != 0 {
            return 0;
        }
        local().asking_python.set(true);
        let state = ask(python.this_thread.get());
        local().asking_python.set(false);
        if state == 0 { 0 } else { innermost_frame(interpreter, offsets, state) }
    }
}

/// A thread's frames, which stay in place for as long as this lives.
pub struct Reading<'a> {
    /// `None` if there is none, or none that may be asked.
    interpreter: Option<Interpreter<'a>>,
    offsets: Offsets,
    /// Zero if it has none.
    innermost: u64,
}

impl<'a> Reading<'a> {
    /// # Safety
    /// `may_ask` must be what [`may_ask`] has said of the thread's native stack, now or when it last had the same.
    #[inline(always)]
    pub unsafe fn of_this_thread(ledger: &'a Ledger, may_ask: bool) -> Self {
        let python = &ledger.process().python;
        let (main, offsets) = (python.main.get(), python.offsets());
        // SAFETY: the interpreter is mapped, and this variable of its is set once it has started. While a reader is counted,
        // `let_readers_finish` keeps it from freeing any thread's frames.
        let interpreter = unsafe {
            (may_ask && main != 0 && (main as *const u64).read() != 0).then(|| {
                STATE.python_readers.fetch_add(1, SeqCst);
                Interpreter::new(ledger)
            })
        };
        let innermost = interpreter.as_ref().map_or(0, |interpreter| own_frame(interpreter, &offsets));
        Self { interpreter, offsets, innermost }
    }

    #[inline(always)]
    fn walk(&self, site: u64) -> Walk {
        let mut walk = Walk::default();
        if let Some(interpreter) = &self.interpreter {
            walk.start(interpreter, self.innermost, site);
            while walk.step(interpreter, &self.offsets) {}
        }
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
        if self.interpreter.is_some() {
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
    let is_intact = || {
        sys::is_readable(function)
            // SAFETY: the kernel has just read the word. Only a job that unloads an interpreter while it runs could take it away.
            && unsafe { (function as *const u64).read_unaligned() } == python.this_thread_code.get()
    };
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
    let interpreter = unsafe { Interpreter::new(&ledger) };
    let frame = if frame == 0 { own_frame(&interpreter, &offsets) } else { frame };
    entry.start(&interpreter, &offsets, frame);
    _ = (0..MAX_DEPTH).find(|_| entry.counts == 0 || !entry.step(&interpreter, &offsets));
    if entry.counts != 0 {
        process.python.entries.add(1);
        pause::in_hook(&process.pauses, Point::Boundary, process.calls.add(1), saved);
    }
}
