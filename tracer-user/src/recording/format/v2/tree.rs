//! The tree of stacks. Sites share their outer frames, so each needs only a node or two of its own.

use std::collections::HashMap;
use std::hash::{BuildHasherDefault, Hash, Hasher};

use tracer_common::hash::MIX;

use super::tables::cell;
use super::wire;
use crate::model;
use crate::recording::format::code::CodeTable;
use crate::recording::format::numbered::Numbered;

/// The caller of an outermost frame, and the node of an empty stack.
pub const ROOT: u32 = 0;

#[derive(Clone, Copy, PartialEq, Eq)]
struct Node {
    frame: u32,
    caller: u32,
}

/// The low bits, which choose the place in a map, stay near the caller's number. Most callers are recent nodes, so most of a
/// large map is then left out of the cache.
impl Hash for Node {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        let mixed = (u64::from(self.caller) << 32 | u64::from(self.frame)).wrapping_mul(MIX);
        hasher.write_u64(mixed >> 56 << 56 | (u64::from(self.caller) + (mixed >> 32) % 1024));
    }
}

#[derive(Default)]
struct Unmixed(u64);

impl Hasher for Unmixed {
    fn write(&mut self, _: &[u8]) {
        unreachable!("a node's hash is one word");
    }

    fn write_u64(&mut self, hash: u64) {
        self.0 = hash;
    }

    fn finish(&self) -> u64 {
        self.0
    }
}

/// Marks, in its frame's number, a node that does not come right after its caller as most do.
const BRANCH: u32 = 1 << 31;
/// So many branches can be found again, which takes 3 MB. One that comes after it has been forgotten is written anew.
const MOST_FINDABLE: usize = 220_000;

/// The tree as it is written. It can have millions of nodes.
#[derive(Default)]
pub struct TreeWriter {
    /// Each node's. Node 1 is the first.
    frames: Vec<u32>,
    /// The number of each branch, in order, and its caller.
    branches: Vec<(u32, u32)>,
    /// The numbers of the latest branches.
    numbers: HashMap<Node, u32, BuildHasherDefault<Unmixed>>,
    /// So many nodes have been forgotten.
    forgotten: usize,
    unwritten: wire::Nodes,
}

impl TreeWriter {
    /// The node for `frame` when `caller` calls it, which is added if it is new.
    pub fn node(&mut self, caller: u32, frame: u32) -> u32 {
        if self.numbers.len() == MOST_FINDABLE {
            self.numbers.clear();
        }
        let new = self.frames.len() as u32 + 1;
        let follows_caller =
            caller + 1 == new || (caller as usize >= self.forgotten && self.frames[caller as usize] == frame);
        let number =
            if follows_caller { caller + 1 } else { *self.numbers.entry(Node { frame, caller }).or_insert(new) };
        if number == new {
            self.frames.push(if follows_caller { frame } else { frame | BRANCH });
            self.branches.extend((!follows_caller).then_some((new, caller)));
            self.unwritten.frame.push(frame);
            self.unwritten.caller_distance.push(if caller == ROOT { 0 } else { number - caller });
        }
        number
    }

    /// The frames of a stack, innermost first.
    pub fn frames(&self, innermost: u32) -> impl Iterator<Item = u32> {
        let caller = |&number: &u32| match self.branches.binary_search_by_key(&number, |&(branch, _)| branch) {
            Ok(index) => Some(self.branches[index].1),
            Err(_) => number.checked_sub(1),
        };
        let nodes = std::iter::successors(Some(innermost), caller).take_while(|&number| number != ROOT);
        nodes.map(|number| self.frames[number as usize - 1] & !BRANCH)
    }

    pub fn unwritten_rows(&self) -> usize {
        self.unwritten.frame.len()
    }

    /// The nodes that have been added since the last call.
    pub fn take_unwritten(&mut self) -> Option<wire::Nodes> {
        let nodes = std::mem::take(&mut self.unwritten);
        let rows = nodes.frame.len() as u32;
        (rows != 0).then(|| wire::Nodes { first: self.frames.len() as u32 + 1 - rows, ..nodes })
    }

    /// Later stacks will use none of the nodes so far.
    pub fn forget(&mut self) {
        self.numbers.clear();
        self.forgotten = self.frames.len();
    }
}

/// The index of the node that stands in for all that damage has taken.
pub const LOST: u32 = 0;

/// The tree as it is read.
pub struct Tree(Numbered<model::Node>);

impl Default for Tree {
    fn default() -> Self {
        let mut nodes = Numbered::default();
        nodes.insert(LOST, model::Node { frame: CodeTable::LOST, caller: model::Node::NONE });
        Self(nodes)
    }
}

impl Tree {
    pub fn add(&mut self, nodes: &wire::Nodes) {
        for (row, (number, &frame)) in (nodes.first.max(1)..=u32::MAX).zip(&nodes.frame).enumerate() {
            // A caller comes before the node itself, so no file can make a cycle.
            let caller = match cell(&nodes.caller_distance, row) {
                0 => ROOT,
                distance => number.saturating_sub(distance),
            };
            self.0.insert(number, model::Node { frame, caller });
        }
    }

    /// The index of a node among those that [`Tree::take_nodes`] gives.
    pub fn index_of(&self, number: u32) -> u32 {
        if number == ROOT { model::Node::NONE } else { self.0.index_of(number).unwrap_or(LOST) }
    }

    /// Takes the nodes out, with the file's numbers in them turned into indexes.
    pub fn take_nodes(&mut self, code: &CodeTable<'_>) -> Vec<model::Node> {
        let mut nodes = self.0.take_values();
        for node in &mut nodes[1..] {
            *node = model::Node { frame: code.index_of(node.frame), caller: self.index_of(node.caller) };
        }
        nodes
    }
}
