//! What a probe is on: which operation its function performs, and at which moment it fires.

use zerocopy::{Immutable, IntoBytes, TryFromBytes, transmute, try_transmute};

use crate::calls::{Effect, Exit, Op};

/// When a probe fires.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    /// On entry, with the arguments in their registers.
    Enter,
    /// After the return, through the kernel's trampoline.
    Returned,
    /// At a `ret` instruction, or at the one that the call returns to.
    AtRet,
}

/// It is packed to travel in half of a BPF cookie, or in a register.
#[repr(C, align(4))]
#[derive(Clone, Copy, Debug, PartialEq, Eq, TryFromBytes, IntoBytes, Immutable)]
pub struct Probe {
    /// What its function does.
    pub op: Op,
    /// The bits below.
    flags: u8,
    /// The function's place in the tracer's list of known functions.
    pub function: u16,
}

impl Probe {
    const ARGUMENT: u8 = 0x0f;
    const RETURNED: u8 = 0x10;
    const AT_RET: u8 = 0x20;
    const NARROW: u8 = 0x40;

    /// The probe on a function's entry.
    #[inline(always)]
    pub const fn new(op: Op, function: u16) -> Self {
        Self { op, flags: 0, function }
    }

    /// `None` if the bits are no probe's.
    #[inline(always)]
    pub fn from_bits(bits: u32) -> Option<Self> {
        try_transmute!(bits).ok()
    }

    /// Its packed form.
    #[inline(always)]
    pub fn to_bits(self) -> u32 {
        transmute!(self)
    }

    /// The same function's probe at another moment.
    pub const fn at(self, phase: Phase) -> Self {
        let flag = match phase {
            Phase::Enter => 0,
            Phase::Returned => Self::RETURNED,
            Phase::AtRet => Self::AT_RET,
        };
        Self { flags: self.flags & !(Self::RETURNED | Self::AT_RET) | flag, ..self }
    }

    /// The same probe for a function whose handles are where argument number `argument`, from 0, points.
    pub const fn with_argument(self, argument: u8) -> Self {
        assert!(argument <= Self::ARGUMENT);
        Self { flags: self.flags & !Self::ARGUMENT | argument, ..self }
    }

    /// The same probe for a library whose handles are `int`s and not pointers.
    pub const fn narrowed(self) -> Self {
        Self { flags: self.flags | Self::NARROW, ..self }
    }

    /// When it fires.
    #[inline(always)]
    pub const fn phase(self) -> Phase {
        if self.flags & Self::RETURNED != 0 {
            Phase::Returned
        } else if self.flags & Self::AT_RET != 0 {
            Phase::AtRet
        } else {
            Phase::Enter
        }
    }

    /// See [`Probe::with_argument`].
    #[inline(always)]
    pub const fn argument(self) -> u8 {
        self.flags & Self::ARGUMENT
    }

    /// Whether handles are 4 bytes wide.
    #[inline(always)]
    pub const fn is_narrow(self) -> bool {
        self.flags & Self::NARROW != 0
    }

    /// The size of a handle.
    #[inline(always)]
    pub const fn handle_bytes(self) -> u64 {
        if self.is_narrow() { 4 } else { 8 }
    }

    /// What its function does.
    #[inline(always)]
    pub const fn effect(self) -> Effect {
        self.op.meaning().effect
    }

    /// How the end of its function is seen.
    #[inline(always)]
    pub const fn exit(self) -> Exit {
        self.op.meaning().exit
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_probe_survives_packing_and_stray_bits_are_none() {
        let probe = Probe::new(Op::MakeRequest, 400).with_argument(12).narrowed().at(Phase::AtRet).at(Phase::Returned);
        let back = Probe::from_bits(probe.to_bits()).unwrap();
        assert_eq!((back.op, back.function, back.argument()), (Op::MakeRequest, 400, 12));
        assert_eq!((back.phase(), back.is_narrow()), (Phase::Returned, true));
        assert_eq!(Probe::from_bits(u32::MAX), None);
    }
}
