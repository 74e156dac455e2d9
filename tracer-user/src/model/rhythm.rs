//! When a process and its sites were at work. Its loop is found from this.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use super::{Frame, Reading};

/// A site was about to allocate for the first time since a boundary.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Beat {
    pub tick: u64,
    /// How many blocks it had allocated before.
    pub allocations: u64,
}

/// A call instruction.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Call {
    pub module_path: Arc<str>,
    pub offset: u32,
}

impl Call {
    pub fn of(frame: &Frame) -> Self {
        Self { module_path: frame.module_path.clone(), offset: frame.offset }
    }
}

/// Sites are known by their index. A file from before all this was recorded has none of it.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Rhythm {
    /// Those of the few sites that were watched, in order. A site may have been watched for only part of its life.
    pub beats: BTreeMap<u32, Vec<Beat>>,
    /// The ticks through which it used no CPU time, in order.
    pub idle: Vec<Range<u64>>,
    /// Readings by time, from the first iterations of a named function. A site that was new then starts with an empty one.
    pub timed: Vec<(u32, Reading)>,
    /// Calls that are known to run at most once for each call of their function.
    pub outside_loops: Vec<Call>,
}
