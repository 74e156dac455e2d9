//! All that the tracer knows of the instruction set: where a probe may go, how a function is hooked, and what a
//! thread holds.

pub mod evaluator;
pub mod imports;
pub mod loops;
pub mod placement;
pub mod registers;
pub mod samples;
pub mod stub;
pub mod thread_locals;

use std::ops::Range;

use iced_x86::{Decoder, DecoderOptions, Instruction};

use crate::capture::objects::Object;

/// A library that hooks a function overwrites fewer bytes than this.
pub const FOREIGN_HOOK_BYTES: usize = 16;

/// A function that is safe to probe, for trying whether probes work and what they cost.
#[unsafe(naked)]
pub extern "C" fn probe_me() {
    std::arch::naked_asm!("push rbx", "pop rbx", "ret")
}

/// Starts to bring a value into the cache.
#[inline(always)]
pub fn prefetch<T>(value: Option<&T>) {
    use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
    if let Some(value) = value {
        // SAFETY: every x86-64 processor has the instruction, and it reads nothing.
        unsafe { _mm_prefetch::<_MM_HINT_T0>(std::ptr::from_ref(value).cast()) };
    }
}

/// Machine code at its address.
#[derive(Clone, Copy)]
pub struct Code<'a> {
    pub address: u64,
    /// The function, and whatever follows it.
    pub bytes: &'a [u8],
    /// The length of the function.
    pub size: u64,
}

impl<'a> Code<'a> {
    /// The function at `address`. A `size` of zero is looked up.
    pub fn of(object: &'a Object, address: u64, size: u64) -> Self {
        let size = if size == 0 { object.function_range(address).map_or(0, |range| range.end - address) } else { size };
        Self { address, bytes: object.bytes_at(address), size }
    }

    fn range(&self) -> Range<u64> {
        self.address..self.address + self.size
    }

    /// The instructions from the start, on past the function's end.
    fn onwards(&self) -> impl Iterator<Item = Instruction> + use<'a> {
        Decoder::with_ip(64, self.bytes, self.address, DecoderOptions::NONE)
            .into_iter()
            .take_while(|found| !found.is_invalid())
    }

    fn instructions(&self) -> impl Iterator<Item = Instruction> + use<'a> {
        let end = self.range().end;
        self.onwards().take_while(move |found| found.next_ip() <= end)
    }

    /// Whether the function jumps to any address in `range`.
    fn jumps_into(&self, range: Range<u64>) -> bool {
        self.instructions().any(|found| !found.is_call_near() && range.contains(&found.near_branch_target()))
    }
}
