//! The modules of NVIDIA's Fortran, which spells a procedure `module_name_` and leaves an empty function `module_`.

use foldhash::HashSet;

use super::elf::Object;

/// An empty function has a `ret`, and at most a marker and a frame around it.
const EMPTY_BYTES: u64 = 10;

/// The symbols of an object's modules.
#[derive(Default)]
pub struct NvidiaModules(HashSet<String>);

impl NvidiaModules {
    pub fn of(object: &Object) -> Self {
        let (mut modules, mut is_gnu) = (HashSet::default(), false);
        object.functions(|function| {
            if function.name.ends_with('_') && (1..=EMPTY_BYTES).contains(&function.size) {
                modules.insert(function.name.to_owned());
            }
        });
        if !modules.is_empty() {
            object.relocations(|_, import| is_gnu |= import.starts_with("_gfortran_"));
        }
        if is_gnu { Self::default() } else { Self(modules) }
    }

    /// `module::name`, if `symbol` is a procedure of one of them.
    pub fn respell(&self, symbol: &str) -> Option<String> {
        let inner =
            symbol.strip_suffix('_').filter(|inner| inner.starts_with(|first: char| first.is_ascii_lowercase()))?;
        let (end, _) = inner.rmatch_indices('_').find(|&(end, _)| self.0.contains(&inner[..=end]))?;
        Some(format!("{}::{}", &inner[..end], &inner[end + 1..]))
    }
}
