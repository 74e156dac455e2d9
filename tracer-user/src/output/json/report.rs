//! `report --format json`.

use std::collections::HashSet;
use std::io::{self, Write};

use serde::{Serialize, Serializer};
use serde_json::Value;

use super::Head;
use super::finding::Finding;
use super::growth::{ByIteration, JobGrowth};
use super::process::Process;
use super::site::{Frame, Site, SiteId};
use crate::analysis::check::suppressions::Use;
use crate::analysis::views::account::Account;
use crate::analysis::views::hosts::{self, Host};
use crate::analysis::views::{hints, peak};
use crate::analysis::{self, Job, check};
use crate::output::wording::{self, summary};
use crate::{model, units};

const PEAK_HOLDERS: usize = 5;

/// Sizes are requested bytes. Later releases add fields, and never change or remove one.
#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[cfg_attr(test, schemars(title = "leakrank report --format json"))]
struct Report<'a> {
    #[serde(flatten)]
    head: Head,
    outcome: Outcome,
    summary: String,
    growth: JobGrowth,
    processes: Vec<Process<'a>>,
    /// The executables, libraries and Python files that are in some stack.
    modules: Vec<Module<'a>>,
    /// Leaking sites that are not suppressed, grouped by cause, the most urgent first. `check` and `diff` count the same.
    findings: Vec<Finding<'a>>,
    failed_allocations: Vec<FailedAllocation<'a>>,
    peak: Option<Peak>,
    doubling_buffers: Vec<DoublingBuffer<'a>>,
    suggested_iteration_functions: Vec<&'a str>,
    /// How often each of those was called, at least.
    suggested_iteration_calls: Vec<u64>,
    memory: JobMemory,
    suppressions: &'a [Use],
    by_iteration: Option<ByIteration>,
    /// Every site, the worst first. With --findings-only, those whose ids are elsewhere in the report.
    #[cfg_attr(test, schemars(with = "Vec<Site<'a>>"))]
    sites: Sites<'a>,
}

/// What `check` says with no flags, and what `summary` says in words.
#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
enum Outcome {
    Leak,
    Clean,
    Inconclusive,
}

/// They can run to gigabytes, so each is made only as it is written.
struct Sites<'a> {
    job: &'a Job,
    chosen: Vec<&'a analysis::Site>,
}

impl Serialize for Sites<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.chosen.iter().map(|site| Site::of(self.job, site)))
    }
}

/// With `findings_only`, the sites are left out whose ids are nowhere else in the report.
pub fn report(
    out: &mut dyn Write,
    job: &Job,
    suppressions: &[Use],
    by_iteration: Option<ByIteration>,
    findings_only: bool,
) -> io::Result<()> {
    let (account, suggested) = (Account::of(job), hints::iteration_functions(job));
    let doubling = hints::doubling(job).into_iter();
    let mut report = Report {
        head: Head::of(job),
        outcome: match check::unconfigured(job, &account).0 {
            check::Outcome::Failed => Outcome::Leak,
            check::Outcome::Clean => Outcome::Clean,
            check::Outcome::Inconclusive => Outcome::Inconclusive,
        },
        summary: summary::headline(job, &account),
        growth: JobGrowth::of(job, &account),
        processes: (0..job.processes.len() as u32).map(|id| Process::of(job, &account, id)).collect(),
        modules: Module::all_of(job),
        findings: account.findings.iter().map(|finding| Finding::of(job, finding)).collect(),
        failed_allocations: job.failures.iter().map(FailedAllocation::of).collect(),
        peak: Peak::of(job),
        doubling_buffers: doubling
            .map(|(site, sizes)| DoublingBuffer { site: SiteId::of(&site.stack), sizes })
            .collect(),
        suggested_iteration_functions: suggested.iter().map(|body| body.function.as_str()).collect(),
        suggested_iteration_calls: suggested.iter().map(|body| body.calls).collect(),
        memory: JobMemory::of(job),
        suppressions,
        by_iteration,
        sites: Sites { job, chosen: Vec::new() },
    };
    let named = if findings_only { Some(ids_in(&serde_json::to_value(&report)?)) } else { None };
    let is_wanted = |site: &&analysis::Site| named.as_ref().is_none_or(|ids| ids.contains(&site.stack.id));
    report.sites.chosen.extend(job.sites.iter().filter(is_wanted));
    super::write(out, &report)?;
    writeln!(out)
}

