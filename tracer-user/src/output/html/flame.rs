//! The flamegraph's data: a tree of functions, and the figures of the sites that end at each.

use std::cmp::Reverse;
use std::hash::Hash;

use foldhash::HashMap;
use serde_json::{Value, json};

use crate::analysis::views::account::Account;
use crate::analysis::views::metric::Metric;
use crate::analysis::views::ranks;
use crate::analysis::{Job, Role, Site, Verdict};
use crate::model::{Frame, Kind};
use crate::output::wording::names::Names;

/// More nodes than this would make the file too large to mail. The smallest are then folded under their callers.
const NODES: usize = 60_000;
const SINGLE_RANKS: usize = 16;
const FOLDED: &str = "[smaller sites]";

/// What some sites have in some processes: bytes, and the worst verdict among those that have any, for each metric.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
struct Figures([(u64, Verdict); Metric::ALL.len()]);

impl Figures {
    fn add(&mut self, other: Self) {
        for (own, (bytes, verdict)) in self.0.iter_mut().zip(other.0).filter(|(_, (bytes, _))| *bytes != 0) {
            *own = (own.0.saturating_add(bytes), own.1.max(verdict));
        }
    }
}

/// Adds figures view by view. An empty list stands for none at all.
fn add(sums: &mut Vec<Figures>, more: &[Figures]) {
    sums.resize(sums.len().max(more.len()), Figures::default());
    sums.iter_mut().zip(more).for_each(|(sum, more)| sum.add(*more));
}

/// Numbers things in the order in which they are first seen.
struct Numbered<T> {
    numbers: HashMap<T, usize>,
    all: Vec<T>,
}

impl<T: Clone + Eq + Hash> Numbered<T> {
    fn new() -> Self {
        Self { numbers: HashMap::default(), all: Vec::new() }
    }

    fn of(&mut self, item: T) -> usize {
        *self.numbers.entry(item).or_insert_with_key(|item| {
            self.all.push(item.clone());
            self.all.len() - 1
        })
    }
}

/// The choices of processes, each with its name.
fn views(job: &Job, account: &Account<'_>) -> Vec<(String, Vec<u32>)> {
    let with = |name: &str, role| (name.to_owned(), job.processes_where(|member| member.role == role));
    let mut views = vec![
        ("all processes".to_owned(), job.processes_where(|_| true)),
        with("master", Role::Master),
        with("workers", Role::Worker),
    ];
    // In a large job, one rank stands for each group that behaves alike.
    let of_each = if job.main_processes().count() <= SINGLE_RANKS { SINGLE_RANKS } else { 1 };
    let singles = ranks::groups(job, account).into_iter().flat_map(|group| group.processes.into_iter().take(of_each));
    let mut singles: Vec<u32> = singles.take(SINGLE_RANKS).collect();
    singles.sort_unstable();
    views.extend(singles.into_iter().map(|index| (job.processes[index as usize].label(), vec![index])));
    views.retain(|(_, processes)| !processes.is_empty());
    views
}

/// A node is its parent and its name, and comes after its parent. The first is the root.
struct Tree {
    names: Numbered<String>,
    nodes: Numbered<(usize, usize)>,
    /// For each node, the sites that end there, in each view.
    own: Vec<Vec<Figures>>,
}

impl Tree {
    fn of(job: &Job, views: &[(String, Vec<u32>)], names: Names) -> Self {
        let mut views_of = vec![Vec::new(); job.processes.len()];
        for (view, (_, processes)) in views.iter().enumerate() {
            processes.iter().for_each(|&process| views_of[process as usize].push(view));
        }
        let figures = |site: &Site| {
            let mut figures = vec![Figures::default(); views.len()];
            for entry in &site.entries {
                let own = Figures(Metric::ALL.map(|metric| (metric.of(entry), entry.verdict())));
                views_of[entry.process as usize].iter().for_each(|&view| figures[view].add(own));
            }
            figures
        };
        let mut tree = Self { names: Numbered::new(), nodes: Numbered::new(), own: Vec::new() };
        tree.nodes.of((usize::MAX, tree.names.of("all".to_owned())));
        let mut by_frame: HashMap<*const Frame, usize> = HashMap::default();
        for site in job.sites.iter().filter(|site| site.stack.kind == Kind::Heap) {
            let node = site.stack.outermost_first().fold(0, |parent, frame| {
                let name = *by_frame.entry(frame).or_insert_with(|| tree.names.of(names.in_graph(frame)));
                tree.nodes.of((parent, name))
            });
            tree.charge(node, &figures(site));
        }
        tree
    }

    fn charge(&mut self, node: usize, figures: &[Figures]) {
        self.own.resize(self.nodes.all.len(), Vec::new());
        add(&mut self.own[node], figures);
    }

