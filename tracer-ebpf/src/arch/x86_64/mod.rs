//! The calling convention.

use aya_ebpf::bindings::pt_regs;
use aya_ebpf::programs::ProbeContext;
use tracer_common::arch::{PAGE, RETURN_SLOT, SeenRegisters};

use crate::memory::read;

/// The registers at a probe.
#[repr(transparent)]
pub struct Registers(pt_regs);

/// The verifier allows only fixed offsets into the context, and a volatile read keeps LLVM from computing one.
#[inline(always)]
fn load(register: &u64) -> u64 {
    // SAFETY: it is a reference.
    unsafe { (register as *const u64).read_volatile() }
}

impl Registers {
    #[inline(always)]
    pub fn of(context: &ProbeContext) -> &Self {
        // SAFETY: the context of a uprobe is a `pt_regs`, which `Self` wraps transparently.
        unsafe { &*context.regs.cast() }
    }

    /// Integer argument `index`, on entry to a function.
    #[inline(always)]
    pub fn argument(&self, index: u8) -> u64 {
        let regs = &self.0;
        let all = [load(&regs.rdi), load(&regs.rsi), load(&regs.rdx)];
        match index {
            0 => all[0],
            1 => all[1],
            2 => all[2],
            _ => self.late_argument(index),
        }
    }

    #[inline(always)]
    pub fn first_arguments(&self) -> [u64; 3] {
        [self.argument(0), self.argument(1), self.argument(2)]
    }

    #[inline(always)]
    fn late_argument(&self, index: u8) -> u64 {
        let (fourth, fifth, sixth) = (load(&self.0.rcx), load(&self.0.r8), load(&self.0.r9));
        match index {
            3 => fourth,
            4 => fifth,
            5 => sixth,
            _ => read(self.sp() + 8 * u64::from(index - 5)),
        }
    }

    #[inline(always)]
    pub fn result(&self) -> u64 {
        load(&self.0.rax)
    }

    /// Whether the system call that is returning is one that makes a process or starts a program.
    #[inline(always)]
    pub fn ends_fork_or_exec(&self) -> bool {
        // In order: `execve` of a 32-bit program, `clone` to `execve`, `execveat` and `clone3`.
        matches!(load(&self.0.orig_rax), 11 | 56..=59 | 322 | 435)
    }

    /// The address of the instruction that the probe is on.
    #[inline(always)]
    pub fn instruction(&self) -> u64 {
        load(&self.0.rip)
    }

    #[inline(always)]
    pub fn sp(&self) -> u64 {
        load(&self.0.rsp)
    }

    /// What the stack pointer was on entry to the function that has just returned.
    #[inline(always)]
    pub fn sp_before_return(&self) -> u64 {
        self.sp() - RETURN_SLOT
    }

    #[inline(always)]
    pub fn bp(&self) -> u64 {
        load(&self.0.rbp)
    }

    /// Notes, for a later scan, what the thread may go on keeping in registers.
    #[inline(always)]
    pub fn remember(&self, block: u64, seen: &SeenRegisters) {
        let ([rbx, rbp, r12, r13, r14, r15], regs) = (&seen.preserved, &self.0);
        rbx.set(load(&regs.rbx));
        rbp.set(load(&regs.rbp));
        r12.set(load(&regs.r12));
        r13.set(load(&regs.r13));
        r14.set(load(&regs.r14));
        r15.set(load(&regs.r15));
        seen.sp.set(self.sp());
        seen.block.set(block);
    }

    /// Notes all that a scan needs of a thread that pauses. `has_block` says that it is on its way out of the allocator, so that
    /// the block is all that its scratch registers have.
    #[inline(always)]
    pub fn show(&self, has_block: bool, seen: &SeenRegisters) {
        self.remember(seen.block.get(), seen);
        let [result, arguments @ ..] = &seen.scratch;
        result.set(if has_block { seen.block.get() } else { 0 });
        (0..).zip(arguments).for_each(|(index, word)| word.set(if has_block { 0 } else { self.argument(index) }));
        seen.instruction.set(self.instruction());
        seen.is_paused.set(if has_block { SeenRegisters::WITH_NEW_BLOCK } else { 1 });
    }
}

/// Whether a return address may be the kernel's trampoline for return probes, which starts a page.
#[inline(always)]
pub fn is_trampoline(return_address: u64) -> bool {
    return_address & (PAGE - 1) == 0
}
