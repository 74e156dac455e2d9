//! The process's connection with its supervisor: at the start, after a fork, and when libraries come and go.

use core::ffi::{CStr, c_int, c_void};
use core::mem::zeroed;
use core::sync::atomic::{AtomicBool, AtomicPtr, AtomicU8, AtomicU64, Ordering::*};

use tracer_common::arch::Cache;
use tracer_common::preload::{FORKED, HELLO, LOADED, SOCKET_VARIABLE, Shared};
use tracer_common::tally::{Context as _, Loss};

use crate::arch::{gate, local, sys};
use crate::blocks::Blocks;
use crate::hooks;
use crate::lock::Lock;
use crate::sampling::Filter;
use crate::stack::{MEMOS, Memo};
use crate::store::{Buckets, Ledger};

const NEW: u8 = 0;
const STARTING: u8 = 1;
const ON: u8 = 2;
const OFF: u8 = 3;

/// All private state. The kernel zeroes it in a forked child, however the child was made, so that the child starts
/// a ledger of its own and inherits no held lock.
#[repr(C, align(4096))]
pub struct State {
    status: AtomicU8,
    /// The start and the length of the loader's code.
    loader: [AtomicU64; 2],
    pub filter: Filter,
    /// The loader's count of objects added and removed, when the supervisor last looked.
    changes: Lock<u64>,
    pub ring: Lock<()>,
    pub new_site: Lock<()>,
    pub blocks: Blocks,
    pub buckets: Buckets,
    pub cache: Cache<{ 1 << 13 }>,
    pub memos: [Lock<Memo>; MEMOS],
}

// SAFETY: it is made of integers and flags, for which zero is a value.
pub static STATE: State = unsafe { zeroed() };

/// These outlive a fork.
static SHARED: AtomicPtr<Shared> = AtomicPtr::new(core::ptr::null_mut());
static SOCKET: [AtomicU8; 64] = [const { AtomicU8::new(0) }; 64];

/// An allocator's own functions are hooked, and must be able to see that a call comes from this library.
static IS_GATED: AtomicBool = AtomicBool::new(false);

impl State {
    /// Whether a call that is not counted may jump to the allocator.
    #[inline(always)]
    pub fn may_jump(&self, return_address: u64) -> bool {
        !self.is_loader(return_address) && !IS_GATED.load(Relaxed)
    }

    /// Whether a call comes from the loader, which allocates after it has mapped a library and before it runs it.
    #[inline(always)]
    pub fn is_loader(&self, return_address: u64) -> bool {
        return_address.wrapping_sub(self.loader[0].load(Relaxed)) < self.loader[1].load(Relaxed)
    }
}

#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: extern "C" fn() = {
    extern "C" fn constructor() {
        start();
        // SAFETY: the handler is a function of this library, which is never unloaded.
        unsafe { libc::pthread_atfork(None, None, Some(start)) };
    }
    constructor
};

/// Opens the process's ledger, unless that has been done or tried.
#[inline(always)]
pub extern "C" fn start() {
    if STATE.status.load(Acquire) < ON {
        connect();
    }
}

/// Runs `work` if the process is being observed.
#[inline(always)]
pub fn if_open(work: impl FnOnce(&Ledger)) {
    if STATE.status.load(Acquire) != ON {
        return;
    }
    let (ledger, busy) = (Ledger(SHARED.load(Relaxed)), &local().busy);
    if ledger.process().closed.get() != 0 {
    } else if busy.replace(true) {
        // A signal handler has interrupted the bookkeeping, which may hold a lock.
        ledger.process().lose(Loss::Calls);
    } else {
        core::sync::atomic::compiler_fence(SeqCst);
        work(&ledger);
        core::sync::atomic::compiler_fence(SeqCst);
        busy.set(false);
    }
}

#[cold]
fn connect() {
    unsafe extern "C" {
        static environ: *const *const u8;
    }
    let local = local();
    // SAFETY: a plain read. The C library sets it before any constructor runs, but the loader may allocate earlier.
    if unsafe { environ }.is_null() || local.resolving.get() || local.busy.replace(true) {
        return;
    }
    if STATE.status.compare_exchange(NEW, STARTING, Acquire, Acquire).is_ok() {
        STATE.status.store(if open().is_some() { ON } else { OFF }, Release);
    }
    while STATE.status.load(Acquire) == STARTING {
        sys::yield_now();
    }
    local.busy.set(false);
}

fn open() -> Option<()> {
    let inherited = SHARED.load(Relaxed) as u64;
    // SAFETY: `STATE` is whole pages of zeroed data. The name ends in a NUL, and so does the value.
    unsafe {
        let wipe = [&raw const STATE as u64, size_of::<State>() as u64, libc::MADV_WIPEONFORK as u64];
        (sys::call(libc::SYS_madvise, wipe) == 0).then_some(())?;
        if inherited == 0 {
            let name = CStr::from_ptr(libc::getenv(SOCKET_VARIABLE.as_ptr()).as_ref()?);
            SOCKET.iter().zip(name.to_bytes()).for_each(|(slot, &byte)| slot.store(byte, Relaxed));
        }
    }
    let ledger = Ledger(map(inherited)? as *mut Shared);
    SHARED.store(ledger.0, Relaxed);
    let shared = ledger.shared();
    shared.address.set(ledger.0 as u64);
    shared.gate.set(gate as *const () as u64);
    STATE.filter.open.store(ledger.rate() == 0, Relaxed);
    ask(LOADED)?;
    place_hooks(&ledger);
    // SAFETY: it has no preconditions. The loader's code is the first to start after its base.
    let base = unsafe { libc::getauxval(libc::AT_BASE) };
    let modules = shared.modules.iter().take(shared.process.modules.get() as usize);
    if let Some(loader) =
        modules.filter(|module| base != 0 && module.end.get() > base).min_by_key(|module| module.start.get())
    {
        STATE.loader[0].store(loader.start.get(), Relaxed);
        STATE.loader[1].store(loader.end.get() - loader.start.get(), Relaxed);
    }
    Some(())
}

