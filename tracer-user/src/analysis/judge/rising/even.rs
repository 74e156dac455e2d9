//! Looks for a run of last steps in which each is as high as the gap before it is long. Steady growth, stairs and a
//! doubling buffer all are that.

use super::steps::{ENLARGED, Step, is_long_enough, next_gap, onset, rate_before};
use crate::analysis::judge::{Pattern, Ruler, Series, Trend};

/// A step is overdue once the quiet is this many times the gap that the others predict.
const OVERDUE: f64 = 1.1;
/// The search ends at a step whose rate differs from another's by this share of their mean.
const UNEVEN: f64 = 0.5;

pub fn leak(series: &Series, steps: &[Step], ruler: Ruler) -> Option<Trend> {
    let last = steps.last()?;
    if (series.end - last.at) as f64 > OVERDUE * next_gap(steps) + 1.0 {
        return None;
    }
    let mut tail = Tail::of(series, steps);
    let mut longest = None;
    for [earlier, later] in steps.array_windows().rev() {
        tail.extend(later.height, later.at - earlier.at);
        if tail.fastest - tail.slowest > UNEVEN * tail.rate() {
            break;
        }
        if tail.is_even() && tail.covers_enough(ruler) && tail.keeps_pace() {
            longest = Some(tail);
        }
    }
    longest.map(|tail| tail.trend())
}

/// The same where the moment of each step is blurred, so that two gaps can differ by much: the steps lie near one line.
pub fn blurred_leak(series: &Series, steps: &[Step], ruler: Ruler) -> Option<Trend> {
    /// More steps than this show their rate without being even.
    const MOST_GAPS: usize = 64;
    let mut tail = Tail::of(series, steps);
    let mut longest = None;
    for [earlier, later] in steps.array_windows().rev().take(MOST_GAPS) {
        tail.extend(later.height, later.at - earlier.at);
        if tail.lies_near_a_line() && tail.covers_enough(ruler) {
            longest = Some(tail);
        }
    }
    longest.map(|tail| tail.trend())
}

/// The last steps of a series.
#[derive(Clone, Copy)]
struct Tail<'a> {
    series: &'a Series,
    /// All of the series' steps.
    steps: &'a [Step],
    /// How many gaps it has, which is one fewer than steps.
    gaps: usize,
    /// The heights of all but its first step.
    grown: f64,
    /// The least and the most that any of those is for each boundary of its gap.
    slowest: f64,
    fastest: f64,
}

impl<'a> Tail<'a> {
    fn of(series: &'a Series, steps: &'a [Step]) -> Self {
        Self { series, steps, gaps: 0, grown: 0.0, slowest: f64::MAX, fastest: 0.0 }
    }

    fn extend(&mut self, height: f64, gap: u64) {
        let rate = height / gap as f64;
        self.gaps += 1;
        self.grown += height;
        self.slowest = self.slowest.min(rate);
        self.fastest = self.fastest.max(rate);
    }

    /// The step that comes `count` before the last.
    fn back(&self, count: usize) -> Step {
        self.steps[self.steps.len() - 1 - count]
    }

    fn start(&self) -> u64 {
        self.back(self.gaps).at
    }

    fn end(&self) -> u64 {
        self.back(0).at
    }

    fn rate(&self) -> f64 {
        self.grown / (self.end() - self.start()) as f64
    }

    fn mean_gap(&self) -> f64 {
        (self.end() - self.start()) as f64 / self.gaps as f64
    }

    /// Whether steps at random moments would seldom be as even.
    fn is_even(&self) -> bool {
        const CHANCE: f64 = 0.002;
        /// Three steps have one pair of gaps to compare, and must fill the run besides.
        const CHANCE_OF_THREE: f64 = CHANCE * 2.5;
        /// Gaps are whole numbers, so equal ones may differ by this fraction of a boundary.
        const ROUNDING: f64 = 0.2;
        let spread = (self.fastest - self.slowest) / self.rate() + ROUNDING / self.mean_gap();
        (spread / 2.0).powi(self.gaps as i32 - 1) < if self.gaps == 2 { CHANCE_OF_THREE } else { CHANCE }
    }

