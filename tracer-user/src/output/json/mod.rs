//! JSON for programs. Fields are only ever added. `docs/report.schema.json` is generated from these types, and their
//! comments are its descriptions.

mod check;
mod finding;
mod growth;
mod process;
mod ranks;
mod report;
mod site;

use std::io::{self, Write};

use serde::Serialize;
use serde_json::ser::Formatter;

pub use self::check::{check, diff};
pub use self::growth::ByIteration;
pub use self::ranks::ranks;
pub use self::report::{JobMemory, report};
use crate::analysis::Job;

/// What every document starts with.
#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
struct Head {
    #[cfg_attr(test, schemars(extend("const" = 1)))]
    schema: u32,
    /// False if any event was lost, any rank is missing, or any file ends early.
    complete: bool,
    warnings: Vec<String>,
}

impl Head {
    fn new(complete: bool, warnings: Vec<String>) -> Self {
        Self { schema: 1, complete, warnings }
    }

    fn of(job: &Job) -> Self {
        Self::new(job.complete, job.warnings())
    }
}

/// Writes a value, with the control characters that JSON allows bare, and a terminal would obey, escaped too.
pub fn write(out: &mut dyn Write, value: &impl Serialize) -> io::Result<()> {
    // Without a buffer of its own, each comma would be a call through `out`.
    let mut out = io::BufWriter::new(out);
    value.serialize(&mut serde_json::Serializer::with_formatter(&mut out, Layout::default()))?;
    out.flush()
}

/// Gives each object in a document's lists a line. A report can run to gigabytes, which no tool would take as one.
#[derive(Default)]
struct Layout {
    open_objects: usize,
}

impl Formatter for Layout {
    fn write_string_fragment<W: Write + ?Sized>(&mut self, out: &mut W, mut text: &str) -> io::Result<()> {
        while let Some((at, control)) = text.char_indices().find(|(_, letter)| letter.is_control()) {
            write!(out, "{}\\u{:04x}", &text[..at], control as u32)?;
            text = &text[at + control.len_utf8()..];
        }
        out.write_all(text.as_bytes())
    }

    fn begin_object<W: Write + ?Sized>(&mut self, out: &mut W) -> io::Result<()> {
        self.open_objects += 1;
        out.write_all(if self.open_objects == 2 { b"\n{" } else { b"{" })
    }

    fn end_object<W: Write + ?Sized>(&mut self, out: &mut W) -> io::Result<()> {
        self.open_objects -= 1;
        out.write_all(b"}")
    }
}
