//! A file's clock: how long its ticks are, and at which steps its sites were read.

/// Once a file has been read, its ticks are hundredths of a second, whatever they were when it was written.
pub const TICKS_PER_SECOND: u64 = 100;
pub const MILLIS_PER_TICK: u64 = 1000 / TICKS_PER_SECOND;
const TICK_MICROS: u64 = 1000 * MILLIS_PER_TICK;

/// A value of a process's clock. All ticks come before all iterations.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Moment {
    /// Hundredths of a second since the start.
    Tick(u64),
    /// The number of an iteration, from 1. As a boundary, the entry to it.
    Iteration(u64),
}

impl Default for Moment {
    fn default() -> Self {
        Self::Tick(0)
    }
}

impl Moment {
    /// One number for both kinds, which is small if theirs is.
    pub(super) fn to_number(self) -> u64 {
        match self {
            Self::Tick(tick) => tick.min(u64::MAX >> 1) << 1,
            Self::Iteration(iteration) => iteration.min(u64::MAX >> 1) << 1 | 1,
        }
    }

    pub(super) fn from_number(number: u64) -> Self {
        if number & 1 == 0 { Self::Tick(number >> 1) } else { Self::Iteration(number >> 1) }
    }

    /// The same moment on a clock whose ticks have another length.
    pub(crate) fn with_ticks(self, convert: impl Fn(u64) -> u64) -> Self {
        match self {
            Self::Tick(ticks) => Self::Tick(convert(ticks)),
            Self::Iteration(_) => self,
        }
    }
}

/// The rules by which a tracer kept time. Neither field is zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Clock {
    pub tick_micros: u32,
    /// Every step up to this one is a boundary. Each doubling beyond it adds half as many again.
    pub exact_steps: u32,
}

impl Clock {
    /// The boundaries of the time clock, or else those of the iterations.
    pub fn boundaries(self, is_time: bool) -> Boundaries {
        Boundaries(if is_time { self } else { Self { tick_micros: TICK_MICROS as u32, ..self } })
    }

    pub fn counts_hundredths(self) -> bool {
        u64::from(self.tick_micros) == TICK_MICROS
    }

    /// The first hundredth of a second at or after one of the tracer's ticks.
    pub fn hundredths(self, ticks: u64) -> u64 {
        if self.counts_hundredths() {
            return ticks;
        }
        ticks.saturating_mul(self.tick_micros.into()).div_ceil(TICK_MICROS)
    }

    /// The last of the tracer's ticks at or before a hundredth of a second.
    fn ticks(self, hundredths: u64) -> u64 {
        if self.counts_hundredths() {
            return hundredths;
        }
        hundredths.saturating_mul(TICK_MICROS) / u64::from(self.tick_micros)
    }
}

/// The steps at which sites were read: iterations, or hundredths of a second.
#[derive(Clone, Copy, Debug)]
pub struct Boundaries(Clock);

impl Boundaries {
    /// The distance between boundaries around `step`, which is a power of two.
    fn stride(self, step: u64) -> u64 {
        (step / u64::from(self.0.exact_steps) + 1).next_power_of_two()
    }

    /// The last boundary at or before `step`.
    pub fn at_or_before(self, step: u64) -> u64 {
        let own = self.0.ticks(step);
        self.0.hundredths(own - own % self.stride(own))
    }

    /// The first boundary after `step`.
    pub fn after(self, step: u64) -> u64 {
        let own = self.0.ticks(step);
        self.0.hundredths((own + 1).next_multiple_of(self.stride(own)))
    }
}

#[cfg(test)]
mod tests {
    use tracer_common::clock as engines;

    use super::*;

    #[test]
    fn the_rule_in_the_header_is_the_one_that_the_engines_follow() {
        let boundaries = Clock { tick_micros: 10_000, exact_steps: engines::EXACT_STEPS as u32 }.boundaries(true);
        for step in (0..10_000).chain([1 << 20, (1 << 40) + 12_345]) {
            assert_eq!(boundaries.after(step), engines::boundary_after(step));
            assert_eq!(boundaries.at_or_before(step), engines::boundary_before(step));
        }
    }

    #[test]
    fn the_length_of_a_tick_moves_the_boundaries_of_time_alone() {
        let clock = Clock { tick_micros: 50_000, exact_steps: 4 };
        let first = |is_time| {
            let boundaries = clock.boundaries(is_time);
            std::iter::successors(Some(0), |&step| Some(boundaries.after(step))).take(8).collect::<Vec<_>>()
        };
        assert_eq!(first(false), [0, 1, 2, 3, 4, 6, 8, 12]);
        assert_eq!(first(true), [0, 5, 10, 15, 20, 30, 40, 60]);
        assert_eq!(clock.boundaries(true).at_or_before(59), 40);
    }
}
