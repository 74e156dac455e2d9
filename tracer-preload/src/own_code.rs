//! Where this library's own code lies.

/// Whether `address` is in this library's code.
#[inline(always)]
pub fn is_ours(address: u64) -> bool {
    unsafe extern "C" {
        static __ehdr_start: u8;
        static leakrank_bss: u8;
    }
    (&raw const __ehdr_start as u64..&raw const leakrank_bss as u64).contains(&address)
}

// Zeroed data comes after all of an object's code.
core::arch::global_asm!(
    ".pushsection .bss",
    ".globl leakrank_bss",
    ".hidden leakrank_bss",
    "leakrank_bss: .zero 1",
    ".popsection"
);
