//! Builds stacks from a file's numbered frames. Ranks have nearly all of theirs in common, so each is built once.

use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use foldhash::HashMap;

use super::numbered::Numbered;
use crate::recording::demangle::demangle;
use crate::recording::fortran::is_fortran;
use crate::recording::process::UNKNOWN_MODULE;
use crate::recording::{AddedNames, Address, Call, Frame, Module, ModuleCode, Stack, Symbol};

/// The stacks and frames of all files read so far.
#[derive(Default)]
pub struct SharedStacks {
    known: Mutex<Known>,
    /// They take the place of a file's own.
    pub(super) added: Arc<AddedNames>,
}

impl SharedStacks {
    pub fn with(added: Arc<AddedNames>) -> Self {
        Self { known: Mutex::default(), added }
    }

    pub(super) fn lock(&self) -> MutexGuard<'_, Known> {
        self.known.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Frees the index. The stacks live on with those who hold them.
    pub fn forget(&self) {
        *self.lock() = Known::default();
    }
}

#[derive(Default)]
pub(super) struct Known {
    by_id: HashMap<u64, Arc<Stack>>,
    functions: HashMap<Instruction, Vec<Arc<Frame>>>,
}

/// What an instruction is known by in every file.
#[derive(PartialEq, Eq, Hash)]
struct Instruction {
    module_path: Arc<str>,
    offset: u32,
    /// Two builds can have one path.
    innermost_symbol: String,
}

impl Known {
    /// The stack with this id, which `build` makes if no file has had it.
    pub fn stack(&mut self, id: u64, is_file_sound: bool, build: impl FnOnce(&mut Self) -> Stack) -> Arc<Stack> {
        if let Some(stack) = self.by_id.get(&id) {
            return stack.clone();
        }
        let stack = Arc::new(build(self));
        // A stack with holes must not stand in for the whole one that another rank has.
        if is_file_sound {
            self.by_id.insert(id, stack.clone());
        }
        stack
    }

    fn functions(&mut self, module_path: &str, offset: u32, symbols: &[Symbol<'_>]) -> Vec<Arc<Frame>> {
        let innermost_symbol = symbols.first().map(|symbol| symbol.name.to_string()).unwrap_or_default();
        let instruction = Instruction { module_path: module_path.into(), offset, innermost_symbol };
        let functions = self.functions.entry(instruction).or_insert_with_key(|instruction| {
            let bare = Frame { module_path: instruction.module_path.clone(), offset, ..Frame::default() };
            let spelled = |symbol: &Symbol<'_>| match symbol.file == module_path {
                true => symbol.name.to_string(),
                false => demangle(&symbol.name, is_fortran(&symbol.file)),
            };
            let named = symbols.iter().enumerate().map(|(index, symbol)| Frame {
                function: (!symbol.name.is_empty()).then(|| spelled(symbol).into()),
                symbol: (!symbol.name.is_empty()).then(|| symbol.name.as_ref().into()),
                path: (!symbol.file.is_empty()).then(|| symbol.file.as_ref().into()),
                line: (symbol.line != 0).then_some(symbol.line),
                inlined: index + 1 < symbols.len(),
                ..bare.clone()
            });
            if symbols.is_empty() { vec![Arc::new(bare)] } else { named.map(Arc::new).collect() }
        });
        functions.clone()
    }
}

struct NumberedFrame {
    address: Address,
    symbols: Vec<Symbol<'static>>,
    /// Made when a stack first needs them.
    functions: OnceCell<Vec<Arc<Frame>>>,
}

/// One file's modules and frames, by its own numbers.
#[derive(Default)]
pub(super) struct CodeTable {
    modules: HashMap<u32, Module>,
    frames: Numbered<NumberedFrame>,
}

impl CodeTable {
    pub fn add_module(&mut self, number: u32, module: Module) {
        self.modules.insert(number, module);
    }

    pub fn add_frame(&mut self, number: u32, address: Address, symbols: Vec<Symbol<'static>>) {
        self.frames.insert(number, NumberedFrame { address, symbols, functions: OnceCell::new() });
    }

    /// It must come before any frame is expanded.
    pub fn rename(&mut self, added: &AddedNames) {
        for frame in self.frames.values_mut() {
            let of_build = self.modules.get(&frame.address.module).and_then(|module| added.get(&module.build_hash));
            if let Some(symbols) = of_build.and_then(|names| names.get(&frame.address.offset)) {
                frame.symbols.clone_from(symbols);
            }
        }
    }

    /// A frame's build hash and offset. `None` if its record or its module's is lost.
    pub fn build_and_offset(&self, frame: u32) -> Option<(u64, u32)> {
        let Address { module, offset } = self.frames.get(frame)?.address;
        let build_hash = if module == 0 { 0 } else { self.modules.get(&module)?.build_hash };
        Some((build_hash, offset))
    }

    /// The call that a frame is. `None` if its record or its module's is lost.
    pub fn call(&self, frame: u32) -> Option<Call> {
        let Address { module, offset } = self.frames.get(frame)?.address;
        Some(Call { module_path: self.modules.get(&module)?.path.as_str().into(), offset })
    }

    /// The functions at these frames, inlined ones included. `None` is a frame that is lost.
    pub fn expand(&self, frames: impl Iterator<Item = Option<u32>>, known: &mut Known) -> Vec<Arc<Frame>> {
        let mut expanded = Vec::with_capacity(frames.size_hint().0);
        for number in frames {
            let Some(frame) = number.and_then(|number| self.frames.get(number)) else {
                expanded.extend(known.functions(UNKNOWN_MODULE, 0, &[]));
                continue;
            };
            expanded.extend_from_slice(frame.functions.get_or_init(|| {
                let path = self.modules.get(&frame.address.module).map_or(UNKNOWN_MODULE, |module| &module.path);
                known.functions(path, frame.address.offset, &frame.symbols)
            }));
        }
        expanded.shrink_to_fit();
        expanded
    }

    pub fn into_modules(mut self) -> Vec<ModuleCode> {
        let empty = |module| ModuleCode { module, source_directories: BTreeSet::new(), without_line: BTreeMap::new() };
        let mut all: HashMap<u32, ModuleCode> =
            self.modules.into_iter().map(|(number, module)| (number, empty(module))).collect();
        for NumberedFrame { address, symbols, .. } in self.frames.values_mut() {
            let Some(code) = all.get_mut(&address.module) else { continue };
            let source = symbols.last().map_or("", |outermost| &outermost.file);
            if let Some((directory, _)) = source.rsplit_once('/').filter(|_| !source.contains("/include/"))
                && !code.source_directories.contains(directory)
            {
                code.source_directories.insert(directory.to_owned());
            }
            if symbols.iter().all(|symbol| symbol.line == 0) && source != code.module.path {
                code.without_line.insert(address.offset, !symbols.is_empty());
            }
        }
        all.into_values().collect()
    }
}
