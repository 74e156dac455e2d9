//! Text for a terminal.

mod gate;
mod growth;
mod memory;
mod page;
mod ranks;
mod report;

pub use gate::{check, diff};
pub use growth::between;
pub use page::{Page, Style};
pub use ranks::ranks;
pub use report::report;
