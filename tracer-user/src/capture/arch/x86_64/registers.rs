//! A thread's registers, and where its callers' are saved.

use gimli::{RegisterRule, UnwindContext, X86_64};
use tracer_common::arch::cfi::{self, Storage};
use tracer_common::arch::{Cursor, Rule, SeenRegisters};
use tracer_common::word::Word;

use crate::capture::objects::Object;

/// The registers that a function must give back as it got them.
const PRESERVED: [gimli::Register; 6] = [X86_64::RBX, X86_64::RBP, X86_64::R12, X86_64::R13, X86_64::R14, X86_64::R15];

/// A function that calls no other may keep this much below the stack pointer.
pub const RED_ZONE: u64 = 128;

/// What a thread has outside memory.
#[derive(Clone)]
pub struct Registers {
    pub cursor: Cursor,
    /// Those that may still hold a value of one of the callers.
    pub preserved: [u64; PRESERVED.len()],
    /// All others.
    pub scratch: Vec<u64>,
}

impl Registers {
    /// Those of a thread that pauses.
    pub fn paused(seen: &SeenRegisters) -> Self {
        let preserved @ [_, bp, ..] = seen.preserved.each_ref().map(Word::get);
        let cursor = Cursor { address: seen.instruction.get(), sp: seen.sp.get(), bp, bp_at: 0 };
        Self { cursor, preserved, scratch: seen.scratch.iter().map(Word::get).collect() }
    }

    /// Those of a thread whose place is known, and no more. The others are guessed to be as at its last allocation.
    pub fn guessed(instruction: u64, sp: u64, scratch: Vec<u64>, seen: &SeenRegisters) -> Self {
        let cursor = Cursor { address: instruction, sp, bp: 0, bp_at: 0 };
        Self { cursor, preserved: seen.preserved.each_ref().map(Word::get), scratch }
    }

    pub fn values(&self) -> impl Iterator<Item = u64> {
        self.preserved.iter().chain(&self.scratch).copied()
    }
}

/// How a function's frame is laid out at one instruction.
#[derive(Clone, Copy)]
pub struct FrameLayout {
    pub rule: Rule,
    /// Where it has saved each of [`Registers::preserved`], counted from its caller's stack pointer.
    pub saved: [Option<i64>; PRESERVED.len()],
}

impl FrameLayout {
    pub fn at(object: &Object, address: u64) -> Option<Self> {
        let unwind = object.unwind_entry(address)?;
        let mut context = UnwindContext::<usize, Storage>::new_in();
        let row = unwind.entry.unwind_info_for_address(&unwind.section, &unwind.bases, &mut context, address).ok()?;
        let saved = PRESERVED.map(|register| match row.register(register) {
            Some(RegisterRule::Offset(offset)) => Some(offset),
            _ => None,
        });
        Some(Self { rule: cfi::rule(&unwind.section, row, unwind.entry.is_signal_trampoline()), saved })
    }
}
