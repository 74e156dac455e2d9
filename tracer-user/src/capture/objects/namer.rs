//! Names the instructions of one object, from its symbols and its debug information.

use std::cell::OnceCell;
use std::path::PathBuf;

use blazesym::symbolize::source::{Elf, Source};
use blazesym::symbolize::{CodeInfo, Input, Symbolized, Symbolizer};

use super::elf::Object;
use super::fortran::NvidiaModules;
use crate::model::Symbol;

pub const SYSTEM_DEBUG_DIRECTORY: &str = "/usr/lib/debug";

pub struct Namer {
    symbolizer: Symbolizer,
    nvidia_modules: OnceCell<NvidiaModules>,
}

impl Namer {
    /// `also` is one more directory of debug files.
    pub fn new(object: &Object, also: Option<PathBuf>) -> Self {
        // The object is read through its descriptor, so the places beside it where a debug file may lie are spelled out.
        let beside = object.path.rsplit_once('/').map_or("", |(directory, _)| directory);
        let places =
            [SYSTEM_DEBUG_DIRECTORY, beside, &format!("{beside}/.debug"), &format!("{SYSTEM_DEBUG_DIRECTORY}{beside}")]
                .map(PathBuf::from);
        let settings = Symbolizer::builder().enable_auto_reload(false).enable_demangling(false);
        let symbolizer = settings.set_debug_dirs(Some(places.into_iter().chain(also))).build();
        Self { symbolizer, nvidia_modules: OnceCell::new() }
    }

    /// What one takes before it has named anything: an index of the symbols, and the debug information if that is compressed.
    pub fn least_bytes(object: &Object) -> u64 {
        [".symtab", ".dynsym"].map(|name| object.section(name).len() as u64).iter().sum::<u64>()
            + object.compressed_bytes()
    }

    /// The functions at each offset, innermost first. Empty if the object cannot be read.
    pub fn name(&self, object: &Object, offsets: &[u32]) -> Vec<Vec<Symbol>> {
        let offsets: Vec<u64> = offsets.iter().map(|&offset| offset.into()).collect();
        let look_up = |debug_syms| {
            let source = Source::Elf(Elf { debug_syms, ..Elf::new(object.handle()) });
            self.symbolizer
                .symbolize(&source, Input::VirtOffset(&offsets))
                .inspect_err(|error| log::debug!("{}: {error}", object.path))
        };
        // Debug information that is damaged, or from another build, leaves the symbol table still good.
        let found = look_up(true).or_else(|_| look_up(false)).unwrap_or_default();
        found.iter().map(|found| self.innermost_first(object, found)).collect()
    }

    fn innermost_first(&self, object: &Object, found: &Symbolized<'_>) -> Vec<Symbol> {
        let Some(function) = found.as_sym() else { return Vec::new() };
        let modules = || self.nvidia_modules.get_or_init(|| NvidiaModules::of(object));
        let respelled = |name: &str| name.ends_with('_').then(modules)?.respell(name);
        let symbol = |name: &str, code: Option<&CodeInfo<'_>>| Symbol {
            name: respelled(name).unwrap_or_else(|| name.to_owned()),
            file: code.map(|code| code.to_path().to_string_lossy().into_owned()).unwrap_or_default(),
            line: code.and_then(|code| code.line).unwrap_or(0),
        };
        let inlined = function.inlined.iter().rev().map(|inlined| symbol(&inlined.name, inlined.code_info.as_ref()));
        inlined.chain([symbol(&function.name, function.code_info.as_deref())]).collect()
    }
}
