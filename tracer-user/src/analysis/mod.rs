//! Analysis: from a recording to verdicts, findings and comparisons. It does no I/O of its own and needs no privilege.

pub(crate) mod advice;
pub(crate) mod between;
mod build;
pub(crate) mod diff;
pub(crate) mod findings;
pub(crate) mod gate;
pub(crate) mod hints;
pub(crate) mod hosts;
mod job;
pub(crate) mod memory;
pub(crate) mod origin;
mod process;
pub(crate) mod ranks;
mod roles;
pub(crate) mod selection;
mod series;
pub(crate) mod verdict;
mod warnings;

pub use job::{Detail, Entry, Failure, Job, Member, Role, Settings, Site};
pub use origin::{Origin, Owner};
pub use process::Window;
pub use series::Series;
pub use verdict::{Judgement, Measure, Shape, Verdict, judge};
