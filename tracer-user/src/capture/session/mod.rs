//! One tracer's session, from choosing an engine to the last record.

mod budget;
mod doctor;
mod event_loop;
mod identity;
mod sampler;
mod scanner;
mod signals;
mod slowdown;
mod start;
mod table;

pub use doctor::examine;
pub use start::{Outcome, attach, run};
