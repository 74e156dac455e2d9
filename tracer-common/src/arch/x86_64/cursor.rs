//! One step of the walk.

use super::{Base, Rule};
use crate::stack::End;

/// A call pushes its return address, which takes this many bytes just below the caller's stack pointer.
pub const RETURN_SLOT: u64 = 8;

/// Where `rbp`, `rsp` and `rip` lie in a `ucontext_t`.
const CONTEXT_BP: u64 = 120;
const CONTEXT_SP: u64 = 160;
const CONTEXT_IP: u64 = 168;

/// The registers of the frame that a walk has reached.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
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
    /// The caller of a function whose stack pointer was `entry_sp` on entry.
    #[inline(always)]
    pub fn of_caller(return_address: u64, entry_sp: u64, bp: u64) -> Self {
        Self { address: return_address.wrapping_sub(1), sp: entry_sp.wrapping_add(RETURN_SLOT), bp, bp_at: 0 }
    }

    /// Applies `change` to each field, whichever the architecture has.
    #[inline(always)]
    pub fn map(self, change: impl Fn(u64) -> u64) -> Self {
        Self { address: change(self.address), sp: change(self.sp), bp: change(self.bp), bp_at: change(self.bp_at) }
    }

    /// Whether a step by `rule` would use the frame pointer that the walk began with.
    #[inline(always)]
    pub fn needs_register(&self, rule: Rule) -> bool {
        self.bp_at == 0 && (rule.is(Base::Bp) || rule.is(Base::Realigned))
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
        self.address = read(cfa.wrapping_sub(RETURN_SLOT)).wrapping_sub(1);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The stack starts here, and has 32 words.
    const SP: u64 = 0x1000;

    /// One step from the start of a stack that is zero but for `words`, each at its index.
    fn step(rule: Rule, bp: u64, words: &[(u64, u64)]) -> Result<Cursor, End> {
        let mut cursor = Cursor { address: 0x40, sp: SP, bp, bp_at: 0 };
        cursor.step(rule, |address| read(words, address)).map(|()| cursor)
    }

    fn read(words: &[(u64, u64)], address: u64) -> u64 {
        assert!((SP..SP + 32 * 8).contains(&address), "{address:#x} is outside the stack");
        words.iter().find(|(index, _)| SP + 8 * index == address).map_or(0, |(_, word)| *word)
    }

    #[test]
    fn a_fixed_frame_is_left_by_its_size() {
        let caller = step(Rule::new(Base::Sp, 24, 0), 77, &[(2, 0x501)]);
        assert_eq!(caller, Ok(Cursor { address: 0x500, sp: SP + 24, bp: 77, bp_at: 0 }));
    }

    #[test]
    fn a_saved_frame_pointer_is_read_only_by_the_frame_that_needs_it() {
        let words = [(0, SP + 48), (1, 0x501), (7, 0x601)];
        let mut cursor = step(Rule::new(Base::Sp, 16, 2), 77, &words).unwrap();
        assert_eq!(cursor.bp_at, SP);
        cursor.step(Rule::new(Base::Bp, 16, 2), |address| read(&words, address)).unwrap();
        assert_eq!((cursor.address, cursor.sp, cursor.bp_at), (0x600, SP + 64, SP + 48));
    }

    #[test]
    fn a_realigned_frame_finds_its_caller_through_the_saved_address() {
        let caller = step(Rule::new(Base::Realigned, 8, 0), SP + 32, &[(3, SP + 80), (9, 0x501)]).unwrap();
        assert_eq!((caller.address, caller.sp, caller.bp_at), (0x500, SP + 80, SP + 32));
    }

    #[test]
    fn a_signal_frame_resumes_at_the_interrupted_instruction_itself() {
        let caller = step(Rule::new(Base::Signal, 0, 0), 0, &[(20, 0x9000), (21, 0x500)]).unwrap();
        assert_eq!((caller.address, caller.sp, caller.bp_at), (0x500, 0x9000, SP + 120));
    }

    #[test]
    fn a_walk_ends_rather_than_guess() {
        assert_eq!(step(Rule::OUTERMOST, 0, &[]), Err(End::Complete));
        assert_eq!(step(Rule::UNKNOWN, 0, &[]), Err(End::Broken));
        assert_eq!(step(Rule::new(Base::Sp, 12, 0), 0, &[]), Err(End::Broken));
        assert_eq!(step(Rule::new(Base::Bp, 16, 0), SP - 8, &[]), Err(End::Broken));
        let mut lost = step(Rule::new(Base::Sp, 8, Rule::BP_LOST), SP + 64, &[]).unwrap();
        assert_eq!(lost.step(Rule::new(Base::Bp, 16, 0), |_| 0), Err(End::Broken));
    }
}
