//! The figures that flamegraphs and exports can show.

use crate::analysis::Entry;

/// A figure in bytes that each site has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Metric {
    Growth,
    Live,
    Peak,
    Allocated,
    Kept,
}

impl Metric {
    pub const ALL: [Self; 5] = [Self::Growth, Self::Live, Self::Peak, Self::Allocated, Self::Kept];

    pub fn of(self, entry: &Entry) -> u64 {
        match self {
            Self::Growth => entry.detail().growth,
            Self::Live => entry.totals().live.bytes,
            Self::Peak => entry.totals().peak_bytes,
            Self::Allocated => entry.totals().allocated_bytes,
            Self::Kept => entry.kept().bytes,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Growth => "growth",
            Self::Live => "live",
            Self::Peak => "peak",
            Self::Allocated => "allocated",
            Self::Kept => "kept",
        }
    }
}
