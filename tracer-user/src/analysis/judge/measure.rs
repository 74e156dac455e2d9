//! How a series was measured.

/// What the steps of a series are.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Steps {
    /// Calls of the function that the user named. Sites are read exactly at each.
    #[default]
    Iterations,
    /// Those of a loop that was found. Sites are read at ticks, so a change may be seen a little early or late.
    Repetitions,
    /// Hundredths of a second, whose worth follows the machine's load.
    Ticks,
}

impl Steps {
    /// The fewest steps, from the first boundary to the last, that show a shape.
    pub fn min_length(self) -> u64 {
        match self {
            // Both are ten times round the loop.
            Self::Iterations => 9,
            Self::Repetitions => 8,
            // Half a second.
            Self::Ticks => 50,
        }
    }
}

/// A [`Measure`], with all that the released type cannot say.
#[derive(Clone, Copy, Debug, Default)]
pub struct Ruler {
    pub steps: Steps,
    /// What one sample stands for, or zero if the series is exact.
    pub quantum: f64,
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
        Ruler::from(self).steps.min_length()
    }
}

impl From<Measure> for Ruler {
    fn from(Measure { is_time, quantum }: Measure) -> Self {
        Self { steps: if is_time { Steps::Ticks } else { Steps::Iterations }, quantum }
    }
}
