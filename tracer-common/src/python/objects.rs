//! The interpreter's frames, strings and bytes.

use super::CodeCache;
use crate::events::{CodeBytes, PythonFrame};
use crate::hash::mix;
use crate::interpreter::Offsets;
use crate::tally::Context;

/// Where every object has its type, and a string or a `bytes` its length.
const TYPE: u64 = 8;
const LENGTH: u64 = 16;
/// Where a `bytes` has its contents, and a string its flags.
const CONTENTS: u64 = 32;
const FLAGS: u64 = 32;
/// Among those flags: the bytes for each character, whether the characters follow the header, and whether all are ASCII.
const WIDTH_SHIFT: u64 = 2;
const IS_COMPACT: u64 = 1 << 5;
const IS_ASCII: u64 = 1 << 6;
/// From Python 3.14 on, a frame keeps flags in these bits of its pointer to its code.
const TAG_BITS: u64 = 7;

/// As much of a string or a table as is read at a time.
pub type Chunk = [u64; CodeBytes::WORDS];

/// What the walk needs of an engine.
pub trait Host: Context {
    /// The word at `address`, which need not be aligned, or zero if it cannot be read.
    fn word(&self, address: u64) -> u64;
    /// Fills the start of `chunk` with `bytes` from `address`, which are no more than it holds. False if it cannot.
    fn copy(&self, address: u64, bytes: u64, chunk: &mut Chunk) -> bool;
    /// The cache.
    fn codes(&self) -> Option<&CodeCache>;

    /// The word at `offset` in the object at `address`.
    #[inline(always)]
    fn field(&self, address: u64, offset: u16) -> u64 {
        self.word(address.wrapping_add(offset.into()))
    }
}

/// The innermost frame of the thread whose state is at `thread`, or zero.
#[inline(always)]
pub fn innermost_frame(host: &impl Host, offsets: &Offsets, thread: u64) -> u64 {
    let found = host.field(thread, offsets.innermost);
    if found == 0 || offsets.in_c_frame == Offsets::NONE { found } else { host.field(found, offsets.in_c_frame) }
}

#[inline(always)]
pub fn mark_of(host: &impl Host, offsets: &Offsets, frame: u64) -> u32 {
    if offsets.mark == Offsets::NONE { 0 } else { u32::from(host.field(frame, offsets.mark) as u8) }
}

/// The code object of a frame that has this mark. Zero if it has none, or if what it has is none.
#[inline(always)]
pub fn code_of(host: &impl Host, offsets: &Offsets, frame: u64, mark: u32) -> u64 {
    if mark >= PythonFrame::SHIM {
        return 0;
    }
    let code = host.field(frame, offsets.code) & !TAG_BITS;
    if code != 0 && host.word(code.wrapping_add(TYPE)) == host.process().python.code_type.get() { code } else { 0 }
}

/// The characters of a string, or the contents of a `bytes`.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct Contents {
    pub address: u64,
    pub bytes: u64,
    /// The bytes for each character. Zero if the object could not be read.
    pub width: u64,
}

impl Contents {
    /// An instance of a subclass has its characters elsewhere, and counts as empty.
    #[inline(always)]
    pub fn of_string(host: &impl Host, offsets: &Offsets, string: u64) -> Self {
        let flags = host.word(string.wrapping_add(FLAGS));
        let width = flags >> WIDTH_SHIFT & 7;
        let header = if flags & IS_ASCII != 0 { offsets.ascii_text } else { offsets.other_text };
        let length = if flags & IS_COMPACT != 0 { host.word(string.wrapping_add(LENGTH)) } else { 0 };
        Self { address: string.wrapping_add(header.into()), bytes: length.wrapping_mul(width), width }
    }

    #[inline(always)]
    pub fn of_bytes(host: &impl Host, object: u64) -> Self {
        let is_read = host.word(object.wrapping_add(TYPE)) != 0;
        let bytes = host.word(object.wrapping_add(LENGTH));
        Self { address: object.wrapping_add(CONTENTS), bytes, width: is_read.into() }
    }

    /// Fills `chunk` from byte `first` on, and with zeroes after the end. Returns how many bytes, or zero if it cannot.
    #[inline(always)]
    pub fn read(&self, host: &impl Host, first: u64, chunk: &mut Chunk) -> u64 {
        let count = self.bytes.wrapping_sub(first).min(size_of::<Chunk>() as u64);
        *chunk = [0; _];
        if host.copy(self.address.wrapping_add(first), count, chunk) { count } else { 0 }
    }
}

#[inline(always)]
pub fn mix_chunk(hash: u64, chunk: &Chunk) -> u64 {
    chunk.iter().fold(hash, |hash, &word| mix(hash, word))
}
