//! JSON for programs. `docs/report.schema.json` describes the report. Fields are only ever added.

use std::collections::HashSet;
use std::io::{self, Write};

use serde::Serialize;
use serde_json::{Value, json};

use crate::analysis::check::changes::Change;
use crate::analysis::check::diff::Diff;
use crate::analysis::check::names::Rate;
use crate::analysis::check::suppressions::Use;
use crate::analysis::check::{self, Check, Outcome};
use crate::analysis::job::footprint::Part;
use crate::analysis::job::phases::JudgedPhase;
use crate::analysis::judge::{Reach, Steps};
use crate::analysis::views::account::{Account, Balance, Cause, Source};
use crate::analysis::views::findings::Finding;
use crate::analysis::views::growth::Growth;
use crate::analysis::views::{hints, hosts, peak, ranks};
use crate::analysis::{Entry, Job, Member, Site, Verdict};
use crate::output::wording::advice;
use crate::output::wording::names::Names;
use crate::output::wording::{self, holders, summary};
use crate::recording::{Ending, Frame, Holder, Module, Stack, StackEnd, demangle};

const SCHEMA: u32 = 1;
const PEAK_HOLDERS: usize = 5;

/// Writes a value, with the control characters that JSON allows bare, and a terminal would obey, escaped too.
pub fn write(out: &mut dyn Write, value: &impl Serialize) -> io::Result<()> {
    let text = serde_json::to_string(value)?;
    let is_control = |letter: char| letter.is_control();
    if text.contains(is_control) {
        let safe: String = text
            .chars()
            .map(|letter| if is_control(letter) { format!("\\u{:04x}", letter as u32) } else { letter.to_string() })
            .collect();
        return out.write_all(safe.as_bytes());
    }
    out.write_all(text.as_bytes())
}

fn id(site: &Site) -> String {
    stack_id(&site.stack)
}

fn stack_id(stack: &Stack) -> String {
    format!("{:016x}", stack.id)
}

fn held_by(site: &Site) -> Option<Value> {
    let Holder { root, through } = site.holder()?;
    let known = |text: &str| (!text.is_empty()).then(|| text.to_owned());
    Some(json!({
        "root": root.kind, "name": root.display_name(), "module": known(root.module_name()),
        "file": known(root.file_name()), "line": (root.line != 0).then_some(root.line),
        "through": through.iter().map(|stack| stack_id(stack)).collect::<Vec<_>>(),
    }))
}

#[derive(Serialize)]
struct FrameJson<'a> {
    function: Option<&'a str>,
    file: Option<&'a str>,
    line: Option<u32>,
    module: &'a str,
    offset: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    language: Option<&'static str>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    inlined: bool,
}

fn frame(frame: &Frame) -> FrameJson<'_> {
    FrameJson {
        function: frame.function.as_deref(),
        file: frame.file(),
        line: frame.line,
        module: frame.module(),
        offset: frame.offset,
        language: frame.is_python().then_some("python"),
        inlined: frame.inlined,
    }
}

fn frames(stack: &Stack) -> Vec<FrameJson<'_>> {
    stack.frames.iter().map(|each| frame(each)).collect()
}

/// One of an entry's rates. A named function gives only the first, and time with no loop only the second.
struct Rates {
    per_iteration: Option<f64>,
    per_second: Option<f64>,
}

fn rates(job: &Job, entry: &Entry, per_step: f64) -> Rates {
    let member = job.member(entry);
    let per_second = member.window.is_time.then(|| member.shown_rate(per_step));
    Rates { per_iteration: job.phase(entry).per_iteration(per_step), per_second }
}

#[derive(Serialize)]
struct EntryJson {
    process: u32,
    rank: Option<u32>,
    verdict: Verdict,
    live_bytes: u64,
    live_blocks: u64,
    kept_bytes: u64,
    kept_blocks: u64,
    peak_bytes: u64,
    allocations: u64,
    allocated_bytes: u64,
    growth_bytes: u64,
    bytes_at_heap_peak: u64,
    lost_blocks: Option<u64>,
    lost_bytes: Option<u64>,
    bytes_per_iteration: Option<f64>,
    bytes_per_second: Option<f64>,
    blocks_per_iteration: Option<f64>,
    blocks_per_second: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    growth_ended_at_second: Option<f64>,
}

