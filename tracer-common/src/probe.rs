//! What a probe means: which operation its function performs, and at which moment it fires.

/// The operation of a traced function. Each variant shows the arguments that matter.
pub mod op {
    /// `f(size)`
    pub const MALLOC: u32 = 0;
    /// `f(count, size)`
    pub const CALLOC: u32 = 1;
    /// `f(alignment, size)`
    pub const MEMALIGN: u32 = 2;
    /// `f(&block, alignment, size)`, 0 on success
    pub const POSIX_MEMALIGN: u32 = 3;
    /// `f(block, size)`
    pub const REALLOC: u32 = 4;
    /// `f(block, count, size)`
    pub const REALLOCARRAY: u32 = 5;
    /// `f(size)`, which may throw. Its `ret` instructions are probed, since a return probe would break the throw.
    pub const NEW: u32 = 6;
    /// `f(block)`
    pub const FREE: u32 = 7;
    /// Starts an iteration.
    pub const MARK: u32 = 8;
    /// Makes the process a rank.
    pub const MPI_INIT: u32 = 9;
    /// Ends the observed window.
    pub const MPI_FINALIZE: u32 = 10;
    /// The loader has changed the list of libraries.
    pub const LOADER: u32 = 11;
    /// Reported on entry, with its first two arguments: `munmap`, `pthread_detach`.
    pub const NOTICE: u32 = 12;
    /// Reported on entry, with the stack pointer: a thread is ending.
    pub const THREAD_END: u32 = 13;
    /// Reported on return, with its stack, its result and first three arguments: `mmap`, `mremap`, `shmat`.
    pub const MAP: u32 = 14;
    /// `pthread_create`: reported on entry, and on return with its stack and the new thread.
    pub const SPAWN: u32 = 15;
    /// Writes a new handle through argument number `argument`, and returns 0.
    pub const MAKE: u32 = 16;
    /// `syscall(number, ...)`, by which MPI libraries map memory once they have overwritten `mmap` and its kin.
    /// Reported like [`MAP`], and then the number. Its `ret` instructions are probed, since it can switch stacks.
    pub const SYSCALL: u32 = 17;
    /// `f(&handle)`, which overwrites the handle if it frees it.
    pub const RELEASE: u32 = 18;
    /// `f(count, handles)`, which overwrites those that it frees.
    pub const RELEASE_MANY: u32 = 19;
    /// `f(thread)`, reported on return if it returns 0.
    pub const JOIN: u32 = 20;
}

/// When a probe fires.
pub mod phase {
    /// On entry, with the arguments in their registers.
    pub const ENTER: u32 = 0;
    /// After the return, through the kernel's trampoline.
    pub const RETURNED: u32 = 1;
    /// At a `ret` instruction.
    pub const AT_RET: u32 = 2;
}

/// A probe's meaning, packed to travel in half of a BPF cookie.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Probe(pub u32);

impl Probe {
    const NARROW: u32 = 1 << 14;

    /// The entry probe of function number `function` in the tracer's catalogue.
    #[inline(always)]
    pub const fn new(op: u32, argument: u32, function: u32) -> Self {
        Self(op | argument << 10 | function << 16)
    }

    /// The same function's probe at another moment.
    pub const fn at(self, phase: u32) -> Self {
        Self(self.0 & !(3 << 8) | phase << 8)
    }

    /// The same probe for a library whose handles are `int`s and not pointers.
    pub const fn narrowed(self) -> Self {
        Self(self.0 | Self::NARROW)
    }

    /// One of [`op`].
    #[inline(always)]
    pub const fn op(self) -> u32 {
        self.0 & 0xff
    }

    /// One of [`phase`].
    #[inline(always)]
    pub const fn phase(self) -> u32 {
        self.0 >> 8 & 3
    }

    /// Which argument, from 0, points to the handle.
    #[inline(always)]
    pub const fn argument(self) -> u32 {
        self.0 >> 10 & 15
    }

    /// Whether handles are 4 bytes wide.
    #[inline(always)]
    pub const fn is_narrow(self) -> bool {
        self.0 & Self::NARROW != 0
    }

    /// The function's place in the tracer's catalogue.
    pub const fn function(self) -> usize {
        (self.0 >> 16) as usize
    }

    /// Whether the function hands out heap blocks.
    #[inline(always)]
    pub const fn allocates(self) -> bool {
        self.op() <= op::NEW
    }

    /// Whether its end is seen at its `ret` instructions, and not by a return probe.
    #[inline(always)]
    pub const fn ends_at_ret(self) -> bool {
        self.op() == op::NEW || self.op() == op::SYSCALL
    }

    /// Whether its result matters, and not only its entry.
    #[inline(always)]
    pub const fn has_result(self) -> bool {
        self.allocates() || self.op() >= op::MAP
    }
}
