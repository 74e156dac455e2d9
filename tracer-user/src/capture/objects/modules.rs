//! Which objects a process has loaded, and where.

use std::collections::HashMap;
use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::MetadataExt as _;
use std::sync::Arc;
use std::time::SystemTime;

use tracer_common::unwind::{MODULES, Module};

use super::elf::Object;
use crate::capture::os::Proc;
use crate::capture::os::maps::{self, CodeMap};

/// A file as it was at one moment. One that is rewritten in place is another object.
#[derive(PartialEq, Eq, Hash)]
struct FileVersion {
    device: u64,
    inode: u64,
    modified: Option<SystemTime>,
}

/// All objects that the tracer has opened. Processes that map the same file share one.
#[derive(Default)]
pub struct Objects {
    by_file: HashMap<FileVersion, Option<Arc<Object>>>,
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
        let version = FileVersion { device: found.dev(), inode: found.ino(), modified: found.modified().ok() };
        let known = self.by_file.entry(version).or_insert_with(|| {
            let object = Arc::new(Object::new(file, mapping.path.trim_end_matches(" (deleted)"), number)?);
            self.fresh.push(object.clone());
            Some(object)
        });
        known.clone()
    }
}

/// An object in a process.
#[derive(Clone)]
pub struct LoadedModule {
    pub object: Arc<Object>,
    pub bias: u64,
    pub inode: u64,
}

impl LoadedModule {
    /// Whether `address` is in its code or data.
    pub fn contains(&self, address: u64) -> bool {
        self.object.whole_range().contains(&address.wrapping_sub(self.bias))
    }

    /// Where some of the object's own addresses lie in the process.
    pub fn in_process(&self, range: Range<u64>) -> Range<u64> {
        range.start.wrapping_add(self.bias)..range.end.wrapping_add(self.bias)
    }

    fn owns(&self, mapping: &CodeMap) -> bool {
        self.inode == mapping.inode && self.object.bias(mapping.start, mapping.offset) == Some(self.bias)
    }

    /// Fills in an engine's entry for it. The end comes last, since it makes the entry valid.
    pub fn publish(&self, entry: &Module, rules: Range<u64>) {
        let code = self.in_process(self.object.code_range());
        entry.start.set(code.start);
        entry.bias.set(self.bias);
        entry.object.set(self.object.number.into());
        entry.entry.set(self.object.entry.wrapping_add(self.bias));
        entry.rules_start.set(rules.start);
        entry.rules_end.set(rules.end);
        entry.end.set(code.end);
    }
}

/// What [`Modules::refresh`] found, as indexes into the table.
#[derive(Default)]
pub struct Changes {
    pub removed: Vec<usize>,
    /// The executable comes first.
    pub added: Vec<(usize, LoadedModule)>,
}

/// A process's table of objects. An object keeps its index while it is loaded.
#[derive(Default)]
pub struct Modules(Vec<Option<LoadedModule>>);

impl Modules {
    pub fn iter(&self) -> impl Iterator<Item = &LoadedModule> {
        self.0.iter().flatten()
    }

    /// One more than the highest index that has been used.
    pub fn table_length(&self) -> usize {
        self.0.len()
    }

    pub fn refresh(&mut self, process: &Proc, executable: &str, objects: &mut Objects) -> Changes {
        let process = process.living();
        let mappings = maps::code(&process, |mapping| !self.iter().any(|loaded| loaded.owns(mapping)));
        let mut changes = Changes::default();
        if mappings.is_empty() {
            return changes;
        }
        let (mut kept, mut new) = (vec![false; self.0.len()], Vec::<LoadedModule>::new());
        for mapping in mappings {
            let is = |loaded: &LoadedModule| loaded.owns(&mapping);
            if let Some(index) = self.0.iter().position(|loaded| loaded.as_ref().is_some_and(is)) {
                kept[index] = true;
            } else if !new.iter().any(is)
                && let Some(object) = objects.open(&process, &mapping)
                && let Some(bias) = object.bias(mapping.start, mapping.offset)
            {
                new.push(LoadedModule { object, bias, inode: mapping.inode });
            }
        }
        changes.removed = (0..kept.len()).filter(|&index| !kept[index] && self.0[index].take().is_some()).collect();
        new.sort_by_key(|loaded| loaded.object.path != executable);
        for loaded in new {
            let index = self.0.iter().position(Option::is_none).unwrap_or(self.0.len());
            if index < MODULES {
                self.0.resize(self.0.len().max(index + 1), None);
                self.0[index] = Some(loaded.clone());
                changes.added.push((index, loaded));
            }
        }
        changes
    }
}
