//! What judging gives the library's users. These types are released, and are filled from a [`Trend`](super::Trend).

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
    /// Each pointer scan finds more of its blocks lost.
    Lost,
}

impl Shape {
    /// The verdict that it earns.
    pub fn verdict(self) -> Verdict {
        match self {
            Self::Empty | Self::GivesBack | Self::Replaced => Verdict::Transient,
            Self::Flat | Self::Settled | Self::Slowed | Self::Level => Verdict::Pool,
            Self::Short | Self::Afterwards | Self::Sparse | Self::Unclear => Verdict::Undecided,
            Self::Steady | Self::Stairs | Self::Doubling | Self::RisingFloor | Self::Spread | Self::Lost => {
                Verdict::Leak
            }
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
