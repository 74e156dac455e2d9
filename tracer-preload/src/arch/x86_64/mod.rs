//! x86-64: system calls, thread-local storage and the entry points.

mod entry;

pub(crate) use entry::{Caller, Gated, define_gate, define_pause, export_with_caller};
use libc::c_long;

/// A system call. A failure is the negated error number.
///
/// # Safety
/// The call must be sound with these arguments.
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
