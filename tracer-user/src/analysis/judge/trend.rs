//! What judging finds in a series. Amounts are in the series' own unit, and steps are those of its axis.

use super::{Axis, Judgement, Shape, Verdict};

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

/// A [`Shape`], with the figures that only it has.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Pattern {
    #[default]
    Empty,
    GivesBack(Extremes),
    /// It gained this much while other sites gave up that much.
    Replaced {
        gained: f64,
        given_up: f64,
    },
    Flat {
        held: f64,
    },
    Settled(Halves),
    Slowed(Halves),
    /// It gained this much in a helper, which soon ended.
    InHelper {
        gained: f64,
    },
    /// It gained this much while a module was being imported.
    InImport {
        gained: f64,
    },
    Level(Extremes),
    Short,
    Afterwards,
    /// It ran once, late in the window or after it.
    Once {
        is_held: bool,
    },
    Sparse(Halves),
    /// It would be a leak, but for how few samples show it. It has a floor if it rises and falls.
    FewSamples {
        floor: Option<Extremes>,
    },
    Unclear(Halves),
    Steady,
    Stairs,
    Doubling,
    /// The floor at the start of the span and at its end.
    RisingFloor(Extremes),
    /// All the paths together grow at this rate.
    Spread {
        joint_rate: f64,
    },
    /// So many blocks were lost at the first scan in the loop, and at the last.
    Lost {
        first: f64,
        last: f64,
    },
}

impl Pattern {
    pub fn shape(self) -> Shape {
        match self {
            Self::Empty | Self::Once { is_held: false } => Shape::Empty,
            Self::GivesBack(_) => Shape::GivesBack,
            Self::Replaced { .. } => Shape::Replaced,
            Self::Flat { .. } | Self::Once { is_held: true } => Shape::Flat,
            Self::Settled(_) | Self::InHelper { .. } | Self::InImport { .. } => Shape::Settled,
            Self::Slowed(_) => Shape::Slowed,
            Self::Level(_) => Shape::Level,
            Self::Short => Shape::Short,
            Self::Afterwards => Shape::Afterwards,
            Self::Sparse(_) | Self::FewSamples { .. } => Shape::Sparse,
            Self::Unclear(_) => Shape::Unclear,
            Self::Steady => Shape::Steady,
            Self::Stairs => Shape::Stairs,
            Self::Doubling => Shape::Doubling,
            Self::RisingFloor(_) => Shape::RisingFloor,
            Self::Spread { .. } => Shape::Spread,
            Self::Lost { .. } => Shape::Lost,
        }
    }

    /// Its figures, as [`Judgement::figures`] has them.
    fn as_pair(self) -> (f64, f64) {
        match self {
            Self::Settled(halves) | Self::Slowed(halves) | Self::Sparse(halves) | Self::Unclear(halves) => {
                (halves.first, halves.second)
            }
            Self::GivesBack(range)
            | Self::Level(range)
            | Self::RisingFloor(range)
            | Self::FewSamples { floor: Some(range) } => (range.least, range.most),
            Self::Replaced { gained, given_up } => (gained, given_up),
            Self::Lost { first, last } => (first, last),
            Self::Flat { held } => (held, 0.0),
            Self::InHelper { gained } | Self::InImport { gained } => (gained, 0.0),
            Self::Spread { joint_rate } => (joint_rate, 0.0),
            Self::Empty
            | Self::Short
            | Self::Afterwards
            | Self::Once { .. }
            | Self::FewSamples { floor: None }
            | Self::Steady
            | Self::Stairs
            | Self::Doubling => (0.0, 0.0),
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
        self.pattern.shape().verdict()
    }

    pub fn is_leak(&self) -> bool {
        self.verdict() == Verdict::Leak
    }

    pub fn to_judgement(self) -> Judgement {
        let Self { pattern, from, to, since, rate, steps, needs } = self;
        Judgement { shape: pattern.shape(), span: (from, to), since, rate, steps, figures: pattern.as_pair(), needs }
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