fn entry(job: &Job, site: &Site, entry: &Entry) -> EntryJson {
    let (member, detail) = (job.member(entry), entry.detail());
    let bytes = rates(job, entry, detail.byte_rate);
    let blocks = rates(job, entry, detail.block_rate);
    let lost = job.lost(site, entry);
    EntryJson {
        process: entry.process,
        rank: member.rank,
        verdict: entry.verdict(),
        live_bytes: entry.live_bytes,
        live_blocks: entry.live_blocks,
        kept_bytes: entry.kept().bytes,
        kept_blocks: entry.kept().blocks,
        peak_bytes: entry.peak_bytes,
        allocations: entry.allocations,
        allocated_bytes: entry.allocated_bytes,
        growth_bytes: detail.growth,
        bytes_at_heap_peak: entry.at_heap_peak,
        lost_blocks: lost.map(|lost| lost.blocks),
        lost_bytes: lost.map(|lost| lost.bytes),
        bytes_per_iteration: bytes.per_iteration,
        bytes_per_second: bytes.per_second,
        blocks_per_iteration: blocks.per_iteration,
        blocks_per_second: blocks.per_second,
        growth_ended_at_second: job.ended_growth(entry).map(|ended| ended.phase.end_in_seconds()),
    }
}

#[derive(Serialize)]
struct SiteJson<'a> {
    id: String,
    kind: &'static str,
    verdict: Verdict,
    reason: String,
    owner: &'static str,
    allocator: String,
    mpi_call: Option<std::borrow::Cow<'a, str>>,
    user_frame: Option<usize>,
    package: Option<&'a str>,
    estimated: bool,
    advice: Option<String>,
    reach: Option<Reach>,
    held_by: Option<Value>,
    suppressed_by: Option<&'a str>,
    stack: Vec<FrameJson<'a>>,
    stack_complete: bool,
    per_process: Vec<EntryJson>,
}

fn site<'a>(job: &Job, site: &'a Site) -> SiteJson<'a> {
    SiteJson {
        id: id(site),
        kind: site.stack.kind.words().0,
        verdict: site.verdict,
        reason: wording::reason(job, site),
        owner: site.origin.owner.name(),
        allocator: demangle(&site.stack.allocator, false),
        mpi_call: site.mpi_call(),
        user_frame: site.origin.user,
        package: site.package(),
        estimated: site.stack.takes_arenas() || job.member(site.worst()).identity.sample != 0,
        advice: advice(job, site),
        reach: site.fate().map(|fate| fate.reach),
        held_by: held_by(site),
        suppressed_by: site.suppressed_by.as_deref(),
        stack: frames(&site.stack),
        stack_complete: site.stack.end == StackEnd::Complete,
        per_process: site.entries.iter().map(|each| entry(job, site, each)).collect(),
    }
}

/// Resident memory that climbs while the live heap does not.
fn climb(member: &Member, balance: &Balance) -> Option<Value> {
    /// A live heap that gains more than this share of the climb is not flat.
    const FLAT_HEAP: f64 = 0.15;
    /// A climb is at least this many bytes, and this share of the process.
    const LEAST: (f64, f64) = ((2 << 20) as f64, 0.1);
    let rise = member.rise.as_ref()?;
    if rise.steady < LEAST.0.max(LEAST.1 * rise.start) || rise.heap > FLAT_HEAP * rise.bytes {
        return None;
    }
    let (part, _) = Part::ALL.into_iter().zip(rise.parts?.bytes).max_by(|a, b| a.1.total_cmp(&b.1))?;
    Some(json!({
        "rss_growth": rise.bytes as u64, "heap_growth": rise.heap as i64, "part": wording::memory::part(part),
        "fragmentation": part == Part::Allocator && balance.climb.is_some(),
    }))
}

fn growth_of_process(member: &Member, balance: &Balance) -> Option<Value> {
    let (bytes, rate) = (member.rise.as_ref()?.bytes, balance.ongoing.rate);
    let explained = if bytes > 0.0 { (balance.in_findings / bytes).min(1.0) } else { 1.0 };
    Some(json!({
        "bytes": bytes as u64, "explained": explained, "bytes_per_iteration": member.phase().per_iteration(rate),
        "bytes_per_second": rate * member.pace(), "slowdown": member.slowdown(),
    }))
}

