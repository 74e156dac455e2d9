//! One tracer's session, from choosing an engine to the last record.

mod background;
mod budget;
mod doctor;
mod event_loop;
mod identity;
mod planner;
mod sampler;
mod scanner;
mod signals;
mod slowdown;
mod start;
mod table;

pub use doctor::examine;
pub use start::{Outcome, attach, run};
