//! The machine code of Python's evaluator. A stripped file names only its entry.

use std::collections::BTreeSet;
use std::ops::Range;

use iced_x86::{FlowControl, Instruction, Mnemonic, OpKind};

use super::Code;
use super::imports::Pointers;
use crate::capture::objects::Object;

/// The table by which it goes from one instruction to the next has an entry for each byte...
const OPCODES: u64 = 256;
/// ...and more than so many that differ, which the table of no `switch` in it has.
const HANDLERS: usize = 128;

pub struct Evaluator<'a> {
    object: &'a Object,
    pub start: u64,
    /// The function, and the code that a compiler has moved out of it for being seldom run.
    pub parts: Vec<Range<u64>>,
}

fn instructions<'a>(object: &'a Object, part: &Range<u64>) -> impl Iterator<Item = Instruction> + use<'a> {
    Code::of(object, part.start, part.end - part.start).instructions()
}

fn jump_targets<'a>(object: &'a Object, part: &Range<u64>) -> impl Iterator<Item = u64> + use<'a> {
    let jumps = |found: &Instruction| {
        matches!(found.flow_control(), FlowControl::ConditionalBranch | FlowControl::UnconditionalBranch)
    };
    instructions(object, part).filter(jumps).map(|jump| jump.near_branch_target())
}

impl<'a> Evaluator<'a> {
    pub fn at(object: &'a Object, start: u64) -> Self {
        let mut parts = Vec::from_iter(object.function_range(start));
        for target in parts.first().map(|whole| jump_targets(object, whole)).into_iter().flatten() {
            if !parts.iter().any(|part| part.contains(&target)) {
                // A jump to the start of another function is a call of it.
                parts.extend(object.function_range(target).filter(|part| part.start != target));
            }
        }
        Self { object, start, parts }
    }

    /// The code for each of `opcodes`, up to the next place that is jumped to. Empty if it has no table of them.
    pub fn handlers(&self, pointers: &Pointers<'_>, opcodes: &[u8]) -> Vec<Range<u64>> {
        let Some(table) = self.table(pointers) else { return Vec::new() };
        let jumps = self.parts.iter().flat_map(|part| jump_targets(self.object, part));
        let labels: BTreeSet<u64> = jumps.chain(table.iter().copied()).collect();
        // An instruction that this build lacks leads to the code for errors, as many others do.
        let is_its_own = |start: &u64| table.iter().filter(|&entry| entry == start).count() <= opcodes.len();
        let starts: BTreeSet<u64> =
            opcodes.iter().map(|&opcode| table[usize::from(opcode)]).filter(is_its_own).collect();
        let handler = |start: u64| {
            let end = self.object.function_range(start).map_or(start + 1, |part| part.end);
            let first = Code::of(self.object, start, 1).onwards().find(|found| found.mnemonic() != Mnemonic::Endbr64);
            first.map_or(start, |first| first.ip())..labels.range(start + 1..end).next().copied().unwrap_or(end)
        };
        starts.into_iter().map(handler).collect()
    }

    fn table(&self, pointers: &Pointers<'_>) -> Option<Vec<u64>> {
        let named = |found: Instruction| match found.op_kinds().last()? {
            OpKind::Memory => Some(found.memory_displacement64()),
            OpKind::Immediate32 | OpKind::Immediate32to64 => Some(found.immediate32().into()),
            _ => None,
        };
        let mut uses: foldhash::HashMap<u64, usize> = foldhash::HashMap::default();
        for address in self.parts.iter().flat_map(|part| instructions(self.object, part)).filter_map(named) {
            *uses.entry(address).or_default() += 1;
        }
        let code = self.object.code_range();
        let table_at = |(address, uses): (u64, usize)| {
            let entry =
                |index: u64| Some(pointers.at(address.wrapping_add(8 * index))).filter(|entry| code.contains(entry));
            let table: Vec<u64> = (0..OPCODES).map(entry).collect::<Option<_>>()?;
            (BTreeSet::from_iter(&table).len() > HANDLERS).then_some((uses, table))
        };
        uses.into_iter().filter_map(table_at).max().map(|(_, table)| table)
    }
}
