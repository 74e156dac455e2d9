//! A site's id. Eight random bytes would be most of what a site costs in a file, so the reader works them out.

use xxhash_rust::xxh3::xxh3_64;

use super::wire;
use crate::model::Kind;

/// The bytes whose hash is the id. They are those of version 1, so a site has one id in files of both versions.
#[derive(Default)]
pub struct SiteId(Vec<u8>);

impl SiteId {
    /// Starts on another site.
    pub fn start(&mut self, kind: Kind) {
        self.0.clear();
        self.0.push(wire::Kind::from(kind) as u8);
    }

    /// Adds the next frame outwards.
    pub fn add_frame(&mut self, build_hash: u64, offset: u32) {
        self.0.extend(build_hash.to_le_bytes());
        self.0.extend(offset.to_le_bytes());
    }

    /// Tells apart sites that have the same frames.
    pub fn add_name(&mut self, name: &str) {
        self.0.extend(name.bytes().chain([0]));
    }

    pub fn hash(&self) -> u64 {
        xxh3_64(&self.0)
    }
}
