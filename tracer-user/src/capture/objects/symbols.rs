//! Names frames and variables, once for all of a tracer's processes.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use blazesym::symbolize::source::{Elf, Source};
use blazesym::symbolize::{CodeInfo, Input, Symbolized, Symbolizer};
use foldhash::HashMap;

use super::elf::Object;
use super::variables::Variables;
use crate::recording::{Address, CodeSource, Module, Symbol};

/// Debug information is dropped once it has not been needed for this long, and each time after for four times as long.
const FIRST_PATIENCE: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Symbols {
    objects: HashMap<u32, Arc<Object>>,
    frames: HashMap<Address, Vec<Symbol<'static>>>,
    symbolizers: HashMap<u32, Symbolizer>,
    variables: HashMap<u32, Variables>,
    /// When a symbolizer was last used.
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
        self.symbolizers.remove(&number);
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
            let symbolizer = self.symbolizers.entry(number).or_insert_with(|| symbolizer(object));
            let offsets: Vec<u64> = frames.iter().map(|frame| frame.offset.into()).collect();
            let look_up = |debug_syms| {
                let source = Source::Elf(Elf { debug_syms, ..Elf::new(object.handle()) });
                symbolizer
                    .symbolize(&source, Input::VirtOffset(&offsets))
                    .inspect_err(|error| log::debug!("{}: {error}", object.path))
            };
            // Debug information that is damaged, or from another build, leaves the symbol table still good.
            let found = look_up(true).or_else(|_| look_up(false)).unwrap_or_default();
            let named: Vec<_> = found.iter().map(innermost_first).collect();
            // No name is better than one from the file that has taken its place.
            if !object.has_changed() {
                self.frames.extend(frames.into_iter().zip(named));
            }
        }
    }

    /// Gives memory back if no new frame has come for a while. Most jobs show nearly all their frames as they start.
    pub fn rest_if_idle(&mut self) {
        if self.used.take_if(|used| used.elapsed() / 4u32.saturating_pow(self.rests) > FIRST_PATIENCE).is_some() {
            self.symbolizers.clear();
            self.rests += 1;
            // SAFETY: it has no preconditions.
            unsafe { libc::malloc_trim(0) };
        }
    }
}

impl CodeSource for Symbols {
    fn module(&self, number: u32) -> Option<Module> {
        let object = self.objects.get(&number)?;
        Some(Module { path: object.path.clone(), build_id: object.build_id.clone(), build_hash: object.build_hash })
    }

    /// The frame must have been prepared.
    fn symbols(&self, address: Address) -> &[Symbol<'static>] {
        self.frames.get(&address).map_or(&[], Vec::as_slice)
    }
}

/// The object is read through its descriptor, so the places beside it where a debug file may lie are spelled out.
fn symbolizer(object: &Object) -> Symbolizer {
    let beside = object.path.rsplit_once('/').map_or("", |(directory, _)| directory);
    let places =
        ["/usr/lib/debug".to_owned(), beside.to_owned(), format!("{beside}/.debug"), format!("/usr/lib/debug{beside}")];
    Symbolizer::builder().enable_auto_reload(false).enable_demangling(false).set_debug_dirs(Some(places)).build()
}

fn innermost_first(found: &Symbolized<'_>) -> Vec<Symbol<'static>> {
    let Some(function) = found.as_sym() else { return Vec::new() };
    let symbol = |name: &str, code: Option<&CodeInfo<'_>>| Symbol {
        name: name.to_owned().into(),
        file: code.map(|code| code.to_path().to_string_lossy().into_owned()).unwrap_or_default().into(),
        line: code.and_then(|code| code.line).unwrap_or(0),
    };
    let inlined = function.inlined.iter().rev().map(|inlined| symbol(&inlined.name, inlined.code_info.as_ref()));
    inlined.chain([symbol(&function.name, function.code_info.as_deref())]).collect()
}
