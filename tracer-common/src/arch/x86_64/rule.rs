//! How to get from a frame to its caller's, in 32 bits.

/// How the canonical frame address (CFA), the caller's `sp`, is found. The return address lies just below it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Base {
    /// The code has no unwind information, or a kind that is not understood.
    Unknown,
    /// `cfa = sp + offset`
    Sp,
    /// `cfa = bp + offset`
    Bp,
    /// `cfa = *(bp - offset)`, `bp = *bp`: a function that has realigned its stack.
    Realigned,
    /// `sp`, `bp` and `ip` come from the `ucontext_t` at `sp`: the return from a signal handler.
    Signal,
    /// There is no caller.
    Outermost,
}

/// A [`Base`] (3 bits), where `bp` was saved (5 bits) and an offset in words (24 bits, so frames up to 128 MiB).
#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, zerocopy::FromBytes)]
pub struct Rule(pub u32);

impl Rule {
    /// The rule of code that cannot be unwound.
    pub const UNKNOWN: Self = Self(Base::Unknown as u32);
    /// The rule of a thread's first function.
    pub const OUTERMOST: Self = Self(Base::Outermost as u32);
    /// The `bp_slot` of a function that keeps its caller's `bp` somewhere that a rule cannot express.
    pub const BP_LOST: u64 = 31;

    /// `bp_slot` is how many words below the CFA the caller's `bp` lies, or zero if the register still holds it.
    pub fn new(base: Base, offset: i64, bp_slot: u64) -> Self {
        if offset % 8 != 0 || !(0..8 << 24).contains(&offset) {
            return Self::UNKNOWN;
        }
        Self(base as u32 | (bp_slot.min(Self::BP_LOST) as u32) << 3 | ((offset / 8) as u32) << 8)
    }

    /// Whether the rule has this base.
    #[inline(always)]
    pub fn is(self, base: Base) -> bool {
        self.0 & 7 == base as u32
    }

    /// Whether the frame has one size whatever the registers hold, so that its return address alone vouches for it.
    #[inline(always)]
    pub fn has_fixed_size(self) -> bool {
        self.is(Base::Sp) || self.is(Base::Outermost)
    }

    /// The offset in bytes.
    #[inline(always)]
    pub fn offset(self) -> u64 {
        u64::from(self.0 >> 8) * 8
    }

    /// See [`Rule::new`].
    #[inline(always)]
    pub fn bp_slot(self) -> u64 {
        u64::from(self.0 >> 3 & 31)
    }
}
