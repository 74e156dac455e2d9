//! One file's modules and frames, by its own numbers.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use super::numbered::Numbered;
use crate::model::{AddedNames, Address, Call, Frame, Function, Language, Module, ModuleCode, Symbol, UNKNOWN_MODULE};

/// What a file calls a frame.
#[derive(Clone, Copy)]
struct Instruction {
    address: Address,
    /// The index of its innermost function in [`CodeTable::frames`].
    first: u32,
}

pub struct CodeTable<'a> {
    /// They take the place of the file's own.
    added: &'a AddedNames,
    modules: HashMap<u32, Module>,
    instructions: Numbered<Instruction>,
    /// As a tree of stacks has them.
    pub frames: Vec<Frame>,
    /// Many frames have one path or one function, which is kept once.
    paths: HashSet<Arc<str>>,
    functions: HashMap<(Arc<str>, Language), Arc<Function>>,
}

impl<'a> CodeTable<'a> {
    /// The index of the frame that stands in for all that damage has taken.
    pub const LOST: u32 = 0;

    pub fn new(added: &'a AddedNames) -> Self {
        Self {
            added,
            modules: HashMap::default(),
            instructions: Numbered::default(),
            frames: vec![Frame { module_path: UNKNOWN_MODULE.into(), ..Frame::default() }],
            paths: HashSet::default(),
            functions: HashMap::default(),
        }
    }

    pub fn add_module(&mut self, number: u32, module: Module) {
        self.modules.insert(number, module);
    }

    /// `symbols` are the functions at the instruction, innermost first.
    pub fn add_frame(&mut self, number: u32, address: Address, symbols: Vec<Symbol>) {
        self.instructions.insert(number, Instruction { address, first: self.frames.len() as u32 });
        let module = self.modules.get(&address.module);
        let added = module.and_then(|module| self.added.get(&module.build_hash)?.get(&address.offset));
        let symbols = added.unwrap_or(&symbols);
        let module_path = shared(&mut self.paths, module.map_or(UNKNOWN_MODULE, |module| &module.path));
        let bare = Frame { module_path, offset: address.offset, ..Frame::default() };
        for (index, Symbol { name, file, line }) in symbols.iter().enumerate() {
            let language = Language::of(file, &bare.module_path);
            let names = (!name.is_empty()).then(|| {
                let known = self.functions.entry((name.as_str().into(), language));
                known.or_insert_with_key(|(symbol, _)| Function::new(symbol.clone())).clone()
            });
            self.frames.push(Frame {
                names,
                language,
                path: (!file.is_empty()).then(|| shared(&mut self.paths, file)),
                line: (*line != 0).then_some(*line),
                inlined: index + 1 < symbols.len(),
                ..bare.clone()
            });
        }
        self.frames.extend(symbols.is_empty().then_some(bare));
    }

    /// Where the functions of the file's frame `number` begin in [`CodeTable::frames`].
    pub fn index_of(&self, number: u32) -> u32 {
        self.instructions.get(number).map_or(Self::LOST, |instruction| instruction.first)
    }

    /// The build hash and the offset of each such index. `None` if the frame's record or its module's is lost.
    pub fn builds_and_offsets(&self) -> Vec<Option<(u64, u32)>> {
        let mut all = vec![None; self.frames.len()];
        for &Instruction { address: Address { module, offset }, first } in self.instructions.values() {
            let build_hash = if module == 0 { Some(0) } else { self.modules.get(&module).map(|it| it.build_hash) };
            all[first as usize] = build_hash.map(|build_hash| (build_hash, offset));
        }
        all
    }

    /// The call that a frame is. `None` if its record or its module's is lost.
    pub fn call(&self, number: u32) -> Option<Call> {
        let frame = &self.frames[self.index_of(number) as usize];
        (!frame.is_in_unknown_module()).then(|| Call::of(frame))
    }

    pub fn modules(&self) -> Vec<ModuleCode> {
        let empty = |module| ModuleCode { module, source_directories: BTreeSet::new(), without_line: BTreeMap::new() };
        let mut all: HashMap<u32, ModuleCode> =
            self.modules.iter().map(|(&number, module)| (number, empty(module.clone()))).collect();
        for Instruction { address, first } in self.instructions.values() {
            let Some(code) = all.get_mut(&address.module) else { continue };
            let from_first = &self.frames[*first as usize..];
            let functions = &from_first[..=from_first.iter().take_while(|frame| frame.inlined).count()];
            let outermost = &functions[functions.len() - 1];
            let source = outermost.path.as_deref().unwrap_or_default();
            if let Some((directory, _)) = source.rsplit_once('/')
                && !code.source_directories.contains(directory)
                && !source.contains("/include/")
            {
                code.source_directories.insert(directory.to_owned());
            }
            if functions.iter().all(|frame| frame.line.is_none()) && !outermost.is_python() {
                code.without_line.insert(address.offset, functions.iter().any(|frame| frame.names.is_some()));
            }
        }
        all.into_values().collect()
    }
}

fn shared(known: &mut HashSet<Arc<str>>, text: &str) -> Arc<str> {
    known.get(text).cloned().unwrap_or_else(|| {
        let new: Arc<str> = text.into();
        known.insert(new.clone());
        new
    })
}
