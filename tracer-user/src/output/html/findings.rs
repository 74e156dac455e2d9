//! The rows of the table of findings, and what each opens to.

use std::collections::HashMap;

use serde_json::{Value, json};

use super::charts;
use crate::analysis::views::account::Account;
use crate::analysis::views::findings::Finding;
use crate::analysis::{Job, Role, Site, Verdict};
use crate::model::{Frame, StackEnd};
use crate::output::wording::names::{self, Names};
use crate::output::wording::{finding, holders};

/// Of each verdict, so many keep the file small enough to mail. The page says how many more there are.
const MOST: usize = 150;
const MOST_PARTS: usize = 8;

pub fn id(finding: &Finding<'_>) -> String {
    format!("{:016x}", finding.lead().stack.id)
}

pub fn all(job: &Job, account: &Account<'_>, names: Names) -> Value {
    let others = [Verdict::Undecided, Verdict::Pool, Verdict::Transient].map(|verdict| job.findings(verdict));
    let by_verdict = || [&account.findings].into_iter().chain(&others);
    let mut frames = Frames { names, numbers: HashMap::new(), all: Vec::new() };
    let shown = by_verdict().flat_map(|findings| findings.iter().take(MOST));
    let rows: Vec<Value> = shown.map(|finding| row(job, finding, &mut frames)).collect();
    let counts: Vec<usize> = by_verdict().map(Vec::len).collect();
    json!({"rows": rows, "counts": counts, "frames": frames.all})
}

/// Each frame is written once, and stacks hold its number.
struct Frames {
    names: Names,
    numbers: HashMap<(String, String), usize>,
    all: Vec<Value>,
}

impl Frames {
    fn of(&mut self, site: &Site) -> Vec<usize> {
        let number = |(index, frame): (usize, &Frame)| {
            let is_called = site.origin.user == Some(index + 1);
            let name = if is_called { self.names.called(site, frame) } else { self.names.function(frame) };
            let key = (name, names::source(frame));
            *self.numbers.entry(key).or_insert_with_key(|(name, source)| {
                self.all.push(json!([name, source, site.origin.owners.is_users(frame)]));
                self.all.len() - 1
            })
        };
        site.stack.frames().enumerate().map(number).collect()
    }
}

/// The first and the last of each run of ranks.
fn rank_ranges(job: &Job, finding: &Finding<'_>) -> Vec<[u32; 2]> {
    let ranks = job.who(finding.processes()).ranks;
    ranks.chunk_by(|a, b| b - a == 1).map(|run| [run[0], run[run.len() - 1]]).collect()
}

fn row(job: &Job, each: &Finding<'_>, frames: &mut Frames) -> Value {
    let (lead, title, entry, names) = (each.lead(), each.title(), each.lead().worst(), frames.names);
    let (member, phase) = (job.member(entry), job.phase(entry));
    let span = [phase.first_step, phase.last_step]
        .map(|at| if phase.is_found_loop() { at as f64 } else { charts::position(member, at) });
    let has_role = |role: Role| each.processes().any(|process| job.processes[process as usize].role == role);
    let peak = each.entries().map(|(_, entry)| entry.totals().peak_bytes).fold(0, u64::saturating_add);
    let parts = finding::parts(job, each, names);
    json!({
        "id": id(each), "verdict": lead.verdict, "name": names.site(title), "owner": lead.origin.owner,
        "where": job.describe(each.processes()), "ranks": rank_ranges(job, each),
        "onMaster": has_role(Role::Master), "onWorkers": has_role(Role::Worker),
        "rate": each.resident_rate().max(each.in_worst_process(|_, entry| entry.detail().byte_rate)) * member.pace(),
        "rateText": finding::rate_if_any(job, each), "inBytes": lead.stack.kind.has_size(),
        "kept": each.kept(), "keptText": finding::summed_size(each), "peak": peak, "isPeakSummed": each.entries().nth(1).is_some(),
        "size": finding::size(job, each), "paragraphs": finding::paragraphs(job, each, names),
        "path": holders::path(job, lead, names), "parts": &parts[..parts.len().min(MOST_PARTS)], "partCount": parts.len(),
        "curve": each.curve(), "curveOn": member.label(), "span": span,
        "axis": if phase.is_found_loop() { "repetition" } else { charts::axis(member) },
        "stack": frames.of(title), "inside": names::frames_inside_the_call(title), "whole": title.stack.end == StackEnd::Complete,
    })
}
