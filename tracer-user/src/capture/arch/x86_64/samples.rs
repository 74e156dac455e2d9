//! The registers in a sample of a running thread, as it last had them in user space.

use tracer_common::arch::Cursor;
use zerocopy::FromBytes;

use super::registers::Registers;
use crate::capture::os::perf::Sampled;

/// The flag that the processor sets for a fault, and not for a trap or an interrupt.
const RESUME: u64 = 1 << 16;

#[repr(C)]
#[derive(Clone, Copy, FromBytes)]
pub struct SampledRegisters {
    cx: u64,
    pub instruction: u64,
    flags: u64,
}

impl Sampled for SampledRegisters {
    const MASK: u64 = 1 << 2 | 1 << 8 | 1 << 9;
}

/// All that can hold a pointer, but for the vector registers, which no sample has.
#[repr(C)]
#[derive(Clone, Copy, FromBytes)]
pub struct GeneralRegisters {
    ax: u64,
    bx: u64,
    cx_to_di: [u64; 4],
    bp: u64,
    sp: u64,
    instruction: u64,
    r8_to_r11: [u64; 4],
    r12_to_r15: [u64; 4],
}

impl Sampled for GeneralRegisters {
    const MASK: u64 = 0x1ff | 0xff << 16;
}

impl From<GeneralRegisters> for Registers {
    fn from(all: GeneralRegisters) -> Self {
        let [r12, r13, r14, r15] = all.r12_to_r15;
        Self {
            cursor: Cursor { address: all.instruction, sp: all.sp, bp: all.bp, bp_at: 0 },
            preserved: [all.bx, all.bp, r12, r13, r14, r15],
            scratch: [&[all.ax][..], &all.cx_to_di, &all.r8_to_r11].concat(),
        }
    }
}

impl SampledRegisters {
    /// For a sample in the kernel: whether a page fault has led there.
    pub fn is_in_fault(self) -> bool {
        self.flags & RESUME != 0
    }

    /// The same for a system call, which leaves its return address in `rcx`.
    pub fn is_in_system_call(self) -> bool {
        self.cx == self.instruction
    }
}
