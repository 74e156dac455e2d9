//! What the end-to-end tests and the benchmark share: real programs to trace, and synthetic data with known answers.

pub mod apps;
pub mod format_2;
pub mod lab;
pub mod shapes;
pub mod synthetic;
