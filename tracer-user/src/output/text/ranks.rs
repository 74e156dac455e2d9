//! The master beside the workers.

use super::page::{Ink, Page};
use super::{answer, memory};
use crate::analysis::views::account::Account;
use crate::analysis::views::hosts;
use crate::analysis::views::ranks::{self, Difference, Spread};
use crate::analysis::{Job, Role};
use crate::output::wording::{self, summary};
use crate::units;

fn spread(spread: Spread, show: impl Fn(u64) -> String) -> String {
    if show(spread.min) == show(spread.max) {
        show(spread.median)
    } else {
        [spread.min, spread.median, spread.max].map(show).join(" / ")
    }
}

fn groups(page: &mut Page, job: &Job, account: &Account<'_>, most: usize) {
    let groups = ranks::groups(job, account);
    let has_programs = groups.iter().any(|group| group.program != groups[0].program);
    let row = |group: &ranks::Group<'_>| {
        let leaks = match group.leaks {
            _ if group.growth > 0.0 => wording::growth::rate(&job.processes[group.median as usize], group.growth),
            0 => "none".to_owned(),
            count => units::counted(count as u64, "leaks"),
        };
        let role = if group.role == Role::Master {
            "master"
        } else if group.is_outlier {
            "OUTLIER"
        } else {
            "workers"
        };
        let program = if has_programs { group.program } else { "" };
        [
            role.into(),
            job.describe(group.processes.iter().copied()),
            program.into(),
            spread(group.live_heap, units::size),
            units::size(group.peak_rss.max),
            leaks,
        ]
    };
    let head = ["", "", "", "live heap", "peak RSS", "growth"].map(String::from);
    page.table(2, 0, &[head].into_iter().chain(groups.iter().take(most).map(row)).collect::<Vec<_>>());
    page.more(2, groups.len(), most);
}

/// The few lines that end the report.
pub(super) fn summary(page: &mut Page, job: &Job, account: &Account<'_>) {
    if job.main_processes().nth(1).is_some() {
        page.gap();
        page.paint(0, Ink::Bold, "Master beside workers (`leakrank ranks` compares them site by site)");
        groups(page, job, account, page.most(4));
    }
}

pub fn ranks(page: &mut Page, job: &Job) {
    page.paint(0, Ink::Bold, summary::subject(job));
    let account = Account::of(job);
    groups(page, job, &account, page.most(8));

    let rows = ranks::compare(job);
    let shown = &rows[..rows.len().min(page.most(8))];
    let line = |row: &ranks::Row<'_>| {
        let show = |value: u64| if row.site.stack.kind.has_size() { units::size(value) } else { units::count(value) };
        let difference = match row.difference {
            Difference::MasterOnly => "only on master",
            Difference::WorkersOnly => "only on workers",
            Difference::LargerOnMaster => "larger on master",
            Difference::LargerOnWorkers => "larger on workers",
            Difference::Uneven => "uneven on workers",
        };
        [
            show(row.master),
            spread(row.workers, show),
            row.site.verdict.name().into(),
            difference.into(),
            page.names().site(row.site),
        ]
    };
    let head = ["master", "workers: min / median / max", "verdict", "", "site"].map(String::from);
    let lines: Vec<_> = [head].into_iter().chain(shown.iter().map(line)).collect();
    page.gap();
    if rows.is_empty() {
        page.say(0, "No site differs between a master and workers.");
    } else {
        page.paint(0, Ink::Bold, "Sites that differ");
        page.table(2, 2, &lines);
        page.more(2, rows.len(), shown.len());
    }
    if let Some(row) = rows.iter().find(|row| row.levels_off) {
        page.say(
            2,
            format!(
                "The pool under {} is larger on the master but levels off, as it does when one rank talks to many.",
                page.names().site(row.site)
            ),
        );
    }

    memory::resident(page, job);
    account.causes.iter().for_each(|cause| answer::other_cause(page, job, &account, cause));
    memory::sums(page, &hosts::of(job), page.most(3));
    page.warnings(&job.warnings());
}
