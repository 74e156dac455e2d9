//! The preload engine: a library that stands in front of the allocator and keeps the ledger inside the job.
//!
//! It must never change what the program does. So it allocates nothing from the program's heap, starts no thread,
//! keeps no descriptor open, and makes its system calls directly, which leaves `errno` alone and passes by the
//! hooks that MPI libraries put on `mmap`.

#![cfg_attr(feature = "standalone", no_std)]

mod blocks;
mod hooks;
mod lock;
mod next;
mod sampling;
mod session;
mod stack;
mod store;
mod wrappers;
mod x86_64;

use x86_64 as arch;

#[cfg(feature = "standalone")]
#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    // SAFETY: `abort` has no preconditions.
    unsafe { libc::abort() }
}

// The precompiled `core` names this routine, though nothing here unwinds.
#[cfg(feature = "standalone")]
core::arch::global_asm!(".globl rust_eh_personality", ".hidden rust_eh_personality", "rust_eh_personality: ud2");

#[link(name = "c")]
#[link(name = "dl")]
#[link(name = "pthread")]
unsafe extern "C" {}
