//! The registers in a sample of a running thread, as it last had them in user space.

use zerocopy::FromBytes;

/// The flag that the processor sets for a fault, and not for a trap or an interrupt.
const RESUME: u64 = 1 << 16;

#[repr(C)]
#[derive(Clone, Copy, FromBytes)]
pub struct SampledRegisters {
    cx: u64,
    pub instruction: u64,
    flags: u64,
}

impl SampledRegisters {
    /// Asks `perf_event_open` for these three.
    pub const MASK: u64 = 1 << 2 | 1 << 8 | 1 << 9;

    /// For a sample in the kernel: whether a page fault has led there.
    pub fn is_in_fault(self) -> bool {
        self.flags & RESUME != 0
    }

    /// The same for a system call, which leaves its return address in `rcx`.
    pub fn is_in_system_call(self) -> bool {
        self.cx == self.instruction
    }
}
