//! Finds what a process's run is judged against: the loops in its allocations, and the phases that they make.
//! `docs/loops.md` explains the method.

mod cohorts;
mod loops;
mod phases;
mod span;
mod startup;
#[cfg(test)]
mod tests;
mod timeline;

pub use cohorts::is_on_main_thread;
pub use phases::{Limits, Phase, Phases};
pub use startup::Hint;
