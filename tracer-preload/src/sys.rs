//! System calls, made directly. A failure is the negated error number.

pub(crate) use crate::arch::syscall as call;

/// Maps readable and writable memory.
///
/// # Safety
/// With `MAP_FIXED`, what is at `address` must be ours to replace.
pub unsafe fn map(address: u64, bytes: u64, flags: i32, descriptor: i64) -> Option<u64> {
    let protection = (libc::PROT_READ | libc::PROT_WRITE) as u64;
    // SAFETY: passed on to the caller.
    u64::try_from(unsafe { call(libc::SYS_mmap, [address, bytes, protection, flags as u64, descriptor as u64, 0]) })
        .ok()
}

/// Whether the word at `address` can be read. The kernel reads a signal set before it rejects the bad request.
pub fn is_readable(address: u64) -> bool {
    // SAFETY: with no valid `how`, the call changes nothing.
    address != 0 && unsafe { call(libc::SYS_rt_sigprocmask, [u64::MAX, address, 0, 8]) } != -i64::from(libc::EFAULT)
}

pub fn yield_now() {
    // SAFETY: it takes no arguments.
    unsafe { call(libc::SYS_sched_yield, []) };
}
