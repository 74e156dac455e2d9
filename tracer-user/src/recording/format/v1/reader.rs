//! Reads version 1.

use std::ops::Range;

use super::records::{Kind, Record, StackEnd, Symbol};
use crate::recording::format::assembler::Assembler;
use crate::recording::format::blocks::Blocks;
use crate::recording::format::stacks::{CodeTable, SharedStacks};
use crate::recording::{Address, Module, ProcessFile, Stack, Update};

/// A site whose stack is built once the whole file has been read.
struct PendingSite {
    number: u32,
    id: u64,
    kind: Kind,
    allocator: Box<str>,
    /// In [`Reader::frame_numbers`].
    frames: Range<usize>,
    end: StackEnd,
}

struct Reader {
    assembler: Assembler,
    code: CodeTable,
    sites: Vec<PendingSite>,
    /// The stacks of all sites, one after the other.
    frame_numbers: Vec<u32>,
}

pub fn read(name: &str, blocks: &Blocks<'_>, stacks: &SharedStacks) -> ProcessFile {
    let assembler = Assembler::new(name);
    let mut reader = Reader { assembler, code: CodeTable::default(), sites: Vec::new(), frame_numbers: Vec::new() };
    let damaged = blocks.unpack(|block| reader.block(block));
    reader.assembler.damaged += damaged;
    reader.finish(stacks)
}

impl Reader {
    fn block(&mut self, mut rest: &[u8]) {
        while !rest.is_empty() {
            // Records have no lengths, so nothing after a bad one can be found.
            let Ok((record, after)) = postcard::take_from_bytes::<Record<'_>>(rest) else {
                self.assembler.damaged += rest.len();
                return;
            };
            self.record(record, rest.len() - after.len());
            rest = after;
        }
    }

    fn record(&mut self, record: Record<'_>, bytes: usize) {
        let mut apply = |update| self.assembler.apply(update, bytes);
        match record {
            Record::Identity(identity) => self.assembler.file.identity = *identity,
            Record::Module { number, path } => {
                self.code.add_module(number, Module { path: path.into(), build_id: None, build_hash: 0, facts: None });
            }
            Record::Frame { number, module, offset, symbols } => {
                self.code.add_frame(number, Address { module, offset }, symbols.into_iter().map(owned).collect());
            }
            Record::Site { number, id, kind, allocator, frames, end, born } => {
                self.assembler.site(number).born = born;
                let start = self.frame_numbers.len();
                self.frame_numbers.extend(frames);
                let frames = start..self.frame_numbers.len();
                self.sites.push(PendingSite { number, id, kind, allocator: allocator.into(), frames, end });
            }
            Record::Reading { site, reading } => apply(Update::Reading { site, reading }),
            Record::Totals { site, totals } => apply(Update::Totals { site, totals, last_allocation: 0 }),
            Record::Grew { site, size } => apply(Update::LargerRequest { site, size }),
            Record::Failed { site, size, count } => apply(Update::FailedRequests { site, size, count }),
            Record::Progress(progress) => apply(Update::Progress(progress)),
            Record::Memory(sample) => apply(Update::Memory { sample, cpu: None }),
            Record::Shared(mappings) => apply(Update::SharedMappings(mappings)),
            Record::Note(note) => apply(Update::Note(note)),
            Record::End(ending) => apply(Update::End(ending)),
        }
    }

    fn finish(mut self, stacks: &SharedStacks) -> ProcessFile {
        let is_sound = self.assembler.damaged == 0;
        let mut known = stacks.lock();
        for PendingSite { number, id, kind, allocator, frames, end } in self.sites {
            self.assembler.site(number).stack = known.stack(id, is_sound, |known| {
                let frames = self.code.expand(self.frame_numbers[frames].iter().copied().map(Some), known);
                Stack { id, kind, allocator: allocator.into(), frames, end }
            });
        }
        drop(known);
        ProcessFile { modules: self.code.into_modules(), ..self.assembler.finish() }
    }
}

fn owned(Symbol { name, file, line }: Symbol<'_>) -> Symbol<'static> {
    Symbol { name: name.into_owned().into(), file: file.into_owned().into(), line }
}
