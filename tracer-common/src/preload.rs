//! The memory that the preload library shares with its supervisor, and how the two talk.
//!
//! The library keeps no descriptor open. To be *held*, it connects to the supervisor's socket, sends one byte and
//! waits for the answer; [`HELLO`] is answered with the descriptor of a new [`Shared`].

use crate::arch::Module;
use crate::event::Event;
use crate::tally::{Process, Tally};
use crate::word::Word;

/// The environment variable that holds the name of the supervisor's abstract socket.
pub const SOCKET_VARIABLE: &core::ffi::CStr = c"LEAKRANK_SUPERVISOR";

/// A new program asks for its ledger.
pub const HELLO: u8 = b'h';
/// The same from a forked child, whose functions are hooked already.
pub const FORKED: u8 = b'f';
/// The libraries have changed.
pub const LOADED: u8 = b'l';
/// The ring is full.
pub const DRAIN: u8 = b'd';

/// Events that the ring holds.
pub const RING: usize = 4096;
/// Functions that can be hooked in one process.
pub const HOOKS: usize = 256;
/// Bytes of code for one hook.
pub const STUB_BYTES: usize = 160;
/// The most bytes that a hook overwrites.
pub const PATCH_BYTES: usize = 5;

/// The library's own functions come first in the tracer's catalogue, in this order.
pub const WRAPPED: [&str; 9] =
    ["malloc", "calloc", "realloc", "reallocarray", "memalign", "aligned_alloc", "posix_memalign", "valloc", "pvalloc"];

/// What has become of a [`Hook`].
pub mod hook_state {
    /// The supervisor has written it.
    pub const WANTED: u64 = 0;
    /// The library has patched the function.
    pub const PLACED: u64 = 1;
    /// The library could not make the code writable, or found other code there.
    pub const FAILED: u64 = 2;
}

/// A jump to be written over the start of a function, and the code that it leads to.
#[repr(C)]
pub struct Hook {
    /// One of [`hook_state`].
    pub state: Word,
    /// The address to patch.
    pub target: u64,
    /// Where `stub` goes: in a page that was free, and near enough for a 32-bit jump.
    pub stub_address: u64,
    /// What `target` must hold now.
    pub original: [u8; PATCH_BYTES],
    /// What replaces it.
    pub patch: [u8; PATCH_BYTES],
    /// The stub's code.
    pub stub: [u8; STUB_BYTES],
}

/// One process's ledger. `site_capacity` entries of [`Site`] follow it.
#[repr(C)]
pub struct Shared {
    /// The process's counters.
    pub process: Process,
    /// The mean distance between samples in bytes, or zero to count every block.
    pub sample: Word,
    /// The most sites.
    pub site_capacity: Word,
    /// Sites in use.
    pub sites: Word,
    /// Where the process has mapped this structure. A forked child maps its own at the same address.
    pub address: Word,
    /// The address of the code that a stub for an allocator's function jumps to.
    pub gate: Word,
    /// Not zero once any hook leads to the gate.
    pub is_gated: Word,
    /// Events written.
    pub head: Word,
    /// Events read.
    pub tail: Word,
    /// Entries of `hooks` that the supervisor has written since the library last placed them.
    pub hook_count: Word,
    /// The process's objects.
    pub modules: [Module; crate::arch::MODULES],
    /// The hooks.
    pub hooks: [Hook; HOOKS],
    /// The ring.
    pub ring: [Event; RING],
}

/// A site. Its key is its index plus one.
#[repr(C, align(64))]
pub struct Site {
    /// Its counters.
    pub tally: Tally,
    /// The hash of its stack.
    pub hash: Word,
    /// The key of the next site in the same bucket.
    pub next: Word,
}

/// The size of a ledger for `sites` sites. Only the pages that are used take memory.
pub const fn bytes(sites: u64) -> usize {
    size_of::<Shared>() + sites as usize * size_of::<Site>()
}
