//! The tree of stacks. Sites share their outer frames, so each needs only a node or two of its own.

use std::collections::HashMap;
use std::hash::{BuildHasherDefault, Hash, Hasher};

use tracer_common::hash::MIX;

use super::tables::cell;
use super::wire;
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

/// The tree as it is written.
#[derive(Default)]
pub struct TreeWriter {
    /// Of the nodes that do not come right after their callers, as most do.
    numbers: HashMap<Node, u32, BuildHasherDefault<Unmixed>>,
    /// So many nodes have been forgotten.
    forgotten: usize,
    /// Node 1 is the first.
    nodes: Vec<Node>,
    unwritten: wire::Nodes,
}

impl TreeWriter {
    /// The node for `frame` when `caller` calls it, which is added if it is new.
    pub fn node(&mut self, caller: u32, frame: u32) -> u32 {
        let (node, new) = (Node { frame, caller }, self.nodes.len() as u32 + 1);
        let follows_caller =
            caller + 1 == new || (caller as usize >= self.forgotten && self.nodes[caller as usize] == node);
        let number = if follows_caller { caller + 1 } else { *self.numbers.entry(node).or_insert(new) };
        if number == new {
            self.nodes.push(node);
            self.unwritten.frame.push(frame);
            self.unwritten.caller_distance.push(if caller == ROOT { 0 } else { number - caller });
        }
        number
    }

    /// The frames of a stack, innermost first.
    pub fn frames(&self, innermost: u32) -> impl Iterator<Item = u32> {
        let node = |number: u32| self.nodes.get(number.checked_sub(1)? as usize);
        std::iter::successors(node(innermost), move |inner| node(inner.caller)).map(|node| node.frame)
    }

    pub fn unwritten_rows(&self) -> usize {
        self.unwritten.frame.len()
    }

    /// The nodes that have been added since the last call.
    pub fn take_unwritten(&mut self) -> Option<wire::Nodes> {
        let nodes = std::mem::take(&mut self.unwritten);
        let rows = nodes.frame.len() as u32;
        (rows != 0).then(|| wire::Nodes { first: self.nodes.len() as u32 + 1 - rows, ..nodes })
    }

    /// Later stacks will use none of the nodes so far.
    pub fn forget(&mut self) {
        self.numbers.clear();
        self.forgotten = self.nodes.len();
    }
}

/// The tree as it is read. Node 1 is the table's first.
#[derive(Default)]
pub struct Tree(Numbered<Node>);

impl Tree {
    pub fn add(&mut self, nodes: &wire::Nodes) {
        for (row, (number, &frame)) in (nodes.first.max(1)..=u32::MAX).zip(&nodes.frame).enumerate() {
            // A caller comes before the node itself, so no file can make a cycle.
            let caller = match cell(&nodes.caller_distance, row) {
                0 => ROOT,
                distance => number.saturating_sub(distance),
            };
            self.0.insert(number - 1, Node { frame, caller });
        }
    }

    /// The frames of a stack, innermost first. If a node is lost, they end with `None`.
    pub fn frames(&self, innermost: u32) -> impl Iterator<Item = Option<u32>> {
        let mut next = innermost;
        std::iter::from_fn(move || {
            let number = std::mem::replace(&mut next, ROOT);
            let Some(node) = self.0.get(number.checked_sub(1)?) else { return Some(None) };
            next = node.caller;
            Some(Some(node.frame))
        })
    }
}
