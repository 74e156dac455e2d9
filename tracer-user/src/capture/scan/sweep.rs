//! Reads a process's memory once, in order of address, and notes each word that points into a block.

use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering};

use tracer_common::ledger::Slot;

use super::blocks::MANY_BLOCKS;
use super::graph::{Pointers, Seed};
use super::index::{Index, block_at, extent};
use super::memory::{Buffer, Memory, Span, WORD};
use super::regions::{Place, Region, Regions};
use super::{Deadline, large};
use crate::model::Skipped;

/// Words that are tested together for whether any can be a pointer. In an array of numbers none can.
const GROUP: usize = 64;
/// Memory is shared out among threads, and the deadline is looked at, in stretches of this size.
const STRETCH: u64 = 4 << 20;
/// So many bytes in blocks are worth another thread.
const MANY_BYTES: u64 = 16 << 20;
/// A block that is made during the sweep is expected within this distance of the others.
const HEAP_MARGIN: u64 = 1 << 30;
/// Of a stretch's words that lead to no block, so many are kept. More are numbers, or stale.
const MOST_MISSES: usize = 4 << 10;
/// A block this near to the sweep is in the cache, or about to be.
const NEAR: u64 = 64 << 10;
/// More pointers than this would take the tracer gigabytes.
const MOST_POINTERS: usize = 1 << 28;

/// Reads `spans`. `blocks` are in order of address.
pub fn sweep(
    blocks: &[Slot],
    regions: &Regions,
    (memory, spans): (&Memory, &[Span]),
    deadline: &Deadline,
) -> Result<Pointers, Skipped> {
    let (index, ranges, pointers) = (Index::new(blocks), regions.ranges(), AtomicUsize::new(0));
    let all = index.addresses();
    let candidates = all.start.saturating_sub(HEAP_MARGIN).max(all.start / 2)..all.end + HEAP_MARGIN.min(all.end);
    let heap = Heap { index, candidates, blocks, regions: &regions.all, ranges: &ranges };

    let stretches = spans.iter().flat_map(|span| {
        let starts = span.range.clone().step_by(STRETCH as usize);
        starts.map(|start| Span { range: start..span.range.end.min(start + STRETCH), ..*span })
    });
    let bytes: u64 = blocks.iter().map(|block| block.block().size).sum();
    let found = large::in_parallel(
        stretches.take_while(|_| deadline.check().is_ok() && pointers.load(Ordering::Relaxed) <= MOST_POINTERS),
        large::threads_for((blocks.len() / MANY_BLOCKS).max((bytes / MANY_BYTES) as usize)),
        || (Buffer::default(), vec![0; blocks.len()]),
        |(buffer, best_seeds), stretch| {
            let mut sweep = Sweep::new(&heap, stretch.range.start, best_seeds);
            memory.visit(&stretch, buffer, |address, words| sweep.take(address, words))?;
            pointers.fetch_add(sweep.found.count(), Ordering::Relaxed);
            Ok(sweep.found)
        },
    );
    let found = found.into_iter().collect::<Result<Vec<Pointers>, Skipped>>()?;
    deadline.check()?;
    if pointers.into_inner() > MOST_POINTERS {
        return Err(Skipped::CutShort);
    }
    let mut pointers = Pointers::join(found, blocks.len());
    pointers.seeds.extend(seeds_of(&regions.registers, blocks));
    Ok(pointers)
}

/// Those of `values`, each with its region, that point into a block.
pub fn seeds_of(values: &[(u32, u64)], blocks: &[Slot]) -> impl Iterator<Item = Seed> {
    values.iter().filter_map(|&(region, value)| Some(Seed { block: block_at(blocks, value)?, region, address: 0 }))
}

/// What all threads of a sweep look at.
struct Heap<'a> {
    index: Index<'a>,
    /// The values that may be pointers.
    candidates: Range<u64>,
    blocks: &'a [Slot],
    regions: &'a [Region],
    /// The ranges of roots, in order, with their regions.
    ranges: &'a [(Range<u64>, u32)],
}

/// The sweep of one stretch.
struct Sweep<'a> {
    heap: &'a Heap<'a>,
    /// The first block and the first range of roots that it has not passed.
    block: usize,
    range: usize,
    /// For each block, the rank of the best root that points to it so far. No worse one need be kept.
    best_seeds: &'a mut [u16],
    /// The addresses of the block that the last pointer led to, and its index.
    last_target: (Range<u64>, u32),
    /// The range of roots that the last other one led into.
    last_root: Range<u64>,
    found: Pointers,
}

