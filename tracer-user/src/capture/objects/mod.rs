//! The executables and libraries of traced processes: their files, where they are loaded, and their symbols.

mod elf;
mod modules;
mod symbols;
mod variables;

pub use elf::{Function, Object};
pub use modules::{LoadedModule, Modules, Objects};
pub use symbols::Symbols;
pub use variables::{Declaration, Storage};
