//! Capture: starts or joins a job, keeps an engine's probes on each of its processes, and writes the recording.

mod books;
mod catalogue;
mod code_maps;
mod doctor;
mod ebpf;
mod engine;
mod iteration;
mod job;
mod launch;
mod launchers;
mod memory;
mod modules;
mod object;
mod options;
mod plan;
mod preload;
mod privilege;
mod procfs;
mod resources;
mod session;
mod signals;
mod start;
mod symbols;
mod traced;
mod writer;
mod x86_64;

pub use doctor::examine;
pub use iteration::Iteration;
pub use launch::{LaunchError, note_inherited_signals, program_index};
pub use launchers::is_starter;
pub use options::{EmptyProbes, EngineChoice, Options};
pub use privilege::drop_capabilities;
pub use start::{Outcome, attach, run};
use x86_64 as arch;
