//! The memory that the preload library shares with its supervisor.
//!
//! A new process gets it through a socket. From then on the library needs no descriptor, which the job may have used up
//! or forbidden itself: it sets a word here, rings the bell in the [lobby](crate::lobby), and waits for the word to clear.

use zerocopy::{FromBytes, Immutable, IntoBytes, transmute};

use crate::arch::PATCH_BYTES;
use crate::calls::Op;
use crate::events::Event;
use crate::probe::Probe;
use crate::site::CHUNKS;
use crate::tally::Process;
use crate::unwind::{MODULES, Module};
use crate::word::Word;

/// The process is about to forbid itself a system call that the library needs.
pub const GAVE_UP_FOR_A_FILTER: u64 = 2;

/// Events that the ring holds.
pub const RING: usize = 4096;
/// Functions that can be hooked at a time. MPICH has some 270 that make or free handles.
pub const HOOKS: usize = 512;
/// Bytes of code for one hook.
pub const STUB_BYTES: usize = 160;

/// A table keeps a block's [stamp](Process::scan_stamp) in the bits of its site from this one up.
pub const STAMP_SHIFT: u32 = crate::site::MOST_SITES.ilog2() + 1;

/// How many tables a process's live blocks are spread over.
pub const SHARDS: usize = 1 << 10;

/// One of those tables.
#[repr(C)]
#[derive(Clone, Copy, FromBytes, IntoBytes)]
pub struct Shard {
    /// The address of a mapping of `capacity` [slots](crate::ledger::Slot), which is this table's alone. Both are zero
    /// until it first grows.
    pub memory: u64,
    /// Where those are in the ledger's file.
    pub offset: u64,
    /// Zero, or a power of two.
    pub capacity: usize,
    /// How many slots hold a block.
    pub used: usize,
    /// How many it has taken since it last grew.
    pub puts: usize,
}

/// A [`Shard`] as the supervisor reads it, within its lock.
#[repr(C)]
#[derive(Clone, Copy, FromBytes, IntoBytes)]
pub struct LockedShard {
    lock: u64,
    /// The table.
    pub shard: Shard,
    padding: [u64; 2],
}

/// The functions that the library stands in for. They come first in the tracer's list of known functions.
#[derive(Clone, Copy)]
#[allow(missing_docs, reason = "each is the C function of its name")]
pub enum Wrapped {
    Malloc,
    Calloc,
    Realloc,
    Reallocarray,
    Memalign,
    AlignedAlloc,
    PosixMemalign,
    Valloc,
    Pvalloc,
}

impl Wrapped {
    /// Each with its name, in the order of their probes' numbers.
    pub const ALL: [(Self, &str); 9] = [
        (Self::Malloc, "malloc"),
        (Self::Calloc, "calloc"),
        (Self::Realloc, "realloc"),
        (Self::Reallocarray, "reallocarray"),
        (Self::Memalign, "memalign"),
        (Self::AlignedAlloc, "aligned_alloc"),
        (Self::PosixMemalign, "posix_memalign"),
        (Self::Valloc, "valloc"),
        (Self::Pvalloc, "pvalloc"),
    ];

    /// The probe that its sites carry.
    #[inline(always)]
    pub const fn probe(self) -> Probe {
        let op = match self {
            Self::Malloc | Self::Valloc | Self::Pvalloc => Op::Malloc,
            Self::Calloc => Op::Calloc,
            Self::Realloc => Op::Realloc,
            Self::Reallocarray => Op::Reallocarray,
            Self::Memalign | Self::AlignedAlloc => Op::Memalign,
            Self::PosixMemalign => Op::PosixMemalign,
        };
        Probe::new(op, self as u16)
    }
}

/// A jump to be written over the start of a function, and the code that it leads to.
#[repr(C)]
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
pub struct Patch {
    /// The address to patch.
    pub target: u64,
    /// Where `stub` goes: near enough for the jump, in a page that was free or that has the stub before it.
    pub stub_address: u64,
    /// What `target` must hold now.
    pub original: [u8; PATCH_BYTES],
    /// What replaces it.
    pub jump: [u8; PATCH_BYTES],
    /// Fills up to a word.
    pub padding: [u8; 16 - 2 * PATCH_BYTES],
    /// The stub's code.
    pub stub: [u8; STUB_BYTES],
}

