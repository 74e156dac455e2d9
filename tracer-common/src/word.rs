//! A counter that threads, probes and the tracer all reach at once.

use core::cell::UnsafeCell;

/// An atomic 64-bit word with relaxed ordering. The BPF target's `AtomicU64` cannot add, so this stands in for it.
#[repr(transparent)]
#[derive(Default, zerocopy::FromBytes)]
pub struct Word(UnsafeCell<u64>);

// SAFETY: every access is one aligned 64-bit load, store or locked addition.
unsafe impl Sync for Word {}

#[cfg(target_arch = "bpf")]
#[allow(missing_docs)]
impl Word {
    #[inline(always)]
    pub fn get(&self) -> u64 {
        // SAFETY: the cell is live and aligned.
        unsafe { self.0.get().read_volatile() }
    }

    #[inline(always)]
    pub fn set(&self, value: u64) {
        // SAFETY: the cell is live and aligned.
        unsafe { self.0.get().write_volatile(value) }
    }

    #[inline(always)]
    pub fn add(&self, amount: u64) -> u64 {
        use core::intrinsics::{AtomicOrdering, atomic_xadd};
        // SAFETY: the cell is live and aligned.
        unsafe { atomic_xadd::<u64, u64, { AtomicOrdering::SeqCst }>(self.0.get(), amount) }.wrapping_add(amount)
    }

    #[inline(always)]
    pub fn replace_if(&self, old: u64, new: u64) -> bool {
        use core::intrinsics::{AtomicOrdering::SeqCst, atomic_cxchg};
        // SAFETY: the cell is live and aligned.
        unsafe { atomic_cxchg::<u64, { SeqCst }, { SeqCst }>(self.0.get(), old, new) }.1
    }
}

#[cfg(not(target_arch = "bpf"))]
impl Word {
    #[inline(always)]
    fn atomic(&self) -> &core::sync::atomic::AtomicU64 {
        // SAFETY: the cell is live and aligned, and is reached only through this view.
        unsafe { core::sync::atomic::AtomicU64::from_ptr(self.0.get()) }
    }

    /// Reads the word, and sees all that its writer wrote before it.
    #[inline(always)]
    pub fn get(&self) -> u64 {
        self.atomic().load(core::sync::atomic::Ordering::Acquire)
    }

    /// Replaces the word.
    #[inline(always)]
    pub fn set(&self, value: u64) {
        self.atomic().store(value, core::sync::atomic::Ordering::Release);
    }

    /// Adds, wrapping, and returns the sum.
    #[inline(always)]
    pub fn add(&self, amount: u64) -> u64 {
        self.atomic().fetch_add(amount, core::sync::atomic::Ordering::Relaxed).wrapping_add(amount)
    }

    /// Stores `new` if the word holds `old`, and returns whether it did.
    pub fn replace_if(&self, old: u64, new: u64) -> bool {
        use core::sync::atomic::Ordering::{AcqRel, Acquire};
        self.atomic().compare_exchange(old, new, AcqRel, Acquire).is_ok()
    }
}
