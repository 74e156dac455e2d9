//! Stacks for the library's rare and deep work. The caller may be a small thread, a fiber or a signal handler.

use crate::local::local;
use crate::lock::Lock;
use crate::signals::{self, Handlers};
use crate::{arch, sys};

/// The deepest work, which is reading an unwind rule, takes 10 KiB. The rest is for a signal's handler.
const STACK_BYTES: usize = 256 << 10;
const STACKS: usize = 8;

#[repr(align(16))]
struct Stack([u8; STACK_BYTES]);

pub struct Stacks {
    all: [Lock<Stack>; STACKS],
    handlers: Handlers,
}

impl Stacks {
    /// Runs `work` on one of them. It must not do so again itself, and the caller must hold no lock that it may take.
    /// `signal_changes` is as in [`Handlers::that_must_wait`].
    #[inline(always)]
    pub fn run(&self, signal_changes: u64, work: &mut dyn FnMut()) {
        self.run_without(self.handlers.that_must_wait(signal_changes), work);
    }

    /// The same with all signals blocked, for a process that has only just begun and so has one thread.
    #[inline(always)]
    pub fn run_undisturbed(&self, work: &mut dyn FnMut()) {
        self.run_without(u64::MAX, work);
    }

    /// The same with just these signals blocked. With none, it makes no system call.
    #[inline(always)]
    pub fn run_without(&self, blocked: u64, mut work: &mut dyn FnMut()) {
        extern "C" fn call(work: *mut ()) {
            // SAFETY: it is the reference below, which outlives the call.
            unsafe { (*work.cast::<&mut dyn FnMut()>())() }
        }
        let mask = &local().signal_mask;
        if blocked != 0 {
            mask.set(blocked);
            signals::swap_mask(libc::SIG_BLOCK, mask);
        }
        let mut run_on = |stack: &mut Stack| {
            // SAFETY: the stack is this thread's alone, aligned, and large enough.
            unsafe { arch::call_on_stack((&raw mut work).cast(), call, stack.0.as_mut_ptr_range().end) }
        };
        while !self.all.iter().any(|stack| stack.try_with(&mut run_on).is_some()) {
            sys::nap();
        }
        if blocked != 0 {
            signals::swap_mask(libc::SIG_SETMASK, mask);
        }
    }
}
