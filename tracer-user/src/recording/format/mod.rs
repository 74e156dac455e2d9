//! The bytes of a file. All versions share the framing in [`blocks`], and are read into one model.

mod assembler;
pub mod blocks;
mod numbered;
mod stacks;
pub mod v1;
pub mod v2;

pub use stacks::SharedStacks;

use self::blocks::Version;
use super::ProcessFile;

/// The process in `bytes`, the contents of the file called `name`. Whatever is sound is kept.
pub fn read(name: &str, bytes: &[u8], stacks: &SharedStacks) -> ProcessFile {
    let blocks = blocks::find(bytes);
    match blocks.version {
        Version::One => v1::read(name, &blocks, stacks),
        Version::Two => v2::read(name, &blocks, stacks),
    }
}
