//! Stacks for the library's rare and deep work. The caller may be a small thread, a fiber or a signal handler.

use crate::local::local;
use crate::lock::Lock;
use crate::{arch, sys};

/// Twice what the deepest work takes, which is reading an unwind rule. Nothing on these stacks recurses.
const STACK_BYTES: usize = 20 << 10;
const STACKS: usize = 16;

#[repr(align(16))]
struct Stack([u8; STACK_BYTES]);

pub struct Stacks([Lock<Stack>; STACKS]);

impl Stacks {
    /// Runs `work` on one of them. It must not do so again itself, and the caller must hold no lock that it may take.
    ///
    /// Signals wait meanwhile: a handler may need more room, and a garbage collector's must find the thread on its own stack.
    #[inline(always)]
    pub fn run(&self, mut work: &mut dyn FnMut()) {
        extern "C" fn call(work: *mut ()) {
            // SAFETY: it is the reference below, which outlives the call.
            unsafe { (*work.cast::<&mut dyn FnMut()>())() }
        }
        set_signal_mask(&u64::MAX, local().signal_mask.as_ptr());
        let mut run_on = |stack: &mut Stack| {
            // SAFETY: the stack is this thread's alone, aligned, and large enough.
            unsafe { arch::call_on_stack((&raw mut work).cast(), call, stack.0.as_mut_ptr_range().end) }
        };
        while !self.0.iter().any(|stack| stack.try_with(&mut run_on).is_some()) {
            sys::nap();
        }
        set_signal_mask(local().signal_mask.as_ptr(), core::ptr::null_mut());
    }
}

#[inline(always)]
fn set_signal_mask(mask: *const u64, before: *mut u64) {
    // SAFETY: the kernel checks both addresses, and the callers pass this thread's own word to be written, or none.
    unsafe { sys::call(libc::SYS_rt_sigprocmask, [libc::SIG_SETMASK as u64, mask as u64, before as u64, 8]) };
}
