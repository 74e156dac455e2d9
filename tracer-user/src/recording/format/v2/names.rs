//! The file of added names: the framing of a process's file, with only modules and frames in it.

use prost::Message as _;

use super::reader::split_record;
use super::wire::{self, record::Body};
use super::writer::append;
use crate::model::AddedNames;
use crate::recording::format::blocks::{self, BLOCK_BYTES, Framer, Version};

pub fn write_names(names: &AddedNames) -> Vec<u8> {
    let mut framer = Framer::new(Version::Two);
    for (&build_hash, frames) in names {
        let mut frames = frames.iter().peekable();
        // Each block starts with its module, so that damage to one cannot give its frames to another.
        while frames.peek().is_some() {
            let mut block = Vec::new();
            append(&mut block, Body::Module(wire::Module { number: 1, build_hash, ..wire::Module::default() }));
            while let Some((&offset, symbols)) = frames.next_if(|_| block.len() < BLOCK_BYTES) {
                let symbols = symbols.iter().map(wire::Symbol::of).collect();
                append(&mut block, Body::Frame(wire::Frame { number: 0, module: 1, offset, symbols }));
            }
            framer.push(&block);
        }
    }
    framer.ready
}

/// What is sound of the names, and whether that is all of them.
pub fn read_names(bytes: &[u8]) -> (AddedNames, bool) {
    let mut names = AddedNames::new();
    let damaged = blocks::find(bytes).unpack(|mut rest| {
        let mut build_hash = 0;
        while let Some((record, after)) = split_record(rest) {
            match wire::Record::decode(record).ok().and_then(|record| record.body) {
                Some(Body::Module(module)) => build_hash = module.build_hash,
                Some(Body::Frame(frame)) => {
                    let symbols = frame.symbols.into_iter().map(wire::Symbol::into_model).collect();
                    names.entry(build_hash).or_default().insert(frame.offset, symbols);
                }
                _ => {}
            }
            rest = after;
        }
    });
    (names, damaged == 0)
}
