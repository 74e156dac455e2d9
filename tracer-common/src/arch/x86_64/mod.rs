//! x86-64: walking a stack without frame pointers, and the numbers that its ABI and its kernel fix.

#[cfg(feature = "cfi")]
pub mod cfi;
mod cursor;
mod rule;

pub use cursor::{Cursor, RETURN_SLOT};
pub use rule::{Base, Rule};

use crate::calls::MappingOp;

/// What an ELF header calls it: `EM_X86_64`.
pub const ELF_MACHINE: u16 = 62;

/// The size of a page.
pub const PAGE: u64 = 4096;

/// No request of this size can succeed: it is the whole of user space.
pub const ADDRESS_SPACE: u64 = 1 << 47;

/// The byte that the kernel writes where a probe is: `int3`.
pub const BREAKPOINT: u8 = 0xcc;

/// The bytes that a hook overwrites: a jump with a 32-bit distance.
pub const PATCH_BYTES: usize = 5;

/// The general registers on entry to a hooked function, as the preload engine leaves them on the stack for a scan.
#[repr(C)]
#[derive(Clone, Copy, zerocopy::FromBytes, zerocopy::IntoBytes)]
#[allow(missing_docs, reason = "each is the register of its name")]
pub struct SavedRegisters {
    /// From `r8` to `r15`.
    pub numbered: [u64; 8],
    pub rbp: u64,
    pub rdi: u64,
    pub rsi: u64,
    pub rbx: u64,
    pub rdx: u64,
    /// The way back into the stub, which has pushed the next two.
    pub into_stub: u64,
    pub rcx: u64,
    pub rax: u64,
    /// The hooked function's own.
    pub return_address: u64,
}

/// What the system call of this number does to mappings, if anything.
#[inline(always)]
pub fn mapping_call(number: u64) -> Option<MappingOp> {
    match number {
        9 => Some(MappingOp::Mmap),
        11 => Some(MappingOp::Munmap),
        25 => Some(MappingOp::Mremap),
        30 => Some(MappingOp::Shmat),
        67 => Some(MappingOp::Shmdt),
        _ => None,
    }
}

/// Where glibc keeps a thread's id, from its `pthread_t` on. The kernel clears it when the thread ends.
pub const THREAD_ID_IN_PTHREAD: u64 = 720;

/// In glibc's `pthread_attr_t`, the offset of the flags, whose lowest bit asks for a detached thread.
pub const THREAD_ATTRIBUTE_FLAGS: u64 = 8;
