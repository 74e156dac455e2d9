//! Call stacks. Those of one process share most of their outer frames, so each is a node in a tree.

use std::sync::{Arc, LazyLock};

use foldhash::HashMap;

use super::{Allocator, Frame, Kind};

/// How a stack's walk ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum StackEnd {
    /// At the thread's first function.
    Complete,
    /// At the most frames that are kept.
    TooDeep,
    /// At code that could not be unwound.
    #[default]
    Broken,
}

/// One call, under one path of callers.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Node {
    /// The index of its innermost frame. An inlined frame is followed by the one that it lies in.
    pub frame: u32,
    /// The index of another node, or [`Node::NONE`].
    pub caller: u32,
}

impl Node {
    /// The caller of an outermost call, and the node of an empty stack.
    pub const NONE: u32 = u32::MAX;
}

#[derive(Default)]
pub struct StackTree {
    pub nodes: Vec<Node>,
    pub frames: Vec<Frame>,
    pub allocators: Vec<Allocator>,
    /// A stack is cut after so many calls.
    pub most_calls: usize,
}

impl StackTree {
    /// The calls from `innermost` outwards, however many there are.
    pub fn path(&self, innermost: u32) -> impl Iterator<Item = &Node> + Clone {
        std::iter::successors(self.nodes.get(innermost as usize), |node| self.nodes.get(node.caller as usize))
    }

    /// The index of an allocator, which is added if it is new. A tracer knows a few hundred. Any beyond 65,535 has no name.
    pub fn index_of(&mut self, allocator: Allocator, indexes: &mut HashMap<Allocator, u16>) -> u16 {
        *indexes.entry(allocator).or_insert_with_key(|allocator| {
            let index = self.allocators.len() as u16;
            self.allocators.extend((index != u16::MAX).then(|| allocator.clone()));
            index
        })
    }
}

/// Where a stack ends in its tree.
#[derive(Clone, Copy)]
pub struct Leaf {
    pub node: u32,
    /// An index into the tree's allocators.
    pub allocator: u16,
}

/// A call stack, and what is taken there.
#[derive(Clone)]
pub struct Stack {
    /// The same across ranks, hosts and runs of one build.
    pub id: u64,
    /// What it takes.
    pub kind: Kind,
    pub(crate) end: StackEnd,
    tree: Arc<StackTree>,
    /// These two are its [`Leaf`]. Apart from it they leave no padding.
    node: u32,
    allocator: u16,
}

impl Default for Stack {
    fn default() -> Self {
        static EMPTY: LazyLock<Arc<StackTree>> = LazyLock::new(Arc::default);
        Self::new(0, Kind::default(), StackEnd::default(), &EMPTY, Leaf { node: Node::NONE, allocator: 0 })
    }
}

impl std::fmt::Debug for Stack {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(out, "{:016x} {:?} {:?} ", self.id, self.kind, self.allocator())?;
        out.debug_list().entries(self.frames()).finish()
    }
}

impl Stack {
    pub(crate) fn new(id: u64, kind: Kind, end: StackEnd, tree: &Arc<StackTree>, leaf: Leaf) -> Self {
        Self { id, kind, end, tree: tree.clone(), node: leaf.node, allocator: leaf.allocator }
    }

    /// Innermost first, with inlined functions expanded.
    pub fn frames(&self) -> impl Iterator<Item = &Frame> + Clone {
        self.numbered_frames().map(|(_, frame)| frame)
    }

    /// The same, each with a small number that no other frame of its tree has.
    pub(crate) fn numbered_frames(&self) -> impl Iterator<Item = (usize, &Frame)> + Clone {
        let (mut calls, mut outer) = (self.calls(), None);
        std::iter::from_fn(move || {
            let number = outer.or_else(|| Some(calls.next()?.frame as usize))?;
            let frame = &self.tree.frames[number];
            outer = frame.inlined.then_some(number + 1);
            Some((number, frame))
        })
    }

    fn calls(&self) -> impl Iterator<Item = &Node> + Clone {
        self.tree.path(self.node).take(self.tree.most_calls)
    }

    /// Counted from the innermost.
    pub(crate) fn frame(&self, index: usize) -> Option<&Frame> {
        self.frames().nth(index)
    }

