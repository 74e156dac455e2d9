//! What analysis has found, in English. A sentence that more than one format shows is here.

mod advice;
pub mod check;
mod evidence;
pub mod finding;
pub mod growth;
pub mod holders;
pub mod memory;
pub mod names;
pub mod processes;
pub mod summary;
mod warnings;

pub use advice::advice;
pub use evidence::ended_growth;
