//! Framing: a file is a header and then blocks, each compressed and checked by itself, so that damage costs only
//! the blocks that it touches.

use std::io::Write as _;

use flate2::write::DeflateEncoder;
use flate2::{Compression, Decompress, FlushDecompress};
use zerocopy::little_endian::U32;
use zerocopy::{FromBytes, Immutable, IntoBytes};

pub const NEWEST_VERSION: u32 = Version::Two as u32;
pub const FILE_HEADER_BYTES: usize = size_of::<FileHeader>();
/// A block is closed once it holds this much.
pub const BLOCK_BYTES: usize = 256 << 10;
/// No honest block is larger, even with the longest of names in it.
const MAX_BLOCK_BYTES: usize = 64 << 20;
const MAGIC: [u8; 8] = *b"leakrank";
/// A low level, since the tracer shares its cores with the job.
const COMPRESSION: Compression = Compression::new(3);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Version {
    One = 1,
    Two = 2,
}

impl Version {
    /// What each block starts with. Versions differ in it, so that a file can be read without its header.
    fn marker(self) -> [u8; 4] {
        match self {
            Self::One => *b"\xf5lrb",
            Self::Two => *b"\xf5lr2",
        }
    }
}

#[repr(C)]
#[derive(FromBytes, IntoBytes, Immutable)]
struct FileHeader {
    magic: [u8; 8],
    version: U32,
    /// Of the version.
    checksum: U32,
}

#[repr(C)]
#[derive(FromBytes, IntoBytes, Immutable)]
struct BlockHeader {
    marker: [u8; 4],
    /// Of the contents and the packed bytes.
    checksum: U32,
    contents: Contents,
}

#[repr(C)]
#[derive(FromBytes, IntoBytes, Immutable)]
struct Contents {
    /// Counts the programs that the process has run. Only the last one's blocks are read.
    program: U32,
    packed_bytes: U32,
    plain_bytes: U32,
}

impl Contents {
    fn checksum(&self, packed: &[u8]) -> u32 {
        let mut hasher = crc32fast::Hasher::new();
        hasher.update(self.as_bytes());
        hasher.update(packed);
        hasher.finalize()
    }
}

/// Turns plain blocks into the bytes of a file.
pub struct Framer {
    version: Version,
    program: u32,
    /// The bytes that have yet to be written.
    pub ready: Vec<u8>,
}

impl Framer {
    pub fn new(version: Version) -> Self {
        let number = U32::new(version as u32);
        let header = FileHeader { magic: MAGIC, version: number, checksum: crc32fast::hash(number.as_bytes()).into() };
        Self { version, program: 0, ready: header.as_bytes().to_vec() }
    }

    /// The blocks from here on are of the process's next program.
    pub fn next_program(&mut self) {
        self.program += 1;
    }

    pub fn push(&mut self, plain: &[u8]) {
        if plain.is_empty() {
            return;
        }
        let mut deflate = DeflateEncoder::new(Vec::new(), COMPRESSION);
        let packed = deflate.write_all(plain).and_then(|()| deflate.finish()).expect("writing to memory cannot fail");
        let contents = Contents {
            program: self.program.into(),
            packed_bytes: (packed.len() as u32).into(),
            plain_bytes: (plain.len() as u32).into(),
        };
        let checksum = contents.checksum(&packed).into();
        self.ready.extend(BlockHeader { marker: self.version.marker(), checksum, contents }.as_bytes());
        self.ready.extend(packed);
    }
}

/// A block whose checksum is right.
struct Block<'a> {
    program: u32,
    packed: &'a [u8],
    plain_bytes: usize,
}

impl<'a> Block<'a> {
    /// The block that `bytes` start with.
    fn parse(bytes: &'a [u8], version: Version) -> Option<Self> {
        let (BlockHeader { marker, checksum, contents }, rest) = BlockHeader::read_from_prefix(bytes).ok()?;
        let packed = rest.get(..contents.packed_bytes.get() as usize)?;
        let plain_bytes = contents.plain_bytes.get() as usize;
        if marker != version.marker() || plain_bytes > MAX_BLOCK_BYTES || contents.checksum(packed) != checksum.get() {
            return None;
        }
        Some(Self { program: contents.program.get(), packed, plain_bytes })
    }

    fn bytes_in_file(&self) -> usize {
        size_of::<BlockHeader>() + self.packed.len()
    }
}

/// The sound blocks of a file's last program.
pub struct Blocks<'a> {
    pub version: Version,
    blocks: Vec<Block<'a>>,
    /// How many sound blocks of other programs come before these.
    pub earlier: usize,
    /// Bytes that belong to no sound block.
    damaged: usize,
}

/// The format version in a file's header, if that is sound.
pub fn version_in(file: &[u8]) -> Option<u32> {
    let (header, _) = FileHeader::read_from_prefix(file).ok()?;
    let is_sound = header.magic == MAGIC && header.checksum.get() == crc32fast::hash(header.version.as_bytes());
    is_sound.then_some(header.version.get())
}

pub fn find(file: &[u8]) -> Blocks<'_> {
    match version_in(file) {
        Some(..=1) => Blocks::scan(&file[FILE_HEADER_BYTES..], Version::One),
        Some(_) => Blocks::scan(&file[FILE_HEADER_BYTES..], Version::Two),
        None => {
            let newer = Blocks::scan(file, Version::Two);
            if newer.is_empty() { Blocks::scan(file, Version::One) } else { newer }
        }
    }
}

impl<'a> Blocks<'a> {
    fn scan(mut rest: &'a [u8], version: Version) -> Self {
        let mut found = Self { version, blocks: Vec::new(), earlier: 0, damaged: 0 };
        while !rest.is_empty() {
            if let Some(block) = Block::parse(rest, version) {
                if found.blocks.last().is_some_and(|last| last.program != block.program) {
                    found.earlier += found.blocks.len();
                    found.blocks.clear();
                }
                rest = &rest[block.bytes_in_file()..];
                found.blocks.push(block);
            } else {
                let skipped = memchr::memmem::find(&rest[1..], &version.marker()).map_or(rest.len(), |at| at + 1);
                found.damaged += skipped;
                rest = &rest[skipped..];
            }
        }
        found
    }

    pub fn is_empty(&self) -> bool {
        self.blocks.is_empty()
    }

    /// Gives `visit` the plain bytes of one block at a time. Returns how many bytes of the file are damaged.
    pub fn unpack(&self, mut visit: impl FnMut(&[u8])) -> usize {
        let mut damaged = self.damaged;
        let mut inflater = Decompress::new(false);
        let mut plain = Vec::new();
        for block in &self.blocks {
            plain.clear();
            plain.reserve(block.plain_bytes);
            inflater.reset(false);
            let outcome = inflater.decompress_vec(block.packed, &mut plain, FlushDecompress::Finish);
            if outcome.is_ok() && plain.len() == block.plain_bytes {
                visit(&plain);
            } else {
                damaged += block.bytes_in_file();
            }
        }
        damaged
    }
}