    pub(crate) fn to_vec(&self) -> Vec<&Frame> {
        self.frames().collect()
    }

    pub(crate) fn outermost_first(&self) -> impl Iterator<Item = &Frame> + Clone {
        self.to_vec().into_iter().rev()
    }

    pub(crate) fn allocator(&self) -> &Allocator {
        static UNKNOWN: Allocator = Allocator::Function(String::new());
        self.tree.allocators.get(usize::from(self.allocator)).unwrap_or(&UNKNOWN)
    }

    pub(crate) fn has_python(&self) -> bool {
        self.frames().any(Frame::is_python)
    }

    /// Whether the interpreter itself allocated, for a line of Python.
    pub(crate) fn is_interpreters(&self) -> bool {
        self.frame(0).is_some_and(Frame::is_python)
    }

    /// Whether it is charged with whole arenas, of which other sites may use a part.
    pub(crate) fn takes_arenas(&self) -> bool {
        *self.allocator() == Allocator::PythonArena
    }

    /// Moves some stacks of one tree to a tree of their own, so that they do not keep all of the old one in memory.
    pub(crate) fn replant(mut stacks: Vec<&mut Self>) {
        let (mut builder, mut new_frames) = (TreeBuilder::default(), HashMap::<u32, u32>::default());
        for stack in &mut stacks {
            let mut copy = |node: &Node| {
                *new_frames.entry(node.frame).or_insert_with(|| {
                    let frames = &stack.tree.frames[node.frame as usize..];
                    let inlined = frames.iter().take_while(|frame| frame.inlined).count();
                    builder.add_frames(frames[..=inlined].iter().cloned())
                })
            };
            let calls: Vec<u32> = stack.calls().map(&mut copy).collect();
            let Leaf { node, allocator } = builder.add_stack(&calls, stack.allocator().clone());
            (stack.node, stack.allocator) = (node, allocator);
        }
        let tree = builder.finish();
        stacks.into_iter().for_each(|stack| stack.tree = tree.clone());
    }
}

/// Makes a tree of whole stacks.
#[derive(Default)]
pub struct TreeBuilder {
    pub tree: StackTree,
    nodes: HashMap<Node, u32>,
    allocators: HashMap<Allocator, u16>,
}

impl TreeBuilder {
    /// Takes the functions at one instruction, innermost first. Returns the index of the first.
    pub fn add_frames(&mut self, frames: impl IntoIterator<Item = Frame>) -> u32 {
        let first = self.tree.frames.len() as u32;
        self.tree.frames.extend(frames);
        first
    }

    /// `calls` are such indexes, innermost first.
    pub fn add_stack(&mut self, calls: &[u32], allocator: Allocator) -> Leaf {
        let node = calls.iter().rev().fold(Node::NONE, |caller, &frame| {
            *self.nodes.entry(Node { frame, caller }).or_insert_with_key(|&node| {
                self.tree.nodes.push(node);
                self.tree.nodes.len() as u32 - 1
            })
        });
        Leaf { node, allocator: self.tree.index_of(allocator, &mut self.allocators) }
    }

    pub fn finish(self) -> Arc<StackTree> {
        Arc::new(StackTree { most_calls: usize::MAX, ..self.tree })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn replanted_stacks_have_the_same_frames_and_leave_the_others_behind() {
        let mut builder = TreeBuilder::default();
        let frame = |offset, inlined| Frame { offset, inlined, ..Frame::default() };
        let [main, other] = [1, 2].map(|offset| builder.add_frames([frame(offset, false)]));
        let inlined = builder.add_frames([frame(3, true), frame(4, false)]);
        let leaves = [&[other, main][..], &[inlined, main], &[main], &[]]
            .map(|calls| builder.add_stack(calls, Allocator::Function(calls.len().to_string())));
        let tree = builder.finish();
        let before = leaves.map(|leaf| Stack::new(0, Kind::Heap, StackEnd::Complete, &tree, leaf));
        assert!(before[1].frames().map(|frame| frame.offset).eq([3, 4, 1]));

        let mut after = before.clone();
        Stack::replant(after[1..].iter_mut().collect());
        assert_eq!(format!("{after:?}"), format!("{before:?}"));
        assert_eq!((after[1].tree.nodes.len(), after[1].tree.frames.len()), (2, 3));
    }
}
