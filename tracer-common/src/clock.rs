//! When a site's counters are read.
//!
//! A process has one clock. It counts ticks of time until the iteration function is first called, and calls from
//! then on. Readings are taken at *boundaries*: every step at first, then ever more widely spaced, so that a series
//! grows with the logarithm of the run's length.

/// Clock values from here up count calls; those below count ticks.
pub const CALLS: u64 = 1 << 48;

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

/// The clock value at which the stretch that holds `now` ends.
#[inline(always)]
pub fn stretch_end(now: u64, every: u64) -> u64 {
    let (origin, every) = if now < CALLS { (0, 1) } else { (CALLS, every.max(1)) };
    origin + (boundary_after(iteration(now - origin, every)) - 1) * every + 1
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
}