/// Every text in `value` that could be a site's id.
fn ids_in(value: &Value) -> HashSet<u64> {
    match value {
        Value::String(text) => u64::from_str_radix(text, 16).into_iter().collect(),
        Value::Array(items) => items.iter().flat_map(ids_in).collect(),
        Value::Object(fields) => fields.values().flat_map(ids_in).collect(),
        Value::Null | Value::Bool(_) | Value::Number(_) => HashSet::new(),
    }
}

#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
struct Module<'a> {
    path: &'a str,
    /// In hexadecimal. Null if the file has none, and in recordings of format 1.
    build_id: Option<String>,
}

impl<'a> Module<'a> {
    /// Each build of each path once. A file of version 1 has no build ids, so it adds only the paths that no other has.
    fn all_of(job: &'a Job) -> Vec<Self> {
        let mut modules: Vec<&model::Module> = job.modules.iter().rev().collect();
        modules.dedup_by(|later, earlier| later.path == earlier.path && later.build_id.is_none());
        let module = |it: &'a model::Module| Self { path: &it.path, build_id: it.build_id.as_deref().map(units::hex) };
        modules.into_iter().rev().map(module).collect()
    }
}

#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
struct FailedAllocation<'a> {
    process: u32,
    size: u64,
    count: u64,
    stack: Vec<Frame<'a>>,
}

impl<'a> FailedAllocation<'a> {
    fn of(&analysis::Failure { process, size, count, ref stack, .. }: &'a analysis::Failure) -> Self {
        Self { process, size, count, stack: Frame::all_of(stack) }
    }
}

/// What held the highest heap at its high-water mark.
#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
struct Peak {
    process: u32,
    bytes: u64,
    /// The largest sites.
    holders: Vec<PeakHolder>,
    /// All sites, summed by the line that names them.
    lines: Vec<PeakLine>,
}

#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
struct PeakHolder {
    site: SiteId,
    bytes: u64,
}

#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
struct PeakLine {
    /// The largest of them.
    site: SiteId,
    sites: usize,
    bytes: u64,
}

impl Peak {
    fn of(job: &Job) -> Option<Self> {
        let peak = peak::of(job)?;
        let holder = |(site, entry): &(&analysis::Site, &analysis::Entry)| PeakHolder {
            site: SiteId::of(&site.stack),
            bytes: entry.totals().at_heap_peak,
        };
        let line = |line: &peak::Line<'_>| PeakLine {
            site: SiteId::of(&line.holders[0].0.stack),
            sites: line.holders.len(),
            bytes: line.bytes,
        };
        Some(Self {
            process: peak.process,
            bytes: peak.member.progress.peak_heap,
            holders: peak.holders.iter().take(PEAK_HOLDERS).map(holder).collect(),
            lines: peak.lines().iter().map(line).collect(),
        })
    }
}

#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
struct DoublingBuffer<'a> {
    site: SiteId,
    sizes: &'a [u64],
}

#[derive(Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct JobMemory {
    summed_rss: u64,
    summed_pss: u64,
    explanation: &'static str,
    hosts: Vec<Host>,
}

impl JobMemory {
    pub fn of(job: &Job) -> Self {
        let hosts = hosts::of(job);
        let [summed_rss, summed_pss] = hosts::totals(&hosts);
        Self { summed_rss, summed_pss, explanation: wording::memory::SUMS_EXPLAINED, hosts }
    }
}

#[cfg(test)]
mod tests {
    use schemars::generate::SchemaSettings;

    use super::*;

    #[test]
    fn the_published_schema_is_that_of_these_types() {
        let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/report.schema.json");
        let generator = SchemaSettings::draft2020_12().for_serialize().into_generator();
        let schema = serde_json::to_string_pretty(&generator.into_root_schema_for::<Report<'_>>()).unwrap() + "\n";
        if std::env::var_os("LEAKRANK_WRITE_SCHEMA").is_some() {
            std::fs::write(path, &schema).unwrap();
        }
        assert!(std::fs::read_to_string(path).unwrap() == schema, "run this test with LEAKRANK_WRITE_SCHEMA=1");
    }
}