fn place_hooks(ledger: &Ledger) {
    IS_GATED.fetch_or(ledger.shared().is_gated.get() != 0, Relaxed);
    hooks::place_all(ledger);
}

/// Maps a new ledger. A forked child's replaces its parent's, since the hooks count at fixed addresses.
fn map(inherited: u64) -> Option<u64> {
    let descriptor = ask(if inherited == 0 { HELLO } else { FORKED }).flatten();
    let fixed = if inherited == 0 { 0 } else { libc::MAP_FIXED };
    // SAFETY: the descriptor is ours to close, and the only mapping replaced is the parent's ledger.
    unsafe {
        let mapped = descriptor.and_then(|descriptor| {
            let bytes = sys::call(libc::SYS_lseek, [descriptor as u64, 0, libc::SEEK_END as u64]) as u64;
            let mapped = sys::map(inherited, bytes, libc::MAP_SHARED | fixed, descriptor);
            sys::call(libc::SYS_close, [descriptor as u64]);
            mapped.inspect(|&address| _ = sys::call(libc::SYS_madvise, [address, bytes, libc::MADV_DONTDUMP as u64]))
        });
        if mapped.is_none() && inherited != 0 {
            sys::map(inherited, sys::PAGE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | fixed, -1);
        }
        mapped
    }
}

/// Waits for the supervisor to look at the process's libraries, if they have changed.
#[cold]
pub fn follow_loader(ledger: &Ledger) {
    unsafe extern "C" fn first(info: *mut libc::dl_phdr_info, _: usize, changes: *mut c_void) -> c_int {
        // SAFETY: the loader passes a valid record, and `changes` is the word below.
        unsafe { *changes.cast::<u64>() = (*info).dlpi_adds.wrapping_add((*info).dlpi_subs) };
        1
    }
    let mut changes = 0u64;
    // SAFETY: the callback matches, and stops at the first object.
    unsafe { libc::dl_iterate_phdr(Some(first), (&raw mut changes).cast()) };
    STATE.changes.with(|seen| {
        if core::mem::replace(seen, changes) != changes && ask(LOADED).is_some() {
            place_hooks(ledger);
        }
    });
}

/// Sends a request and waits for the answer, which may carry a descriptor. With the supervisor gone, the library
/// steps aside for good.
pub fn ask(request: u8) -> Option<Option<i64>> {
    // SAFETY: each call is given live memory of the size that it is told, and the socket is ours to close.
    unsafe {
        let socket =
            sys::call(libc::SYS_socket, [libc::AF_UNIX as u64, (libc::SOCK_STREAM | libc::SOCK_CLOEXEC) as u64, 0]);
        let socket = u64::try_from(socket).ok()?;
        let answer = exchange(socket, request);
        sys::call(libc::SYS_close, [socket]);
        if answer.is_none() {
            _ = STATE.status.compare_exchange(ON, OFF, Relaxed, Relaxed);
        }
        answer
    }
}

fn exchange(socket: u64, mut byte: u8) -> Option<Option<i64>> {
    /// # Safety
    /// As for [`sys::call`].
    unsafe fn retry<const N: usize>(number: libc::c_long, arguments: [u64; N]) -> i64 {
        loop {
            // SAFETY: passed on to the caller.
            let result = unsafe { sys::call(number, arguments) };
            if result != -i64::from(libc::EINTR) {
                return result;
            }
        }
    }
    // SAFETY: the structures are integers and pointers, and each call is given live memory of the stated size.
    unsafe {
        let mut address = libc::sockaddr_un { sun_family: libc::AF_UNIX as u16, ..zeroed() };
        let name = SOCKET.iter().map(|byte| byte.load(Relaxed)).take_while(|&byte| byte != 0);
        let length = address.sun_path[1..].iter_mut().zip(name).map(|(slot, byte)| *slot = byte as i8).count();
        (retry(libc::SYS_connect, [socket, &raw const address as u64, 3 + length as u64]) == 0).then_some(())?;

        // Anyone can take the name once the supervisor has died, and the answer is code to run.
        let (mut peer, mut size) = (zeroed::<libc::ucred>(), size_of::<libc::ucred>() as u32);
        let option =
            [socket, libc::SOL_SOCKET as u64, libc::SO_PEERCRED as u64, &raw mut peer as u64, &raw mut size as u64];
        (sys::call(libc::SYS_getsockopt, option) == 0).then_some(())?;
        (peer.uid == 0 || i64::from(peer.uid) == sys::call(libc::SYS_geteuid, [])).then_some(())?;

        (retry(libc::SYS_sendto, [socket, &raw const byte as u64, 1, libc::MSG_NOSIGNAL as u64]) == 1).then_some(())?;
        let mut data = libc::iovec { iov_base: (&raw mut byte).cast(), iov_len: 1 };
        let mut control = [0u64; 3];
        let mut message: libc::msghdr = zeroed();
        (message.msg_iov, message.msg_iovlen) = (&raw mut data, 1);
        (message.msg_control, message.msg_controllen) = (control.as_mut_ptr().cast(), size_of_val(&control));
        (retry(libc::SYS_recvmsg, [socket, &raw mut message as u64, libc::MSG_CMSG_CLOEXEC as u64]) == 1)
            .then_some(())?;
        // The descriptor follows the two words of a `cmsghdr`.
        Some((message.msg_controllen != 0).then_some(i64::from(control[2] as i32)))
    }
}
