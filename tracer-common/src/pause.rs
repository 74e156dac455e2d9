//! The points at which a thread waits for the tracer to scan its process for pointers.

use crate::word::Word;

/// Where a thread can pause.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Point {
    /// On entry to the iteration function.
    Boundary = 1,
    /// On entry to `MPI_Finalize` or `_exit`.
    End,
}

/// The tracer asks for a pause by writing a count, from 1. A thread that reaches it puts back zero, which means never.
#[repr(C)]
#[derive(Default, zerocopy::FromBytes)]
pub struct Pauses {
    /// The call of the iteration function at which to pause.
    pub at_call: Word,
    /// One, to pause at the end.
    pub at_end: Word,
    /// The [`Point`] at which a thread waits, or zero.
    pub reached: Word,
}

impl Pauses {
    /// The word that asks for a pause at `point`.
    #[inline(always)]
    pub fn due(&self, point: Point) -> &Word {
        match point {
            Point::Boundary => &self.at_call,
            Point::End => &self.at_end,
        }
    }

    /// Whether the call that is number `count` at `point` has to pause.
    #[inline(always)]
    pub fn is_due(&self, point: Point, count: u64) -> bool {
        count > self.due(point).get().wrapping_sub(1)
    }

    /// Tells that a thread is about to wait at `point`.
    #[inline(always)]
    pub fn arrive(&self, point: Point) {
        self.due(point).set(0);
        self.reached.set(point as u64);
    }

    /// Where a thread waits.
    pub fn waiting(&self) -> Option<Point> {
        [Point::Boundary, Point::End].into_iter().find(|&point| self.reached.get() == point as u64)
    }
}
