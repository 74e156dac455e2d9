//! Following the dynamic loader, which allocates after it has mapped a library and before it runs it.

use core::sync::atomic::{AtomicBool, Ordering::Relaxed};

use tracer_common::hash::mix;
use tracer_common::preload::Shared;

use crate::arch::export_and_pass_on;
use crate::ledger::Ledger;
use crate::state::STATE;
use crate::{hooks, next};

/// An allocator's own functions are hooked, and must be able to see that a call comes from this library. Like the
/// hooks, it outlives a fork.
static IS_GATED: AtomicBool = AtomicBool::new(false);

/// The program has called `dlmopen`, whose libraries are not on the list that is watched. This too outlives a fork.
static HAS_NAMESPACES: AtomicBool = AtomicBool::new(false);

export_and_pass_on!(dlmopen => before_dlmopen);

extern "C" fn before_dlmopen() -> next::Function {
    HAS_NAMESPACES.store(true, Relaxed);
    next::DLMOPEN.get()
}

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
    if !STATE.ask(shared, &shared.wants_libraries, 1) {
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

/// Takes in the libraries again if they have changed. It must be called before any block of the loader's is freed.
#[cold]
#[inline(never)]
pub fn follow(ledger: &Ledger) {
    ledger.on_own_stack(&mut || {
        STATE.loader_changes.with(|seen| {
            // SAFETY: a free of the loader's waits for this lock.
            let list = unsafe { hash_of_list() };
            if core::mem::replace(seen, list) != list || HAS_NAMESPACES.load(Relaxed) {
                take_in_libraries(ledger.shared());
            }
        });
    });
}

/// Reads the loader's list as a debugger does. `dl_iterate_phdr` would take the loader's lock, which in a forked child
/// may belong to a thread that is not there.
///
/// # Safety
/// No entry of the list may be freed meanwhile. The loader takes each off the list before it frees it.
unsafe fn hash_of_list() -> u64 {
    /// The start of a `link_map`.
    #[repr(C)]
    struct Entry {
        bias: u64,
        name: u64,
        dynamic_section: u64,
        next: *const Entry,
    }
    /// The start of an `r_debug`.
    #[repr(C)]
    struct List {
        version: i32,
        first: *const Entry,
    }
    unsafe extern "C" {
        static _r_debug: List;
    }
    // SAFETY: passed on to the caller.
    unsafe {
        let (mut entry, mut hash) = (_r_debug.first, 0);
        while !entry.is_null() {
            let Entry { name, dynamic_section, next, .. } = entry.read_volatile();
            (entry, hash) = (next, mix(mix(hash, name), dynamic_section));
        }
        hash
    }
}
