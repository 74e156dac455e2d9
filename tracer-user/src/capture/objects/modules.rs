//! Which objects a process has loaded, and where.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::MetadataExt as _;
use std::sync::Arc;

use tracer_common::unwind::{MODULES, Module};

use super::elf::Object;
use super::store::Objects;
use crate::capture::os::maps::{self, CodeMap};
use crate::capture::os::{Proc, descriptors};

/// Opens the file behind a mapping.
fn open(process: &Proc, mapping: &CodeMap) -> io::Result<File> {
    // Only the first way reaches a deleted library, and it needs privilege. The second goes through the
    // process's own root, and may find a newer file.
    File::open(process.path(&format!("map_files/{:x}-{:x}", mapping.start, mapping.end)))
        .or_else(|error| match mapping.path.ends_with(" (deleted)") {
            true => Err(error),
            false => File::open(process.path(&format!("root{}", mapping.path))),
        })
        .or_else(|error| {
            let is_the_file = |file: &File| file.metadata().is_ok_and(|found| found.ino() == mapping.inode);
            File::open(process.path("exe")).ok().filter(is_the_file).ok_or(error)
        })
}

/// An object in a process.
#[derive(Clone)]
pub struct LoadedModule {
    pub object: Arc<Object>,
    pub bias: u64,
    /// Of the file that the process has mapped. `object` may have read another of the same build.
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
    pub added: Vec<Added>,
    /// What had to be left out.
    pub gaps: Vec<String>,
}

pub struct Added {
    pub index: usize,
    pub loaded: LoadedModule,
    /// The very file that the process has mapped.
    pub file: File,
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
            let error = File::open(process.path("maps")).err().filter(descriptors::have_run_out);
            changes
                .gaps
                .extend(error.map(|error| format!("its libraries are unknown: {}", descriptors::explain(&error))));
            return changes;
        }
        let (mut kept, mut new) = (vec![false; self.0.len()], Vec::<(LoadedModule, File)>::new());
        for mapping in mappings {
            let is = |loaded: &LoadedModule| loaded.owns(&mapping);
            if let Some(index) = self.0.iter().position(|loaded| loaded.as_ref().is_some_and(is)) {
                kept[index] = true;
            } else if !new.iter().any(|(loaded, _)| is(loaded)) {
                let path = mapping.path.trim_end_matches(" (deleted)");
                let opened = open(&process, &mapping)
                    .and_then(|file| Ok((objects.open(&file, path, path == executable)?, file)));
                match opened {
                    Ok((Some(object), file)) => {
                        let bias = object.bias(mapping.start, mapping.offset);
                        new.extend(bias.map(|bias| (LoadedModule { object, bias, inode: mapping.inode }, file)));
                    }
                    Err(error) if descriptors::have_run_out(&error) => {
                        changes.gaps.push(format!("a library was left out: {}", descriptors::explain(&error)));
                    }
                    // Code that is made at run time has no file to read, and stacks through it are marked.
                    Ok((None, _)) | Err(_) => {}
                }
            }
        }
        changes.removed = (0..kept.len()).filter(|&index| !kept[index] && self.0[index].take().is_some()).collect();
        new.sort_by_key(|(loaded, _)| loaded.object.path != executable);
        for (loaded, file) in new {
            let index = self.0.iter().position(Option::is_none).unwrap_or(self.0.len());
            if index < MODULES {
                self.0.resize(self.0.len().max(index + 1), None);
                self.0[index] = Some(loaded.clone());
                changes.added.push(Added { index, loaded, file });
            } else {
                changes
                    .gaps
                    .push(format!("more than {MODULES} libraries were loaded at once, and the rest were left out"));
            }
        }
        changes
    }
}
