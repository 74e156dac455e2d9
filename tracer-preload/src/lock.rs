//! A lock whose zeroed state is unlocked, so that a forked child starts with every lock free.

use core::cell::UnsafeCell;
use core::sync::atomic::{AtomicBool, Ordering};

use crate::sys;

/// After so many tries the holder has probably lost its core.
const SPINS: u32 = 100;

#[repr(C, align(64))]
pub struct Lock<T> {
    held: AtomicBool,
    value: UnsafeCell<T>,
}

// SAFETY: the value is reached only by the thread that holds the lock.
unsafe impl<T: Send> Sync for Lock<T> {}

impl<T> Lock<T> {
    /// Runs `work` on the value unless another thread has it.
    #[inline(always)]
    pub fn try_with<R>(&self, work: impl FnOnce(&mut T) -> R) -> Option<R> {
        (!self.held.swap(true, Ordering::Acquire)).then(|| self.run(work))
    }

    #[inline(always)]
    pub fn with<R>(&self, work: impl FnOnce(&mut T) -> R) -> R {
        while self.held.swap(true, Ordering::Acquire) {
            self.wait();
        }
        self.run(work)
    }

    #[inline(always)]
    fn run<R>(&self, work: impl FnOnce(&mut T) -> R) -> R {
        // SAFETY: this thread has just taken the lock.
        let result = work(unsafe { &mut *self.value.get() });
        self.held.store(false, Ordering::Release);
        result
    }

    /// Nobody wakes a waiter, so that unlocking stays a plain store.
    #[cold]
    #[inline(never)]
    fn wait(&self) {
        for _ in 0..SPINS {
            if !self.held.load(Ordering::Relaxed) {
                return;
            }
            core::hint::spin_loop();
        }
        sys::nap();
    }
}
