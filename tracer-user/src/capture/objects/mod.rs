//! The executables and libraries of traced processes: their files, where they are loaded, and their symbols.

mod elf;
mod facts;
mod fortran;
mod modules;
mod namer;
mod store;
mod symbols;
mod variables;

pub use elf::{Function, Object};
pub use fortran::NvidiaModules;
pub use modules::{Added, LoadedModule, Modules};
pub use namer::{Namer, SYSTEM_DEBUG_DIRECTORY};
pub use store::Objects;
pub use symbols::Symbols;
pub use variables::{Declaration, Storage};
