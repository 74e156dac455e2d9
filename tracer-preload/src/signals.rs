//! Which signals must wait while a thread is on a stack of the library's.
//!
//! As few as can be. The kernel gives a process's signal to another thread if the first has blocked it, even one that is
//! ignored, and that thread's system call is then cut short.

use core::cell::Cell;
use core::sync::atomic::{AtomicU64, Ordering::*};

use crate::{newcomers, sys};

const fn bit(signal: i32) -> u64 {
    1 << (signal - 1)
}

/// These come from a terminal, a timer or a child, to the process as a whole. Garbage collectors stop threads with others, and
/// their handlers must find each thread on its own stack.
const FOR_THE_PROCESS: u64 = bit(libc::SIGHUP)
    | bit(libc::SIGINT)
    | bit(libc::SIGQUIT)
    | bit(libc::SIGALRM)
    | bit(libc::SIGTERM)
    | bit(libc::SIGCHLD)
    | bit(libc::SIGCONT)
    | bit(libc::SIGTSTP)
    | bit(libc::SIGVTALRM)
    | bit(libc::SIGPROF)
    | bit(libc::SIGWINCH)
    | bit(libc::SIGIO);

/// The signals that have handlers. All zeroes means that nobody has looked yet.
pub struct Handlers {
    /// The count of changes at the last look.
    looked_at: AtomicU64,
    /// Those that run on whichever stack the thread is on, and those that ask for its alternate stack.
    in_place: AtomicU64,
    on_alternate_stack: AtomicU64,
}

impl Handlers {
    /// `changes` rises with each call of `sigaction`, and is zero if those are not seen.
    #[inline(always)]
    pub fn that_must_wait(&self, changes: u64) -> u64 {
        if self.looked_at.load(Acquire) != changes || changes == 0 || !newcomers::can_hook() {
            self.look(changes);
        }
        // A handler would start at the top of the alternate stack, over the frames of a thread that has just left it.
        let alternate = Some(self.on_alternate_stack.load(Relaxed)).filter(|&all| all != 0 && is_on_alternate_stack());
        self.in_place.load(Relaxed) & !FOR_THE_PROCESS | alternate.unwrap_or(0)
    }

    #[cold]
    #[inline(never)]
    fn look(&self, changes: u64) {
        /// The kernel's own form of a `sigaction`.
        #[repr(C)]
        #[derive(Default)]
        struct Action {
            handler: usize,
            flags: u64,
            restorer: u64,
            mask: u64,
        }
        let (mut in_place, mut on_alternate_stack) = (0, 0);
        for signal in 1..=u64::BITS as i32 {
            let mut action = Action::default();
            // SAFETY: with no new action, the call only fills in the old.
            unsafe { sys::call(libc::SYS_rt_sigaction, [signal as u64, 0, &raw mut action as u64, 8]) };
            if action.handler != libc::SIG_DFL && action.handler != libc::SIG_IGN {
                let is_alternate = action.flags & libc::SA_ONSTACK as u64 != 0;
                *(if is_alternate { &mut on_alternate_stack } else { &mut in_place }) |= bit(signal);
            }
        }
        self.in_place.store(in_place, Relaxed);
        self.on_alternate_stack.store(on_alternate_stack, Relaxed);
        self.looked_at.store(changes, Release);
    }
}

#[inline(always)]
fn is_on_alternate_stack() -> bool {
    let mut stack = libc::stack_t { ss_sp: core::ptr::null_mut(), ss_flags: 0, ss_size: 0 };
    // SAFETY: with no new stack, the call only fills in the old.
    unsafe { sys::call(libc::SYS_sigaltstack, [0, &raw mut stack as u64]) };
    stack.ss_flags & libc::SS_ONSTACK != 0
}

/// Changes the thread's blocked signals by those in `mask`, and leaves there what they were before.
#[inline(always)]
pub fn swap_mask(how: i32, mask: &Cell<u64>) {
    // SAFETY: the kernel reads the word before it writes it.
    unsafe { sys::call(libc::SYS_rt_sigprocmask, [how as u64, mask.as_ptr() as u64, mask.as_ptr() as u64, 8]) };
}
