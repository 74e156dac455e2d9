//! What is written in the processor's own assembly.

mod x86_64;

pub(crate) use x86_64::*;
