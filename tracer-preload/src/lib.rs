//! The preload engine: a library that stands in front of the allocator and keeps the ledger inside the job.
//!
//! It must never change what the program does. So it allocates nothing from the program's heap, starts no thread,
//! keeps no descriptor open, takes little of the caller's stack, and makes its system calls directly, which leaves `errno` alone and passes by the
//! hooks that MPI libraries put on `mmap`.

#![cfg_attr(feature = "standalone", no_std)]

mod arch;
mod bell;
mod blocks;
mod buckets;
mod chunks;
mod environment;
mod hooks;
mod ledger;
mod loader;
mod local;
mod lock;
mod mapping;
mod newcomers;
mod newest_stack;
mod next;
mod own_code;
mod own_stack;
mod pause;
mod program_memory;
mod python;
mod resources;
mod restrictions;
mod room;
mod sampling;
mod sanitizers;
mod session;
mod signals;
mod site;
mod state;
mod supervisor;
mod sys;
mod unhooked;
mod walk;
mod wrappers;

#[cfg(feature = "standalone")]
#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    // SAFETY: `abort` has no preconditions.
    unsafe { libc::abort() }
}

#[link(name = "c")]
#[link(name = "dl")]
#[link(name = "pthread")]
unsafe extern "C" {}
