//! When the process is observed: from the opening of its ledger, and outside the library's own work.

use core::sync::atomic::{Ordering, compiler_fence};

use tracer_common::preload::Shared;
use tracer_common::tally::{Context as _, Loss};

use crate::ledger::Ledger;
use crate::local::local;
use crate::state::{STATE, Status};
use crate::{arch, loader, mapping, next, restrictions, walk};

/// Opens the process's ledger, unless that has been done or tried. `publish_entries` writes where hooks lead.
#[inline(always)]
pub fn start(publish_entries: fn(&Shared)) {
    if !STATE.is(Status::On) && !STATE.is(Status::Off) {
        connect(publish_entries);
    }
}

/// Runs `work` if the process is being observed.
#[inline(always)]
pub fn if_open(work: impl FnOnce(&Ledger)) {
    let Some(ledger) = mapping::current().map(Ledger) else { return };
    if ledger.process().closed.get() != 0 {
        return;
    }
    let busy = &local().busy;
    if busy.replace(true) {
        // A signal handler has interrupted the bookkeeping, which may hold a lock.
        if !local().asking_python.get() {
            ledger.process().lose(Loss::Calls);
        }
        return;
    }
    compiler_fence(Ordering::SeqCst);
    work(&ledger);
    compiler_fence(Ordering::SeqCst);
    busy.set(false);
}

#[cold]
#[inline(never)]
fn connect(publish_entries: fn(&Shared)) {
    unsafe extern "C" {
        static environ: *const *const u8;
    }
    let local = local();
    // SAFETY: a plain read. The C library sets it before any constructor runs, but the loader may allocate earlier.
    if unsafe { environ }.is_null() || restrictions::is_forbidden() || local.resolving.get() || local.busy.replace(true)
    {
        return;
    }
    walk::note_main_thread(local);
    next::EXECVE.get();
    mapping::open_once(|shared| prepare(shared, publish_entries));
    local.busy.set(false);
}

/// Returns false if the supervisor did not answer.
fn prepare(shared: &Shared, publish_entries: fn(&Shared)) -> bool {
    shared.address.set(shared as *const Shared as u64);
    publish_entries(shared);
    shared.shards.set(&raw const STATE.blocks as u64);
    // SAFETY: it has no preconditions. The result is the thread pointer.
    let thread_pointer = unsafe { libc::pthread_self() };
    shared.registers_offset.set((&raw const local().registers as u64).wrapping_sub(thread_pointer));
    arch::IS_SCANNED.store(shared.process.holds.get() != 0, Ordering::Relaxed);
    STATE.filter.open.store(shared.sample.get() == 0, Ordering::Relaxed);
    if !loader::take_in_libraries(shared) {
        return false;
    }
    loader::locate(shared);
    true
}