fn growth_of_job(job: &Job, account: &Account<'_>) -> Value {
    let cause = |cause: &Cause| {
        let (kind, finding) = match cause.source {
            Source::Leak(index) => ("leak", Some(index)),
            Source::SuppressedLeaks => ("suppressed", None),
            Source::Fragmentation => ("fragmentation", None),
            Source::FirstTouch => ("first-touch", None),
            Source::OtherSites => ("other-sites", None),
            Source::Unseen(_) | Source::Unknown => ("unexplained", None),
        };
        json!({
            "kind": kind, "finding": finding, "share": cause.share, "processes": cause.gains.keys().collect::<Vec<_>>(),
            "name": wording::growth::name(job, account, cause, Names::default()), "advice": wording::growth::advice(job, cause),
        })
    };
    let causes: Vec<Value> = account.causes.iter().map(cause).collect();
    json!({"summary": wording::growth::whole(job, account), "reaches_limit": account.forecast(job), "causes": causes})
}

fn found_loop(phase: &JudgedPhase) -> Option<Value> {
    phase.is_found_loop().then(|| json!({"iterations": phase.repetitions, "function": phase.pacer(), "found": true}))
}

fn main_loop(member: &Member) -> Option<Value> {
    if member.window.is_time {
        return found_loop(member.phase());
    }
    Some(
        json!({"iterations": member.progress.iterations, "function": member.identity.iteration_function, "found": false}),
    )
}

/// Only the time clock has them.
fn phases(member: &Member) -> Option<Vec<Value>> {
    let phase = |(index, phase): (usize, &JudgedPhase)| {
        json!({
            "from_second": phase.window.start as f64 / member.pace(), "to_second": phase.end_in_seconds(),
            "loop": found_loop(phase), "main": index == member.main_phase,
        })
    };
    member.window.is_time.then(|| member.phases.iter().enumerate().map(phase).collect())
}

fn process(number: usize, (member, balance): (&Member, &Balance)) -> Value {
    let (identity, footprint, most) = (&member.identity, &member.footprint, &member.footprint.most);
    let scans = &member.scans;
    let (code, signal) = match member.ending {
        Some(Ending::Exited(code)) => (Some(code), None),
        Some(Ending::Killed(signal)) => (None, Some(signal)),
        _ => (None, None),
    };
    json!({
        "id": number, "rank": member.rank, "role": member.role, "host": identity.host, "pid": identity.pid,
        "parent_pid": member.header.parent_pid, "architecture": member.header.architecture, "recorded_by": member.header.writer,
        "executable": identity.executable, "script": member.script, "engine": identity.engine, "attached": identity.attached,
        "sample_bytes": (identity.sample != 0).then_some(identity.sample),
        "clock": if member.window.is_time { "time" } else { "function" }, "iterations": member.progress.iterations,
        "seconds": member.seconds(), "loop": main_loop(member), "phases": phases(member),
        "growth": growth_of_process(member, balance),
        "exit": {"code": code, "signal": signal},
        "allocations": member.allocations, "lost_events": member.lost_events(), "truncated_stacks": member.truncated_stacks,
        "scans": {
            "count": scans.count, "at_end": scans.has_last, "stopped_seconds": scans.stopped.as_secs_f64(),
            "longest_seconds": scans.longest.as_secs_f64(), "skipped": scans.skipped.map(holders::skipped),
        },
        "memory": {
            "live_heap": member.live_heap, "peak_heap": member.progress.peak_heap, "peak_rss": most.rss, "peak_pss": most.pss,
            "peak_uss": most.uss, "peak_swap": most.swap, "peak_huge": most.huge, "tracer_bytes": member.tracer_memory,
            "parts": footprint.parts, "climb": climb(member, balance),
        },
    })
}

/// Each build of each path once. A file of version 1 has no build ids, so it adds only the paths that no other has.
fn modules(job: &Job) -> Vec<Value> {
    let mut modules: Vec<&Module> = job.modules.iter().rev().collect();
    modules.dedup_by(|later, earlier| later.path == earlier.path && later.build_id.is_none());
    let hex = |bytes: &Vec<u8>| crate::units::hex(bytes);
    let module = |module: &&Module| json!({"path": module.path, "build_id": module.build_id.as_ref().map(hex)});
    modules.iter().rev().map(module).collect()
}

