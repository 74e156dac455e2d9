//! The library's thread-local data.

use core::cell::Cell;

use tracer_common::arch::SeenRegisters;
use tracer_common::events::Event;
use tracer_common::tally::Tally;

use crate::arch;

/// No block has this address.
pub const IN_ALLOCATOR: u64 = u64::MAX;

/// What the library keeps for each thread.
#[repr(C)]
pub struct Local {
    /// The entry points write these, so they come first.
    pub registers: SeenRegisters,
    /// Bytes to go until the next sample. Zero when every block is counted, or before the first draw.
    pub countdown: Cell<u64>,
    /// The last block that this thread's allocator returned, by which an outer call knows that an inner one has
    /// counted it. From the start of a call until then, it is [`IN_ALLOCATOR`].
    pub last_block: Cell<u64>,
    /// The key of the site of this thread's last call.
    pub last_site: Cell<u64>,
    /// Where the outermost call that makes a handle has its return address, and that address. Zero if there is none.
    pub maker: Cell<(u64, u64)>,
    /// The address and the size of its room for a new program's environment.
    pub exec_room: Cell<(u64, u64)>,
    /// The state of the random numbers for sampling.
    pub random: Cell<u64>,
    /// The event that it is sending, which would take too much of the caller's stack.
    pub event: Cell<Event>,
    /// The counters of the site that it has unpacked.
    pub tally: Tally,
    /// The thread that its running call of `pthread_create` has prepared, or zero.
    pub prepared: Cell<u64>,
    /// The signals that it had blocked before it went to a stack of the library's.
    pub signal_mask: Cell<u64>,
    /// What is known of the thread's own stack.
    pub stack: KnownStack,
    /// The thread is inside `fork`, and has told the lobby so.
    pub is_forking: Cell<bool>,
    /// The thread is inside the library's bookkeeping.
    pub busy: Cell<bool>,
    /// The thread is inside `dlsym`, looking for the allocator.
    pub resolving: Cell<bool>,
    /// The thread is asking Python for its state. The loader may allocate for that, which is not the program's doing.
    pub asking_python: Cell<bool>,
}

/// All pages from `lowest` up to `end` are readable, and stay so for as long as the thread runs.
#[repr(C)]
pub struct KnownStack {
    pub lowest: Cell<u64>,
    /// Zero until the thread's first walk.
    pub end: Cell<u64>,
    /// The page below `lowest` is not.
    pub is_whole: Cell<bool>,
    /// How often the job had protected pages when these were checked.
    pub protections: Cell<u64>,
}

// Rust's own thread-locals go through `__tls_get_addr`, which can call `malloc`. This one is at a fixed offset.
arch::thread_local_block!(fn address_of_local() -> *const Local);

/// The calling thread's [`Local`]. Its cells keep it from being sent to another thread, and so from outliving this one.
#[inline(always)]
pub fn local() -> &'static Local {
    // SAFETY: the block is this thread's for as long as it runs, and it starts as zeroes, which are a `Local`.
    unsafe { &*address_of_local() }
}
