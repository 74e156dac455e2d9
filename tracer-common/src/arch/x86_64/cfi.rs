//! Reduces a row of DWARF call frame information to a [`Rule`].

use gimli::{
    CfaRule, EhFrame, EndianSlice, LittleEndian, Reader as _, RegisterRule, UnwindContextStorage, UnwindTableRow,
    X86_64,
};

use super::{Base, Rule};

/// The bytes of a section.
pub type Bytes<'a> = EndianSlice<'a, LittleEndian>;

/// Functions are aligned to this at most, so a shorter gap between two is padding. No call returns into padding,
/// but `makecontext` makes a stack's first function return to the first byte of the function after it.
pub const PADDING: u64 = 16;

/// Room for gimli to run the instructions of a function without allocating.
pub struct Storage;

impl UnwindContextStorage<usize> for Storage {
    type Rules = [(gimli::Register, RegisterRule<usize>); 20];
    type Stack = [UnwindTableRow<usize, Self>; 4];
}

/// The rule that `row` amounts to. `is_signal` comes from its CIE.
pub fn rule(section: &EhFrame<Bytes<'_>>, row: &UnwindTableRow<usize, Storage>, is_signal: bool) -> Rule {
    if is_signal {
        return Rule::new(Base::Signal, 0, 0);
    }
    match row.register(X86_64::RA) {
        Some(RegisterRule::Offset(-8)) => {}
        None | Some(RegisterRule::Undefined) => return Rule::OUTERMOST,
        Some(_) => return Rule::UNKNOWN,
    }
    let bp_slot = match row.register(X86_64::RBP) {
        None | Some(RegisterRule::SameValue) => 0,
        Some(RegisterRule::Offset(offset)) if offset < 0 && offset % 8 == 0 => offset.unsigned_abs() / 8,
        Some(_) => Rule::BP_LOST,
    };
    match *row.cfa() {
        CfaRule::RegisterAndOffset { register: X86_64::RSP, offset } => Rule::new(Base::Sp, offset, bp_slot),
        CfaRule::RegisterAndOffset { register: X86_64::RBP, offset } => Rule::new(Base::Bp, offset, bp_slot),
        CfaRule::RegisterAndOffset { .. } => Rule::UNKNOWN,
        CfaRule::Expression(expression) => {
            expression.get(section).ok().and_then(|code| realigned(code.0)).unwrap_or(Rule::UNKNOWN)
        }
    }
}

/// Recognises `*(rbp - n)`, the one expression that GCC emits for a function that makes calls.
fn realigned(mut code: Bytes<'_>) -> Option<Rule> {
    let (first, offset) = (code.read_u8().ok()?, code.read_sleb128().ok()?);
    (first == gimli::DW_OP_breg6.0 && code.slice() == [gimli::DW_OP_deref.0])
        .then(|| Rule::new(Base::Realigned, offset.saturating_neg(), 0))
}
