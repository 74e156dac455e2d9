//! What a site does.

/// What a site does, the worst last.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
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
    pub(crate) fn name(self) -> &'static str {
        ["transient", "pool", "undecided", "leak"][self as usize]
    }
}
