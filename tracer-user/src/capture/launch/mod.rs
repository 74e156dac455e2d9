//! Starting the user's command, and what its launcher says of it.

pub mod child;
pub mod command;
mod environment;
pub mod launchers;
pub mod privilege;
pub mod ranks;
pub mod signal_dispositions;
