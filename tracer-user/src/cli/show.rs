//! The commands that show a recording.

use std::io::IsTerminal as _;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Error, Result, anyhow, bail, ensure};

use super::arguments::{
    Export, ExportFormat, Figures, Flamegraph, Judging, PlainFormat, Ranks, Report, ReportFormat, Source,
};
use super::terminal::{self, deliver};
use crate::analysis::check::suppressions::{self, Use};
use crate::analysis::job::owners::OwnerRule;
use crate::analysis::job::selection::RankList;
use crate::analysis::views::growth::{BadSpan, Between};
use crate::analysis::views::metric::Metric;
use crate::analysis::{Job, Role, Settings, Verdict};
use crate::model::Kind;
use crate::output::export::{self, SeriesWriter, View};
use crate::output::flamegraph::{self, Side};
use crate::output::wording::processes::ranks_present;
use crate::output::{Names, html, json, text};
use crate::recording::{self, Recording};

impl Judging {
    pub fn settings(&self) -> Settings {
        let Self { master, warmup, until, memory_limit, .. } = *self;
        let places = self.own.iter().map(|place| (place, true)).chain(self.not_own.iter().map(|place| (place, false)));
        let owner_rules = places.map(|(place, is_own)| OwnerRule { place: place.clone(), is_own }).collect();
        Settings { master, warmup, until, memory_limit, owner_rules }
    }
}

impl Source {
    pub fn latest(directory: &Path) -> Self {
        Self { directory: directory.to_owned(), first_run: false }
    }

    pub fn open(&self) -> Result<Recording, recording::Error> {
        if self.first_run { Recording::open(&self.directory) } else { Recording::open_latest(&self.directory) }
    }
}

/// Reads and judges a recording, and keeps the ranks in `only`.
pub fn load(source: &Source, judging: &Judging, only: Option<&RankList>) -> Result<(Job, Recording)> {
    if let (Some(warmup), Some(until)) = (judging.warmup, judging.until) {
        ensure!(
            warmup < until,
            "--warmup {warmup} and --until {until} leave nothing to judge. Make --until the larger"
        );
    }
    let recording = source.open()?;
    let mut job = Job::of(&recording, &judging.settings(), terminal::progress(recording.file_count()));
    if let Some(master) = judging.master.filter(|_| !job.processes.iter().any(|member| member.role == Role::Master)) {
        bail!("the recording has no rank {master} to be the master. {}", ranks_present(&job));
    }
    if only.is_some() {
        job.keep(&choose(&job, only)?);
    }
    Ok((job, recording))
}

/// For each process, whether `list` names it. With no list, all are chosen.
fn choose(job: &Job, list: Option<&RankList>) -> Result<Vec<bool>> {
    let Some(list) = list else { return Ok(vec![true; job.processes.len()]) };
    let chosen = job.named_by(list);
    ensure!(chosen.contains(&true), "the recording has no {list}. {}", ranks_present(job));
    Ok(chosen)
}

fn bad_span(problem: BadSpan) -> Error {
    match problem {
        BadSpan::NoIterations => anyhow!("the recording counts no iterations. Record with --iteration FUNC"),
        BadSpan::Beyond { last } => {
            anyhow!("the recording has iterations 1 to {last}, and {} stands for its end", last + 1)
        }
    }
}

pub fn read(path: &Path) -> Result<Vec<u8>> {
    std::fs::read(path).with_context(|| format!("cannot read {}; check the path", path.display()))
}

pub fn suppress(job: &mut Job, files: &[PathBuf]) -> Result<Vec<Use>> {
    let mut all = Vec::new();
    for path in files {
        all.extend(suppressions::parse(&path.to_string_lossy(), &read(path)?)?);
    }
    Ok(suppressions::apply(job, &all))
}

