//! Python's frames, which `docs/python.md` describes.
//!
//! A [`Build`] is what the file of one interpreter says of it. The engines read frames by that, and [`Stacks`] puts them
//! in their place among the native ones.

mod build;
mod lines;
mod names;
mod stacks;
mod versions;

pub use self::build::{Build, SIGN};
pub use self::names::{NamedFrame, Names};
pub use self::stacks::Stacks;
