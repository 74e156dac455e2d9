//! A stretch of ticks.

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Span {
    pub start: u64,
    pub end: u64,
}

impl Span {
    pub fn ticks(self) -> u64 {
        self.end.saturating_sub(self.start)
    }

    pub fn overlap(self, other: Self) -> Self {
        let start = self.start.max(other.start);
        Self { start, end: self.end.min(other.end).max(start) }
    }

    /// The tick that lies `share` of the way through.
    pub fn part_way(self, share: f64) -> u64 {
        self.start + (self.ticks() as f64 * share).round() as u64
    }

    /// Whether both could be of one loop, given that a site of it allocates only `count` times.
    pub fn matches(self, other: Self, count: u64) -> bool {
        /// A first repetition can be slow, and can take a path of its own.
        const REPETITIONS: u64 = 2;
        /// Or so can all those in one part in this many of the loop.
        const PARTS: u64 = 10;
        let ticks = self.ticks().max(other.ticks());
        let slack = (REPETITIONS * ticks / count.max(1)).max(ticks / PARTS);
        self.start.abs_diff(other.start) <= slack && self.end.abs_diff(other.end) <= slack
    }
}
