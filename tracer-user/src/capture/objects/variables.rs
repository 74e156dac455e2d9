//! The variables of an object that outlast every call: their names, and where they are declared.

use std::cell::OnceCell;
use std::ops::Range;

use foldhash::HashMap;
use gimli::{AttributeValue, DebuggingInformationEntry, Dwarf, EndianSlice, LittleEndian, Operation, UnitRef};
use tracer_common::arch::cfi::Bytes;

use super::elf::Object;

/// Declarations have no index. Going through more debug information than this would hold up the end of a short run.
const MOST_DEBUG_BYTES: usize = 32 << 20;

/// Where a variable starts.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Storage {
    /// As the object's own headers count addresses.
    Global(u64),
    /// From the start of the object's thread-locals.
    ThreadLocal(u64),
}

impl Storage {
    fn plus(self, bytes: u64) -> Self {
        match self {
            Self::Global(address) => Self::Global(address.saturating_add(bytes)),
            Self::ThreadLocal(offset) => Self::ThreadLocal(offset.saturating_add(bytes)),
        }
    }
}

#[derive(Clone, Default)]
pub struct Declaration {
    pub file: String,
    pub line: u32,
}

struct Variable {
    start: Storage,
    size: u64,
    /// In the object's file.
    name: Range<u32>,
}

pub struct Variables {
    /// In order.
    all: Vec<Variable>,
    declarations: OnceCell<HashMap<Storage, Declaration>>,
}

impl Variables {
    pub fn of(object: &Object) -> Self {
        let mut all = Vec::new();
        object.variables(|symbol, is_thread_local| {
            let storage = if is_thread_local { Storage::ThreadLocal } else { Storage::Global };
            all.push(Variable {
                start: storage(symbol.address),
                size: symbol.size,
                name: object.place_of(symbol.name),
            });
        });
        // Of several names, the shortest is the one that programs use.
        all.sort_unstable_by_key(|variable| (variable.start, variable.name.len()));
        all.dedup_by_key(|variable| variable.start);
        all.shrink_to_fit();
        object.release_pages();
        Self { all, declarations: OnceCell::new() }
    }

    fn around(&self, at: Storage) -> Option<&Variable> {
        self.all[..self.all.partition_point(|variable| variable.start <= at)]
            .last()
            .filter(|found| at < found.start.plus(found.size))
    }

    /// The start of the variable that has this byte.
    pub fn start_of(&self, at: Storage) -> Option<Storage> {
        self.around(at).map(|variable| variable.start)
    }

    /// As the linker spells it.
    pub fn name<'a>(&self, object: &'a Object, at: Storage) -> Option<&'a str> {
        self.around(at).map(|variable| object.name_at(variable.name.clone()))
    }

    pub fn declaration(&self, object: &Object, start: Storage) -> Option<&Declaration> {
        let read = || {
            let mut found = HashMap::default();
            // Those before any damage are still good.
            _ = read_declarations(object, &mut found);
            found
        };
        self.declarations.get_or_init(read).get(&start)
    }
}

fn read_declarations(object: &Object, found: &mut HashMap<Storage, Declaration>) -> gimli::Result<()> {
    if object.section(".debug_info").len() > MOST_DEBUG_BYTES {
        return Ok(());
    }
    let dwarf = Dwarf::load(|id| gimli::Result::Ok(EndianSlice::new(object.section(id.name()), LittleEndian)))?;
    let mut headers = dwarf.units();
    while let Some(header) = headers.next()? {
        let unit = dwarf.unit(header)?;
        let (unit, mut entries) = (unit.unit_ref(&dwarf), unit.entries());
        while let Some(entry) = entries.next_dfs()? {
            if entry.tag() == gimli::DW_TAG_variable {
                found.extend(storage(unit, entry).and_then(|start| Some((start, declaration(unit, entry)?))));
            }
        }
    }
    Ok(())
}

fn storage<'a>(unit: UnitRef<'_, Bytes<'a>>, entry: &DebuggingInformationEntry<Bytes<'a>>) -> Option<Storage> {
    let mut operations = entry.attr(gimli::DW_AT_location)?.exprloc_value()?.operations(unit.encoding());
    match (operations.next().ok()??, operations.next().ok()?) {
        (Operation::Address { address }, None) => Some(Storage::Global(address)),
        (Operation::AddressIndex { index }, None) => unit.address(index).ok().map(Storage::Global),
        (Operation::UnsignedConstant { value }, Some(Operation::TLS)) => Some(Storage::ThreadLocal(value)),
        _ => None,
    }
}

fn declaration<'a>(unit: UnitRef<'_, Bytes<'a>>, entry: &DebuggingInformationEntry<Bytes<'a>>) -> Option<Declaration> {
    // A definition leaves out what it has in common with an earlier declaration.
    let earlier = match entry.attr_value(gimli::DW_AT_specification) {
        Some(AttributeValue::UnitRef(offset)) => unit.entry(offset).ok(),
        _ => None,
    };
    let value = |name| entry.attr_value(name).or_else(|| earlier.as_ref()?.attr_value(name));
    let AttributeValue::FileIndex(index) = value(gimli::DW_AT_decl_file)? else { return None };
    let file = unit.attr_string(unit.line_program.as_ref()?.header().file(index)?.path_name()).ok()?;
    let line = value(gimli::DW_AT_decl_line)?.udata_value()? as u32;
    Some(Declaration { file: file.to_string_lossy().into_owned(), line })
}
