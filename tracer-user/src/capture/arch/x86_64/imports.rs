//! How an object reaches the functions of others, and its own by way of tables.

use std::ops::Range;

use foldhash::HashMap;
use iced_x86::Instruction;
use object::elf::R_X86_64_RELATIVE;

use super::Code;
use crate::capture::objects::Object;

/// The length of a call or a jump through a slot, and how it starts.
const THROUGH_SLOT: u64 = 6;
const JUMP_THROUGH_SLOT: &[u8] = b"\xff\x25";
/// An entry of the procedure linkage table has before its jump nothing, or an `endbr64`.
const BEFORE_JUMP: [u64; 2] = [0, 4];

/// The words of an object's data, with those that the loader will set to its own addresses.
pub struct Pointers<'a> {
    object: &'a Object,
    relocated: HashMap<u64, u64>,
}

impl<'a> Pointers<'a> {
    pub fn of(object: &'a Object) -> Self {
        let mut relocated = HashMap::default();
        object.relocations(|found, _| {
            relocated.extend((found.kind == R_X86_64_RELATIVE).then_some((found.slot, found.value)))
        });
        Self { object, relocated }
    }

    /// Zero if the file has nothing there.
    pub fn at(&self, address: u64) -> u64 {
        self.relocated.get(&address).copied().unwrap_or_else(|| self.object.word_at(address))
    }
}

/// The instructions that end in the distance to one of `targets`. Decoding all of the code would take far longer.
fn references(object: &Object, targets: &[u64]) -> Vec<Instruction> {
    let (start, mut found) = (object.code_range().start, Vec::new());
    for (end, &distance) in (start + 4..).zip(object.bytes_at(start).array_windows()) {
        if targets.contains(&end.wrapping_add_signed(i32::from_le_bytes(distance).into())) {
            // Some linkers describe no entry of the table.
            let is_entry = || object.bytes_at(end - THROUGH_SLOT).starts_with(JUMP_THROUGH_SLOT);
            let around = object.function_range(end - 1).or_else(|| is_entry().then(|| end - THROUGH_SLOT..end));
            let mut all =
                around.into_iter().flat_map(|code| Code::of(object, code.start, code.end - code.start).instructions());
            let refers = |one: &Instruction| {
                targets.contains(&if one.is_ip_rel_memory_operand() {
                    one.ip_rel_memory_address()
                } else {
                    one.near_branch_target()
                })
            };
            found.extend(all.find(|one| one.next_ip() == end).filter(refers));
        }
    }
    found
}

/// `None` if there are none, or if the address of one of the functions is taken for a call that cannot be found.
fn through_slots(object: &Object, names: &[&str]) -> Option<Vec<Instruction>> {
    let mut slots = Vec::new();
    object.relocations(|found, name| slots.extend(names.contains(&name).then_some(found.slot)));
    let found = references(object, &slots);
    let is_transfer = |one: &Instruction| one.is_call_near_indirect() || one.is_jmp_near_indirect();
    (!found.is_empty() && found.iter().all(is_transfer)).then_some(found)
}

fn extent(instruction: &Instruction) -> Range<u64> {
    instruction.ip()..instruction.next_ip()
}

/// Instructions of which every call that the object makes of these imported functions passes one.
pub fn transfers(object: &Object, names: &[&str]) -> Option<Vec<Range<u64>>> {
    Some(through_slots(object, names)?.iter().map(extent).collect())
}

/// The same, but each is a call that returns to the instruction after it.
pub fn calls(object: &Object, names: &[&str]) -> Option<Vec<Range<u64>>> {
    let (mut calls, jumps): (Vec<_>, Vec<_>) =
        through_slots(object, names)?.into_iter().partition(Instruction::is_call_near_indirect);
    let entries: Vec<u64> = jumps.iter().flat_map(|jump| BEFORE_JUMP.map(|bytes| jump.ip() - bytes)).collect();
    if !entries.is_empty() {
        calls.extend(references(object, &entries).into_iter().filter(Instruction::is_call_near));
    }
    (!calls.is_empty()).then(|| calls.iter().map(extent).collect())
}
