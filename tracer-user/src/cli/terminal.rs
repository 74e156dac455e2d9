//! Where results go: a terminal, a pipe that may close, or a file.

use std::io::{self, BufWriter, IsTerminal as _, Write};
use std::os::fd::AsFd;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, bail};

use super::arguments::Listing;
use crate::output::text::{Page, Style};
use crate::recording::is_part_of_a_recording;

/// The width of text that goes to no terminal.
const WIDTH: usize = 110;
/// A read that takes longer than this shows its progress, this often.
const PROGRESS_EVERY: Duration = Duration::from_millis(300);

pub fn wants_colour() -> bool {
    std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
        && std::env::var_os("TERM").is_none_or(|name| name != "dumb")
}

/// A page to be written to `stream`, unless `listing` names a file.
pub fn page(stream: impl AsFd, listing: &Listing) -> Page {
    let is_terminal = listing.output.is_none() && stream.as_fd().is_terminal();
    let measured =
        terminal_size::terminal_size_of(stream).filter(|_| is_terminal).map(|(width, _)| usize::from(width.0));
    let width = std::env::var("COLUMNS")
        .ok()
        .and_then(|columns| columns.parse().ok())
        .filter(|&width| width != 0)
        .or(measured)
        .unwrap_or(WIDTH);
    Page::new(Style { width, colour: is_terminal && wants_colour(), whole_names: listing.full_names, all: listing.all })
}

/// Writes to `path`, or else to stdout. A reader that has had enough, such as `head`, is no error.
pub fn deliver(path: Option<&Path>, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
    let path = path.filter(|path| *path != Path::new("-"));
    if let Some(path) = path.filter(|path| is_part_of_a_recording(path)) {
        bail!(
            "{} is a file of a recording, or would be taken for one. Name another file for the output",
            path.display()
        );
    }
    let attempt = || {
        let sink: Box<dyn Write> =
            if let Some(path) = path { Box::new(std::fs::File::create(path)?) } else { Box::new(io::stdout().lock()) };
        let mut out = BufWriter::with_capacity(1 << 16, sink);
        write(&mut out).and_then(|()| out.flush())
    };
    match attempt() {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        outcome => outcome.with_context(|| {
            format!(
                "cannot write {}; check the path and the free space",
                path.unwrap_or("the output".as_ref()).display()
            )
        }),
    }
}

/// Writes the text that `fill` lays out.
pub fn print(listing: &Listing, fill: impl FnOnce(&mut Page)) -> Result<()> {
    let mut page = page(io::stdout(), listing);
    fill(&mut page);
    deliver(listing.output.as_deref(), |out| writeln!(out, "{}", page.finish().trim_end()))
}

pub fn print_json(listing: &Listing, value: &impl serde::Serialize) -> Result<()> {
    deliver(listing.output.as_deref(), |out| crate::output::json::write(out, value).and_then(|()| writeln!(out)))
}

/// Returns what to tell of each file that has been read, out of `total`.
pub fn progress(total: usize) -> impl FnMut(usize) {
    let (mut last, mut is_shown, is_terminal) = (Instant::now(), false, io::stderr().is_terminal());
    move |done| {
        if done == total && is_shown {
            _ = write!(io::stderr(), "\r\x1b[K");
        } else if done < total && is_terminal && last.elapsed() > PROGRESS_EVERY {
            (last, is_shown) = (Instant::now(), true);
            _ = write!(io::stderr(), "\rleakrank: read {done} of {total} files");
        }
    }
}

/// Sends the tracer's and the probes' log to stderr.
pub fn start_logging() {
    struct Logger(Instant);
    impl log::Log for Logger {
        fn enabled(&self, about: &log::Metadata<'_>) -> bool {
            !about.target().starts_with("aya")
        }

        fn log(&self, record: &log::Record<'_>) {
            if self.enabled(record.metadata()) {
                crate::say(format_args!("[{:.3}] {}", self.0.elapsed().as_secs_f64(), record.args()));
            }
        }

        fn flush(&self) {}
    }
    _ = log::set_boxed_logger(Box::new(Logger(Instant::now())));
    log::set_max_level(log::LevelFilter::Debug);
}
