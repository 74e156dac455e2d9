//! The master beside the workers, and where the memory of each host is.

use super::page::{Ink, Page};
use crate::analysis::memory::{self, EXPLANATION};
use crate::analysis::ranks::{self, Difference, Spread};
use crate::analysis::{Job, Role};
use crate::output::names;
use crate::units;

/// The report explains the sums when RSS overstates the memory in use by this factor and this many bytes.
const OVERSTATED: (f64, u64) = (1.5, 128 << 20);

fn spread(spread: Spread, show: impl Fn(u64) -> String) -> String {
    if show(spread.min) == show(spread.max) {
        show(spread.median)
    } else {
        [spread.min, spread.median, spread.max].map(show).join(" / ")
    }
}

fn groups(page: &mut Page, job: &Job, most: usize) {
    let groups = ranks::groups(job);
    let has_programs = groups.iter().any(|group| group.program != groups[0].program);
    let row = |group: &ranks::Group<'_>| {
        let unit = if job.processes[group.processes[0] as usize].window.is_time { "second" } else { "iteration" };
        let leaks = match group.leaks {
            0 => "none".to_owned(),
            count if group.leak_rate == 0.0 => count.to_string(),
            _ => format!("{} per {unit}", units::bytes(group.leak_rate)),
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
pub(super) fn summary(page: &mut Page, job: &Job) {
    if job.main_processes().nth(1).is_some() {
        page.gap();
        page.paint(0, Ink::Bold, "Master beside workers (`leakrank ranks` compares them site by site)");
        groups(page, job, page.most(4));
    }
    let hosts = memory::hosts(job);
    if hosts.iter().any(|host| {
        host.summed_rss as f64 > OVERSTATED.0 * host.summed_pss as f64
            && host.summed_rss - host.summed_pss > OVERSTATED.1
    }) {
        sums(page, &hosts, page.most(1));
    }
}

pub fn ranks(page: &mut Page, job: &Job) {
    page.paint(0, Ink::Bold, names::subject(job));
    groups(page, job, page.most(8));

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

    let largest =
        |role| job.processes.iter().filter(|member| member.role == role).max_by_key(|member| member.footprint.most.rss);
    let parts: Vec<_> = [Role::Master, Role::Worker]
        .into_iter()
        .filter_map(largest)
        .filter_map(|member| Some((member.label(), member.footprint.parts?.named())))
        .collect();
    if !parts.is_empty() {
        page.gap();
        page.paint(0, Ink::Bold, "Resident memory");
        let head = ["", "live heap", "allocator", "other anonymous", "shared", "files", "stacks"].map(String::from);
        let row = |(label, parts): &(String, [(&str, u64); 6])| {
            std::array::from_fn(|column| if column == 0 { label.clone() } else { units::size(parts[column - 1].1) })
        };
        page.table(2, 0, &[head].into_iter().chain(parts.iter().map(row)).collect::<Vec<_>>());
    }
    super::report::climbs(page, job);
    sums(page, &memory::hosts(job), page.most(3));
    page.warnings(&job.warnings);
}

fn sums(page: &mut Page, hosts: &[memory::Host], most: usize) {
    let mut fullest: Vec<_> = hosts.iter().collect();
    fullest.sort_by_key(|host| std::cmp::Reverse(host.summed_pss));
    let Some(first) = fullest.first() else { return };
    let total = |figure: fn(&memory::Host) -> u64| units::size(hosts.iter().map(figure).fold(0, u64::saturating_add));
    page.gap();
    page.paint(
        0,
        Ink::Bold,
        format!(
            "The job's memory: summed RSS {}, summed PSS {}",
            total(|host| host.summed_rss),
            total(|host| host.summed_pss)
        ),
    );
    let row = |host: &&memory::Host| {
        let limit = host.cgroup.and_then(|cgroup| cgroup.limit).map_or_else(|| "none".to_owned(), units::size);
        let cgroup = host.cgroup.map(|cgroup| {
            format!(
                "cgroup {}, limit {limit}, {}",
                units::size(cgroup.usage),
                units::counted(cgroup.oom_kills, "OOM kills")
            )
        });
        let [rss, pss] = [host.summed_rss, host.summed_pss].map(units::size);
        [
            host.host.clone(),
            units::counted(host.processes as u64, "processes"),
            format!("RSS {rss}"),
            format!("PSS {pss}"),
            cgroup.unwrap_or_default(),
        ]
    };
    page.table(2, 0, &fullest.iter().take(most).map(row).collect::<Vec<_>>());
    page.more(2, hosts.len(), most);
    let shared = first
        .shared
        .iter()
        .take(2)
        .map(|mapping| format!("{} in {}", units::size(mapping.rss.saturating_sub(mapping.pss)), mapping.name));
    if !first.shared.is_empty() {
        page.say(2, format!("Counted more than once on {}: {}.", first.host, shared.collect::<Vec<_>>().join("; ")));
    }
    page.say(2, EXPLANATION);
}
