//! From a series to a verdict. `docs/verdicts.md` explains the method.

mod floor;
mod reason;
mod rising;

pub(crate) use reason::Wording;

use super::Series;

/// Fewer steps than this between the first boundary and the last show no shape. That is 10 iterations.
pub const MIN_ITERATIONS: u64 = 9;
/// The same on the time clock, where a step is a hundredth of a second.
pub const MIN_TICKS: u64 = 50;
/// A fall of less than this share of the growth is not a sign of memory being given back.
const SLACK: f64 = 0.02;
/// On the time clock, a last fall within this share of the run is taken for shutdown.
const TEARDOWN: f64 = 0.15;
/// With sampling, growth of fewer samples than this could be chance.
const MIN_SAMPLES: f64 = 8.0;

/// What a site does, the worst last.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    /// Given back as the work repeats.
    #[default]
    Transient,
    /// Allocated once, or during a warm-up that ended, and then held.
    Pool,
    /// The run cannot tell.
    Undecided,
    /// Keeps growing as the work repeats.
    Leak,
}

impl Verdict {
    /// Its name in every output.
    pub fn name(self) -> &'static str {
        ["transient", "pool", "undecided", "leak"][self as usize]
    }
}

/// What a series looks like.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Shape {
    /// Nothing at any boundary.
    #[default]
    Empty,
    /// Rises and falls.
    GivesBack,
    /// Grows as fast as other sites shrink.
    Replaced,
    /// The same at every boundary.
    Flat,
    /// Grew, and has been quiet for longer than its steps would predict.
    Settled,
    /// Grows ever more slowly, and has nearly stopped.
    Slowed,
    /// Moves around a level.
    Level,
    /// The run is too short.
    Short,
    /// Allocated after the last boundary, and never freed.
    Afterwards,
    /// A few steps, the last too recent to tell.
    Sparse,
    /// Still growing, but slowing or unevenly.
    Unclear,
    /// Grows at most boundaries.
    Steady,
    /// Grows in steps at a constant mean rate.
    Stairs,
    /// Steps that are ever higher and further apart.
    Doubling,
    /// Rises and falls above a floor that climbs.
    RisingFloor,
    /// One of many paths to an allocation that grows.
    Spread,
}

impl Shape {
    /// The verdict that it earns.
    pub fn verdict(self) -> Verdict {
        match self {
            Self::Empty | Self::GivesBack | Self::Replaced => Verdict::Transient,
            Self::Flat | Self::Settled | Self::Slowed | Self::Level => Verdict::Pool,
            Self::Short | Self::Afterwards | Self::Sparse | Self::Unclear => Verdict::Undecided,
            Self::Steady | Self::Stairs | Self::Doubling | Self::RisingFloor | Self::Spread => Verdict::Leak,
        }
    }
}

/// A shape, with the numbers that show it. Amounts are in the series' own unit.
#[derive(Clone, Copy, Debug, Default)]
pub struct Judgement {
    /// The shape.
    pub shape: Shape,
    /// The boundaries between which the growth was measured.
    pub span: (u64, u64),
    /// The iteration or tick in which the growth began.
    pub since: u64,
    /// Growth for each iteration or tick. Zero for a pool or a transient site.
    pub rate: f64,
    /// How many steps show the shape.
    pub steps: u32,
    /// Growth in the first half and the second or, for what rises and falls, the least and the most.
    pub figures: (f64, f64),
    /// For an undecided series, the length of run that would settle it.
    pub needs: u64,
}

impl Judgement {
    pub(super) fn of(shape: Shape) -> Self {
        Self { shape, ..Self::default() }
    }
}

/// How a series was measured.
#[derive(Clone, Copy, Debug, Default)]
pub struct Measure {
    /// Boundaries are ticks of time and not iterations.
    pub is_time: bool,
    /// What one sample stands for, or zero if the series is exact.
    pub quantum: f64,
}

impl Measure {
    /// The fewest steps that show a shape.
    pub fn min_length(self) -> u64 {
        if self.is_time { MIN_TICKS } else { MIN_ITERATIONS }
    }
}

/// Judges one series.
pub fn judge(series: &Series, measure: Measure) -> Judgement {
    let short = Judgement { needs: 10 * (measure.min_length() + 1), ..Judgement::of(Shape::Short) };
    let is_short = series.length() < measure.min_length();
    match series.points() {
        [(_, 0.0)] => return Judgement::of(Shape::Empty),
        // What is allocated before the first iteration is not the loop's doing, however short the loop.
        [_] if !is_short || (!measure.is_time && series.length() > 0) => return Judgement::of(Shape::Flat),
        _ if is_short => return short,
        _ => {}
    }
    let trimmed = without_teardown(series).filter(|_| measure.is_time);
    let found = judge_shape(trimmed.as_ref().unwrap_or(series), measure);
    let grown = found.rate * (found.span.1 - found.span.0) as f64;
    match found.shape.verdict() {
        Verdict::Leak if grown < MIN_SAMPLES * measure.quantum => {
            let needs = (2.0 * MIN_SAMPLES * measure.quantum / found.rate) as u64;
            Judgement { shape: Shape::Sparse, needs, ..found }
        }
        _ => found,
    }
}

/// The series up to the falls that it ends with, if they all come late enough to be shutdown.
fn without_teardown(series: &Series) -> Option<Series> {
    let falls = series.points().windows(2).rev().take_while(|pair| pair[1].1 < pair[0].1);
    falls
        .last()
        .map(|pair| pair[1].0)
        .filter(|&first| first > series.part_way(1.0 - TEARDOWN))
        .map(|first| series.until(first - 1))
}

fn judge_shape(series: &Series, measure: Measure) -> Judgement {
    let kept = series.kept();
    let slack = SLACK * kept.rise(kept.start, kept.end);
    let gives_back = |pair: &&[(u64, f64)]| pair[0].1 - kept.at(pair[0].0) > slack;
    // The boundary from which nothing more is given back.
    let calm = series.points().windows(2).rev().find(gives_back).map_or(series.start, |pair| pair[1].0);
    if calm <= series.part_way(0.25) && series.at(series.end) > 0.0 {
        let found = rising::judge(&kept, measure);
        // Noise that is small beside a pool can still be all that there is to a rise after it.
        let (from, to) = found.span;
        let is_noise = series
            .between(from.max(calm), to)
            .any(|(at, value)| value - kept.at(at) > 5.0 * SLACK * kept.rise(from, to));
        if found.shape.verdict() != Verdict::Leak || !is_noise {
            return found;
        }
        return floor::leak(series).unwrap_or_else(|| floor::level(series));
    }
    floor::leak(series).unwrap_or_else(|| {
        // A climb after the last fall may be one more tooth of a saw, unless it has gone far above the others.
        let outgrown = series.at(series.end) > 2.5 * series.extremes(series.start, calm).1;
        let climb = outgrown.then(|| rising::judge(&kept, measure));
        climb
            .filter(|found| calm <= series.part_way(0.75) || found.shape.verdict() != Verdict::Leak)
            .unwrap_or_else(|| floor::level(series))
    })
}