impl<'a> Sweep<'a> {
    fn new(heap: &'a Heap<'a>, start: u64, best_seeds: &'a mut [u16]) -> Self {
        let block = heap.blocks.partition_point(|block| block.address() <= start).saturating_sub(1);
        let range = heap.ranges.partition_point(|(range, _)| range.end <= start);
        Self { heap, block, range, best_seeds, last_target: (0..0, 0), last_root: 0..0, found: Pointers::default() }
    }

    fn take(&mut self, address: u64, words: &[u64]) {
        let all = self.heap.candidates.clone();
        for (group, start) in words.as_chunks::<GROUP>().0.iter().zip((address..).step_by(GROUP * WORD as usize)) {
            // Neither difference is negative for a word in the heap. Written so, it needs no comparison and vectorises.
            let signs = group
                .iter()
                .fold(u64::MAX, |signs, word| signs & (word.wrapping_sub(all.start) | all.end.wrapping_sub(*word)));
            if (signs as i64) < 0 {
                continue;
            }
            // Which words are in range is as good as random, so they are gathered without a branch.
            let (mut places, mut count) = ([0u8; GROUP], 0);
            for (place, word) in (0..).zip(group) {
                places[count % GROUP] = place;
                count += usize::from(word.wrapping_sub(all.start) < all.end - all.start);
            }
            let candidates =
                places[..count].iter().map(|&place| (start + u64::from(place) * WORD, group[usize::from(place)]));
            if self.heap.blocks.len() >= MANY_BLOCKS {
                let far = candidates.clone().filter(|(address, value)| address.abs_diff(*value) > NEAR);
                self.heap.index.prepare(far.map(|(_, value)| value));
            }
            candidates.for_each(|(address, value)| self.take_candidate(address, value));
        }
    }

    fn take_candidate(&mut self, address: u64, value: u64) {
        let Heap { index, blocks, regions, ranges, .. } = self.heap;
        while blocks.get(self.block).is_some_and(|&block| extent(block).end <= address) {
            self.block += 1;
        }
        while ranges.get(self.range).is_some_and(|(range, _)| range.end <= address) {
            self.range += 1;
        }
        let is_in_block = blocks.get(self.block).is_some_and(|block| block.address() <= address);
        let region = ranges.get(self.range).filter(|(range, _)| range.start <= address).map(|&(_, region)| region);
        let region = region.filter(|&region| !is_in_block || regions[region as usize].may_be_in_a_block());
        if !is_in_block && region.is_none() {
            return;
        }
        // A table of rows, as C programs have for a matrix, points into one block thousands of times.
        if !self.last_target.0.contains(&value) {
            let Some(block) = index.find(value) else { return self.take_miss(address, value) };
            self.last_target = (extent(blocks[block as usize]), block);
        }
        let block = self.last_target.1;
        if is_in_block && block as usize != self.block {
            self.found.add(self.block, block);
        }
        let Some(region) = region else { return };
        let Region { precedence, has_free_lists, .. } = regions[region as usize];
        let best = &mut self.best_seeds[block as usize];
        if precedence.rank() > *best && !(has_free_lists && is_next_chunk(blocks[block as usize], value)) {
            *best = precedence.rank();
            self.found.seeds.push(Seed { block, region, address });
        }
    }

    /// Python's objects and the program's variables point to each other far more often than to a new block.
    fn take_miss(&mut self, address: u64, value: u64) {
        let Heap { regions, ranges, .. } = self.heap;
        if self.found.misses.len() == MOST_MISSES || !value.is_multiple_of(WORD) || self.last_root.contains(&value) {
            return;
        }
        match ranges.get(ranges.partition_point(|(range, _)| range.end <= value)) {
            Some((range, region)) if range.contains(&value) && regions[*region as usize].place != Place::Stale => {
                self.last_root = range.clone();
            }
            _ => self.found.misses.push((address, value)),
        }
    }
}

/// glibc's address for a chunk is 16 bytes before its block, which can be the last word of the block before.
fn is_next_chunk(block: Slot, value: u64) -> bool {
    value != block.address() && value.is_multiple_of(2 * WORD) && value + WORD >= extent(block).end
}
