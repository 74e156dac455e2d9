//! The HTML report: one file, with its data, its script and its chart library inside. `web/types.d.ts` describes the data.

mod charts;
mod findings;
mod flame;
mod ranks;

use std::io::{self, Write};

use serde_json::{Value, json};

use super::wording::names::Names;
use super::wording::{growth, summary};
use crate::analysis::views::account::{Account, Cause, Source};
use crate::analysis::{Failure, Job, Verdict};
use crate::model::Kind;
use crate::units::{self, printable};

const PAGE: &str = include_str!("../../../web/report.html");
const STYLES: [&str; 2] = [include_str!("../../../web/vendor/uPlot.min.css"), include_str!("../../../web/report.css")];
const SCRIPTS: [&str; 9] = [
    include_str!("../../../web/vendor/uPlot.iife.min.js"),
    include_str!("../../../web/dom.js"),
    include_str!("../../../web/address.js"),
    include_str!("../../../web/charts.js"),
    include_str!("../../../web/findings.js"),
    include_str!("../../../web/overview.js"),
    include_str!("../../../web/ranks.js"),
    include_str!("../../../web/flame.js"),
    include_str!("../../../web/report.js"),
];

pub fn write(out: &mut dyn Write, job: &Job, names: Names) -> io::Result<()> {
    let account = Account::of(job);
    let headline = summary::headline(job, &account);
    let mut data = data(job, &account, names);
    data["headline"] = headline.as_str().into();
    make_printable(&mut data);
    let mut text = Vec::new();
    super::json::write(&mut text, &data)?;
    // With no `<` in it, the data cannot end its element or start a comment.
    let data = String::from_utf8_lossy(&text).replace('<', "\\u003c");
    let licence = include_str!("../../../web/vendor/uPlot.LICENSE");
    let (head, tail) = PAGE.split_once("<!-- content -->").unwrap_or((PAGE, ""));
    let head = head.replace("<!-- job -->", &super::escape(&format!("{}: {headline}", summary::programs(job))));
    writeln!(
        out,
        "{head}<style>{}</style>\n<script id=\"data\" type=\"application/json\">{data}</script>\n<!-- uPlot:\n{licence}-->",
        STYLES.concat()
    )?;
    SCRIPTS.iter().try_for_each(|script| writeln!(out, "<script>{script}</script>"))?;
    out.write_all(tail.as_bytes())
}

/// Names come from the traced program, and any text may hold one.
fn make_printable(value: &mut Value) {
    match value {
        Value::String(text) => *text = printable(text).into_owned(),
        Value::Array(items) => items.iter_mut().for_each(make_printable),
        Value::Object(fields) => fields.values_mut().for_each(make_printable),
        Value::Null | Value::Bool(_) | Value::Number(_) => {}
    }
}

fn data(job: &Job, account: &Account<'_>, names: Names) -> Value {
    let failure = |failure: &Failure| {
        let place = failure.origin.place(&failure.stack).map(|frame| names.place(frame)).unwrap_or_default();
        let who = job.processes[failure.process as usize].label();
        format!("A request for {} bytes failed on {who}, in {place}.", units::count(failure.size))
    };
    json!({
        "subject": summary::subject(job), "judgedOn": summary::judged_on(job), "leftOut": summary::left_out(job),
        "complete": job.complete, "warnings": job.warnings(), "processes": job.processes.len(),
        "failures": job.failures.iter().take(3).map(failure).collect::<Vec<_>>(),
        "growth": answer(job, account, names), "totals": totals(job), "findings": findings::all(job, account, names),
        "charts": charts::all(job), "flame": flame::tree(job, account, names), "memory": super::json::JobMemory::of(job),
        "groups": ranks::groups(job, account), "heat": ranks::heat(job, names),
    })
}

fn answer(job: &Job, account: &Account<'_>, names: Names) -> Value {
    const CAUSES: usize = 10;
    let cause = |cause: &Cause| {
        let finding =
            if let Source::Leak(index) = cause.source { Some(findings::id(&account.findings[index])) } else { None };
        json!({
            "name": growth::name(job, account, cause, names), "share": cause.share, "percent": growth::percent(cause.share),
            "where": job.describe(cause.gains.keys().copied()), "finding": finding, "advice": growth::advice(job, cause),
        })
    };
    json!({
        "whole": growth::whole(job, account), "explained": growth::explained(account), "once": growth::once(job, account),
        "causes": account.causes.iter().take(CAUSES).map(cause).collect::<Vec<_>>(), "causeCount": account.causes.len(),
    })
}

/// The heap that each verdict has kept, in all processes. They add up to the flamegraph's.
fn totals(job: &Job) -> Value {
    let (mut by_verdict, mut suppressed) = ([0u64; 4], 0u64);
    for site in job.sites.iter().filter(|site| site.stack.kind == Kind::Heap) {
        for entry in &site.entries {
            let sum =
                if site.suppressed_by.is_some() { &mut suppressed } else { &mut by_verdict[entry.verdict() as usize] };
            *sum = sum.saturating_add(entry.kept().bytes);
        }
    }
    let of = |verdict: Verdict| by_verdict[verdict as usize];
    json!({
        "leak": of(Verdict::Leak), "undecided": of(Verdict::Undecided), "pool": of(Verdict::Pool),
        "transient": of(Verdict::Transient), "suppressed": suppressed,
    })
}
