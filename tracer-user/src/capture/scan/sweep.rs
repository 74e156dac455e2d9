//! Reads a process's memory once, in order of address, and notes each word that points into a block.

use std::ops::Range;

use tracer_common::ledger::Slot;

use super::Deadline;
use super::graph::{Graph, Seed};
use super::index::{Index, extent};
use super::memory::{Memory, Span, WORD};
use super::regions::{Precedence, Region, Regions};
use crate::recording::Skipped;

/// Words that are tested together for whether any can be a pointer. In an array of numbers none can.
const GROUP: usize = 32;
/// More pointers than this would take the tracer over a gigabyte.
const MOST_POINTERS: usize = 1 << 28;

pub fn sweep(
    mut blocks: Vec<Slot>,
    regions: &Regions,
    memory: &Memory,
    spans: &[Span],
    deadline: Deadline,
) -> Result<Graph, Skipped> {
    blocks.sort_unstable_by_key(|block| block.address());
    // A thread that was stopped while it moved a block within its table has it there twice.
    blocks.dedup_by_key(|block| block.address());
    deadline.check()?;
    let ranges = regions.ranges();
    let mut sweep = Sweep {
        index: Index::new(&blocks),
        blocks: &blocks,
        regions: &regions.all,
        block: 0,
        ranges: &ranges,
        best_seeds: vec![Precedence::NONE; blocks.len()],
        graph: Graph::default(),
    };
    for &(region, value) in &regions.registers {
        if let Some(block) = sweep.index.find(value) {
            sweep.add_seed(Seed { block, region, address: 0 });
        }
    }
    memory.visit(spans, deadline, |address, words| sweep.take(address, words))?;
    let graph = sweep.graph;
    if graph.targets.len() > MOST_POINTERS { Err(Skipped::CutShort) } else { Ok(Graph { blocks, ..graph }) }
}

struct Sweep<'a> {
    index: Index<'a>,
    blocks: &'a [Slot],
    regions: &'a [Region],
    /// The first block that the sweep has not passed.
    block: usize,
    /// The ranges of roots that it has not passed, with their regions.
    ranges: &'a [(Range<u64>, u32)],
    /// For each block, the best of the roots that point to it so far. No worse one need be kept.
    best_seeds: Vec<Precedence>,
    graph: Graph,
}

impl Sweep<'_> {
    fn take(&mut self, address: u64, words: &[u64]) {
        if self.graph.targets.len() > MOST_POINTERS {
            return;
        }
        let heap = self.index.addresses();
        for (group, start) in words.as_chunks::<GROUP>().0.iter().zip((address..).step_by(GROUP * WORD as usize)) {
            // Neither difference is negative for a word in the heap. Written so, it needs no comparison and vectorises.
            let signs = group
                .iter()
                .fold(u64::MAX, |signs, word| signs & (word.wrapping_sub(heap.start) | heap.end.wrapping_sub(*word)));
            if (signs as i64) < 0 {
                continue;
            }
            for (&word, address) in group.iter().zip((start..).step_by(WORD as usize)) {
                if heap.contains(&word) {
                    self.take_candidate(address, word);
                }
            }
        }
    }

    fn take_candidate(&mut self, address: u64, value: u64) {
        while self.blocks.get(self.block).is_some_and(|&block| extent(block).end <= address) {
            self.block += 1;
        }
        while self.ranges.first().is_some_and(|(range, _)| range.end <= address) {
            self.ranges = &self.ranges[1..];
        }
        let is_in_block = self.blocks.get(self.block).is_some_and(|block| block.address() <= address);
        let region = self.ranges.first().filter(|(range, _)| range.start <= address).map(|&(_, region)| region);
        let region = region.filter(|&region| !is_in_block || self.regions[region as usize].may_be_in_a_block());
        if !is_in_block && region.is_none() {
            return;
        }
        let Some(target) = self.index.find(value) else { return };
        if is_in_block && target as usize != self.block {
            self.graph.add_pointer(self.block as u32, target);
        }
        if let Some(region) = region
            && !(self.regions[region as usize].has_free_lists && is_next_chunk(self.blocks[target as usize], value))
        {
            self.add_seed(Seed { block: target, region, address });
        }
    }

    fn add_seed(&mut self, seed: Seed) {
        let (precedence, best) =
            (self.regions[seed.region as usize].precedence, &mut self.best_seeds[seed.block as usize]);
        if precedence < *best {
            *best = precedence;
            self.graph.seeds.push(seed);
        }
    }
}

/// glibc's address for a chunk is 16 bytes before its block, which can be the last word of the block before.
fn is_next_chunk(block: Slot, value: u64) -> bool {
    value != block.address() && value.is_multiple_of(2 * WORD) && value + WORD >= extent(block).end
}