pub fn report(asked: &Report) -> Result<()> {
    ensure!(
        !asked.findings_only || matches!(asked.format, ReportFormat::Json),
        "--findings-only shortens the JSON report. Add --format json"
    );
    let (job, recording) = load(&asked.input.source, &asked.input.judging, asked.rank.as_ref())?;
    // The process is about to end. Freeing a job of many sites would take a sixth of its time.
    let mut job = std::mem::ManuallyDrop::new(job);
    let (uses, output) = (suppress(&mut job, &asked.suppressions)?, asked.listing.output.as_deref());
    if asked.gen_suppressions {
        let text = suppressions::generate(job.findings(Verdict::Leak).iter().flat_map(|finding| finding.sites.clone()));
        return deliver(output, |out| out.write_all(text.as_bytes()));
    }
    let between = asked.by_iteration.map(|span| -> Result<_> {
        let mut between = Between::new(&job, span).map_err(bad_span)?;
        recording.read(|file| between.add(&file));
        Ok(((between.from, between.to), between.finish()))
    });
    match (asked.format, between.transpose()?) {
        (ReportFormat::Text, None) => terminal::print(&asked.listing, |page| text::report(page, &job)),
        (ReportFormat::Text, Some((span, growth))) => {
            terminal::print(&asked.listing, |page| text::between(page, span, &growth, &job.warnings()))
        }
        (ReportFormat::Json, between) => deliver(output, |out| {
            json::report(
                out,
                &job,
                &uses,
                between.map(|(span, growth)| json::ByIteration::of(span, &growth)),
                asked.findings_only,
            )
        }),
        (ReportFormat::Html, None) => {
            deliver(output, |out| html::write(out, &job, Names { whole: asked.listing.full_names }))
        }
        (ReportFormat::Html, Some(_)) => bail!("--by-iteration has no HTML form. Use --format text or json"),
    }
}

pub fn ranks(asked: &Ranks) -> Result<()> {
    let (job, _) = load(&asked.input.source, &asked.input.judging, None)?;
    match asked.format {
        PlainFormat::Text => terminal::print(&asked.listing, |page| text::ranks(page, &job)),
        PlainFormat::Json => terminal::print_json(&asked.listing, &json::ranks(&job)),
    }
}

impl Figures {
    fn view(&self, default: Metric) -> View {
        View {
            metric: self.metric.map_or(default, Into::into),
            kind: if self.mappings { Kind::Mmap } else { Kind::Heap },
        }
    }
}

/// For formats that have no place for warnings.
fn warn_of_gaps(job: &Job) {
    if !job.complete || job.is_empty() || job.processes.iter().any(|member| member.identity.sample != 0) {
        job.warnings().iter().for_each(|warning| crate::say(format_args!("warning: {warning}")));
    }
}

pub fn flamegraph(asked: &Flamegraph) -> Result<()> {
    let (job, _) = load(&asked.input.source, &asked.input.judging, None)?;
    let before = asked
        .before
        .as_ref()
        .map(|directory| load(&Source::latest(directory), &asked.input.judging, None))
        .transpose()?
        .map(|(job, _)| job);
    let (view, names, ranks) =
        (asked.figures.view(Metric::Kept), Names { whole: asked.full_names }, asked.figures.rank.as_ref());
    let side = |job, list: Option<&RankList>, directory: &Path| -> Result<Side<'_>> {
        let parts = [before.as_ref().map(|_| directory.display().to_string()), list.map(RankList::to_string)];
        let name = parts
            .into_iter()
            .flatten()
            .reduce(|a, b| format!("{a}, {b}"))
            .unwrap_or_else(|| "all processes".to_owned());
        Ok(Side { chosen: choose(job, list)?, job, name })
    };
    let first = side(&job, ranks, &asked.input.source.directory)?;
    let svg = if asked.against.is_none() && before.is_none() {
        flamegraph::by_verdict(&first, view, names)?
    } else {
        let second = side(
            before.as_ref().unwrap_or(&job),
            asked.against.as_ref().or(ranks),
            asked.before.as_ref().unwrap_or(&asked.input.source.directory),
        )?;
        flamegraph::difference(&first, &second, view, names)?
    };
    before.iter().chain([&job]).for_each(warn_of_gaps);
    deliver(Some(&asked.output), |out| out.write_all(svg.as_bytes()))
}

pub fn export(asked: &Export) -> Result<()> {
    let is_binary_on_terminal =
        asked.format == ExportFormat::Pprof && asked.output.is_none() && std::io::stdout().is_terminal();
    ensure!(!is_binary_on_terminal, "pprof's format is binary. Name a file with -o");
    let (job, recording) = load(&asked.input.source, &asked.input.judging, asked.figures.rank.as_ref())?;
    warn_of_gaps(&job);
    let view = asked.figures.view(Metric::Live);
    deliver(asked.output.as_deref(), |out| match asked.format {
        ExportFormat::Folded => export::folded(out, &job, view),
        ExportFormat::Pprof => export::pprof(out, &job, view),
        ExportFormat::Speedscope => export::speedscope(out, &job, view),
        ExportFormat::Csv => {
            let (mut writer, mut outcome) = (SeriesWriter::new(out, &job)?, Ok(()));
            recording.read(|file| outcome = std::mem::replace(&mut outcome, Ok(())).and_then(|()| writer.add(&file)));
            outcome
        }
    })
}
