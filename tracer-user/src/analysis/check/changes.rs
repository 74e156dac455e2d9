//! What became of each finding. A baseline knows leaks by name, and one finding can have a hundred names.

use std::collections::BTreeMap;

use foldhash::HashMap;

use super::names::{Leak, Name, NameChange, Rate, Status};
use crate::analysis::views::findings::Finding;
use crate::analysis::{Job, Site};

/// One finding, or one leak that is gone.
pub struct Change<'a> {
    pub name: Name,
    pub status: Status,
    pub before: Option<Rate>,
    /// The sites that have `status`. The first names the change.
    pub after: Option<Leak<'a>>,
    pub finding: Option<Finding<'a>>,
}

impl<'a> Change<'a> {
    pub(super) fn gone(name: Name, status: Status, before: Option<Rate>) -> Self {
        Self { name, status, before, after: None, finding: None }
    }

    /// The finding, if the change is about all of it.
    pub fn whole_finding(&self) -> Option<&Finding<'a>> {
        self.finding
            .as_ref()
            .filter(|finding| self.after.as_ref().is_some_and(|leak| leak.sites.len() == finding.sites.len()))
    }
}

/// For the id of each leaking site, the index of its name.
fn places(names: &[NameChange<'_>]) -> HashMap<u64, usize> {
    let sites = |(index, name): (usize, &NameChange<'_>)| -> Vec<(u64, usize)> {
        name.after.iter().flat_map(|leak| &leak.sites).map(|site| (site.stack.id, index)).collect()
    };
    names.iter().enumerate().flat_map(sites).collect()
}

/// The indexes of the names of `sites`, each once.
fn names_of<'s>(places: &HashMap<u64, usize>, sites: impl IntoIterator<Item = &'s Site>) -> Vec<usize> {
    let mut indexes: Vec<usize> = sites.into_iter().filter_map(|site| places.get(&site.stack.id).copied()).collect();
    indexes.sort_unstable();
    indexes.dedup();
    indexes
}

/// Some names as one leak, and the rate that the known ones among them had.
fn together<'a>(job: &Job, names: &[NameChange<'a>], indexes: &[usize]) -> (Leak<'a>, Option<Rate>) {
    let sites = indexes.iter().flat_map(|&index| &names[index].after).flat_map(|leak| leak.sites.clone());
    let before = indexes.iter().filter_map(|&index| names[index].before).reduce(Rate::plus);
    (Leak::of(job, sites.collect()), before)
}

/// A leak moves by chance between the paths to one function, since any of them may need the next slab. So those of one
/// finding pass if their sum does.
pub(super) fn even_out(job: &Job, findings: &[Finding<'_>], names: &mut [NameChange<'_>]) {
    let places = places(names);
    for finding in findings {
        let mut paths: BTreeMap<Name, Vec<usize>> = BTreeMap::new();
        for index in names_of(&places, finding.sites.iter().copied()) {
            paths.entry(names[index].name.innermost()).or_default().push(index);
        }
        for indexes in paths.into_values() {
            let (leak, before) = together(job, names, &indexes);
            if let Some(status) = before.map(|before| leak.against(job, before)).filter(|&sum| sum >= Status::Unchanged)
            {
                indexes.iter().for_each(|&index| names[index].status = status);
            }
        }
    }
}

/// A change for each finding, and then one for each name that is gone. A finding fails if any of its names does, and that
/// is returned beside it. `fails` has a place for each name.
pub(super) fn by_finding<'a>(
    job: &Job,
    findings: &[Finding<'a>],
    names: &[NameChange<'a>],
    fails: &[bool],
) -> Vec<(Change<'a>, bool)> {
    let places = places(names);
    let change = |finding: &Finding<'a>| {
        let all = names_of(&places, finding.sites.iter().copied());
        let is_failing = all.iter().any(|&index| fails[index]);
        let mut sites = finding.sites.clone();
        sites.retain(|site| fails[places[&site.stack.id]] == is_failing);
        let own = names_of(&places, sites.iter().copied());
        let status = own.iter().map(|&index| names[index].status).min().unwrap_or(Status::New);
        let first = sites.iter().position(|site| names[places[&site.stack.id]].status == status).unwrap_or(0);
        sites[..=first].rotate_right(1);
        let name = names[places[&sites[0].stack.id]].name.clone();
        // A baseline's rate is that of all sites with the name, which two findings can share.
        let alike: Vec<usize> = own.into_iter().filter(|&index| names[index].name.kind == name.kind).collect();
        let (by_name, before) = together(job, names, &alike);
        let before = before.filter(|_| status != Status::New);
        let mut after = Leak::of(job, sites);
        after.rate = if before.is_some() { by_name.rate } else { after.rate };
        (Change { name, status, before, after: Some(after), finding: Some(finding.clone()) }, is_failing)
    };
    let gone = names.iter().filter(|name| name.after.is_none());
    let gone = gone.map(|name| (Change::gone(name.name.clone(), name.status, name.before), false));
    let mut changes: Vec<_> = findings.iter().map(change).chain(gone).collect();
    changes.sort_by_key(|(change, _)| change.status);
    changes
}

#[cfg(test)]
mod tests {
    use super::super::{Outcome, Rules, check, names};
    use crate::analysis::Job;
    use crate::analysis::fixtures::{job, rank, site};

    /// Each path is a caller of `copy` or `key`, which `insert` calls, so that all are one finding.
    fn leaking(paths: &[(&str, &str, u64)]) -> Job {
        let path =
            |&(function, caller, size): &(&str, &str, u64)| site(&[function, caller, "insert"], move |at| size * at);
        job([rank(0, 1, paths.iter().map(path))])
    }

    #[test]
    fn the_paths_of_one_finding_fail_as_one_and_pass_by_their_sum() {
        let before = leaking(&[("copy", "a", 1000), ("copy", "b", 10)]);
        assert_eq!(check(&before, &Rules::default(), &[]).failing.len(), 1);
        let rules = Rules { baseline: names::rates(&before), ..Rules::default() };
        assert_eq!(rules.baseline.len(), 2);
        let moved = leaking(&[("copy", "a", 900), ("copy", "b", 50), ("copy", "c", 60)]);
        let checked = check(&moved, &rules, &[]);
        assert_eq!((checked.outcome, checked.passing.len()), (Outcome::Clean, 1));
        assert_eq!(check(&leaking(&[("copy", "a", 1000), ("copy", "c", 900)]), &rules, &[]).outcome, Outcome::Failed);
    }

    #[test]
    fn a_new_function_in_a_known_finding_fails_under_its_own_name() {
        let rules = Rules { baseline: names::rates(&leaking(&[("copy", "a", 1000)])), ..Rules::default() };
        let after = leaking(&[("copy", "a", 1000), ("key", "a", 10)]);
        let checked = check(&after, &rules, &[]);
        let [change] = &checked.failing[..] else { panic!() };
        assert_eq!((&*change.name.functions[0], change.finding.as_ref().unwrap().sites.len()), ("key", 2));
    }
}