    /// For each node, whether it is among the `most` that have a leak or the largest share of some metric below them.
    fn largest(&self, most: usize) -> Vec<bool> {
        let mut below: Vec<Figures> = self.own.iter().map(|own| own.first().copied().unwrap_or_default()).collect();
        for node in (1..below.len()).rev() {
            let figures = below[node];
            below[self.nodes.all[node].0].add(figures);
        }
        let weight = |node: usize| {
            let shares = below[node].0.iter().zip(below[0].0).map(|(own, all)| own.0 as f64 / all.0.max(1) as f64);
            (below[node].0.iter().any(|(_, verdict)| *verdict == Verdict::Leak), shares.fold(0.0, f64::max).to_bits())
        };
        let mut order: Vec<usize> = (0..below.len()).collect();
        // No node outweighs its parent, and the sort is stable, so the callers of all that is kept are kept too.
        order.sort_by_cached_key(|&node| Reverse(weight(node)));
        let mut is_kept = vec![false; below.len()];
        order.into_iter().take(most).for_each(|node| is_kept[node] = true);
        is_kept
    }

    /// Keeps the `most` largest nodes. Returns the true totals of each function that has lost a node, by its name.
    fn fold(&mut self, most: usize) -> Vec<(usize, Vec<Figures>)> {
        if self.own.len() <= most {
            return Vec::new();
        }
        let is_kept = self.largest(most);
        let nodes = std::mem::replace(&mut self.nodes, Numbered::new()).all;
        let mut totals: HashMap<usize, Vec<Figures>> = nodes
            .iter()
            .zip(&is_kept)
            .filter(|(_, is_kept)| !**is_kept)
            .map(|(&(_, name), _)| (name, Vec::new()))
            .collect();
        let (folded, mut moved) = (self.names.of(FOLDED.to_owned()), Vec::new());
        for (node, own) in std::mem::take(&mut self.own).into_iter().enumerate() {
            let (parent, name) = nodes[node];
            moved.push(match node {
                0 => self.nodes.of((parent, name)),
                _ if is_kept[node] => self.nodes.of((moved[parent], name)),
                _ if is_kept[parent] => self.nodes.of((moved[parent], folded)),
                _ => moved[parent],
            });
            self.charge(moved[node], &own);
            let callers =
                std::iter::successors((!own.is_empty()).then_some(node), |&node| (node != 0).then(|| nodes[node].0));
            let mut names: Vec<usize> = callers.map(|node| nodes[node].1).collect();
            names.sort_unstable();
            names.dedup();
            names.into_iter().for_each(|name| totals.get_mut(&name).into_iter().for_each(|total| add(total, &own)));
        }
        let mut totals: Vec<_> = totals.into_iter().collect();
        totals.sort_unstable_by_key(|(name, _)| *name);
        totals
    }
}

pub fn tree(job: &Job, account: &Account<'_>, names: Names) -> Value {
    let views = views(job, account);
    let mut tree = Tree::of(job, &views, names);
    let totals = tree.fold(NODES);
    // Most sites have the same few figures, so each set is written once.
    let (mut figures, mut rows) = (Numbered::new(), Numbered::new());
    let mut row = |by_view: &[Figures]| rows.of(by_view.iter().map(|each| figures.of(*each)).collect::<Vec<usize>>());
    let nodes: Vec<[usize; 3]> = tree
        .nodes
        .all
        .iter()
        .zip(&tree.own)
        .map(|(&(parent, name), own)| [parent.min(tree.own.len()), name, row(own)])
        .collect();
    let totals: Vec<[usize; 2]> = totals.iter().map(|(name, total)| [*name, row(total)]).collect();
    let flat =
        |each: &Figures| each.0.iter().flat_map(|&(bytes, verdict)| [bytes, verdict as u64]).collect::<Vec<u64>>();
    json!({
        "views": views.iter().map(|(name, _)| name).collect::<Vec<_>>(), "metrics": Metric::ALL.map(Metric::name),
        "names": tree.names.all, "nodes": nodes, "rows": rows.all, "figures": figures.all.iter().map(flat).collect::<Vec<_>>(),
        "totals": totals,
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::analysis::fixtures::{job, rank, site};

    #[test]
    fn small_sites_are_folded_under_their_callers_and_stay_pools() {
        let pool = |frames: &[&str], bytes: u64| site(frames, move |_| bytes);
        let sites = [
            pool(&["grid", "main"], 1000),
            pool(&["name", "init", "main"], 3),
            pool(&["name", "list", "init", "main"], 4),
        ];
        let job = job([rank(0, 1, sites)]);
        let mut tree = Tree::of(&job, &views(&job, &Account::of(&job)), Names::default());
        let totals = tree.fold(4);
        let live = |figures: &[Figures]| figures[0].0[Metric::Live as usize];
        let name = |node: usize| &*tree.names.all[tree.nodes.all[node].1];
        let folded = (0..tree.own.len()).find(|&node| name(node) == FOLDED).unwrap();
        assert_eq!((name(tree.nodes.all[folded].0), live(&tree.own[folded])), ("init", (7, Verdict::Pool)));
        let mut totals: Vec<_> = totals.iter().map(|(name, total)| (&*tree.names.all[*name], live(total).0)).collect();
        totals.sort_unstable();
        assert_eq!(totals, [("list", 4), ("name", 7)]);
    }
}
