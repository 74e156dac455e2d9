//! One tracer's session, from choosing an engine to the last record.

mod doctor;
mod event_loop;
mod identity;
mod sampler;
mod signals;
mod start;
mod table;

pub use doctor::examine;
pub use start::{Outcome, attach, run};
