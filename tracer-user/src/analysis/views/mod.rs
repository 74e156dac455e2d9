//! Questions asked of a judged job. Each answer is data, which `output` puts into words.

pub mod account;
pub mod advice;
mod causes;
pub mod findings;
pub mod forecast;
pub mod growth;
pub mod hints;
pub mod hosts;
pub mod losses;
pub mod metric;
pub mod peak;
mod python_lines;
pub mod ranks;
pub mod recycling;
pub mod shares;
pub mod shortage;
