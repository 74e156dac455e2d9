//! All that is written in assembly: thread-local storage, system calls, and the entry points.

mod entry;
pub mod sys;

use core::cell::Cell;

pub use entry::{Caller, Gated, gate};

/// What the library keeps for each thread.
#[repr(C)]
pub struct Local {
    /// Bytes to go until the next sample. Zero when every block is counted, or before the first draw.
    pub countdown: Cell<u64>,
    /// The last block that this thread's allocator returned, by which an outer call knows that an inner one has
    /// counted it.
    pub last_block: Cell<u64>,
    /// The state of the random numbers for sampling.
    pub random: Cell<u64>,
    /// A range of stack addresses known to be readable.
    pub readable: [Cell<u64>; 2],
    /// The thread is inside the library's bookkeeping.
    pub busy: Cell<bool>,
    /// The thread is inside `dlsym`, looking for the allocator.
    pub resolving: Cell<bool>,
}

// Rust's own thread-locals go through `__tls_get_addr`, which can call `malloc`. This one is at a fixed offset.
core::arch::global_asm!(
    ".pushsection .tbss,\"awT\",@nobits",
    ".balign 8",
    ".globl leakrank_local",
    ".hidden leakrank_local",
    ".type leakrank_local,@object",
    "leakrank_local: .zero {size}",
    ".popsection",
    size = const size_of::<Local>(),
);

/// The calling thread's [`Local`]. Its cells keep it from being sent to another thread.
#[inline(always)]
pub fn local() -> &'static Local {
    let address: *const Local;
    // SAFETY: this is the ABI's initial-exec sequence for the zeroed block above, and all zeroes is a `Local`.
    unsafe {
        core::arch::asm!(
            "mov {0}, qword ptr fs:[0]",
            "add {0}, qword ptr [rip + leakrank_local@GOTTPOFF]",
            out(reg) address,
            options(pure, nomem, nostack),
        );
        &*address
    }
}

/// Whether `address` is in this library's code.
#[inline(always)]
pub fn is_ours(address: u64) -> bool {
    unsafe extern "C" {
        static __ehdr_start: u8;
        static leakrank_bss: u8;
    }
    (&raw const __ehdr_start as u64..&raw const leakrank_bss as u64).contains(&address)
}

// Zeroed data comes after all of an object's code.
core::arch::global_asm!(
    ".pushsection .bss",
    ".globl leakrank_bss",
    ".hidden leakrank_bss",
    "leakrank_bss: .zero 1",
    ".popsection"
);
