//! A process's objects, and the names that they give to frames.

use crate::arch::Rule;
use crate::word::Word;

/// The most objects that one process can have loaded at a time.
pub const MODULES: usize = 2048;

/// An object's code in a process. An entry whose `end` is zero is free.
#[repr(C)]
#[derive(Default, zerocopy::FromBytes)]
pub struct Module {
    /// The first address.
    pub start: Word,
    /// The address after the last.
    pub end: Word,
    /// What was added to the object's own addresses to load it.
    pub bias: Word,
    /// The tracer's number for the object, from 1.
    pub object: Word,
    /// Where its unwind rules start: for the probes a row, and for the preload library the address of `.eh_frame_hdr`.
    pub rules_start: Word,
    /// The row after its last, or the end of the segment that holds that header.
    pub rules_end: Word,
    /// The address of the object's entry point, where the loader calls constructors from code with no unwind rules.
    pub entry: Word,
}

impl Module {
    /// The loader's entry code is shorter than this.
    const ENTRY_BYTES: u64 = 96;

    /// Whether `address` is in this module.
    #[inline(always)]
    pub fn contains(&self, address: u64) -> bool {
        address < self.end.get() && address >= self.start.get()
    }

    /// Names the instruction at `address`, whose rule in the object's tables is `rule`.
    #[inline(always)]
    pub fn place(&self, address: u64, rule: Rule) -> Place {
        let at_entry = rule == Rule::UNKNOWN && address.wrapping_sub(self.entry.get()) < Self::ENTRY_BYTES;
        let offset = address.wrapping_sub(self.bias.get()) & 0xffff_ffff;
        Place { frame: self.object.get() << 32 | offset, rule: if at_entry { Rule::OUTERMOST } else { rule } }
    }
}

/// What is known of an instruction.
#[derive(Clone, Copy)]
pub struct Place {
    /// Its object and offset, which do not depend on where or when the object was loaded. Zero if in no object.
    pub frame: u64,
    /// How to leave its frame.
    pub rule: Rule,
}

impl Place {
    /// An address in no known object.
    pub const NOWHERE: Self = Self { frame: 0, rule: Rule::UNKNOWN };
}

/// Splits [`Place::frame`] into the object's number and the offset.
pub fn frame_parts(frame: u64) -> (u32, u32) {
    ((frame >> 32) as u32, frame as u32)
}
