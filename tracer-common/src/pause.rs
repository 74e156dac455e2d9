//! The points at which a thread waits for the tracer to scan its process for pointers.
//!
//! A thread waits only where it has come by itself, and is in no system call. No other thread is stopped.

use crate::word::Word;

/// Where a thread can pause. Under preload one thread of a process waits at a time, and a later point here outranks an earlier.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Point {
    /// On its way out of the allocator.
    Allocation = 1,
    /// On entry to the iteration function.
    Boundary,
    /// On entry to `exit`, before any destructor has run.
    Exit,
    /// On entry to `MPI_Finalize` or `_exit`.
    End,
}

impl Point {
    /// In order.
    pub const ALL: [Self; 4] = [Self::Allocation, Self::Boundary, Self::Exit, Self::End];

    /// The point that has this number.
    pub fn from_number(number: u64) -> Option<Self> {
        Self::ALL.into_iter().find(|&point| point as u64 == number)
    }
}

/// The tracer asks for a pause by writing a count, from 1. A thread that reaches it puts back zero, which means never.
#[repr(C)]
#[derive(Default, zerocopy::FromBytes)]
pub struct Pauses {
    /// For each point, the call at which to pause. Only a boundary's is ever more than one.
    due: [Word; Point::ALL.len()],
    /// The [`Point`] at which a thread waits under preload, or zero.
    pub reached: Word,
}

impl Pauses {
    /// The word that asks for a pause at `point`.
    #[inline(always)]
    pub fn due(&self, point: Point) -> &Word {
        &self.due[point as usize - 1]
    }

    /// Whether the call that is number `count` at `point` has to pause. Of several threads, only one is told so.
    #[inline(always)]
    pub fn take(&self, point: Point, count: u64) -> bool {
        let due = self.due(point).get();
        count > due.wrapping_sub(1) && self.due(point).replace_if(due, 0)
    }

    /// All its words.
    pub fn words(&self) -> impl Iterator<Item = &Word> {
        self.due.iter().chain([&self.reached])
    }
}
