//! When a site's counters are read.
//!
//! A process has one clock. It counts ticks of time until the iteration function is first called, and calls from
//! then on. Through the first few iterations it counts both, in case there are no more. Readings are taken at
//! *boundaries*: every step at first, then ever more widely spaced, so that a series grows with the logarithm of the
//! run's length.

/// Clock values from here up count calls. Those below hold a tick, and above its bits the iteration that it is in.
pub const CALLS: u64 = 1 << 48;
const TICK_BITS: u32 = 40;

/// Ticks are counted through this many iterations, which are too few to judge by.
pub const EARLY_ITERATIONS: u64 = 9;

/// The length of a tick.
pub const TICK_MILLIS: u64 = 10;

/// Every step up to this one is a boundary. Each doubling beyond it adds half as many again.
pub const EXACT_STEPS: u64 = 1024;

/// The distance between boundaries around `step`.
#[inline(always)]
pub fn stride(step: u64) -> u64 {
    // Smearing the top bit finds the power of two without a loop or a branch for the verifier to follow.
    let mut below = step / EXACT_STEPS;
    below |= below >> 1;
    below |= below >> 2;
    below |= below >> 4;
    below |= below >> 8;
    below |= below >> 16;
    below |= below >> 32;
    below + 1
}

/// The first boundary after `step`.
#[inline(always)]
pub fn boundary_after(step: u64) -> u64 {
    (step | (stride(step) - 1)) + 1
}

/// The last boundary at or before `step`.
pub fn boundary_before(step: u64) -> u64 {
    step & !(stride(step) - 1)
}

/// The iteration that call number `calls` falls in, where every `every`th call starts one. Both count from 1.
#[inline(always)]
pub fn iteration(calls: u64, every: u64) -> u64 {
    calls.div_ceil(every.max(1))
}

/// The clock's value.
#[inline(always)]
pub fn value(tick: u64, calls: u64, every: u64) -> u64 {
    if calls > EARLY_ITERATIONS * every { CALLS + calls } else { iteration(calls, every) << TICK_BITS | tick }
}

/// The tick in a clock value, if ticks were still being counted.
#[inline(always)]
pub fn tick_of(value: u64) -> Option<u64> {
    (value < CALLS).then_some(value & ((1 << TICK_BITS) - 1))
}

/// The iteration in a clock value, or zero before the first.
pub fn iteration_of(value: u64, every: u64) -> u64 {
    value.checked_sub(CALLS).map_or(value >> TICK_BITS, |calls| iteration(calls, every))
}

/// The clock value at which the stretch that holds `now` ends. An early iteration's end also ends it.
#[inline(always)]
pub fn stretch_end(now: u64, every: u64) -> u64 {
    match tick_of(now) {
        Some(tick) => now - tick + boundary_after(tick),
        None => CALLS + (boundary_after(iteration(now - CALLS, every)) - 1) * every.max(1) + 1,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn boundaries_are_exact_at_first_and_bounded_later() {
        let boundaries =
            |end| core::iter::successors(Some(0), |&b| Some(boundary_after(b))).take_while(move |&b| b <= end);
        assert!(boundaries(1024).eq(0..=1024));
        assert_eq!(boundaries(1 << 20).count(), 1025 + 10 * 512);
        assert!(boundaries(100_000).skip(1).all(|b| boundary_before(b) == b && boundary_before(b - 1) < b));
    }

    #[test]
    fn every_nth_call_starts_an_iteration() {
        assert_eq!([1, 10, 11].map(|calls| iteration(calls, 10)), [1, 1, 2]);
        assert_eq!(stretch_end(CALLS + 3, 10), CALLS + 11);
        assert_eq!(stretch_end(CALLS + 3, 1), CALLS + 4);
        assert_eq!(stretch_end(0, 10), 1);
    }

    #[test]
    fn in_early_iterations_a_tick_or_an_iteration_ends_a_stretch() {
        let end = stretch_end(value(50, 11, 10), 10);
        assert!(value(50, 20, 10) < end && end <= value(51, 11, 10) && end <= value(50, 21, 10));
        assert_eq!((tick_of(end), iteration_of(end, 10)), (Some(51), 2));
        assert_eq!([90, 91].map(|calls| tick_of(value(50, calls, 10))), [Some(50), None]);
    }
}
