//! Follows the pointers: which blocks are held and by what, and which are lost and with what.

use std::cmp::Reverse;
use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, VecDeque};

use foldhash::HashMap;

use super::graph::Graph;
use super::large;
use crate::capture::arch::prefetch;
use crate::model::Amount;

const NONE: u32 = u32::MAX;
/// So many sites are kept at each end of a way. Those through an interpreter's tables have hundreds.
const ENDS_OF_A_WAY: usize = 12;
/// A way is followed through no more sites than this. Each new path walks its whole way, and a list can have a site for each node.
const LONGEST_WAY: u32 = 1024;

/// A block that a root points to. Roots are numbered by the caller.
#[derive(Clone, Copy)]
pub struct Start {
    pub block: u32,
    pub root: u32,
}

/// What became of one site's blocks.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Reached {
    pub held: Amount,
    pub lost: Amount,
    /// The root that holds most, and the sites on its commonest way there.
    pub way: Option<(u32, Vec<u32>)>,
    pub lost_with: Option<u32>,
}

/// Gives each site that has a block, once. Each of `waves` gets the blocks that those before it do not reach. Each of `clues` that
/// is left then gets the whole structure that its block is a part of.
pub fn search(graph: Graph, waves: &[Vec<Start>], clues: &[Start]) -> impl Iterator<Item = (u32, Reached)> + use<> {
    let (mut paths, mut path_to) = (Paths::default(), large::filled(NONE, graph.blocks.len()));
    waves.iter().for_each(|wave| mark(&graph, wave, &mut paths, &mut path_to));
    let mut clues: Vec<Start> = clues.iter().copied().filter(|clue| path_to[clue.block as usize] == NONE).collect();
    if !clues.is_empty() {
        let outermost = outermost(&graph, &unreached(&graph, &path_to), &path_to);
        clues.iter_mut().for_each(|clue| clue.block = outermost[clue.block as usize]);
        mark(&graph, &clues, &mut paths, &mut path_to);
    }
    let (mut held, mut lost) = (paths.by_site(), count_lost(&graph, &path_to));
    std::iter::from_fn(move || match held.next() {
        Some((site, Reached { held, way, .. })) => {
            Some((site, Reached { held, way, ..lost.remove(&site).unwrap_or_default() }))
        }
        None => lost.pop_first(),
    })
}

fn amount(graph: &Graph, block: u32) -> Amount {
    Amount { blocks: 1, bytes: graph.blocks[block as usize].block().size }
}

/// Blocks of no size count too.
fn weight(amount: Amount) -> u64 {
    amount.bytes + amount.blocks
}

/// The way to some blocks: a root, and then sites. None comes twice, so all the nodes of a list have one path.
struct Path {
    root: u32,
    /// Both are [`NONE`] for the root alone.
    before: u32,
    site: u32,
    /// How many sites it has.
    length: u32,
    /// The blocks that it leads to.
    held: Amount,
}

#[derive(Default)]
struct Paths {
    all: Vec<Path>,
    of_root: HashMap<u32, u32>,
    /// By a path and the next site.
    onwards: HashMap<(u32, u32), u32>,
}

impl Paths {
    fn of_root(&mut self, root: u32) -> u32 {
        *self.of_root.entry(root).or_insert_with(|| {
            self.all.push(Path { root, before: NONE, site: NONE, length: 0, held: Amount::default() });
            self.all.len() as u32 - 1
        })
    }

    /// Counts a block that one on `path` points to, and returns its own path.
    fn reach(&mut self, path: u32, site: u32, amount: Amount) -> u32 {
        let onwards = if self.all[path as usize].site == site { path } else { self.onwards(path, site) };
        self.all[onwards as usize].held.add(amount);
        onwards
    }

    fn onwards(&mut self, path: u32, site: u32) -> u32 {
        let Path { before, length, .. } = self.all[path as usize];
        let path = if length > LONGEST_WAY { before } else { path };
        match self.onwards.entry((path, site)) {
            Entry::Occupied(known) => *known.get(),
            Entry::Vacant(unknown) => {
                let earlier = backwards(&self.all, path).find(|&earlier| self.all[earlier as usize].site == site);
                *unknown.insert(earlier.unwrap_or_else(|| {
                    let Path { root, length, .. } = self.all[path as usize];
                    self.all.push(Path { root, before: path, site, length: length + 1, held: Amount::default() });
                    self.all.len() as u32 - 1
                }))
            }
        }
    }

    /// A job can have hundreds of thousands of sites, so each is worked out only when it is asked for.
    fn by_site(self) -> impl Iterator<Item = (u32, Reached)> {
        let Self { all, .. } = self;
        let mut order: Vec<u32> = (0..all.len() as u32).filter(|&path| all[path as usize].before != NONE).collect();
        order.sort_unstable_by_key(|&number| {
            let path = &all[number as usize];
            (path.site, path.root, Reverse(weight(path.held)), number)
        });
        let mut order = order.into_iter().peekable();
        std::iter::from_fn(move || {
            let site = all[*order.peek()? as usize].site;
            let of_site = std::iter::from_fn(|| order.next_if(|&path| all[path as usize].site == site));
            Some((site, reached_by(&of_site.map(|path| &all[path as usize]).collect::<Vec<_>>(), &all)))
        })
    }
}

