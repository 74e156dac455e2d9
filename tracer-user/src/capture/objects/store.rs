//! The objects that the tracer has open.
//!
//! A job may make, load, delete and overwrite plugins by the thousand. So the tracer reads a copy of any file that looks like
//! one, takes all files of one build for one object, and closes what is no longer loaded.

use std::fs::{File, Metadata};
use std::io::{self, Write as _};
use std::os::unix::fs::MetadataExt as _;
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use foldhash::{HashMap, HashSet};
use nix::sys::memfd::{MFdFlags, memfd_create};
use xxhash_rust::xxh3::xxh3_64;

use super::elf::{FileVersion, Object};
use crate::capture::launch::launchers::is_of_the_system;
use crate::capture::room::{Room, Use};

/// A library that was made during the run is copied up to this size...
const LARGEST_NEW: u64 = 64 << 20;
/// ...and an older one of the user's up to this. A job can have hundreds, and seldom touches them.
const LARGEST_OLD: u64 = 128 << 10;
/// A file system's clock is coarse, so a file that has changed within this time can change again and keep its version.
const CLOCK_GRAIN: Duration = Duration::from_secs(1);

/// What makes two files the same object.
#[derive(Clone, PartialEq, Eq, Hash)]
enum Identity {
    /// A library's build id, and its size, which stripping changes.
    Build(Vec<u8>, u64),
    /// The hash of a library that has been copied.
    Contents(u64),
    /// An executable is known by its path, so two copies of one are two objects.
    File(FileVersion),
}

struct Open {
    object: Arc<Object>,
    /// No process had it loaded at the last look.
    was_unloaded: bool,
}

/// Processes that map the same file share one object.
pub struct Objects {
    room: Arc<Room>,
    started: SystemTime,
    /// An object keeps its number when it is closed and opened again, and so do its sites.
    numbers: HashMap<Identity, u32>,
    open: HashMap<u32, Open>,
    /// Spares reading a file again. `None` if it is no object.
    by_version: HashMap<FileVersion, Option<u32>>,
    /// Those that the writer has yet to be told of.
    pub fresh: Vec<Arc<Object>>,
}

fn changed_at(found: &Metadata) -> SystemTime {
    UNIX_EPOCH + Duration::new(found.ctime().max(0) as u64, found.ctime_nsec() as u32)
}

/// A copy in memory, and the hash of its contents.
fn copy_of(mut file: &File) -> io::Result<(File, u64)> {
    let (mut copy, mut bytes) = (File::from(memfd_create("leakrank-plugin", MFdFlags::MFD_CLOEXEC)?), Vec::new());
    io::copy(&mut file, &mut bytes)?;
    copy.write_all(&bytes)?;
    Ok((copy, xxh3_64(&bytes)))
}

impl Objects {
    pub fn new(room: Arc<Room>) -> Self {
        let (numbers, open, by_version) = Default::default();
        Self { room, started: SystemTime::now(), numbers, open, by_version, fresh: Vec::new() }
    }

    /// `None` if the file is no object of this architecture.
    pub fn open(&mut self, file: &File, path: &str, is_executable: bool) -> io::Result<Option<Arc<Object>>> {
        let found = file.metadata()?;
        let version = FileVersion::of(&found);
        if let Some(&known) = self.by_version.get(&version) {
            let Some(number) = known else { return Ok(None) };
            if let Some(object) = self.reuse(number) {
                return Ok(Some(object));
            }
        }
        let is_new = changed_at(&found) + CLOCK_GRAIN >= self.started;
        let largest = if is_new { LARGEST_NEW } else { LARGEST_OLD };
        let is_plugin = !is_executable && !is_of_the_system(path.as_ref()) && found.len() <= largest;
        // `ulimit -f` may forbid the copy, which for a moment is in memory twice.
        let is_copied = is_plugin && (found.len() <= LARGEST_OLD || self.room.allows(Use::Names, 2 * found.len()));
        let (source, contents) = match is_copied.then(|| copy_of(file)) {
            Some(Ok((copy, hash))) => (copy, Some(hash)),
            Some(Err(_)) | None => (file.try_clone()?, None),
        };
        let object = Object::new(source, path, 0).map(|object| {
            let identity = match (&object.build_id, contents) {
                (Some(id), _) if !is_executable => Identity::Build(id.clone(), found.len()),
                (None, Some(hash)) => Identity::Contents(hash),
                _ => Identity::File(version),
            };
            self.keep(identity, object)
        });
        if contents.is_none() || changed_at(&found) + CLOCK_GRAIN < SystemTime::now() {
            self.by_version.insert(version, object.as_ref().map(|object| object.number));
        }
        Ok(object)
    }

    fn reuse(&mut self, number: u32) -> Option<Arc<Object>> {
        let open = self.open.get_mut(&number).filter(|open| !open.object.has_changed())?;
        open.was_unloaded = false;
        Some(open.object.clone())
    }

    fn keep(&mut self, identity: Identity, mut object: Object) -> Arc<Object> {
        let next = self.numbers.len() as u32 + 1;
        object.number = *self.numbers.entry(identity).or_insert(next);
        self.reuse(object.number).unwrap_or_else(|| {
            let object = Arc::new(object);
            self.open.insert(object.number, Open { object: object.clone(), was_unloaded: false });
            self.fresh.push(object.clone());
            object
        })
    }

    /// Closes the copies and the deleted files that were not `loaded` at the last call either, by when all their sites have
    /// been heard of. Returns their numbers.
    pub fn forget_unloaded(&mut self, loaded: impl Iterator<Item = u32>) -> Vec<u32> {
        let loaded: HashSet<u32> = loaded.collect();
        let is_done_with = |number: &u32, open: &mut Open| {
            let is_unloaded = !loaded.contains(number);
            std::mem::replace(&mut open.was_unloaded, is_unloaded) && is_unloaded && open.object.has_no_name()
        };
        self.open.extract_if(is_done_with).map(|(number, _)| number).collect()
    }
}
