//! Which addresses are roots, and of what kind.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::model::Address;

/// What a region of roots is. An `object` is the tracer's number for one, or zero.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Place {
    Globals {
        object: u32,
        bias: u64,
    },
    ThreadLocals {
        object: u32,
        start: u64,
    },
    /// The frame of the function that has this instruction.
    Frame(Address),
    /// The name of its file, or nothing.
    Mapping(String),
    /// Memory that may be free, and have pointers left in it. What only this points to is not called lost, and has no
    /// holder either.
    Stale,
}

/// Which of several roots that reach a block is named as its holder: the lowest.
///
/// All roots of one wave are searched from at once, so the nearest gets the block. A later wave gets what is left.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Precedence {
    pub wave: u8,
    pub among_equals: u8,
}

impl Precedence {
    pub const PROGRAM: Self = Self { wave: 0, among_equals: 0 };
    pub const OUTER_FRAME: Self = Self { wave: 0, among_equals: 1 };
    pub const LIBRARY: Self = Self { wave: 0, among_equals: 2 };
    pub const MAPPING: Self = Self { wave: 0, among_equals: 3 };
    /// Part of a stack that is in no known frame.
    pub const STACK: Self = Self { wave: u8::MAX - 1, among_equals: 0 };
    pub const STALE: Self = Self { wave: u8::MAX, among_equals: 0 };

    /// The same order turned round, from 1, so that memory which has never been written means no root.
    pub fn rank(self) -> u16 {
        !u16::from_be_bytes([self.wave, self.among_equals])
    }

    /// A callee mostly works on what its caller keeps, so each frame comes after those outside it. `depth` counts from
    /// the outermost.
    pub fn of_frame(depth: usize) -> Self {
        /// `main` is the fourth, after the start-up code.
        const MAIN: usize = 3;
        Self { wave: depth.saturating_sub(MAIN).min(Self::STACK.wave.into()) as u8, ..Self::OUTER_FRAME }
    }
}

pub struct Region {
    pub place: Place,
    pub precedence: Precedence,
    /// It may have the C library's pointers to its free chunks.
    pub has_free_lists: bool,
}

impl Region {
    /// A coroutine's stack and a plugin's thread-locals are heap blocks, and roots all the same.
    pub fn may_be_in_a_block(&self) -> bool {
        matches!(self.place, Place::Frame(_) | Place::ThreadLocals { .. })
    }
}

/// Regions are named by their index.
#[derive(Default)]
pub struct Regions {
    pub all: Vec<Region>,
    /// The number of the object that is the C library.
    libc: Option<u32>,
    /// What the addresses are from each of these up to the next.
    starts: BTreeMap<u64, Option<u32>>,
    /// Values that are in no memory, or that belong to another frame than the one in which they are saved.
    pub registers: Vec<(u32, u64)>,
    /// For each thread that may have a pointer in a register which cannot be seen, its frame and the block that it was last
    /// given. If nothing else leads to that block, the register is taken to hold whatever the block is a part of.
    pub clues: Vec<(u32, u64)>,
}

impl Regions {
    pub fn new(libc: Option<u32>) -> Self {
        Self { libc, ..Self::default() }
    }

    pub fn add(&mut self, place: Place, precedence: Precedence) -> u32 {
        let has_free_lists = match place {
            Place::Globals { object, .. } | Place::Frame(Address { module: object, .. }) => self.libc == Some(object),
            Place::Stale => true,
            Place::ThreadLocals { .. } | Place::Mapping(_) => false,
        };
        self.all.push(Region { place, precedence, has_free_lists });
        self.all.len() as u32 - 1
    }

    /// Gives addresses to a region or to none, whatever they were before.
    pub fn assign(&mut self, range: Range<u64>, region: Option<u32>) {
        if range.is_empty() {
            return;
        }
        let after = self.at(range.end);
        self.starts.extract_if(range.clone(), |_, _| true).for_each(drop);
        self.starts.extend([(range.start, region), (range.end, after)]);
    }

    pub fn at(&self, address: u64) -> Option<u32> {
        self.starts.range(..=address).next_back().and_then(|(_, &region)| region)
    }

    /// Whether the region is a frame of the C library's, or its variables.
    pub fn is_of_libc(&self, region: u32) -> bool {
        let region = &self.all[region as usize];
        region.has_free_lists && region.place != Place::Stale
    }

    /// In order of address.
    pub fn ranges(&self) -> Vec<(Range<u64>, u32)> {
        let ends = self.starts.keys().skip(1);
        self.starts.iter().zip(ends).filter_map(|((&start, &region), &end)| Some((start..end, region?))).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_later_assignment_cuts_into_the_earlier_ones() {
        let mut regions = Regions::default();
        regions.assign(10..50, Some(0));
        regions.assign(50..90, Some(1));
        regions.assign(20..30, None);
        regions.assign(40..60, Some(2));
        assert_eq!(regions.ranges(), [(10..20, 0), (30..40, 0), (40..60, 2), (60..90, 1)]);
    }
}
