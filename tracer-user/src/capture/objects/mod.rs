//! The executables and libraries of traced processes: their files, where they are loaded, and their symbols.

mod elf;
mod modules;
mod store;
mod symbols;
mod variables;

pub use elf::{Function, Object};
pub use modules::{Added, LoadedModule, Modules};
pub use store::Objects;
pub use symbols::Symbols;
pub use variables::{Declaration, Storage};
