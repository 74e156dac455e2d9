//! Text for a terminal.

mod answer;
mod check;
mod growth;
mod memory;
mod page;
mod ranks;
mod report;

pub use answer::{leak, other_cause};
pub use check::{check, diff};
pub use growth::between;
pub use page::{Page, Style};
pub use ranks::ranks;
pub use report::report;
