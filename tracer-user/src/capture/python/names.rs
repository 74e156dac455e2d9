//! Python's frames as a recording has them: each source file is a module, and each instruction an offset in that.

use std::sync::Arc;

use foldhash::HashMap;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::model::{Address, Module, Symbol, installed_part};
use crate::recording::CodeSource;

/// The numbers of source files start here, far beyond those of the tracer's objects.
const FIRST_SOURCE: u32 = 1 << 31;
/// An offset is a line, and below that so many bits of a hash, which tell its instructions apart.
const INSTRUCTION_BITS: u32 = 12;

/// A frame that is new to its process.
pub struct NamedFrame {
    address: Address,
    function: Arc<str>,
    file: Arc<str>,
    /// Zero if it has none.
    line: u32,
}

/// Gives frames their addresses, which depend on nothing that differs between ranks or runs.
#[derive(Default)]
pub struct Numbering {
    files: HashMap<Arc<str>, u32>,
    taken: HashMap<Address, (Arc<str>, u32)>,
    /// Those that have yet to be handed to the writer.
    pub fresh: Vec<NamedFrame>,
}

impl Numbering {
    pub fn address(&mut self, function: &Arc<str>, file: &Arc<str>, line: u32, instruction: u64) -> Address {
        let next = FIRST_SOURCE + self.files.len() as u32;
        let module = *self.files.entry(file.clone()).or_insert(next);
        let low = xxh3_64_with_seed(function.as_bytes(), instruction) >> (64 - INSTRUCTION_BITS);
        let mut address = Address { module, offset: line << INSTRUCTION_BITS | low as u32 };
        loop {
            let owner = self.taken.entry(address).or_insert_with(|| {
                self.fresh.push(NamedFrame { address, function: function.clone(), file: file.clone(), line });
                (function.clone(), line)
            });
            if (&owner.0, owner.1) == (function, line) {
                return address;
            }
            address.offset = address.offset.wrapping_add(1);
        }
    }
}

/// What the writer knows of one process's frames.
#[derive(Default)]
pub struct Names {
    files: HashMap<u32, Arc<str>>,
    frames: HashMap<Address, Symbol>,
}

impl Names {
    pub fn add(&mut self, NamedFrame { address, function, file, line }: NamedFrame) {
        self.frames.insert(address, Symbol { name: function.to_string(), file: file.to_string(), line });
        self.files.insert(address.module, file);
    }

    pub fn is_python(address: Address) -> bool {
        address.module >= FIRST_SOURCE
    }

    /// These names, and for all other frames those of `native`.
    pub fn beside<'a>(&'a self, native: &'a impl CodeSource) -> impl CodeSource + 'a {
        Both { python: self, native }
    }
}

struct Both<'a, Native> {
    python: &'a Names,
    native: &'a Native,
}

impl<Native: CodeSource> CodeSource for Both<'_, Native> {
    fn module(&self, number: u32) -> Option<Module> {
        let Some(path) = self.python.files.get(&number) else { return self.native.module(number) };
        // A script is the same script in whichever directory a run has it.
        let name = installed_part(path).or(path.rsplit('/').next()).unwrap_or(path);
        Some(Module { path: path.to_string(), build_id: None, build_hash: xxh3_64(name.as_bytes()), facts: None })
    }

    fn symbols(&self, address: Address) -> &[Symbol] {
        self.python.frames.get(&address).map_or_else(|| self.native.symbols(address), std::slice::from_ref)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_two_functions_share_an_address_however_many_are_on_one_line() {
        let (mut numbering, file) = (Numbering::default(), Arc::from("a.py"));
        let mut address = |number: u32| numbering.address(&format!("f{number}").into(), &file, 7, 2);
        let first: Vec<Address> = (0..500).map(&mut address).collect();
        assert!((0..500).map(address).eq(first));
        assert_eq!(numbering.fresh.len(), 500);
    }
}
