//! What judging finds in a series. Amounts are in the series' own unit, and steps are those of its axis.

use super::{Axis, Verdict};

/// Growth in each half of the time since it began.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Halves {
    pub first: f64,
    pub second: f64,
}

impl Halves {
    /// Growth is dying away if the second half has at most this share of the first's...
    const SLOWING: f64 = 0.4;
    /// ...and the last quarter at most this share of the third's. A warm-up beside a leak passes only the first test.
    pub const STILL_SLOWING: f64 = 0.72;

    pub fn is_slowing(self) -> bool {
        self.second <= Self::SLOWING * self.first
    }
}

/// The lowest and the highest value of a stretch.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Extremes {
    pub least: f64,
    pub most: f64,
}

/// What a series looks like, with the figures that show it.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Pattern {
    /// Nothing at any boundary.
    #[default]
    Empty,
    /// It rises and falls.
    GivesBack(Extremes),
    /// It gained this much while other sites gave up that much.
    Replaced { gained: f64, given_up: f64 },
    /// The same at every boundary.
    Flat { held: f64 },
    /// It grew, and has been quiet for longer than its steps would predict.
    Settled(Halves),
    /// It grows ever more slowly, and has nearly stopped.
    Slowed(Halves),
    /// It gained this much in a helper, which soon ended.
    InHelper { gained: f64 },
    /// It gained this much while a module was being imported.
    InImport { gained: f64 },
    /// It moves around a level.
    Level(Extremes),
    /// The run is too short.
    Short,
    /// It allocated after the last boundary, and never freed.
    Afterwards,
    /// It ran once, late in the window or after it.
    Once { is_held: bool },
    /// A few steps, the last too recent to tell.
    Sparse(Halves),
    /// It would be a leak, but for how few samples show it. It has a floor if it rises and falls.
    FewSamples { floor: Option<Extremes> },
    /// It still grows, but slowing or unevenly.
    Unclear(Halves),
    /// It grows at most boundaries.
    Steady,
    /// It grows in steps at a constant mean rate.
    Stairs,
    /// Its steps are ever higher and further apart.
    Doubling,
    /// It rises and falls above a floor that climbs. These are the floor at the start of the span and at its end.
    RisingFloor(Extremes),
    /// It is one of many paths to an allocation. All of those together grow at this rate.
    Spread { joint_rate: f64 },
    /// So many blocks were lost at the first scan in the loop, and at the last.
    Lost { first: f64, last: f64 },
}

impl Pattern {
    /// The verdict that it earns.
    pub fn verdict(self) -> Verdict {
        match self {
            Self::Empty | Self::Once { is_held: false } | Self::GivesBack(_) | Self::Replaced { .. } => {
                Verdict::Transient
            }
            Self::Flat { .. }
            | Self::Once { is_held: true }
            | Self::Settled(_)
            | Self::InHelper { .. }
            | Self::InImport { .. }
            | Self::Slowed(_)
            | Self::Level(_) => Verdict::Pool,
            Self::Short | Self::Afterwards | Self::Sparse(_) | Self::FewSamples { .. } | Self::Unclear(_) => {
                Verdict::Undecided
            }
            Self::Steady
            | Self::Stairs
            | Self::Doubling
            | Self::RisingFloor(_)
            | Self::Spread { .. }
            | Self::Lost { .. } => Verdict::Leak,
        }
    }
}

/// A pattern, and where and how fast it grows.
#[derive(Clone, Copy, Debug, Default)]
pub struct Trend {
    pub pattern: Pattern,
    /// The boundary from which the growth was measured.
    pub from: u64,
    /// The boundary up to which it was.
    pub to: u64,
    /// The step in which the growth began.
    pub since: u64,
    /// Growth for each step. Zero for a pool or a transient site.
    pub rate: f64,
    /// How many rises show the pattern.
    pub steps: u32,
    /// For an undecided series, the length of run that would settle it.
    pub needs: u64,
}

impl Trend {
    pub fn of(pattern: Pattern) -> Self {
        Self { pattern, ..Self::default() }
    }

    pub fn verdict(&self) -> Verdict {
        self.pattern.verdict()
    }

    pub fn is_leak(&self) -> bool {
        self.verdict() == Verdict::Leak
    }

    /// The same trend with the steps of `axis` turned into those of the file's own clock.
    pub fn in_ticks(self, axis: &Axis) -> Self {
        let tick_at = |step: u64| if step == 0 { 0 } else { axis.tick_at(step) };
        Self {
            from: tick_at(self.from),
            to: tick_at(self.to),
            since: tick_at(self.since),
            rate: self.rate * axis.steps_per_tick(),
            needs: (self.needs as f64 / axis.steps_per_tick()) as u64,
            ..self
        }
    }
}