fn finding(job: &Job, finding: &Finding<'_>) -> Value {
    let (lead, member) = (finding.lead(), job.member(finding.lead().worst()));
    let bytes = rates(job, lead.worst(), finding.in_worst_process(|_, entry| entry.detail().byte_rate));
    let blocks = rates(job, lead.worst(), finding.in_worst_process(|_, entry| entry.detail().block_rate));
    let resident = rates(job, lead.worst(), finding.resident_rate());
    let since = lead.worst().detail().judgement.since;
    json!({
        "sites": finding.sites.iter().map(|site| id(site)).collect::<Vec<_>>(), "kind": lead.stack.kind, "owner": lead.origin.owner,
        "where": job.describe(finding.processes()), "mpi_call": finding.title().mpi_call(), "user_frame": finding.title().user_frame().map(frame),
        "package": finding.title().package(), "estimated": finding.is_estimate() || member.identity.sample != 0,
        "first_made_at": finding.maker.first().map(id),
        "bytes_per_iteration": bytes.per_iteration, "bytes_per_second": bytes.per_second, "blocks_per_iteration": blocks.per_iteration, "blocks_per_second": blocks.per_second,
        "share": finding.share, "resident_bytes_per_iteration": resident.per_iteration, "resident_bytes_per_second": resident.per_second,
        "runs_out": finding.shortage(job), "name": Names::default().site(finding.title()),
        "usual_block_bytes": finding.usual_block(),
        "since_iteration": (job.phase(lead.worst()).steps != Steps::Ticks).then(|| job.evidence(lead).trend.since),
        "since_second": member.window.is_time.then(|| since as f64 / member.pace()),
        "reaches_limit": finding.forecast(job), "advice": advice(job, lead),
        "reach": lead.fate().map(|fate| fate.reach), "held_by": held_by(lead), "reach_reason": holders::of_finding(job, finding, Names::default()),
    })
}

pub(super) fn job_memory(job: &Job) -> Value {
    let hosts = hosts::of(job);
    let [rss, pss] = hosts::totals(&hosts);
    json!({"summed_rss": rss, "summed_pss": pss, "explanation": wording::memory::SUMS_EXPLAINED, "hosts": hosts})
}

/// Adds what every document starts with.
fn document(job: &Job, mut fields: Value) -> Value {
    fields["schema"] = SCHEMA.into();
    fields["complete"] = job.complete.into();
    fields["warnings"] = json!(wording::warnings(job));
    fields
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

/// The report. Its sites can run to gigabytes, so they are written one at a time, each on a line. With
/// `findings_only`, those are left out whose ids are nowhere else in it.
pub fn report(
    out: &mut dyn Write,
    job: &Job,
    uses: &[Use],
    by_iteration: Option<Value>,
    findings_only: bool,
) -> io::Result<()> {
    let failure = |each: &crate::analysis::Failure| json!({"process": each.process, "size": each.size, "count": each.count, "stack": frames(&each.stack)});
    let peak = peak::of(job).map(|peak| {
        let holder = |(site, entry): &(&Site, &Entry)| json!({"site": id(site), "bytes": entry.at_heap_peak});
        let line = |line: &peak::Line<'_>| json!({"site": id(line.holders[0].0), "sites": line.holders.len(), "bytes": line.bytes});
        let (holders, lines): (Vec<_>, Vec<_>) =
            (peak.holders.iter().take(PEAK_HOLDERS).map(holder).collect(), peak.lines().iter().map(line).collect());
        json!({"process": peak.process, "bytes": peak.member.progress.peak_heap, "holders": holders, "lines": lines})
    });
    let account = Account::of(job);
    let outcome = match check::unconfigured(job, &account).0 {
        Outcome::Failed => "leak",
        Outcome::Clean => "clean",
        Outcome::Inconclusive => "inconclusive",
    };
    let suggested = hints::iteration_functions(job);
    let fields = json!({
        "outcome": outcome, "summary": summary::headline(job, &account), "growth": growth_of_job(job, &account),
        "processes": job.processes.iter().zip(&account.balances).enumerate().map(|(number, member)| process(number, member)).collect::<Vec<_>>(),
        "modules": modules(job),
        "findings": account.findings.iter().map(|each| finding(job, each)).collect::<Vec<_>>(),
        "failed_allocations": job.failures.iter().map(failure).collect::<Vec<_>>(),
        "peak": peak,
        "doubling_buffers": hints::doubling(job).iter().map(|(site, sizes)| json!({"site": id(site), "sizes": sizes})).collect::<Vec<_>>(),
        "suggested_iteration_functions": suggested.iter().map(|body| &body.function).collect::<Vec<_>>(),
        "suggested_iteration_calls": suggested.iter().map(|body| body.calls).collect::<Vec<_>>(),
        "memory": job_memory(job), "suppressions": uses, "by_iteration": by_iteration,
    });
    let named = findings_only.then(|| ids_in(&fields));
    let is_wanted = |site: &&Site| named.as_ref().is_none_or(|ids| ids.contains(&site.stack.id));
    let mut head = Vec::new();
    write(&mut head, &document(job, fields))?;
    out.write_all(&head[..head.len() - 1])?;
    out.write_all(b",\"sites\":[")?;
    for (index, each) in job.sites.iter().filter(is_wanted).enumerate() {
        out.write_all(if index == 0 { b"\n" } else { b",\n" })?;
        write(out, &site(job, each))?;
    }
    out.write_all(b"\n]}\n")
}

pub fn between((from, to): (u64, u64), growth: &[Growth<'_>]) -> Value {
    let site = |each: &Growth<'_>| {
        let steps: Vec<Value> = each
            .steps
            .iter()
            .map(|(at, change)| json!({"iteration": at, "bytes": change.bytes, "blocks": change.blocks}))
            .collect();
        json!({"site": id(each.site), "bytes": each.total.bytes, "blocks": each.total.blocks, "iterations": steps})
    };
    json!({"from": from, "to": to, "sites": growth.iter().map(site).collect::<Vec<_>>()})
}

pub fn ranks(job: &Job) -> Value {
    let group = |group: &ranks::Group<'_>| {
        let mut ranks: Vec<u32> =
            group.processes.iter().filter_map(|&process| job.processes[process as usize].rank).collect();
        ranks.sort_unstable();
        json!({
            "label": job.describe(group.processes.iter().copied()), "ranks": ranks, "role": group.role, "executable": group.program,
            "live_heap": group.live_heap, "peak_rss": group.peak_rss, "leaks": group.leaks, "outlier": group.is_outlier,
        })
    };
    let worker_count = ranks::worker_count(job);
    let row = |row: &ranks::Row<'_>| {
        let live = |entry: &Entry| if row.site.stack.kind.has_size() { entry.live_bytes } else { entry.live_blocks };
        let (master, workers) = ranks::amounts(job, row.site, worker_count, live);
        let leaking = row
            .site
            .entries
            .iter()
            .filter(|entry| entry.verdict() == Verdict::Leak)
            .filter_map(|entry| job.member(entry).rank);
        json!({
            "id": id(row.site), "kind": row.site.stack.kind, "verdict": row.site.verdict, "owner": row.site.origin.owner,
            "difference": row.difference, "master": master, "workers": workers,
            "master_kept": row.master, "workers_kept": row.workers, "levels_off": row.levels_off,
            "leaking_ranks": leaking.collect::<Vec<_>>(), "stack": frames(&row.site.stack),
        })
    };
    let master =
        job.main_processes().find(|member| member.role == crate::analysis::Role::Master).and_then(|member| member.rank);
    let (groups, sites): (Vec<_>, Vec<_>) = (
        ranks::groups(job, &Account::of(job)).iter().map(group).collect(),
        ranks::compare(job).iter().map(row).collect(),
    );
    document(job, json!({"master": master, "groups": groups, "sites": sites, "memory": job_memory(job)}))
}

