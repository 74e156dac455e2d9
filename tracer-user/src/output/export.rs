//! Other tools' formats: folded stacks, speedscope and CSV. pprof has a file of its own.

use std::collections::{BTreeMap, HashMap};
use std::io::{self, Write};

use serde_json::json;

pub use super::pprof::write as pprof;
use crate::analysis::views::metric::Metric;
use crate::analysis::{Entry, Job, Site};
use crate::model::{Kind, Process, Stack};
use crate::output::wording::names::Names;
use crate::units::printable;

/// Which figure of which sites to show.
#[derive(Clone, Copy)]
pub struct View {
    pub metric: Metric,
    /// The heap, or mappings. The two would not add up to anything.
    pub kind: Kind,
}

impl View {
    /// Each entry that has some of the figure.
    pub fn entries(self, job: &Job) -> impl Iterator<Item = (&Site, &Entry, u64)> {
        let entries = job
            .sites
            .iter()
            .filter(move |site| site.stack.kind == self.kind)
            .flat_map(|site| site.entries.iter().map(move |entry| (site, entry)));
        entries.map(move |(site, entry)| (site, entry, self.metric.of(entry))).filter(|(_, _, value)| *value != 0)
    }
}

/// A stack as the folded format has it: outermost first, between semicolons.
pub fn fold(stack: &Stack, name: impl Fn(&crate::model::Frame) -> String) -> String {
    // The format has no escapes, so a semicolon becomes its full-width twin, and what would be read as a comment or
    // as the count gets an underscore.
    let safe = |name: String| {
        let name = printable(name.trim()).replace(';', "\u{ff1b}");
        let ends_in_number = name.rsplit_once(' ').is_some_and(|(_, last)| last.parse::<f64>().is_ok());
        format!(
            "{}{name}{}",
            if name.starts_with('#') { "_" } else { "" },
            if ends_in_number || name.is_empty() { "_" } else { "" }
        )
    };
    let names: Vec<String> = stack.outermost_first().map(|frame| safe(name(frame))).collect();
    if names.is_empty() { "[no stack]".to_owned() } else { names.join(";") }
}

pub fn folded(out: &mut dyn Write, job: &Job, view: View) -> io::Result<()> {
    let mut lines: BTreeMap<String, u64> = BTreeMap::new();
    for site in job.sites.iter().filter(|site| site.stack.kind == view.kind) {
        let total = site.total(|entry| view.metric.of(entry));
        if total != 0 {
            lines
                .entry(fold(&site.stack, |frame| Names { whole: true }.in_graph(frame)))
                .and_modify(|sum| *sum = sum.saturating_add(total))
                .or_insert(total);
        }
    }
    lines.iter().try_for_each(|(stack, value)| writeln!(out, "{stack} {value}"))
}

/// One profile for each process.
pub fn speedscope(out: &mut dyn Write, job: &Job, view: View) -> io::Result<()> {
    let (mut frames, mut numbers) = (Vec::new(), HashMap::new());
    let mut profiles: BTreeMap<u32, (Vec<Vec<usize>>, Vec<u64>)> = BTreeMap::new();
    for (site, entry, value) in view.entries(job) {
        let stack = site.stack.outermost_first().map(|frame| {
            *numbers.entry((frame.name(), &frame.path, frame.line)).or_insert_with(|| {
                let mut described =
                    json!({"name": frame.name(), "file": frame.path.as_ref().unwrap_or(&frame.module_path)});
                frame.line.into_iter().for_each(|line| described["line"] = line.into());
                frames.push(described);
                frames.len() - 1
            })
        });
        let (samples, weights) = profiles.entry(entry.process).or_default();
        samples.push(stack.collect());
        weights.push(value);
    }
    let profile = |(process, (samples, weights)): (u32, (Vec<Vec<usize>>, Vec<u64>))| {
        let (name, total) =
            (job.processes[process as usize].label(), weights.iter().copied().fold(0, u64::saturating_add));
        json!({"type": "sampled", "name": name, "unit": "bytes", "startValue": 0, "endValue": total, "samples": samples, "weights": weights})
    };
    let file = json!({
        "$schema": "https://www.speedscope.app/file-format-schema.json", "exporter": "leakrank", "name": format!("{} bytes", view.metric.name()),
        "profiles": profiles.into_iter().map(profile).collect::<Vec<_>>(), "shared": {"frames": frames},
    });
    super::json::write(out, &file).and_then(|()| writeln!(out))
}

/// Writes the series of each site: a row for each boundary at which it had changed, and a last one for the end.
pub struct SeriesWriter<'a> {
    table: csv::Writer<&'a mut dyn Write>,
    job: &'a Job,
    sites: HashMap<u64, &'a Site>,
}

/// A spreadsheet would run a cell that starts like a formula.
fn cell(text: &str) -> String {
    format!("{}{}", if text.trim_start().starts_with(['=', '+', '-', '@']) { "'" } else { "" }, printable(text))
}

impl<'a> SeriesWriter<'a> {
    pub fn new(out: &'a mut dyn Write, job: &'a Job) -> io::Result<Self> {
        let mut table = csv::Writer::from_writer(out);
        table.write_record([
            "process",
            "rank",
            "site",
            "kind",
            "verdict",
            "function",
            "file",
            "line",
            "iteration",
            "seconds",
            "last",
            "live_bytes",
            "live_blocks",
        ])?;
        Ok(Self { table, job, sites: job.sites.iter().map(|site| (site.stack.id, site)).collect() })
    }

    /// Adds a process of the recording, if it is one of the job's.
    pub fn add(&mut self, file: &Process) -> io::Result<()> {
        let Some((number, member)) = (0..).zip(&self.job.processes).find(|(_, member)| member.file == file.name) else {
            return Ok(());
        };
        let by_time = if member.window.is_time { file.by_time() } else { None };
        let file = by_time.as_ref().unwrap_or(file);
        let (window, end) =
            (member.window, if member.window.is_time { member.progress.ticks } else { member.progress.iterations } + 1);
        for history in file.sites.iter() {
            let Some(site) = self.sites.get(&history.stack.id) else { continue };
            let Ok(index) = site.entries.binary_search_by_key(&number, |entry| entry.process) else { continue };
            let frame = site.place();
            let (function, file) = (
                cell(&frame.map(|frame| frame.name()).unwrap_or_default()),
                cell(frame.and_then(|frame| frame.file()).unwrap_or_default()),
            );
            let mut points: BTreeMap<u64, _> =
                history.readings().map(|reading| (window.position(reading.at).clamp(1, end), reading)).collect();
            points.insert(end, history.totals.live);
            for (at, reading) in points {
                let (iteration, seconds) =
                    if window.is_time { (None, Some(at as f64 / member.pace())) } else { (Some(at), None) };
                let place = (
                    number,
                    member.rank,
                    format!("{:016x}", site.stack.id),
                    site.stack.kind,
                    site.entries[index].verdict(),
                    &function,
                    &file,
                );
                let row = (
                    place,
                    frame.and_then(|frame| frame.line),
                    iteration,
                    seconds,
                    at == end,
                    reading.bytes,
                    reading.blocks,
                );
                self.table.serialize(row).map_err(|error| match error.into_kind() {
                    csv::ErrorKind::Io(error) => error,
                    other => io::Error::other(format!("{other:?}")),
                })?;
            }
        }
        self.table.flush()
    }
}
