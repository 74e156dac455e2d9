//! Presentation: a judged job as text, JSON, HTML, SVG and other tools' formats.
//!
//! Names come from the traced program, so each format escapes them in its own way.

pub mod export;
pub mod flamegraph;
pub mod html;
pub mod json;
pub mod junit;
mod pprof;
pub mod text;
pub mod top;
pub mod wording;

pub use wording::names::Names;

/// Escapes text for XML and HTML, in an element or an attribute.
fn escape(text: &str) -> String {
    crate::units::printable(text).replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}
