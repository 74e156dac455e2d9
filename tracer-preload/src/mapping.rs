//! The memory that the process shares with its supervisor. Once mapped, it stays for the life of the process.

use core::sync::atomic::{AtomicU64, AtomicUsize, Ordering::*};

use tracer_common::arch::PAGE;
use tracer_common::preload::{Request, Shared, View, site_capacity};

use crate::state::{STATE, Status};
use crate::supervisor::{Answer, Descriptor};
use crate::sys;

/// Where it is. This outlives a fork, since the hooks count at fixed addresses.
static ADDRESS: AtomicU64 = AtomicU64::new(0);
static SITES: AtomicUsize = AtomicUsize::new(0);

/// Whether this process, or one that it was forked from, has mapped a ledger.
pub fn is_inherited() -> bool {
    ADDRESS.load(Relaxed) != 0
}

/// The process's own ledger, while it is being traced.
#[inline(always)]
pub fn current() -> Option<View<'static>> {
    if !STATE.is(Status::On) {
        return None;
    }
    // SAFETY: the status is on only once `map` has put a ledger of this size here. A fork resets it.
    Some(unsafe { View::new(ADDRESS.load(Relaxed) as *const Shared, SITES.load(Relaxed)) })
}

/// Maps a ledger if `may_open` agrees, and lets `prepare` finish it. If another thread has begun to, it waits.
pub fn open_once(may_open: impl FnOnce() -> bool, prepare: impl FnOnce(&Shared) -> bool) {
    // SAFETY: it is not being turned on.
    if unsafe { STATE.advance(Status::New, Status::Starting) } {
        let is_ready = may_open() && open().is_some_and(|view| prepare(view.shared));
        // SAFETY: it is ready only if `open` has mapped the ledger.
        unsafe { STATE.advance(Status::Starting, if is_ready { Status::On } else { Status::Off }) };
    }
    while STATE.is(Status::Starting) {
        sys::yield_now();
    }
}

/// A forked child's ledger replaces its parent's.
fn open() -> Option<View<'static>> {
    let inherited = ADDRESS.load(Relaxed);
    let mapped = match STATE.ask(if inherited == 0 { Request::Hello } else { Request::Forked }) {
        Some(Answer::Ledger(file)) => map(&file, inherited),
        Some(Answer::Done) | None => None,
    };
    if mapped.is_none() && inherited != 0 {
        // The hooks go on counting, and must not do so in the parent's ledger.
        // SAFETY: the only mapping replaced is the first page of the parent's ledger, which stays writable.
        unsafe { sys::map(inherited, PAGE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED, -1) };
    }
    mapped
}

/// Maps `file` in place of the ledger at `inherited`, or anywhere if that is zero.
fn map(file: &Descriptor, inherited: u64) -> Option<View<'static>> {
    // SAFETY: the call takes no pointers.
    let bytes = u64::try_from(unsafe { sys::call(libc::SYS_lseek, [file.number(), 0, libc::SEEK_END as u64]) }).ok()?;
    if bytes < size_of::<Shared>() as u64 {
        return None;
    }
    let flags = if inherited == 0 { libc::MAP_SHARED } else { libc::MAP_SHARED | libc::MAP_FIXED };
    let sites = site_capacity(bytes) as usize;
    // SAFETY: the only mapping replaced is the parent's ledger, and one supervisor makes all its ledgers of one size.
    // The new one has room for that many sites, and is never unmapped.
    unsafe {
        let address = sys::map(inherited, bytes, flags, file.number() as i64)?;
        sys::call(libc::SYS_madvise, [address, bytes, libc::MADV_DONTDUMP as u64]);
        ADDRESS.store(address, Relaxed);
        SITES.store(sites, Relaxed);
        Some(View::new(address as *const Shared, sites))
    }
}
