//! Reads the Python frames of the thread that is making a call. It only reads, and so needs no GIL: a thread's own
//! frames, and the code that they run, stay as they are for as long as it is in the call.
//!
//! Each loop is written as a state and a `step`, which is the only kind of loop that the probes can have.

mod cache;
mod code;
mod entries;
mod objects;
mod walk;

pub use cache::CodeCache;
pub use code::{MOST_BYTES, Part};
pub use entries::{Entry, hash_of_name};
pub use objects::{Chunk, Host, innermost_frame};
pub use walk::Walk;