/// `of_site` are in order of root, and then with the one that leads to most first.
fn reached_by(of_site: &[&Path], all: &[Path]) -> Reached {
    let sum = |paths: &[&Path]| {
        let mut sum = Amount::default();
        paths.iter().for_each(|path| sum.add(path.held));
        sum
    };
    let most = of_site.chunk_by(|a, b| a.root == b.root).min_by_key(|of_root| Reverse(weight(sum(of_root))));
    let way = most.map(|of_root| {
        let mut through: Vec<u32> = backwards(all, of_root[0].before).map(|path| all[path as usize].site).collect();
        through.reverse();
        let (first, rest) = through.split_at(through.len().min(ENDS_OF_A_WAY));
        (of_root[0].root, [first, &rest[rest.len().saturating_sub(ENDS_OF_A_WAY)..]].concat())
    });
    Reached { held: sum(of_site), way, ..Reached::default() }
}

/// A path and each shorter one that it begins with, but for the root alone.
fn backwards(all: &[Path], path: u32) -> impl Iterator<Item = u32> {
    std::iter::successors(Some(path), |&path| Some(all.get(path as usize)?.before))
        .take_while(|&path| all[path as usize].before != NONE)
}

/// Searches breadth first. `path_to` has the path to each block, or [`NONE`].
fn mark(graph: &Graph, wave: &[Start], paths: &mut Paths, path_to: &mut [u32]) {
    let mut queue = VecDeque::new();
    for &Start { block, root } in wave {
        if path_to[block as usize] == NONE {
            let from = paths.of_root(root);
            path_to[block as usize] = paths.reach(from, graph.site(block), amount(graph, block));
            queue.push_back((block, path_to[block as usize]));
        }
    }
    while let Some((source, from)) = queue.pop_front() {
        look_ahead(graph, &queue, path_to);
        for &block in graph.targets_of(source) {
            if path_to[block as usize] == NONE {
                path_to[block as usize] = paths.reach(from, graph.site(block), amount(graph, block));
                queue.push_back((block, path_to[block as usize]));
            }
        }
    }
}

/// A block's visit takes three misses of the cache, one after another. Each is started some places before its turn.
#[inline]
fn look_ahead(graph: &Graph, queue: &VecDeque<(u32, u32)>, path_to: &[u32]) {
    const PLACES: usize = 6;
    let Some(&(furthest, _)) = queue.get(3 * PLACES) else { return };
    graph.prepare(furthest);
    prefetch(graph.targets_of(queue[2 * PLACES].0).first());
    for &block in graph.targets_of(queue[PLACES].0).iter().take(PLACES) {
        prefetch(path_to.get(block as usize));
        prefetch(graph.blocks.get(block as usize));
    }
}

/// In order of their sites. In a cycle no block is outermost. An object is made before its parts, so the site that came first
/// is taken for it.
fn unreached(graph: &Graph, path_to: &[u32]) -> Vec<u32> {
    let mut lost: Vec<u32> = (0..graph.blocks.len() as u32).filter(|&block| path_to[block as usize] == NONE).collect();
    lost.sort_by_key(|&block| graph.site(block));
    lost
}

fn count_lost(graph: &Graph, path_to: &[u32]) -> BTreeMap<u32, Reached> {
    let (lost, mut sites) = (unreached(graph, path_to), BTreeMap::<u32, Reached>::new());
    let outermost = outermost(graph, &lost, path_to);
    for of_site in lost.chunk_by(|&a, &b| graph.site(a) == graph.site(b)) {
        let site = graph.site(of_site[0]);
        let (reached, mut by_outermost) = (sites.entry(site).or_default(), HashMap::<u32, u64>::default());
        for &block in of_site {
            reached.lost.add(amount(graph, block));
            *by_outermost.entry(graph.site(outermost[block as usize])).or_default() += weight(amount(graph, block));
        }
        let has_most = |&(other, share): &(u32, u64)| other != site && 2 * share > weight(reached.lost);
        reached.lost_with = by_outermost.into_iter().find(has_most).map(|(other, _)| other);
    }
    sites
}

