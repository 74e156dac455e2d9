//! The way around a function that makes or ends a mapping, a thread or a handle. MPI's have up to 13 arguments.

use tracer_common::calls::Op;
use tracer_common::probe::Probe;
use tracer_common::resources::Given;

use super::Caller;

const IN_REGISTERS: u8 = 6;

/// A call that has come through the tracking gate.
#[repr(C)]
pub struct Tracked {
    /// Where the function finds the arguments that are not in registers.
    on_stack: [u64; 8],
    in_registers: [u64; IN_REGISTERS as usize],
    pub probe: Probe,
    original: u64,
    pub caller: Caller,
    /// For a function with variable arguments, and afterwards the result.
    rax: u64,
    pub given: Given,
}

const _: () = assert!(size_of::<Tracked>() == 184);

impl Tracked {
    #[inline(always)]
    pub fn first_arguments(&self) -> [u64; 3] {
        let [first, second, third, ..] = self.in_registers;
        [first, second, third]
    }

    /// Counted from 0.
    ///
    /// # Safety
    /// The function must have that argument or the one before. The caller's frame then has the word, or its own return address.
    #[inline(always)]
    pub unsafe fn argument(&self, index: u8) -> u64 {
        let on_stack = || self.caller.stack_pointer() + 8 * u64::from(index + 1 - IN_REGISTERS);
        // SAFETY: passed on to the caller.
        self.in_registers.get(usize::from(index)).copied().unwrap_or_else(|| unsafe { *(on_stack() as *const u64) })
    }

    /// Must come before the gate makes the call. No function has more than one argument after its handle.
    #[inline(always)]
    pub fn pass_on_stack_arguments(&mut self) {
        let last = if self.probe.op == Op::Syscall { IN_REGISTERS } else { self.probe.argument() + 1 };
        self.on_stack = core::array::from_fn(|place| {
            let index = IN_REGISTERS + place as u8;
            // SAFETY: the function has the one that its probe names.
            if index <= last { unsafe { self.argument(index) } } else { 0 }
        });
    }
}

/// Defines the tracking gate, to which a stub jumps as it does to an allocator's. It calls `before` with a [`Tracked`]. If
/// that returns true, it calls the function and then `after`. If not, it jumps to the function and leaves no frame.
macro_rules! define_tracking_gate {
    (fn $gate:ident, before: $before:path, after: $after:path) => {
        #[unsafe(naked)]
        unsafe extern "C" fn $gate() {
            core::arch::naked_asm!(
                ".cfi_startproc",
                "sub rsp, 184",
                ".cfi_def_cfa_offset 192",
                "mov [rsp + 64], rdi",
                "mov [rsp + 72], rsi",
                "mov [rsp + 80], rdx",
                "mov [rsp + 88], rcx",
                "mov [rsp + 96], r8",
                "mov [rsp + 104], r9",
                "mov [rsp + 112], r10",
                "mov [rsp + 120], r11",
                "lea rdi, [rsp + 184]",
                "mov [rsp + 128], rdi",
                "mov [rsp + 136], rbp",
                "mov [rsp + 144], rax",
                "mov rdi, rsp",
                "call {before}",
                "test al, al",
                "mov rdi, [rsp + 64]",
                "mov rsi, [rsp + 72]",
                "mov rdx, [rsp + 80]",
                "mov rcx, [rsp + 88]",
                "mov r8, [rsp + 96]",
                "mov r9, [rsp + 104]",
                "mov r11, [rsp + 120]",
                "mov rax, [rsp + 144]",
                "jnz 2f",
                "add rsp, 184",
                ".cfi_def_cfa_offset 8",
                "jmp r11",
                "2:",
                ".cfi_def_cfa_offset 192",
                "call r11",
                "mov [rsp + 144], rax",
                "mov rdi, rsp",
                "mov rsi, rax",
                "call {after}",
                "mov rax, [rsp + 144]",
                "add rsp, 184",
                ".cfi_def_cfa_offset 8",
                "ret",
                ".cfi_endproc",
                before = sym $before,
                after = sym $after,
            )
        }
    };
}
pub(crate) use define_tracking_gate;
