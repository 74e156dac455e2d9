//! Capture: starts or joins a job, keeps an engine's probes on each of its processes, and writes the recording.
//!
//! Each folder uses only those after it: `symbolize`, `session`, `engine`, `process`, `writer`, `scan`, `launch`, `plan`, `python`,
//! `arch`, `objects`, `room`, `os`, `key_map` and `parts`.

mod arch;
mod engine;
mod key_map;
mod launch;
mod objects;
mod options;
mod os;
mod parts;
mod plan;
mod process;
mod python;
mod room;
mod scan;
mod session;
mod symbolize;
mod writer;

pub use launch::command::names_a_starter;
pub use launch::command::{LaunchError, program_index};
pub use launch::privilege::drop_capabilities;
pub use launch::signal_dispositions::note_inherited_signals;
pub use options::{EmptyProbes, EngineChoice, Iteration, Options, ScanChoice};
pub use session::{Outcome, attach, examine, run};
pub use symbolize::{Attempt, symbolize};
