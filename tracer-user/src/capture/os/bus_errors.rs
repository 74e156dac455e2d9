//! Survives the truncation of a file that the tracer has mapped, as `cp` over a library does.

use libc::{c_int, c_void, siginfo_t};
use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, sigaction};
use tracer_common::arch::PAGE;

/// From now on, what has been cut off a mapped file reads as zeroes. Whoever reads such a file must check afterwards that
/// it is unchanged.
pub fn read_as_zeroes() -> nix::Result<()> {
    let action = SigAction::new(SigHandler::SigAction(replace_page), SaFlags::SA_ONSTACK, SigSet::empty());
    // SAFETY: the handler makes system calls only.
    unsafe { sigaction(Signal::SIGBUS, &action) }.map(drop)
}

extern "C" fn replace_page(signal: c_int, info: *mut siginfo_t, _: *mut c_void) {
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED;
    // SAFETY: the kernel passes a valid record. The page that is replaced has nothing behind it any more.
    unsafe {
        let page = ((*info).si_addr() as u64 & !(PAGE - 1)) as *mut c_void;
        if (*info).si_code != libc::BUS_ADRERR || libc::mmap(page, PAGE as usize, libc::PROT_READ, flags, -1, 0) != page
        {
            libc::signal(signal, libc::SIG_DFL);
            libc::raise(signal);
        }
    }
}
