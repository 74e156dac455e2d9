//! Hashing by multiplication, which is all that a BPF program can afford.

/// An odd constant with well-spread bits: the golden ratio's.
pub const MIX: u64 = 0x9e37_79b9_7f4a_7c15;

/// Folds one more word into a hash.
#[inline(always)]
pub fn mix(hash: u64, word: u64) -> u64 {
    let product = (hash ^ word).wrapping_mul(MIX);
    product ^ product >> 29
}
