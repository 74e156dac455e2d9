//! Analysis: from a recording to verdicts, findings and comparisons. It does no I/O of its own and needs no privilege.

pub(crate) mod check;
#[cfg(test)]
pub(crate) mod fixtures;
pub(crate) mod job;
pub(crate) mod judge;
pub(crate) mod pace;
pub(crate) mod views;

pub use job::{Entry, Job, Settings, Site};
pub(crate) use job::{Failure, Member, Origin, Owner, Role};
pub use judge::Verdict;
pub(crate) use judge::{Pattern, Series, Window};
