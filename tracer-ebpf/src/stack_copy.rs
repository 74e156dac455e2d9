//! A copy of a piece of the stack. Each read of user memory costs as much as copying hundreds of bytes, so one
//! copy serves several frames.

use aya_ebpf::helpers::generated::bpf_probe_read_user;
use tracer_common::arch::PAGE;
use tracer_common::word::Word;

const WORDS: usize = 128;
const BYTES: u64 = WORDS as u64 * 8;

#[repr(C)]
pub struct StackCopy {
    start: Word,
    bytes: Word,
    words: [Word; WORDS],
}

impl StackCopy {
    /// Forgets the copy, which is stale once the thread has run.
    #[inline(always)]
    pub fn clear(&self) {
        self.bytes.set(0);
    }

    /// The word at `address`, which is aligned, or zero if it cannot be read.
    #[inline(always)]
    pub fn read(&self, address: u64) -> u64 {
        let mut offset = address.wrapping_sub(self.start.get());
        if offset >= self.bytes.get() {
            // The stack may end with the page.
            let bytes = core::hint::black_box(PAGE - address % PAGE).min(BYTES);
            // SAFETY: the helper checks the source, and fills that much of the words, with zeroes on failure.
            unsafe { bpf_probe_read_user(self.words.as_ptr().cast_mut().cast(), bytes as u32, address as *const _) };
            self.start.set(address);
            self.bytes.set(bytes);
            offset = 0;
        }
        self.words.get(core::hint::black_box(offset / 8) as usize).map_or(0, Word::get)
    }
}
