//! x86-64: walking a stack without frame pointers, and the numbers that its ABI and its kernel fix.

#[cfg(feature = "cfi")]
pub mod cfi;
mod cursor;
mod rule;

pub use cursor::{Cursor, RETURN_SLOT};
pub use rule::{Base, Rule};

use crate::calls::MappingOp;
use crate::word::Word;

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

/// The general registers on entry to a hooked function, as the preload engine saves them on the stack.
#[repr(C)]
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

impl SavedRegisters {
    /// Notes them as those of a thread that pauses.
    #[inline(always)]
    pub fn show(&self, seen: &SeenRegisters) {
        let [r8, r9, _, _, r12, r13, r14, r15] = self.numbered;
        seen.preserved.iter().zip([self.rbx, self.rbp, r12, r13, r14, r15]).for_each(|(word, value)| word.set(value));
        let scratch = [self.rax, self.rdi, self.rsi, self.rdx, self.rcx, r8, r9];
        seen.scratch.iter().zip(scratch).for_each(|(word, value)| word.set(value));
        seen.pause_in_call(self.return_address, &raw const self.return_address as u64);
    }
}

/// What an engine has seen of a thread's registers. A scan stops no thread, so this is all that it can know of most.
#[repr(C)]
#[derive(Default, zerocopy::FromBytes)]
pub struct SeenRegisters {
    /// `rbx`, `rbp` and `r12` to `r15`, which a function keeps for its caller, at the thread's last allocation or pause.
    pub preserved: [Word; 6],
    /// The stack pointer then.
    pub sp: Word,
    /// The block that it was last given.
    pub block: Word,
    /// Not zero while it pauses for a scan. Only then do the rest mean anything.
    pub is_paused: Word,
    /// An address in the instruction that it is at.
    pub instruction: Word,
    /// The registers that can hold an argument or a result.
    pub scratch: [Word; 7],
}

impl SeenRegisters {
    /// The value of `is_paused` on the way out of the allocator, when the program has yet to see its `block`.
    pub const WITH_NEW_BLOCK: u64 = 2;

    /// Notes that the thread pauses in a call that has its return address at `sp`. The scan starts from the caller.
    #[inline(always)]
    pub fn pause_in_call(&self, return_address: u64, sp: u64) {
        let caller = Cursor::of_caller(return_address, sp, 0);
        self.instruction.set(caller.address);
        self.sp.set(caller.sp);
        self.is_paused.set(1);
    }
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

/// How a seccomp filter is told the architecture.
pub const AUDIT_ARCH: u32 = 0xc000_003e;

/// Where glibc keeps a thread's id, from its `pthread_t` on. The kernel clears it when the thread ends.
pub const THREAD_ID_IN_PTHREAD: u64 = 720;

/// In glibc's `pthread_attr_t`, the offset of the flags, whose lowest bit asks for a detached thread.
pub const THREAD_ATTRIBUTE_FLAGS: u64 = 8;
