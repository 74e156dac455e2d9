//! Where to put a probe.
//!
//! The kernel emulates a few instructions, and single-steps the rest at the cost of a second, far dearer trap.

use std::collections::BTreeSet;

use iced_x86::{FlowControl, Instruction, InstructionInfoFactory, Mnemonic, OpAccess, OpKind, Register};

use super::Code;
use crate::capture::objects::Object;

/// An emulated instruction further in than this is not worth the risk of misreading the code before it.
const LOOK_AHEAD: usize = 8;
/// `operator new` ends in a few other functions at most.
const MAX_TAIL_CALLS: usize = 32;

/// The registers that a probe reads: the arguments, and those that the walk starts from.
const NEEDED: [Register; 8] = [
    Register::RDI,
    Register::RSI,
    Register::RDX,
    Register::RCX,
    Register::R8,
    Register::R9,
    Register::RSP,
    Register::RBP,
];

fn is_emulated(instruction: &Instruction) -> bool {
    let pushes_register = instruction.code() == iced_x86::Code::Push_r64;
    let is_nop = instruction.mnemonic() == Mnemonic::Nop && instruction.len() == 1;
    pushes_register
        || is_nop
        || instruction.is_jmp_short_or_near()
        || instruction.is_jcc_short_or_near()
        || instruction.is_call_near()
}

fn is_harmless(instruction: &Instruction) -> bool {
    let is_written =
        |access| !matches!(access, OpAccess::Read | OpAccess::CondRead | OpAccess::NoMemAccess | OpAccess::None);
    let mut factory = InstructionInfoFactory::new();
    let effects = factory.info(instruction);
    instruction.flow_control() == FlowControl::Next
        && !effects
            .used_registers()
            .iter()
            .any(|used| is_written(used.access()) && NEEDED.contains(&used.register().full_register()))
        && !effects.used_memory().iter().any(|used| is_written(used.access()))
}

fn tests_first_argument(instruction: &Instruction) -> bool {
    instruction.mnemonic() == Mnemonic::Test
        && [instruction.op0_register(), instruction.op1_register()] == [Register::RDI; 2]
}

/// The first emulated instruction that each call passes exactly once with its arguments and stack pointer intact,
/// or else the entry. With `skip_null`, calls whose first argument is null need not pass it.
pub fn entry(code: Code<'_>, skip_null: bool) -> u64 {
    let (mut best, mut previous) = (None, Instruction::default());
    for instruction in code.instructions().take(LOOK_AHEAD) {
        if is_emulated(&instruction) {
            if code.jumps_into(code.address + 1..instruction.next_ip()) {
                break;
            }
            best = Some(instruction.ip());
            if !(skip_null && instruction.mnemonic() == Mnemonic::Je && tests_first_argument(&previous)) {
                break;
            }
        } else if !is_harmless(&instruction) {
            break;
        }
        previous = instruction;
    }
    // Some kernels refuse a probe on `endbr64`.
    let after_marker =
        code.onwards().next().filter(|first| first.mnemonic() == Mnemonic::Endbr64).map(|first| first.next_ip());
    best.or(after_marker).unwrap_or(code.address)
}

/// The `ret` instructions of the function at `address`, and of those in the same object that it jumps to.
pub fn exits(object: &Object, address: u64) -> BTreeSet<u64> {
    let (mut exits, mut seen, mut waiting) = (BTreeSet::new(), BTreeSet::new(), vec![address]);
    let import = |jump: &Instruction| {
        let through_table =
            jump.is_jmp_near_indirect() && jump.op0_kind() == OpKind::Memory && jump.is_ip_rel_memory_operand();
        through_table.then(|| object.own_import(jump.ip_rel_memory_address()))
    };
    while let Some(address) = waiting.pop().filter(|_| seen.len() < MAX_TAIL_CALLS) {
        let first = Code::of(object, address, 1).onwards().find(|found| found.mnemonic() != Mnemonic::Endbr64);
        if let Some(target) = first.as_ref().and_then(import) {
            // An entry of the procedure linkage table.
            waiting.extend(target.filter(|_| seen.insert(address)));
        } else if let Some(range) = object.function_range(address).filter(|range| seen.insert(range.start)) {
            for instruction in Code::of(object, range.start, range.end - range.start).instructions() {
                match instruction.flow_control() {
                    FlowControl::Return => _ = exits.insert(instruction.ip()),
                    FlowControl::IndirectBranch => waiting.extend(import(&instruction).flatten()),
                    FlowControl::UnconditionalBranch | FlowControl::ConditionalBranch => {
                        waiting.extend(Some(instruction.near_branch_target()).filter(|target| !range.contains(target)));
                    }
                    _ => {}
                }
            }
        }
    }
    exits
}

#[cfg(test)]
mod tests {
    use super::*;

    fn offset(bytes: &[u8], skip_null: bool) -> u64 {
        entry(Code { address: 0x1000, bytes, size: bytes.len() as u64 }, skip_null) - 0x1000
    }

    #[test]
    fn the_probe_goes_on_the_first_emulated_instruction() {
        // endbr64; push rbx; pop rbx; ret
        assert_eq!(offset(b"\xf3\x0f\x1e\xfa\x53\x5b\xc3", false), 4);
        // test rdi, rdi; je end; push rbx; pop rbx; end: ret
        let free = b"\x48\x85\xff\x74\x02\x53\x5b\xc3";
        assert_eq!((offset(free, false), offset(free, true)), (3, 5));
    }

    #[test]
    fn the_probe_stays_before_anything_that_it_needs_is_changed() {
        // mov rdi, rsi; push rbx; ret
        assert_eq!(offset(b"\x48\x89\xf7\x53\xc3", false), 0);
        // sub rsp, 8; push rbx; ret
        assert_eq!(offset(b"\x48\x83\xec\x08\x53\xc3", false), 0);
        // xor eax, eax; again: inc eax; jne again; ret
        assert_eq!(offset(b"\x31\xc0\xff\xc0\x75\xfc\xc3", false), 0);
    }
}