fn rate(rate: Rate) -> Value {
    let per = if rate.per_second { "second" } else { "iteration" };
    json!({"rate": rate.amount, "per": per, "per_iteration": rate.per_iteration, "ranks": rate.ranks})
}

fn changes(job: &Job, changes: &[Change<'_>]) -> Vec<Value> {
    let change = |change: &Change<'_>| {
        let sites: Vec<_> = change.after.iter().flat_map(|leak| &leak.sites).map(|each| site(job, each)).collect();
        let after = change.after.as_ref().map(|leak| rate(leak.rate));
        json!({"status": change.status, "kind": change.name.kind, "functions": change.name.functions, "before": change.before.map(rate), "after": after, "sites": sites})
    };
    changes.iter().map(change).collect()
}

pub fn check(job: &Job, check: &Check<'_>, uses: &[Use]) -> Value {
    let fields = json!({
        "outcome": check.outcome, "exit_status": check.outcome as u8, "failing": changes(job, &check.failing),
        "passing": changes(job, &check.passing), "breaches": wording::check::breaches(job, check), "doubts": wording::check::doubts(job, check), "suppressions": uses,
    });
    document(job, fields)
}

pub fn diff(after: &Job, diff: &Diff<'_>, complete: bool, warnings: &[String]) -> Value {
    let growth = json!({
        "summary": wording::check::total(diff), "status": diff.total.status,
        "before": diff.total.before.map(rate), "after": diff.total.after.map(rate),
    });
    json!({
        "schema": SCHEMA, "complete": complete, "warnings": warnings, "growth": growth,
        "compared_per": if diff.is_per_iteration { "iteration" } else { "second" }, "changes": changes(after, &diff.changes),
    })
}
