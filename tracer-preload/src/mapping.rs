//! The memory that the process shares with its supervisor. Once mapped, it stays for the life of the process.

use core::sync::atomic::{AtomicU64, Ordering::*};

use tracer_common::arch::PAGE;
use tracer_common::lobby::{Hello, Lobby};
use tracer_common::preload::Shared;

use crate::room::Table;
use crate::state::{STATE, Status};
use crate::supervisor::{self, Descriptor};
use crate::{bell, newcomers, sys};

/// Where it is. This outlives a fork, since the hooks count at fixed addresses.
static ADDRESS: AtomicU64 = AtomicU64::new(0);

/// The process's own ledger, while it is being traced.
#[inline(always)]
pub fn current() -> Option<&'static Shared> {
    // SAFETY: the status is on only once `open` has put a ledger here. A fork resets it.
    STATE.is(Status::On).then(|| unsafe { &*(ADDRESS.load(Relaxed) as *const Shared) })
}

/// Maps a ledger, and lets `prepare` finish it. If another thread has begun to, it waits.
pub fn open_once(prepare: impl Fn(&Shared) -> bool) {
    // SAFETY: it is not being turned on.
    if unsafe { STATE.advance(Status::New, Status::Starting) } {
        let (mut has_supervisor, mut is_ready) = (bell::lobby().is_some(), false);
        if !has_supervisor {
            // This comes before any other system call, since a new program may have inherited a filter.
            STATE.stacks.run_without(0, &mut || has_supervisor = supervisor::find());
        }
        if has_supervisor && STATE.wipe_on_fork() {
            STATE.pid.store(sys::pid(), Relaxed);
            STATE.stacks.run_undisturbed(&mut || is_ready = open().is_some_and(&prepare));
        }
        // SAFETY: it is ready only if `open` has mapped the ledger.
        unsafe { STATE.advance(Status::Starting, if is_ready { Status::On } else { Status::Off }) };
    }
    while STATE.is(Status::Starting) {
        sys::nap();
    }
}

/// A forked child's ledger replaces its parent's.
fn open() -> Option<&'static Shared> {
    let inherited = ADDRESS.load(Relaxed);
    let mapped = ask_for_ledger(inherited != 0).and_then(|file| {
        start_tables(&file)?;
        map(&file, inherited, size_of::<Shared>())
    });
    if let Some(address) = mapped {
        ADDRESS.store(address, Relaxed);
    } else if inherited != 0 {
        // The hooks go on counting, and must not do so in the parent's ledger.
        // SAFETY: the only mapping replaced is the first page of the parent's ledger, which stays writable.
        unsafe { sys::map(inherited, PAGE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED, -1, 0) };
    }
    // SAFETY: the mapping is of this size, any bytes are valid for words, and it is never unmapped.
    mapped.map(|address| unsafe { &*(address as *const Shared) })
}

fn start_tables(file: &Descriptor) -> Option<()> {
    let offset = size_of::<Shared>() as u64;
    // SAFETY: the kernel picks the address, and nothing else gets to know it.
    unsafe {
        let address = sys::map(0, PAGE, libc::MAP_SHARED, file.number() as i64, offset)?;
        STATE.frontier.with(|frontier| frontier.start_at(Table { address, offset }));
    }
    Some(())
}

/// A new program also joins the lobby, whether it is to be traced or not.
fn ask_for_ledger(inherits_hooks: bool) -> Option<Descriptor> {
    if !bell::lobby().is_none_or(newcomers::is_admitted) {
        return None;
    }
    let answer = supervisor::greet(Hello { pid: sys::pid(), inherits_hooks: inherits_hooks.into() })?;
    if bell::lobby().is_none() {
        // SAFETY: as for the ledger.
        bell::install(unsafe { &*(map(&answer.lobby, 0, size_of::<Lobby>())? as *const Lobby) });
        newcomers::watch_execs();
    }
    answer.ledger
}

/// Maps the start of `file` in place of the ledger at `inherited`, or anywhere if that is zero.
fn map(file: &Descriptor, inherited: u64, bytes: usize) -> Option<u64> {
    let flags = if inherited == 0 { libc::MAP_SHARED } else { libc::MAP_SHARED | libc::MAP_FIXED };
    // SAFETY: the only mapping replaced is the parent's ledger, which is as large.
    unsafe {
        let address = sys::map(inherited, bytes as u64, flags, file.number() as i64, 0)?;
        sys::call(libc::SYS_madvise, [address, bytes as u64, libc::MADV_DONTDUMP as u64]);
        Some(address)
    }
}
