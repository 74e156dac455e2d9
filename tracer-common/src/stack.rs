//! How deep a stack is walked, and how a walk ends.

use zerocopy::TryFromBytes;

/// Stacks are cut after this many frames.
pub const MAX_DEPTH: usize = 256;

/// How a walk ended.
#[repr(u16)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, TryFromBytes)]
pub enum End {
    /// At the thread's first function.
    Complete,
    /// At [`MAX_DEPTH`].
    TooDeep,
    /// At code that cannot be unwound, or at memory that cannot be read.
    Broken,
}
