//! System calls, made directly. A failure is the negated error number.

pub(crate) use crate::arch::syscall as call;

/// The results that are failures.
pub const FAILURES: core::ops::Range<i64> = -4095..0;

/// Maps readable and writable memory.
///
/// # Safety
/// With `MAP_FIXED`, what is at `address` must be ours to replace.
pub unsafe fn map(address: u64, bytes: u64, flags: i32, descriptor: i64, offset: u64) -> Option<u64> {
    let protection = (libc::PROT_READ | libc::PROT_WRITE) as u64;
    let arguments = [address, bytes, protection, flags as u64, descriptor as u64, offset];
    // SAFETY: passed on to the caller.
    u64::try_from(unsafe { call(libc::SYS_mmap, arguments) }).ok()
}

/// Whether the word at `address` can be read. The kernel reads a signal set before it rejects the bad request.
pub fn is_readable(address: u64) -> bool {
    // SAFETY: with no valid `how`, the call changes nothing.
    address != 0 && unsafe { call(libc::SYS_rt_sigprocmask, [u64::MAX, address, 0, 8]) } != -i64::from(libc::EFAULT)
}

/// Sleeps while the low half of the word at `address` is `value`, for `timeout` at most. A signal can end that early.
/// Returns whether the time has passed.
#[inline(always)]
pub fn wait_while<T>(address: &T, value: u32, timeout: &libc::timespec) -> bool {
    let arguments =
        [address as *const T as u64, libc::FUTEX_WAIT as u64, value.into(), core::ptr::from_ref(timeout) as u64];
    // SAFETY: the kernel only reads the word and the timeout.
    unsafe { call(libc::SYS_futex, arguments) == -i64::from(libc::ETIMEDOUT) }
}

/// Gives up the core for a moment. Merely yielding it would not let a thread of lower priority run.
#[inline(always)]
pub fn nap() {
    wait_while(&0u32, 0, &libc::timespec { tv_sec: 0, tv_nsec: 20_000 });
}

pub fn pid() -> u32 {
    // SAFETY: it takes no arguments.
    unsafe { call(libc::SYS_getpid, []) as u32 }
}
