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

/// How a series was measured.
#[derive(Clone, Copy, Debug, Default)]
pub struct Ruler {
    pub steps: Steps,
    /// What one sample stands for, or zero if the series is exact.
    pub quantum: f64,
}
