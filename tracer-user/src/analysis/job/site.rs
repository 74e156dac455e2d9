//! One site of a judged job, in each of its processes.

use std::borrow::Cow;
use std::sync::Arc;

use smallvec::SmallVec;

use super::Entry;
use super::fate::Fate;
use super::origin::Origin;
use super::owners::Owner;
use super::scripts::package;
use super::traits::is_program_entry;
use crate::analysis::Verdict;
use crate::model::{Frame, Stack, demangle};

/// One call stack, in all the processes that have it.
#[derive(Debug)]
#[non_exhaustive]
pub struct Site {
    /// The stack.
    pub stack: Stack,
    /// The worst of its processes' verdicts.
    pub verdict: Verdict,
    /// In the order of the processes. Never empty.
    pub entries: SmallVec<[Entry; 1]>,
    pub(crate) origin: Arc<Origin>,
    /// The name of the suppression that hides it.
    pub(crate) suppressed_by: Option<Arc<String>>,
    /// A suppression matches it whose `match-leak-kinds` take in lost blocks.
    pub(crate) is_loss_suppressed: bool,
    pub(super) worst: u32,
    pub(super) pool_fate: Option<Box<Fate>>,
}

impl Site {
    pub(super) fn new(stack: Stack, origin: Arc<Origin>) -> Self {
        Self {
            stack,
            verdict: Verdict::Transient,
            entries: SmallVec::new(),
            origin,
            suppressed_by: None,
            is_loss_suppressed: false,
            worst: 0,
            pool_fate: None,
        }
    }

    /// The entry that gives it its verdict.
    pub(crate) fn worst(&self) -> &Entry {
        &self.entries[self.worst as usize]
    }

    pub(crate) fn entry_in(&self, process: u32) -> Option<&Entry> {
        self.entries.binary_search_by_key(&process, |entry| entry.process).ok().map(|index| &self.entries[index])
    }

    /// An amount summed over its processes.
    pub(crate) fn total(&self, amount: impl Fn(&Entry) -> u64) -> u64 {
        self.entries.iter().map(amount).fold(0, u64::saturating_add)
    }

    /// An entry's growth for each step, in bytes or, for a kind with no size, in blocks.
    pub(crate) fn rate(&self, entry: &Entry) -> f64 {
        if self.stack.kind.has_size() { entry.detail().byte_rate } else { entry.detail().block_rate }
    }

    /// What an entry has [kept](Entry::kept), in bytes or, for a kind with no size, in blocks.
    pub(crate) fn kept(&self, entry: &Entry) -> u64 {
        if self.stack.kind.has_size() { entry.kept().bytes } else { entry.kept().blocks }
    }

    /// The frame that called the allocator, wrappers aside.
    pub fn caller(&self) -> Option<&Frame> {
        self.stack.frame(self.origin.caller)
    }

    /// The user's nearest frame.
    pub(crate) fn user_frame(&self) -> Option<&Frame> {
        self.stack.frame(self.origin.user?)
    }

    /// The frame that names it: the user's nearest, or else the caller.
    pub(crate) fn place(&self) -> Option<&Frame> {
        self.origin.place(&self.stack)
    }

    /// The frames that lead to its place, without the start-up code beneath every program.
    pub(crate) fn callers_of_place(&self) -> impl Iterator<Item = &Frame> {
        let outer = self.stack.frames().skip(self.origin.user.unwrap_or(self.origin.caller) + 1);
        let is_python = self.place().is_some_and(Frame::is_python);
        let helps = move |frame: &&Frame| {
            self.origin.owners.of(frame) != Owner::Runtime && (frame.names.is_some() || !is_python)
        };
        outer.filter(helps).filter(|frame| !is_program_entry(frame))
    }

    /// The innermost Python package below the user's line: the one that allocated, or that called the library which did.
    pub(crate) fn package(&self) -> Option<&str> {
        let inner = self.stack.frames().take(self.origin.user.filter(|_| self.stack.has_python())?);
        let among =
            |owner: Owner| inner.clone().filter(|frame| self.origin.owners.of(frame) == owner).find_map(package);
        among(Owner::Library).or_else(|| among(Owner::Runtime))
    }

    /// The MPI function that it passes through.
    pub(crate) fn mpi_call(&self) -> Option<Cow<'_, str>> {
        let allocator = self.stack.allocator();
        let direct = allocator.is_mpis().then(|| demangle(allocator.name(), false).into());
        direct.or_else(|| Some(self.stack.frame(self.origin.mpi_call?)?.name()))
    }
}

/// Requests of one size that failed at one site.
#[derive(Debug)]
pub struct Failure {
    /// An index into [`Job::processes`].
    pub process: u32,
    /// The bytes asked for.
    pub size: u64,
    /// How often.
    pub count: u64,
    /// Where.
    pub stack: Stack,
    /// Whose code that is.
    pub origin: Arc<Origin>,
}
