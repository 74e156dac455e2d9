//! Names frames and variables, once for all of a tracer's processes.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;

use super::elf::Object;
use super::facts;
use super::namer::Namer;
use super::variables::Variables;
use crate::recording::{Address, CodeSource, Module, ModuleFacts, Symbol};

/// Debug information is dropped once it has not been needed for this long, and each time after for four times as long.
const FIRST_PATIENCE: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Symbols {
    objects: HashMap<u32, Arc<Object>>,
    frames: HashMap<Address, Vec<Symbol<'static>>>,
    namers: HashMap<u32, Namer>,
    /// Of the objects that have frames.
    facts: HashMap<u32, ModuleFacts>,
    variables: HashMap<u32, Variables>,
    /// When a namer was last used.
    used: Option<Instant>,
    rests: u32,
}

impl Symbols {
    pub fn add(&mut self, object: Arc<Object>) {
        self.forget(object.number);
        self.objects.insert(object.number, object);
    }

    /// Closes an object's file. The frames that have been named keep their names.
    pub fn forget(&mut self, number: u32) {
        self.objects.remove(&number);
        self.namers.remove(&number);
        self.variables.remove(&number);
    }

    pub fn object(&self, number: u32) -> Option<&Object> {
        self.objects.get(&number).map(Arc::as_ref)
    }

    pub fn variables(&mut self, number: u32) -> Option<(&Object, &Variables)> {
        let object = self.objects.get(&number).filter(|object| !object.has_changed())?;
        Some((object, self.variables.entry(number).or_insert_with(|| Variables::of(object))))
    }

    /// Looks up those of `frames` that are new.
    pub fn prepare(&mut self, frames: impl Iterator<Item = Address>) {
        let mut wanted: BTreeMap<u32, Vec<Address>> = BTreeMap::new();
        for frame in frames {
            self.frames.entry(frame).or_insert_with(|| {
                wanted.entry(frame.module).or_default().push(frame);
                Vec::new()
            });
        }
        for (number, frames) in wanted {
            let Some(object) = self.objects.get(&number) else { continue };
            self.used = Some(Instant::now());
            self.facts.entry(number).or_insert_with(|| facts::of(object));
            let offsets: Vec<u32> = frames.iter().map(|frame| frame.offset).collect();
            let named = self.namers.entry(number).or_insert_with(|| Namer::new(object, None)).name(object, &offsets);
            // No name is better than one from the file that has taken its place.
            if !object.has_changed() {
                self.frames.extend(frames.into_iter().zip(named));
            }
        }
    }

    /// Gives memory back if no new frame has come for a while. Most jobs show nearly all their frames as they start.
    pub fn rest_if_idle(&mut self) {
        if self.used.take_if(|used| used.elapsed() / 4u32.saturating_pow(self.rests) > FIRST_PATIENCE).is_some() {
            self.namers.clear();
            self.rests += 1;
            // SAFETY: it has no preconditions.
            unsafe { libc::malloc_trim(0) };
        }
    }
}

impl CodeSource for Symbols {
    fn module(&self, number: u32) -> Option<Module> {
        let object = self.objects.get(&number)?;
        let (path, build_id, facts) = (object.path.clone(), object.build_id.clone(), self.facts.get(&number).copied());
        Some(Module { path, build_id, build_hash: object.build_hash, facts })
    }

    /// The frame must have been prepared.
    fn symbols(&self, address: Address) -> &[Symbol<'static>] {
        self.frames.get(&address).map_or(&[], Vec::as_slice)
    }
}