/// Defines room for a value in memory that another process writes too. It is copied a word at a time, so whatever
/// that process does, the worst is a value that makes no sense.
macro_rules! slot {
    ($(#[$about:meta])* $name:ident($value:ty)) => {
        $(#[$about])*
        #[repr(transparent)]
        pub struct $name([Word; size_of::<$value>() / size_of::<Word>()]);

        impl $name {
            /// Copies the value out.
            pub fn get(&self) -> $value {
                transmute!(self.0.each_ref().map(Word::get))
            }

            /// Copies a value in.
            pub fn set(&self, value: $value) {
                let words: [u64; size_of::<$value>() / size_of::<Word>()] = transmute!(value);
                self.0.iter().zip(words).for_each(|(slot, word)| slot.set(word));
            }
        }
    };
}

slot!(
    /// Room for an [`Event`].
    EventSlot(Event)
);
slot!(
    /// Room for a [`Patch`].
    PatchSlot(Patch)
);

/// What has become of a [`Hook`].
#[derive(Clone, Copy)]
pub enum HookState {
    /// The supervisor has written it.
    Wanted,
    /// The library has patched the function.
    Placed,
    /// The library could not make the code writable, or found other code there.
    Failed,
}

/// A patch that the supervisor asks the library to make.
#[repr(C)]
pub struct Hook {
    state: Word,
    /// The patch.
    pub patch: PatchSlot,
}

impl Hook {
    /// Whether it is in this state.
    pub fn is(&self, state: HookState) -> bool {
        self.state.get() == state as u64
    }

    /// Puts it in this state.
    pub fn mark(&self, state: HookState) {
        self.state.set(state as u64);
    }
}

/// One process's ledger. It is made of words alone. In its file, the library's tables follow in the order in which they were
/// made. So the supervisor can read them without the process, and take them away from it when memory is short.
#[repr(C, align(4096))]
pub struct Shared {
    /// The process's counters.
    pub process: Process,
    /// The mean distance between samples in bytes, or zero to count every block.
    pub sample: Word,
    /// Sites in use.
    pub sites: Word,
    /// How many there may be.
    pub site_capacity: Word,
    /// The size of the file.
    pub file_bytes: Word,
    /// Where the process has mapped this structure. A forked child maps its own at the same address.
    pub address: Word,
    /// The address of the code that a stub for an allocator's function jumps to.
    pub gate: Word,
    /// The same for a function that makes or ends a mapping, a thread or a handle.
    pub tracking_gate: Word,
    /// The address of the code that the stub for `MPI_Session_finalize` calls.
    pub end_of_session: Word,
    /// The address of the code that a stub calls to [pause](crate::pause).
    pub pause: Word,
    /// The same for the code that a stub calls at the start of each Python function.
    pub python_entry: Word,
    /// From a thread's pointer to its [`SeenRegisters`](crate::arch::SeenRegisters).
    pub registers_offset: Word,
    /// Zero until `sigaction` is hooked, and then one more than its calls.
    pub signal_changes: Word,
    /// A futex: the process waits for the supervisor to look at its libraries.
    pub wants_libraries: Word,
    /// A futex: the process waits for room in the ring.
    pub wants_room: Word,
    /// A futex: the process waits until there is memory for its heap, and for a new mapping of about so many bytes.
    pub wants_memory: Word,
    /// Not zero once the process has waited for one of those in vain, and stopped counting. It can also be
    /// [`GAVE_UP_FOR_A_FILTER`].
    pub has_given_up: Word,
    /// The address of the process's [`SHARDS`] times [`LockedShard`].
    pub shards: Word,
    /// Not zero once any hook leads to the gate.
    pub is_gated: Word,
    /// Events written.
    pub head: Word,
    /// Events read.
    pub tail: Word,
    /// Entries of `hooks` that the supervisor has written since the library last placed them.
    pub hook_count: Word,
    /// Where each chunk of [`Site`](crate::site::Site)s is in the file, or zero.
    pub site_chunks: [Word; CHUNKS],
    /// The same for the [`WideTally`](crate::site::WideTally)s.
    pub tally_chunks: [Word; CHUNKS],
    /// The process's objects.
    pub modules: [Module; MODULES],
    /// The hooks.
    pub hooks: [Hook; HOOKS],
    /// The ring.
    pub ring: [EventSlot; RING],
}

impl Shared {
    /// The entries of `modules` that have ever been filled.
    pub fn modules_in_use(&self) -> &[Module] {
        &self.modules[..(self.process.modules.get() as usize).min(MODULES)]
    }
}
