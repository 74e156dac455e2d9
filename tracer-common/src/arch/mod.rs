//! What depends on the processor. Another architecture is a folder beside `x86_64`, with the same items.

mod x86_64;

pub use x86_64::*;
