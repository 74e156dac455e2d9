//! The ways into the library, each of which notes its caller's registers for the stack walk.

use core::mem::offset_of;
use core::sync::atomic::AtomicBool;

use tracer_common::arch::{Cursor, SeenRegisters};
use tracer_common::ledger::Request;
use tracer_common::probe::Probe;

/// The stack and frame pointers on entry to a function.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Caller {
    sp: *const u64,
    bp: u64,
}

impl Caller {
    #[inline(always)]
    pub fn return_address(self) -> u64 {
        // SAFETY: a `Caller` is made only by the code below, and used only while its call is running.
        unsafe { *self.sp }
    }

    /// Where the return address lies.
    #[inline(always)]
    pub fn stack_pointer(self) -> u64 {
        self.sp as u64
    }

    #[inline(always)]
    pub fn frame_pointer(self) -> u64 {
        self.bp
    }

    #[inline(always)]
    pub fn cursor(self) -> Cursor {
        Cursor::of_caller(self.return_address(), self.sp as u64, self.bp)
    }
}

/// Not zero if the process is scanned. Only then are the registers noted at each allocation.
pub static IS_SCANNED: AtomicBool = AtomicBool::new(false);

/// The instructions that fill in the start of the thread's [`SeenRegisters`], on entry to an allocating function. They need the
/// address of those in `rax`, counted from the thread pointer.
macro_rules! note_registers {
    () => {
        "mov fs:[rax], rbx
         mov fs:[rax + 8], rbp
         mov fs:[rax + 16], r12
         mov fs:[rax + 24], r13
         mov fs:[rax + 32], r14
         mov fs:[rax + 40], r15
         mov fs:[rax + 48], rsp"
    };
}
pub(crate) use note_registers;

const _: () = assert!(offset_of!(SeenRegisters, preserved) == 0 && offset_of!(SeenRegisters, sp) == 48);

/// Exports each name as a jump to its wrapper, which takes three arguments and then a [`Caller`]. Unless it is done `plainly`, the
/// registers are noted too.
macro_rules! export_with_caller {
    (plainly $name:ident => $wrapper:path) => {
        #[unsafe(naked)]
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name() {
            core::arch::naked_asm!(".cfi_startproc", "mov rcx, rsp", "mov r8, rbp", "jmp {}", ".cfi_endproc", sym $wrapper)
        }
    };
    ($($name:ident => $wrapper:path,)*) => {$(
        #[unsafe(naked)]
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name() {
            core::arch::naked_asm!(
                ".cfi_startproc",
                "mov rcx, rsp",
                "mov r8, rbp",
                "cmp byte ptr [rip + {is_scanned}], 0",
                "je {wrapper}",
                "mov rax, qword ptr [rip + leakrank_local@GOTTPOFF]",
                $crate::arch::note_registers!(),
                "jmp {wrapper}",
                ".cfi_endproc",
                is_scanned = sym $crate::arch::IS_SCANNED,
                wrapper = sym $wrapper,
            )
        }
    )*};
}
pub(crate) use export_with_caller;

/// Exports a function that calls `next`, and jumps to the function which that returns. So the latter gets all the arguments, and
/// sees the program as its caller.
macro_rules! export_and_pass_on {
    ($name:ident => $next:path) => {
        #[unsafe(naked)]
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name() {
            core::arch::naked_asm!(
                ".irp saved, rax, rdi, rsi, rdx, rcx, r8, r9",
                "push \\saved",
                ".endr",
                "call {}",
                "mov r11, rax",
                ".irp saved, r9, r8, rcx, rdx, rsi, rdi, rax",
                "pop \\saved",
                ".endr",
                "jmp r11",
                sym $next
            )
        }
    };
}
pub(crate) use export_and_pass_on;

/// A call that has come through the gate.
#[repr(C)]
pub struct Gated {
    pub arguments: [u64; 4],
    pub probe: Probe,
    original: u64,
    pub caller: Caller,
    pub request: core::mem::MaybeUninit<Request>,
    /// The fifth argument and the sixth.
    pub late_arguments: [u64; 2],
}

const _: () = assert!(size_of::<Gated>() == 112);

/// Defines the gate, which stands around a hooked function of an allocator and calls `before` and `after` with a
/// [`Gated`]. The hook's stub jumps to it with the probe in `r10` and the way back into the function in `r11`. No Rust
/// frame is on the stack during the call, so `operator new` may throw. `nested_if` gives the offset of a thread-local, and the value
/// that this has inside another call of the allocator.
macro_rules! define_gate {
    (fn $gate:ident, before: $before:path, after: $after:path, nested_if: $offset:expr => $value:expr) => {
        #[unsafe(naked)]
        unsafe extern "C" fn $gate() {
            core::arch::naked_asm!(
                ".cfi_startproc",
                // Inside another call of the allocator, the registers are no longer the program's.
                "mov rax, qword ptr [rip + leakrank_local@GOTTPOFF]",
                "cmp qword ptr fs:[rax + {last_block}], {in_allocator}",
                "je 2f",
                $crate::arch::note_registers!(),
                "2:",
                "sub rsp, 120",
                ".cfi_def_cfa_offset 128",
                "mov [rsp], rdi",
                "mov [rsp + 8], rsi",
                "mov [rsp + 16], rdx",
                "mov [rsp + 24], rcx",
                "mov [rsp + 32], r10",
                "mov [rsp + 40], r11",
                "mov [rsp + 96], r8",
                "mov [rsp + 104], r9",
                "lea rdi, [rsp + 120]",
                "mov [rsp + 48], rdi",
                "mov [rsp + 56], rbp",
                "mov rdi, rsp",
                "call {before}",
                "mov rdi, [rsp]",
                "mov rsi, [rsp + 8]",
                "mov rdx, [rsp + 16]",
                "mov rcx, [rsp + 24]",
                "mov r8, [rsp + 96]",
                "mov r9, [rsp + 104]",
                "call [rsp + 40]",
                "mov [rsp + 112], rax",
                "mov rdi, rsp",
                "mov rsi, rax",
                "call {after}",
                "mov rax, [rsp + 112]",
                "add rsp, 120",
                ".cfi_def_cfa_offset 8",
                "ret",
                ".cfi_endproc",
                last_block = const $offset,
                in_allocator = const $value as i64,
                before = sym $before,
                after = sym $after,
            )
        }
    };
}
pub(crate) use define_gate;

/// Defines code that a stub calls to pause, or to see whether it has to, with an argument in `rcx`. It completes the
/// [`SavedRegisters`](tracer_common::arch::SavedRegisters), and calls `wait` with their address and that argument. It
/// changes no register but the two that the stub has pushed.
macro_rules! define_pause {
    (fn $pause:ident, wait: $wait:path) => {
        #[unsafe(naked)]
        unsafe extern "C" fn $pause() {
            core::arch::naked_asm!(
                ".irp saved, rdx, rbx, rsi, rdi, rbp, r15, r14, r13, r12, r11, r10, r9, r8",
                "push \\saved",
                ".endr",
                "mov rbx, rsp",
                "sub rsp, 512",
                "and rsp, -16",
                "fxsave [rsp]",
                "mov rdi, rbx",
                "mov rsi, rcx",
                "call {wait}",
                "fxrstor [rsp]",
                "mov rsp, rbx",
                ".irp saved, r8, r9, r10, r11, r12, r13, r14, r15, rbp, rdi, rsi, rbx, rdx",
                "pop \\saved",
                ".endr",
                "ret",
                wait = sym $wait,
            )
        }
    };
}
pub(crate) use define_pause;
