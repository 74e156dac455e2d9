//! Names frames and variables, once for all of a tracer's processes.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;

use super::elf::Object;
use super::facts;
use super::namer::Namer;
use super::variables::Variables;
use crate::capture::os::{Proc, mapped_files};
use crate::capture::room::{Room, Use, trim_heap};
use crate::model::{Address, Module, ModuleFacts, Symbol};
use crate::recording::CodeSource;

/// Debug information is dropped once it has not been needed for this long, and each time after for four times as long.
const FIRST_PATIENCE: Duration = Duration::from_secs(2);
/// The room is looked at between so many. Each may bring in the debug information of another source file.
const FRAMES_AT_ONCE: usize = 24;

/// A tracer of this size also drops it each time that it has grown by a quarter, and whenever it can afford to read it again...
const LARGE_TRACER: u64 = 120 << 20;
/// ...which is when naming has taken less than one part in this many of the time since the last drop.
const THRIFT: u32 = 12;
/// About 7 MB.
const MOST_FRAMES: usize = 28 << 10;

pub struct Symbols {
    room: Arc<Room>,
    /// For want of room.
    pub has_left_out_names: bool,
    objects: HashMap<u32, Arc<Object>>,
    frames: HashMap<Address, Vec<Symbol>>,
    namers: HashMap<u32, Namer>,
    /// Of the objects that have frames.
    facts: HashMap<u32, ModuleFacts>,
    variables: HashMap<u32, Variables>,
    /// When a namer was last used.
    used: Option<Instant>,
    rests: u32,
    /// When the debug information was last dropped, and how long naming has taken since.
    rested: Instant,
    worked: Duration,
    /// The tracer's size before the last drop for size.
    size_before_rest: u64,
}

impl Symbols {
    pub fn new(room: Arc<Room>) -> Self {
        let (objects, frames, namers, facts, variables) = Default::default();
        Self {
            room,
            has_left_out_names: false,
            objects,
            frames,
            namers,
            facts,
            variables,
            used: None,
            rests: 0,
            rested: Instant::now(),
            worked: Duration::ZERO,
            size_before_rest: 0,
        }
    }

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

    /// Forgets the names so far, if they are many. Each process's file needs a frame only once, and ranks come to it together.
    pub fn limit_frames(&mut self) {
        if self.frames.len() > MOST_FRAMES {
            self.frames.clear();
        }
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
            frames.chunks(FRAMES_AT_ONCE).for_each(|frames| self.name(number, frames));
        }
    }

    fn name(&mut self, number: u32, frames: &[Address]) {
        let Some(object) = self.objects.get(&number) else { return };
        self.facts.entry(number).or_insert_with(|| facts::of(object));
        let is_new = !self.namers.contains_key(&number);
        if self.room.is_short_for(Use::Names) || (is_new && !self.room.allows(Use::Names, Namer::least_bytes(object))) {
            self.has_left_out_names = true;
            return self.rest_if_due();
        }
        let started = *self.used.insert(Instant::now());
        let offsets: Vec<u32> = frames.iter().map(|frame| frame.offset).collect();
        let named = self.namers.entry(number).or_insert_with(|| Namer::new(object, None)).name(object, &offsets);
        // No name is better than one from the file that has taken its place.
        if !object.has_changed() {
            self.frames.extend(frames.iter().copied().zip(named));
        }
        self.release_pages();
        self.worked += started.elapsed();
    }

    /// Gives back the pages of files that naming has read, if they are many.
    pub fn release_pages(&mut self) {
        // SAFETY: the only other views are those of namers, and while a job is traced all of those are in this value.
        unsafe { mapped_files::release_if_many() };
    }

    pub fn is_resting(&self) -> bool {
        self.used.is_none()
    }

    /// Gives memory back if room is short, or no new frame has come for a while. Most jobs show nearly all their frames as they start.
    pub fn rest_if_due(&mut self) {
        let is_idle = |used: &Instant| used.elapsed() / 4u32.saturating_pow(self.rests) > FIRST_PATIENCE;
        if self.used.is_some_and(|used| is_idle(&used) || self.room.is_short_for(Use::Names)) {
            self.rests += 1;
            self.rest();
        } else if let Some(size) = self.used.map(|_| Proc::own().anonymous_bytes())
            && size > LARGE_TRACER
            && (size > self.size_before_rest / 4 * 5 || self.worked * THRIFT < self.rested.elapsed())
        {
            self.size_before_rest = size;
            self.rest();
        }
    }

    /// Drops the debug information.
    pub fn rest(&mut self) {
        (self.used, self.namers, self.worked) = Default::default();
        self.rested = Instant::now();
        trim_heap();
    }

    /// No site will come any more.
    pub fn forget_frames(&mut self) {
        (self.frames, self.variables) = Default::default();
        self.rest();
    }
}

impl CodeSource for Symbols {
    fn module(&self, number: u32) -> Option<Module> {
        let object = self.objects.get(&number)?;
        let (path, build_id, facts) = (object.path.clone(), object.build_id.clone(), self.facts.get(&number).copied());
        Some(Module { path, build_id, build_hash: object.build_hash, facts })
    }

    /// The frame must have been prepared.
    fn symbols(&self, address: Address) -> &[Symbol] {
        self.frames.get(&address).map_or(&[], Vec::as_slice)
    }
}
