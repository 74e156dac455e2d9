//! The groups of ranks that behave alike, and the heat map of sites by rank.

use serde_json::{Value, json};

use crate::analysis::job::footprint::Part;
use crate::analysis::views::account::Account;
use crate::analysis::views::ranks;
use crate::analysis::{Job, Role, Site, Verdict};
use crate::model::Kind;
use crate::output::wording::growth;
use crate::output::wording::names::Names;

const GROUPS: usize = 16;
const HEAT_SITES: usize = 24;

pub fn groups(job: &Job, account: &Account<'_>) -> Value {
    let group = |group: &ranks::Group<'_>| {
        let member = &job.processes[group.median as usize];
        let role = if group.is_outlier { json!("outlier") } else { json!(group.role) };
        json!({
            "name": job.describe(group.processes.iter().copied()), "role": role, "heap": group.live_heap.median,
            "rss": group.peak_rss.max, "leaks": group.leaks, "growth": (group.growth > 0.0).then(|| growth::rate(member, group.growth)),
            "example": member.label(), "parts": member.footprint.parts.map(|parts| Part::ALL.map(|part| parts.bytes(part))),
        })
    };
    ranks::groups(job, account).iter().take(GROUPS).map(group).collect()
}

pub fn heat(job: &Job, names: Names) -> Value {
    let mut sites: Vec<&Site> = ranks::compare(job).iter().map(|row| row.site).take(HEAT_SITES * 2 / 3).collect();
    let is_new =
        |site: &&Site| site.verdict != Verdict::Transient && !sites.iter().any(|other| other.stack.id == site.stack.id);
    sites.extend(job.sites.iter().filter(is_new).take(HEAT_SITES - sites.len()).collect::<Vec<_>>());
    sites.sort_by_key(|site| std::cmp::Reverse(site.verdict));
    let columns = job.processes_where(|member| member.role != Role::Other);
    let name = |site: &Site| match site.stack.kind {
        Kind::Heap => names.site(site),
        other => format!("{} from {}", other.words().1, names.site(site)),
    };
    let row = |site: &&Site| {
        let values: Vec<u64> =
            columns.iter().map(|&process| site.entry_in(process).map_or(0, |entry| site.kept(entry))).collect();
        let row = json!({"name": name(site), "verdict": site.verdict, "inBytes": site.stack.kind.has_size(), "values": values});
        values.iter().any(|&value| value != 0).then_some(row)
    };
    let labels: Vec<String> = columns.iter().map(|&process| job.processes[process as usize].label()).collect();
    json!({"columns": labels, "rows": sites.iter().filter_map(row).collect::<Vec<_>>()})
}
