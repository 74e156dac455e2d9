//! Following the dynamic loader, which allocates after it has mapped a library and before it runs it.

use core::ffi::{c_int, c_void};
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};

use tracer_common::preload::{Request, Shared};

use crate::hooks;
use crate::state::STATE;

/// An allocator's own functions are hooked, and must be able to see that a call comes from this library. Like the
/// hooks, it outlives a fork.
static IS_GATED: AtomicBool = AtomicBool::new(false);

/// Whether a call comes from the loader.
#[inline(always)]
pub fn is_loader(return_address: u64) -> bool {
    return_address.wrapping_sub(STATE.loader_start.load(Relaxed)) < STATE.loader_bytes.load(Relaxed)
}

/// Whether a call that is not counted may jump to the allocator.
#[inline(always)]
pub fn may_jump(return_address: u64) -> bool {
    !is_loader(return_address) && !IS_GATED.load(Relaxed)
}

/// Waits for the supervisor to look at the process's libraries, and hooks them. Returns false if it did not answer.
pub fn take_in_libraries(shared: &Shared) -> bool {
    if STATE.ask(Request::LibrariesChanged).is_none() {
        return false;
    }
    IS_GATED.fetch_or(shared.is_gated.get() != 0, Relaxed);
    hooks::place_all(shared);
    true
}

/// Finds the loader among the libraries that the supervisor has listed.
pub fn locate(shared: &Shared) {
    // SAFETY: it has no preconditions.
    let base = unsafe { libc::getauxval(libc::AT_BASE) };
    // The loader's code is the first to start after its base.
    let after_base = shared.modules_in_use().iter().filter(|module| base != 0 && module.end.get() > base);
    if let Some(loader) = after_base.min_by_key(|module| module.start.get()) {
        STATE.loader_start.store(loader.start.get(), Relaxed);
        STATE.loader_bytes.store(loader.end.get() - loader.start.get(), Relaxed);
    }
}

/// Takes in the libraries again if they have changed.
#[cold]
pub fn follow(shared: &Shared) {
    unsafe extern "C" fn first(info: *mut libc::dl_phdr_info, _: usize, changes: *mut c_void) -> c_int {
        // SAFETY: the loader passes a valid record, and `changes` is the word below.
        unsafe { *changes.cast::<u64>() = (*info).dlpi_adds.wrapping_add((*info).dlpi_subs) };
        1
    }
    let mut changes = 0u64;
    // SAFETY: the callback matches, and stops at the first object.
    unsafe { libc::dl_iterate_phdr(Some(first), (&raw mut changes).cast()) };
    STATE.loader_changes.with(|seen| {
        if core::mem::replace(seen, changes) != changes {
            take_in_libraries(shared);
        }
    });
}
