//! What depends on the processor that the probes run on.

mod x86_64;

pub use x86_64::*;
