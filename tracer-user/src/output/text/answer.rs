//! The top of the report: how much the job grows, the causes by their share, and each cause in turn.

use super::page::{Ink, Page};
use crate::analysis::Job;
use crate::analysis::views::account::{Account, Cause, Source};
use crate::analysis::views::findings::Finding;
use crate::model::StackEnd;
use crate::output::wording::{finding, growth, names};

/// So many causes are listed, and so many of them are told in full.
const LISTED: usize = 6;
const IN_FULL: usize = 3;

/// The growth, and its causes in a line each.
pub fn growth(page: &mut Page, job: &Job, account: &Account<'_>) {
    growth::whole(job, account).into_iter().for_each(|sentences| page.say(0, sentences));
    if account.causes.is_empty() {
        return;
    }
    page.say(0, growth::explained(account));
    let is_serial = job.main_processes().nth(1).is_none();
    for cause in account.causes.iter().take(page.most(LISTED)) {
        let who = if is_serial { String::new() } else { format!(", on {}", job.describe(cause.gains.keys().copied())) };
        page.item(
            2,
            &format!("{:>4}", growth::percent(cause.share)),
            growth::name(job, account, cause, page.names()) + &who,
        );
    }
    page.more(2, account.causes.len(), page.most(LISTED));
    growth::once(job, account).into_iter().for_each(|sentence| page.say(0, sentence));
}

pub fn causes(page: &mut Page, job: &Job, account: &Account<'_>) {
    let in_full = page.most(IN_FULL);
    for cause in &account.causes {
        match cause.source {
            Source::Leak(index) if index < in_full => leak(page, job, &account.findings[index]),
            Source::Leak(_) => {}
            _ => other_cause(page, job, account, cause),
        }
    }
    let brief = |finding: &Finding<'_>| {
        let (who, owner) = (job.describe(finding.processes()), finding.lead().origin.owner.name());
        [names::finding_rate(job, finding), who, owner.into(), page.names().site(finding.title())]
    };
    let rows: Vec<_> = account.findings.iter().skip(in_full).take(5).map(brief).collect();
    if !rows.is_empty() {
        page.gap();
        page.paint(0, Ink::Red, "Smaller leaks");
        page.table(2, 1, &rows);
        page.more(2, account.findings.len(), in_full + rows.len());
    }
}

/// Nothing for a leak.
pub fn other_cause(page: &mut Page, job: &Job, account: &Account<'_>, cause: &Cause) {
    let Some((advice, (member, rate))) = growth::advice(job, cause).zip(growth::fastest(job, cause)) else { return };
    let label = if cause.source == Source::Fragmentation { "FRAGMENTATION" } else { "GROWTH" };
    page.gap();
    page.paint(
        0,
        Ink::Red,
        format!("{label}  {} on {}", growth::rate(member, rate), job.describe(cause.gains.keys().copied())),
    );
    if cause.source != Source::Fragmentation {
        page.paint(2, Ink::Bold, growth::name(job, account, cause, page.names()));
    }
    page.say(2, advice);
}

pub fn leak(page: &mut Page, job: &Job, finding: &Finding<'_>) {
    let (site, names) = (finding.lead(), page.names());
    page.gap();
    page.paint(0, Ink::Red, format!("{}  {}", site.verdict.name().to_uppercase(), finding::heading(job, finding)));
    page.paint(2, Ink::Bold, names.site(finding.title()));
    // Which of a library's own functions called the allocator helps only those who know the library.
    let is_deep = site.origin.user.is_some_and(|user| user > site.origin.caller + 1) && site.stack.kind.has_size();
    let inner = site.caller().filter(|caller| is_deep && caller.names.is_some() && page.most(0) != 0);
    match (site.package().filter(|_| is_deep), inner.map(|caller| names.place(caller))) {
        (Some(package), Some(inner)) => page.say(2, format!("allocated by {package}, in {inner}")),
        (Some(package), None) if !names.site(site).starts_with(package) => {
            page.say(2, format!("allocated by {package}"))
        }
        (None, Some(inner)) => page.say(2, format!("allocated by {inner}")),
        _ => {}
    }
    let outer: Vec<String> = site.callers_of_place().take(page.most(3)).map(|frame| names.place(frame)).collect();
    if !outer.is_empty() {
        let cut = if site.stack.end == StackEnd::Complete { "" } else { " (the stack is cut short)" };
        page.say(2, format!("called from {}{cut}", outer.join(" < ")));
    }
    page.say(2, format!("{}  {}", names::sparkline(&finding.curve(), 16), finding::size(job, finding)).trim_start());
    finding::paragraphs(job, finding, names).iter().for_each(|paragraph| page.say(2, paragraph));

    let parts = finding::parts(job, finding, names);
    let shown = parts.len().min(page.most(3));
    if shown != 0 {
        page.say(2, "Its parts, which have one cause:");
        page.table(4, 1, &parts[..shown]);
        page.more(4, parts.len(), shown);
    }
}
