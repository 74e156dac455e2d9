//! One step of the walk, and the names that it gives to frames.

use super::{Base, Rule};
use crate::word::Word;

/// Stacks are cut after this many frames.
pub const MAX_DEPTH: usize = 256;

/// The most objects that one process can have loaded at a time.
pub const MODULES: usize = 2048;

/// An odd constant with well-spread bits (the golden ratio's), for hashing by multiplication.
pub const MIX: u64 = 0x9e37_79b9_7f4a_7c15;

/// Folds one more word into a hash.
#[inline(always)]
pub fn mix(hash: u64, word: u64) -> u64 {
    let product = (hash ^ word).wrapping_mul(MIX);
    product ^ product >> 29
}

/// Where `rbp`, `rsp` and `rip` lie in a `ucontext_t`.
const CONTEXT_BP: u64 = 120;
const CONTEXT_SP: u64 = 160;
const CONTEXT_IP: u64 = 168;

/// How a walk ended.
#[repr(u64)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum End {
    /// At the thread's first function.
    Complete = 1,
    /// At [`MAX_DEPTH`].
    TooDeep,
    /// At code that cannot be unwound, or at memory that cannot be read.
    Broken,
}

/// An object's code in a process. An entry whose `end` is zero is free.
#[repr(C)]
#[derive(Default)]
pub struct Module {
    /// The first address.
    pub start: Word,
    /// The address after the last.
    pub end: Word,
    /// What was added to the object's own addresses to load it.
    pub bias: Word,
    /// The tracer's number for the object, from 1.
    pub object: Word,
    /// For the probes, the first row and the number of rows. For the preload library, the address of
    /// `.eh_frame_hdr` and the end of the segment that holds it.
    pub unwind: [Word; 2],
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
        let at_entry = rule.is(Base::Unknown) && address.wrapping_sub(self.entry.get()) < Self::ENTRY_BYTES;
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

/// The registers of the frame that a walk has reached.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Cursor {
    /// An address within the instruction that the frame is at: for a call, the return address minus one.
    pub address: u64,
    /// The stack pointer.
    pub sp: u64,
    /// The frame pointer, if `bp_at` is zero.
    pub bp: u64,
    /// Where the frame pointer was saved. Few frames need it, so it is read only on demand.
    pub bp_at: u64,
}

impl Cursor {
    /// The frame of a function that has been returned to.
    #[inline(always)]
    pub fn new(return_address: u64, sp: u64, bp: u64) -> Self {
        Self { address: return_address.wrapping_sub(1), sp, bp, bp_at: 0 }
    }

    /// Moves to the caller. `read` gives the word at an address, or zero if there is none.
    #[inline(always)]
    pub fn step(&mut self, rule: Rule, mut read: impl FnMut(u64) -> u64) -> Result<(), End> {
        let cfa = if rule.is(Base::Sp) {
            self.sp.wrapping_add(rule.offset())
        } else if rule.is(Base::Bp) || rule.is(Base::Realigned) {
            let bp = if self.bp_at == 0 { self.bp } else { read(self.bp_at) };
            if bp < self.sp {
                return Err(End::Broken);
            } else if rule.is(Base::Bp) {
                bp.wrapping_add(rule.offset())
            } else {
                self.bp_at = bp;
                read(bp.wrapping_sub(rule.offset()))
            }
        } else if rule.is(Base::Signal) {
            // The interrupted instruction has not run, so its own address is the one to look up.
            self.address = read(self.sp + CONTEXT_IP);
            self.bp_at = self.sp + CONTEXT_BP;
            self.sp = read(self.sp + CONTEXT_SP);
            return Ok(());
        } else {
            return Err(if rule.is(Base::Outermost) { End::Complete } else { End::Broken });
        };
        match rule.bp_slot() {
            0 => {}
            Rule::BP_LOST => (self.bp, self.bp_at) = (0, 0),
            slot => self.bp_at = cfa.wrapping_sub(slot * 8),
        }
        self.sp = cfa;
        self.address = read(cfa.wrapping_sub(8)).wrapping_sub(1);
        Ok(())
    }
}
