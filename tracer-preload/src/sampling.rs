//! Sampling by bytes: each byte is picked with the same small chance, and a block with a picked byte is counted
//! as all the blocks that it stands for.

use core::sync::atomic::{AtomicBool, AtomicU16, Ordering::Relaxed};

use tracer_common::hash::{MIX, mix};
use tracer_common::tally::Amount;

use crate::local::local;

const FILTER_BITS: u32 = 14;

/// Counts the blocks in the ledger by a hash of their address, so that most frees need not look there.
#[repr(C)]
pub struct Filter {
    /// Every block is in the ledger, and the counts are not kept.
    pub open: AtomicBool,
    counts: [AtomicU16; 1 << FILTER_BITS],
}

impl Filter {
    #[inline(always)]
    fn count(&self, address: u64) -> &AtomicU16 {
        &self.counts[(address.wrapping_mul(MIX) >> (64 - FILTER_BITS)) as usize]
    }

    #[inline(always)]
    pub fn may_hold(&self, address: u64) -> bool {
        if self.open.load(Relaxed) { address != 0 } else { self.count(address).load(Relaxed) != 0 }
    }

    #[inline(always)]
    pub fn change(&self, address: u64, by: i16) {
        if !self.open.load(Relaxed) {
            self.count(address).fetch_add(by as u16, Relaxed);
        }
    }
}

/// A number in (0, 1] from the top bits of a hash.
fn fraction(hash: u64) -> f64 {
    ((hash >> 11) + 1) as f64 / (1u64 << 53) as f64
}

/// The distance to the next picked byte. It is exponential, so that no pattern of sizes can keep in step with it.
fn draw(rate: u64) -> u64 {
    let local = local();
    // The thread's own address, which is random, is the seed.
    let state = local.random.get().wrapping_add(MIX);
    local.random.set(state);
    let hash = mix(mix(mix(local as *const _ as u64, 0), state), 0);
    (-libm::log(fraction(hash)) * rate as f64) as u64 + 1
}

/// Whether a block of `size` bytes is to be counted. A `rate` of zero counts all.
#[inline(always)]
pub fn picks(rate: u64, size: u64) -> bool {
    if rate == 0 {
        return true;
    }
    let countdown = &local().countdown;
    let distance = if countdown.get() == 0 { draw(rate) } else { countdown.get() };
    countdown.set(if distance > size { distance - size } else { draw(rate) });
    distance <= size
}

/// What a picked block stands for. Its address decides how the count of blocks is rounded, the same way when it is
/// freed.
pub fn weigh(rate: u64, address: u64, size: u64) -> Amount {
    let weight = -1.0 / libm::expm1(-(size as f64) / rate as f64);
    let blocks = weight + 1.0 - fraction(mix(mix(address, 0), 0));
    Amount { bytes: (size as f64 * weight + 0.5) as u64, blocks: blocks as u64 }
}