    /// Whether each step came about when its mean rate has it, and the next is not overdue.
    fn lies_near_a_line(&self) -> bool {
        /// A step may be early or late by this share of its gap.
        const ASTRAY: f64 = 0.4;
        /// So many gaps at random moments are all that near their places about once in 300 runs.
        const FEWEST_GAPS: usize = 7;
        /// The last steps of each cache that is nearly full come at random moments, and a job has many caches.
        const FEWEST_AFTER_WARM_UP: usize = 2 * FEWEST_GAPS;
        /// Heights that rise by a factor are evidence of their own.
        const FEWEST_ENLARGED: usize = 3;
        let own = &self.steps[self.steps.len() - self.gaps..];
        let is_enlarged = own.array_windows().all(|[earlier, later]| later.height >= ENLARGED * earlier.height);
        let fewest = match (is_enlarged, self.follows_a_warm_up()) {
            (true, _) => FEWEST_ENLARGED,
            (false, true) => FEWEST_AFTER_WARM_UP,
            (false, false) => FEWEST_GAPS,
        };
        if self.gaps < fewest {
            return false;
        }
        let gap_for = |height: f64| height / self.rate();
        let mut due = self.start() as f64;
        let are_on_time = own.iter().all(|step| {
            due += gap_for(step.height);
            (step.at as f64 - due).abs() <= ASTRAY * gap_for(step.height)
        });
        let last = self.back(0).height;
        let next = if is_enlarged { last * last / self.back(1).height } else { last };
        are_on_time && (self.series.end - self.end()) as f64 <= gap_for(next + ASTRAY * last)
    }

    fn follows_a_warm_up(&self) -> bool {
        /// Growth before it was this many times as fast, which is more than rounding.
        const FASTER: f64 = 1.05;
        rate_before(self.series, self.start() - 1) > FASTER * self.rate()
    }

    /// Three steps prove little unless they fill the run, and the tail of a warm-up unless it is half of it.
    fn covers_enough(&self, ruler: Ruler) -> bool {
        if self.gaps == 2 {
            return self.steps.len() == 3
                && (self.start() - self.series.start) as f64 <= OVERDUE * self.mean_gap() + 1.0;
        }
        is_long_enough(self.series, self.start() - 1, ruler)
            && (!self.follows_a_warm_up() || self.start() <= self.series.part_way(0.5) + 1)
    }

    fn keeps_pace(&self) -> bool {
        /// The second half's rate as a share of the first's. A cache that is filling slowly falls below it.
        const STEADY: f64 = 0.92;
        /// The same where the series is known to have slowed already.
        const STEADY_AFTER_WARM_UP: f64 = 0.98;
        let (start, middle, end) = (self.start(), self.back(self.gaps / 2).at, self.end());
        let early = self.series.rise(start, middle) / (middle - start) as f64;
        let late = self.series.rise(middle, end) / (end - middle).max(1) as f64;
        late >= early * if self.follows_a_warm_up() { STEADY_AFTER_WARM_UP } else { STEADY }
    }

    /// Which leak it is changes only the words for it.
    fn pattern(&self) -> Pattern {
        /// A doubling buffer's last step is this many times its first, with more than two boundaries between steps.
        const DOUBLED: f64 = 1.6;
        /// Stairs with shorter gaps or more steps than these look like a slope.
        const SHORTEST_STAIR: f64 = 1.5;
        const MOST_STAIRS: usize = 200;
        let height = self.back(0).height;
        // One high last step does not make a doubling buffer: all the steps must be enlarged, on average.
        let over_all_steps = DOUBLED.max(ENLARGED.powi(self.gaps as i32 - 1));
        let is_enlarged =
            height >= ENLARGED * self.back(1).height && height >= over_all_steps * self.back(self.gaps - 1).height;
        if is_enlarged && self.mean_gap() > 2.0 {
            Pattern::Doubling
        } else if self.mean_gap() < SHORTEST_STAIR || self.gaps > MOST_STAIRS {
            Pattern::Steady
        } else {
            Pattern::Stairs
        }
    }

    fn trend(&self) -> Trend {
        let pattern = self.pattern();
        // A buffer is full when it is enlarged, so its size before each step is what was really in it.
        let filled = self.series.rise(self.start() - 1, self.end() - 1) / (self.end() - self.start()) as f64;
        Trend {
            pattern,
            from: self.start(),
            to: self.end(),
            since: onset(self.steps, self.start()),
            rate: if pattern == Pattern::Doubling { filled } else { self.rate() },
            steps: self.gaps as u32 + 1,
            needs: 0,
        }
    }
}
