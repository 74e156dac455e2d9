//! System calls, made directly. A failure is the negated error number.

use libc::c_long;

pub const PAGE: u64 = 4096;

/// # Safety
/// The call must be sound with these arguments.
pub unsafe fn call<const N: usize>(number: c_long, given: [u64; N]) -> i64 {
    let mut arguments = [0; 6];
    arguments[..N].copy_from_slice(&given);
    let [a, b, c, d, e, f] = arguments;
    let result;
    // SAFETY: the kernel's convention, with the registers that it destroys declared.
    unsafe {
        core::arch::asm!(
            "syscall",
            inlateout("rax") number => result,
            in("rdi") a, in("rsi") b, in("rdx") c, in("r10") d, in("r8") e, in("r9") f,
            lateout("rcx") _, lateout("r11") _,
            options(nostack),
        );
    }
    result
}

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
