//! The bytes of a file. All versions share the framing in [`blocks`], and are read into one model.

mod assembler;
pub mod blocks;
mod code;
mod numbered;
mod v1;
pub mod v2;

use self::blocks::Version;
use crate::model::{AddedNames, Process};

/// The process in `bytes`, the contents of the file called `name`. Whatever is sound is kept.
pub fn read(name: &str, bytes: &[u8], added: &AddedNames) -> Process {
    let blocks = blocks::find(bytes);
    match blocks.version {
        Version::One => v1::read(name, &blocks),
        Version::Two => v2::read(name, &blocks, added),
    }
}
