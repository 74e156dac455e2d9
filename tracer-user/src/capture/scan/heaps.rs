//! Finds glibc's heaps. They are no roots, since their free chunks keep the pointers that they had.

use std::ops::Range;

use tracer_common::arch::PAGE;
use tracer_common::ledger::Slot;

use super::memory::{Span, WORD, Words};

/// A heap for threads starts at a multiple of its largest size. That is 64 MiB, or four huge pages if glibc is told to use those.
const HEAP_ALIGNMENT: u64 = 8 << 20;
const LARGEST_HEAP: u64 = 4 << 30;

/// A chunk starts this far before its block. Its second word is its size, with these flags in the low bits.
const CHUNK_HEADER: u64 = 2 * WORD;
const BEFORE_IS_USED: u64 = 1;
const IS_MAPPED: u64 = 2;
const FLAGS: u64 = 7;
const SMALLEST_CHUNK: u64 = 32;
/// The start of a heap is looked for this far before its first live block.
const LONGEST_LEAD: u64 = 64 << 20;

/// The heaps for threads in the touched parts of an anonymous mapping.
pub fn of_threads(touched: &[Span], words: &mut Words<'_>) -> Vec<Range<u64>> {
    let starts = |span: &Span| {
        (span.range.start.next_multiple_of(HEAP_ALIGNMENT)..span.range.end).step_by(HEAP_ALIGNMENT as usize)
    };
    touched.iter().flat_map(starts).filter_map(|start| heap_at(start, words)).collect()
}

/// Such a heap starts with the address of its arena, which lies just inside the first of them, the address of the heap before,
/// the size in use and the size that is writable.
fn heap_at(start: u64, words: &mut Words<'_>) -> Option<Range<u64>> {
    let [arena, before, used, writable] = [0, 1, 2, 3].map(|index| words.at(start + index * WORD));
    let is_heap = (1..PAGE).contains(&(arena % HEAP_ALIGNMENT))
        && arena > HEAP_ALIGNMENT
        && before.is_multiple_of(HEAP_ALIGNMENT)
        && (PAGE..=writable).contains(&used)
        && writable <= LARGEST_HEAP
        && (used | writable).is_multiple_of(PAGE);
    is_heap.then(|| start..start + writable)
}

/// The pieces of the main heap in a mapping that has these `blocks`, and no heap for threads.
///
/// glibc maps those when it is told to use huge pages, or when `brk` fails. They have no header, and the kernel may have joined
/// them to a mapping of the program's. So each is followed from chunk to chunk, outwards from its live blocks.
pub fn of_main_arena(mapping: Range<u64>, blocks: &[Slot], mut read: impl FnMut(u64) -> u64) -> Vec<Range<u64>> {
    let mut pieces: Vec<Range<u64>> = Vec::new();
    // No other mapping can lie between blocks that are less than a page apart.
    for near in blocks.chunk_by(|a, b| b.address() < a.address() + a.block().size + PAGE) {
        let (first, last) = (near[0].address() - CHUNK_HEADER, near[near.len() - 1].address() - CHUNK_HEADER);
        let known_end = pieces.last().map_or(mapping.start, |piece| piece.end);
        let is_mapped = |chunk: u64, read: &mut dyn FnMut(u64) -> u64| read(chunk + WORD) & IS_MAPPED != 0;
        if is_mapped(first, &mut read) && is_mapped(last, &mut read) {
            continue;
        }
        let start = if first <= known_end { known_end } else { start_of_piece(known_end, first, &mut read) };
        // It stops at the next live block, if that is of the same piece.
        let next = blocks.get(blocks.partition_point(|block| block.address() <= last + CHUNK_HEADER));
        let limit = next.map_or(mapping.end, |block| block.address() - CHUNK_HEADER);
        pieces.push(start..follow(last, limit, &mut read));
    }
    pieces
}

/// Where the chain of chunks from `chunk` ends, or the last place before `limit`.
fn follow(mut chunk: u64, limit: u64, read: &mut impl FnMut(u64) -> u64) -> u64 {
    while chunk < limit {
        let header = read(chunk + WORD);
        let size = header & !FLAGS;
        if header & IS_MAPPED != 0
            || size < SMALLEST_CHUNK
            || !size.is_multiple_of(CHUNK_HEADER)
            || size > limit - chunk
        {
            break;
        }
        chunk += size;
    }
    chunk
}

/// A piece starts on a page, with a chunk that has none before it.
fn start_of_piece(lowest: u64, chunk: u64, read: &mut impl FnMut(u64) -> u64) -> u64 {
    let pages = lowest.max(chunk.saturating_sub(LONGEST_LEAD)).div_ceil(PAGE)..=chunk / PAGE;
    let mut starts = pages.rev().map(|page| page * PAGE);
    let is_start = |&start: &u64| {
        read(start) == 0 && read(start + WORD) & BEFORE_IS_USED != 0 && follow(start, chunk, read) == chunk
    };
    starts.find(is_start).unwrap_or(chunk)
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use tracer_common::ledger::Block;

    use super::*;

    #[test]
    fn a_mapped_piece_of_the_main_heap_is_told_from_its_neighbours() {
        // The program's own memory, then a piece with free chunks around two live ones, and then a block with its own mapping.
        let sizes =
            [(0x4000, 0x2101), (0x6100, 0x31), (0x6130, 0x3001), (0x9130, 0x30), (0x9160, 0x2ea1), (0xe000, 0x2002)];
        let memory: HashMap<u64, u64> = sizes.into_iter().map(|(chunk, size)| (chunk + WORD, size)).collect();
        let blocks = [0x6110, 0x9140, 0xe010].map(|address| Slot::new(address, Block { size: 32, site: 1 }));
        let pieces = of_main_arena(0x1000..0x10000, &blocks, |address| memory.get(&address).copied().unwrap_or(0));
        assert_eq!(pieces, [0x4000..0x9130, 0x9130..0xc000]);
    }
}
