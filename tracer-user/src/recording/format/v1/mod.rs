//! Format version 1: postcard's encoding of [`records::Record`]. It is frozen. Tracers no longer write it, but
//! recordings of it open for ever, and its encoder is part of the library.

mod encoder;
mod reader;
pub mod records;

pub use encoder::Encoder;
pub(super) use reader::read;
