//! Tells whether a Python function that starts is the iteration function.

use zerocopy::IntoBytes as _;

use super::objects::{Chunk, Contents, Host, code_of, mark_of, mix_chunk};
use crate::interpreter::Offsets;

/// What [`Interpreter::wanted_name`](crate::interpreter::Interpreter::wanted_name) is, for a name whose characters the
/// interpreter stores as `bytes`. Its lowest byte is their number, which rules out most names at once.
pub fn hash_of_name(bytes: &[u8]) -> u64 {
    let mut chunk = Chunk::default();
    chunk.as_mut_bytes().iter_mut().zip(bytes).for_each(|(slot, &byte)| *slot = byte);
    hash(bytes.len() as u64, &chunk)
}

#[inline(always)]
fn hash(bytes: u64, start: &Chunk) -> u64 {
    mix_chunk(bytes, start) << 8 | bytes & 0xff
}

/// An entry to a function that has the wanted name. It does not count if it is under another function of that name:
/// a program's `step` often calls some solver's.
#[repr(C)]
#[derive(Default)]
pub struct Entry {
    /// Not zero unless such a caller has been found.
    pub counts: u64,
    code: u64,
    /// The next of its callers.
    frame: u64,
    scratch: Chunk,
}

impl Entry {
    /// Looks at the frame that starts, which may be zero. If it does not count, no step need follow.
    #[inline(always)]
    pub fn start(&mut self, host: &impl Host, offsets: &Offsets, frame: u64) {
        self.frame = frame;
        self.code = self.next_with_the_name(host, offsets);
        self.counts = self.code;
    }

    /// Looks at one caller. Returns false once there is no more to do.
    #[inline(always)]
    pub fn step(&mut self, host: &impl Host, offsets: &Offsets) -> bool {
        let code = self.next_with_the_name(host, offsets);
        if code != 0 && code != self.code {
            self.counts = 0;
        }
        self.frame != 0 && self.counts != 0
    }

    /// Moves on by a frame, and returns its code if that has the name, or else zero.
    #[inline(always)]
    fn next_with_the_name(&mut self, host: &impl Host, offsets: &Offsets) -> u64 {
        let frame = self.frame;
        if frame == 0 {
            return 0;
        }
        self.frame = host.field(frame, offsets.caller);
        let code = code_of(host, offsets, frame, mark_of(host, offsets, frame));
        if code == 0 {
            return 0;
        }
        let name = Contents::of_string(host, offsets, host.field(code, offsets.compared_name));
        let wanted = host.process().python.wanted_name.get();
        let is_wanted = name.bytes as u8 == wanted as u8
            && name.read(host, 0, &mut self.scratch) != 0
            && hash(name.bytes, &self.scratch) == wanted;
        if is_wanted { code } else { 0 }
    }
}
