//! Which objects a process has loaded, and where.

use std::collections::HashMap;
use std::fs::File;
use std::os::unix::fs::MetadataExt as _;
use std::sync::Arc;

use tracer_common::arch::{MODULES, Module};

use super::code_maps::{self, CodeMap};
use super::object::Object;
use super::procfs::Proc;

/// All objects that the tracer has opened. Processes that map the same file share one.
#[derive(Default)]
pub struct Objects {
    by_file: HashMap<(u64, u64, i64, i64), Option<Arc<Object>>>,
    /// Those that the writer has yet to be told of.
    pub fresh: Vec<Arc<Object>>,
}

impl Objects {
    fn open(&mut self, process: &Proc, mapping: &CodeMap) -> Option<Arc<Object>> {
        // Only the first way reaches a deleted library, and it needs privilege. The second goes through the
        // process's own root, and may find a newer file.
        let same_file = |file: &File| file.metadata().is_ok_and(|found| found.ino() == mapping.inode);
        let file = File::open(process.path(&format!("map_files/{:x}-{:x}", mapping.start, mapping.end)))
            .ok()
            .or_else(|| {
                File::open(process.path(&format!("root{}", mapping.path)))
                    .ok()
                    .filter(|_| !mapping.path.ends_with(" (deleted)"))
            })
            .or_else(|| File::open(process.path("exe")).ok().filter(same_file))?;
        let found = file.metadata().ok()?;
        let number = self.by_file.len() as u32 + 1;
        let known =
            self.by_file.entry((found.dev(), found.ino(), found.mtime(), found.mtime_nsec())).or_insert_with(|| {
                let object = Arc::new(Object::new(file, mapping.path.trim_end_matches(" (deleted)"), number)?);
                self.fresh.push(object.clone());
                Some(object)
            });
        known.clone()
    }
}

/// An object in a process.
#[derive(Clone)]
pub struct Loaded {
    pub object: Arc<Object>,
    pub bias: u64,
    pub inode: u64,
}

impl Loaded {
    /// Whether `address` is in its code or data.
    pub fn contains(&self, address: u64) -> bool {
        self.object.whole_range().contains(&address.wrapping_sub(self.bias))
    }

    fn owns(&self, mapping: &CodeMap) -> bool {
        self.inode == mapping.inode && self.object.bias(mapping.start, mapping.offset) == Some(self.bias)
    }

    /// Fills in an engine's entry for it. The end comes last, since it makes the entry valid.
    pub fn publish(&self, entry: &Module, unwind: [u64; 2]) {
        let code = self.object.code_range();
        entry.start.set(code.start.wrapping_add(self.bias));
        entry.bias.set(self.bias);
        entry.object.set(self.object.number.into());
        entry.entry.set(self.object.entry.wrapping_add(self.bias));
        entry.unwind[0].set(unwind[0]);
        entry.unwind[1].set(unwind[1]);
        entry.end.set(code.end.wrapping_add(self.bias));
    }
}

/// What [`Modules::refresh`] found, as indexes into the table.
#[derive(Default)]
pub struct Changes {
    pub removed: Vec<usize>,
    /// The executable comes first.
    pub added: Vec<usize>,
}

/// A process's table of objects. An object keeps its index while it is loaded.
#[derive(Default)]
pub struct Modules(pub Vec<Option<Loaded>>);

impl Modules {
    pub fn iter(&self) -> impl Iterator<Item = &Loaded> {
        self.0.iter().flatten()
    }

    pub fn refresh(&mut self, process: &Proc, executable: &str, objects: &mut Objects) -> Changes {
        let process = process.living();
        let mappings = code_maps::list(&process, |mapping| !self.iter().any(|loaded| loaded.owns(mapping)));
        let mut changes = Changes::default();
        if mappings.is_empty() {
            return changes;
        }
        let (mut kept, mut new) = (vec![false; self.0.len()], Vec::<Loaded>::new());
        for mapping in mappings {
            let is = |loaded: &Loaded| loaded.owns(&mapping);
            if let Some(index) = self.0.iter().position(|loaded| loaded.as_ref().is_some_and(is)) {
                kept[index] = true;
            } else if !new.iter().any(is)
                && let Some(object) = objects.open(&process, &mapping)
                && let Some(bias) = object.bias(mapping.start, mapping.offset)
            {
                new.push(Loaded { object, bias, inode: mapping.inode });
            }
        }
        changes.removed = (0..kept.len()).filter(|&index| !kept[index] && self.0[index].take().is_some()).collect();
        new.sort_by_key(|loaded| loaded.object.path != executable);
        for loaded in new {
            let index = self.0.iter().position(Option::is_none).unwrap_or(self.0.len());
            if index < MODULES {
                self.0.resize(self.0.len().max(index + 1), None);
                self.0[index] = Some(loaded);
                changes.added.push(index);
            }
        }
        changes
    }
}
