//! Framing: a file is a header and then blocks, each compressed and checked by itself, so that damage costs only
//! the blocks that it touches.

use std::io::Write as _;

use flate2::write::DeflateEncoder;
use flate2::{Compression, Decompress, FlushDecompress};

use super::Record;

const MAGIC: &[u8; 8] = b"leakrank";
pub const VERSION: u32 = 1;
const SYNC: &[u8; 4] = b"\xf5lrb";
/// The marker, then the checksum of all that follows, the program's number, and the sizes packed and plain.
const BLOCK_HEADER: usize = 20;
/// A block is closed once it holds this much.
const BLOCK_BYTES: usize = 256 << 10;
/// No honest block is larger, even with the longest of names in it.
const MAX_BLOCK_BYTES: usize = 64 << 20;

/// Turns records into the bytes of a file.
pub struct Encoder {
    /// Counts the programs that the process has run. Only the last one's records are read.
    program: u32,
    open: Vec<u8>,
    ready: Vec<u8>,
}

impl Default for Encoder {
    fn default() -> Self {
        let version = VERSION.to_le_bytes();
        let ready = [MAGIC.as_slice(), &version, &crc32fast::hash(&version).to_le_bytes()].concat();
        Self { program: 0, open: Vec::new(), ready }
    }
}

impl Encoder {
    /// Adds a record. An identity starts a new program, and has a block to itself.
    pub fn push(&mut self, record: &Record<'_>) {
        let is_identity = matches!(record, Record::Identity(_));
        if is_identity {
            self.close_block();
            self.program += 1;
        }
        postcard::to_io(record, &mut self.open).expect("writing to memory cannot fail");
        if is_identity || self.open.len() >= BLOCK_BYTES {
            self.close_block();
        }
    }

    /// The bytes that have yet to be written. The caller removes those that it writes.
    pub fn bytes(&mut self) -> &mut Vec<u8> {
        self.close_block();
        &mut self.ready
    }

    fn close_block(&mut self) {
        if self.open.is_empty() {
            return;
        }
        let mut deflate = DeflateEncoder::new(Vec::new(), Compression::new(3));
        let packed =
            deflate.write_all(&self.open).and_then(|()| deflate.finish()).expect("writing to memory cannot fail");
        let mut body = [self.program, packed.len() as u32, self.open.len() as u32].map(u32::to_le_bytes).concat();
        body.extend(packed);
        self.ready.extend([SYNC.as_slice(), &crc32fast::hash(&body).to_le_bytes(), &body].concat());
        self.open = Vec::new();
    }
}

/// The plain bytes of the last program's blocks.
#[derive(Default)]
pub struct Blocks {
    pub blocks: Vec<Vec<u8>>,
    /// Bytes that belong to no sound block.
    pub damaged: usize,
}

fn word(bytes: &[u8], index: usize) -> Option<u32> {
    bytes.get(index * 4..)?.first_chunk().map(|word| u32::from_le_bytes(*word))
}

/// The file's format version, if its header is sound.
pub fn version(file: &[u8]) -> Option<u32> {
    let version = word(file, 2).filter(|_| file.starts_with(MAGIC))?;
    (word(file, 3)? == crc32fast::hash(&version.to_le_bytes())).then_some(version)
}

pub fn decode(file: &[u8]) -> Blocks {
    let mut rest = if version(file).is_some() { &file[16..] } else { file };
    let (mut found, mut current, mut inflater) = (Blocks::default(), 0, Decompress::new(false));
    while !rest.is_empty() {
        let used = match block(rest, &mut inflater) {
            Some((program, plain, used)) => {
                if std::mem::replace(&mut current, program) != program {
                    found.blocks.clear();
                }
                found.blocks.push(plain);
                used
            }
            None => {
                let skipped = memchr::memmem::find(&rest[1..], SYNC).map_or(rest.len(), |at| at + 1);
                found.damaged += skipped;
                skipped
            }
        };
        rest = &rest[used..];
    }
    found
}

fn block(bytes: &[u8], inflater: &mut Decompress) -> Option<(u32, Vec<u8>, usize)> {
    let (packed, size) = (word(bytes, 3)? as usize, word(bytes, 4)? as usize);
    let whole = bytes.get(..BLOCK_HEADER + packed).filter(|_| bytes.starts_with(SYNC) && size <= MAX_BLOCK_BYTES)?;
    (crc32fast::hash(&whole[8..]) == word(bytes, 1)?).then_some(())?;
    let mut plain = Vec::with_capacity(size);
    inflater.reset(false);
    inflater.decompress_vec(&whole[BLOCK_HEADER..], &mut plain, FlushDecompress::Finish).ok()?;
    (plain.len() == size).then_some((word(bytes, 2)?, plain, whole.len()))
}
