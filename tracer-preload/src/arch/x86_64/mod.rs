//! x86-64: system calls, thread-local storage and the entry points.

mod entry;
mod tracking;

pub(crate) use entry::{
    Caller, Gated, IS_SCANNED, define_gate, define_pause, export_and_pass_on, export_with_caller, note_registers,
};
use libc::c_long;
use tracer_common::arch::PATCH_BYTES;
pub(crate) use tracking::{Tracked, define_tracking_gate};

/// A system call. A failure is the negated error number.
///
/// # Safety
/// The call must be sound with these arguments.
#[inline(always)]
pub unsafe fn syscall<const N: usize>(number: c_long, given: [u64; N]) -> i64 {
    let mut arguments = [0; 6];
    arguments[..N].copy_from_slice(&given);
    let [a, b, c, d, e, f] = arguments;
    let result;
    // SAFETY: the kernel's convention, with the registers that it destroys declared.
    unsafe {
        core::arch::asm!(
            "syscall",
            inlateout("rax") number => result,
            in("rdi") a, in("rsi") b, in("rdx") c, in("r10") d, in("r8") e, in("r9") f,
            lateout("rcx") _, lateout("r11") _,
            options(nostack),
        );
    }
    result
}

/// Calls `function` with `argument`, on the stack that ends at `top`.
///
/// # Safety
/// That stack must be unused, aligned to 16 bytes, and large enough.
#[unsafe(naked)]
pub unsafe extern "C" fn call_on_stack(argument: *mut (), function: extern "C" fn(*mut ()), top: *mut u8) {
    core::arch::naked_asm!(
        ".cfi_startproc",
        "push rbp",
        ".cfi_def_cfa_offset 16",
        ".cfi_offset rbp, -16",
        "mov rbp, rsp",
        ".cfi_def_cfa_register rbp",
        "mov rsp, rdx",
        "call rsi",
        "leave",
        ".cfi_def_cfa rsp, 8",
        "ret",
        ".cfi_endproc",
    )
}

/// If `code` is the start of a function that only makes the system call `number`, the offset of the instruction which
/// loads that. It is as long as a jump.
pub fn start_of_system_call(code: &[u8; 12], number: c_long) -> Option<usize> {
    const ENDBR64: &[u8] = b"\xf3\x0f\x1e\xfa";
    let offset = if code.starts_with(ENDBR64) { ENDBR64.len() } else { 0 };
    // mov eax, number; syscall
    code[offset..].starts_with(&[0xb8, number as u8, (number >> 8) as u8, 0, 0, 0x0f, 0x05]).then_some(offset)
}

/// The instruction at `from` that jumps to `to`, if that is near enough.
pub fn jump(from: u64, to: u64) -> Option<[u8; PATCH_BYTES]> {
    let [a, b, c, d] = i32::try_from(to.wrapping_sub(from + PATCH_BYTES as u64) as i64).ok()?.to_le_bytes();
    Some([0xe9, a, b, c, d])
}

/// Reserves zeroed room for one value in each thread, and defines the function that finds the caller's.
macro_rules! thread_local_block {
    (fn $address:ident() -> *const $type:ty) => {
        core::arch::global_asm!(
            ".pushsection .tbss,\"awT\",@nobits",
            ".balign {align}",
            ".globl leakrank_local",
            ".hidden leakrank_local",
            ".type leakrank_local,@object",
            "leakrank_local: .zero {size}",
            ".popsection",
            align = const align_of::<$type>(),
            size = const size_of::<$type>(),
        );

        #[inline(always)]
        fn $address() -> *const $type {
            let address;
            // SAFETY: this is the ABI's initial-exec sequence for the block above.
            unsafe {
                core::arch::asm!(
                    "mov {0}, qword ptr fs:[0]",
                    "add {0}, qword ptr [rip + leakrank_local@GOTTPOFF]",
                    out(reg) address,
                    options(pure, nomem, nostack),
                );
            }
            address
        }
    };
}
pub(crate) use thread_local_block;

// The precompiled `core` names this routine, though nothing here unwinds.
#[cfg(feature = "standalone")]
core::arch::global_asm!(".globl rust_eh_personality", ".hidden rust_eh_personality", "rust_eh_personality: ud2");
