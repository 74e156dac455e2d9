//! Writes version 1.

use super::records::Record;
use crate::recording::format::blocks::{BLOCK_BYTES, Framer, Version};

/// Turns records into the bytes of a file of format version 1.
pub struct Encoder {
    open: Vec<u8>,
    framer: Framer,
}

impl Default for Encoder {
    fn default() -> Self {
        Self { open: Vec::new(), framer: Framer::new(Version::One) }
    }
}

impl Encoder {
    /// Adds a record. An identity starts a new program, and has a block to itself.
    pub fn push(&mut self, record: &Record<'_>) {
        let is_identity = matches!(record, Record::Identity(_));
        if is_identity {
            self.close_block();
            self.framer.next_program();
        }
        postcard::to_io(record, &mut self.open).expect("writing to memory cannot fail");
        if is_identity || self.open.len() >= BLOCK_BYTES {
            self.close_block();
        }
    }

    /// The bytes that have yet to be written. The caller removes those that it writes.
    pub fn bytes(&mut self) -> &mut Vec<u8> {
        self.close_block();
        &mut self.framer.ready
    }

    fn close_block(&mut self) {
        self.framer.push(&std::mem::take(&mut self.open));
    }
}