/// For each lost block, the one from which it can be reached and that no other leads to. That may be itself.
fn outermost(graph: &Graph, lost: &[u32], path_to: &[u32]) -> Vec<u32> {
    let mut outer = vec![0; graph.blocks.len()];
    lost.iter().for_each(|&block| outer[block as usize] = NONE);
    let (mut heads, mut stack) = (Vec::new(), Vec::new());
    for &head in lost {
        if outer[head as usize] != NONE {
            continue;
        }
        outer[head as usize] = head;
        heads.push(head);
        stack.push(head);
        while let Some(source) = stack.pop() {
            for &block in graph.targets_of(source).iter().filter(|&&block| path_to[block as usize] == NONE) {
                let known = outer[block as usize];
                if known == NONE {
                    stack.push(block);
                }
                // An earlier head turns out to be a part of this one.
                if known == NONE || known == block {
                    outer[block as usize] = head;
                }
            }
        }
    }
    // A head is only ever part of a later one.
    for &block in heads.iter().rev().chain(lost) {
        outer[block as usize] = outer[outer[block as usize] as usize];
    }
    outer
}

#[cfg(test)]
mod tests {
    use tracer_common::ledger::{Block, Slot};

    use super::*;
    use crate::capture::scan::graph::Pointers;

    /// Each block has 10 bytes, a site, and the blocks that it points to. A start is a root and its block.
    fn reached(blocks: &[(u64, &[u32])], waves: &[&[(u32, u32)]]) -> BTreeMap<u32, Reached> {
        with_clues(blocks, waves, &[])
    }

    fn with_clues(blocks: &[(u64, &[u32])], waves: &[&[(u32, u32)]], clues: &[Start]) -> BTreeMap<u32, Reached> {
        let (mut slots, mut pointers) = (Vec::new(), Pointers::default());
        for (source, &(site, targets)) in (0..).zip(blocks) {
            slots.push(Slot::new(16 + 16 * source as u64, Block { size: 10, site }));
            targets.iter().for_each(|&target| pointers.add(source, target));
        }
        let starts = |wave: &&[(u32, u32)]| wave.iter().map(|&(root, block)| Start { block, root }).collect();
        let graph = Graph { pointers: Pointers::join(vec![pointers], slots.len()), blocks: slots };
        search(graph, &waves.iter().map(starts).collect::<Vec<_>>(), clues).collect()
    }

    #[test]
    fn a_clue_holds_the_structure_that_it_is_a_part_of_and_no_other() {
        let two_arrays = [(1, &[1, 2][..]), (2, &[]), (2, &[]), (1, &[4]), (2, &[])];
        let sites = with_clues(&two_arrays, &[], &[Start { block: 2, root: 7 }]);
        assert_eq!((sites[&2].held.blocks, sites[&2].lost.blocks, &sites[&2].way), (2, 1, &Some((7, vec![1]))));
    }

    #[test]
    fn a_lists_nodes_have_one_way_and_the_root_that_holds_most_is_named() {
        let list = [(1, &[1][..]), (2, &[2, 4]), (2, &[3, 5]), (2, &[]), (3, &[]), (3, &[])];
        let sites = reached(&list, &[&[(7, 0), (8, 3)]]);
        assert_eq!(sites[&2].held, Amount { blocks: 3, bytes: 30 });
        assert_eq!([&sites[&2].way, &sites[&3].way], [&Some((7, vec![1])), &Some((7, vec![1, 2]))]);
    }

    #[test]
    fn a_later_wave_gets_only_what_is_left_however_near_it_is() {
        let sites = reached(&[(1, &[1]), (2, &[]), (3, &[])], &[&[(7, 0)], &[(8, 1), (8, 2)]]);
        assert_eq!([&sites[&2].way, &sites[&3].way], [&Some((7, vec![1])), &Some((8, vec![]))]);
    }

    #[test]
    fn a_cycle_is_lost_and_parts_are_lost_with_their_outermost_block() {
        // Sites 1 and 2 are a cycle. Site 5 came last, and has 4, which has 3. That points to what is held.
        let blocks = [(2, &[1][..]), (1, &[0]), (3, &[5]), (4, &[2]), (5, &[3]), (6, &[])];
        let sites = reached(&blocks, &[&[(0, 5)]]);
        assert_eq!([1, 2, 3, 4, 5, 6].map(|site| sites[&site].lost.blocks), [1, 1, 1, 1, 1, 0]);
        assert_eq!([1, 2, 3, 4, 5].map(|site| sites[&site].lost_with), [None, Some(1), Some(5), Some(5), None]);
    }

    #[test]
    fn a_list_with_a_site_for_each_node_is_held_and_its_ways_end_at_the_longest() {
        let next: Vec<u32> = (1..5000).collect();
        let blocks: Vec<(u64, &[u32])> =
            (0..5000).map(|node| (node as u64, next.get(node..=node).unwrap_or(&[]))).collect();
        let reached = reached(&blocks, &[&[(7, 0)]]);
        assert!(reached.len() == 5000 && reached.values().all(|site| site.held.blocks == 1));
        let way: Vec<u32> = (0..12).chain(LONGEST_WAY - 12..LONGEST_WAY).collect();
        assert_eq!(reached[&4999].way, Some((7, way)));
    }
}
