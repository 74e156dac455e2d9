//! The code by which the preload engine hooks a function: a jump over its first instructions, to a stub that does
//! its work, runs those instructions and jumps back.
//!
//! Except during a pause, no return address is inside a stub, so exceptions and debuggers unwind as they always did.

use iced_x86::{BlockEncoder, BlockEncoderOptions, FlowControl, Instruction, InstructionBlock, Mnemonic};
use tracer_common::arch::{BREAKPOINT, PATCH_BYTES};
use tracer_common::preload::{Patch, STUB_BYTES};
use tracer_common::probe::Probe;

use super::Code;

/// What a stub does first.
pub enum Action {
    /// Adds one to the word at this address. It changes no register, since a compiler that can see a function's
    /// body lets its callers keep values in any register that the body leaves alone.
    Count(u64),
    /// The same, and then calls the library's code at `pause` if the count has reached the word at `due`.
    CountAndPause { counter: u64, due: u64, pause: u64 },
    /// Goes to the library's gate, at this address.
    Gate(u64, Probe),
    /// Calls the library's code at this address.
    Call(u64),
    /// On entry to Python's evaluator, calls the library's code at this address with the frame.
    Evaluate(u64),
    /// In the middle of the evaluator, calls the library's `code` as if the instruction at `from` did.
    Resume { code: u64, from: u64 },
}

fn jump(from: u64, to: u64) -> Result<[u8; PATCH_BYTES], &'static str> {
    let distance = i32::try_from(to.wrapping_sub(from + PATCH_BYTES as u64) as i64)
        .map_err(|_| "there is no free page near it")?;
    let [a, b, c, d] = distance.to_le_bytes();
    Ok([0xe9, a, b, c, d])
}

/// push low half; mov dword [rsp + 4], high half
fn push(word: u64) -> Vec<u8> {
    let halves = word.to_le_bytes();
    [&b"\x68"[..], &halves[..4], b"\xc7\x44\x24\x04", &halves[4..]].concat()
}

/// push rax; push rcx; `set_argument`; mov rax, code; call rax; pop rcx; pop rax
fn call_saving(set_argument: &[u8], code: u64) -> Vec<u8> {
    [b"\x50\x51", set_argument, b"\x48\xb8", &code.to_le_bytes(), b"\xff\xd0\x59\x58"].concat()
}

impl Action {
    fn encode(&self) -> Vec<u8> {
        match *self {
            // push rax; mov rax, counter; lock inc qword [rax]; pop rax
            Self::Count(counter) => [&b"\x50\x48\xb8"[..], &counter.to_le_bytes(), b"\xf0\x48\xff\x00\x58"].concat(),
            Self::CountAndPause { counter, due, pause } => {
                // mov rcx, due; mov rax, pause; call rax
                let call =
                    [&b"\x48\xb9"[..], &due.to_le_bytes(), b"\x48\xb8", &pause.to_le_bytes(), b"\xff\xd0"].concat();
                [
                    // push rax; push rcx; mov rax, counter; lock inc qword [rax]
                    &b"\x50\x51\x48\xb8"[..],
                    &counter.to_le_bytes(),
                    b"\xf0\x48\xff\x00",
                    // mov rcx, due; mov rcx, [rcx]; dec rcx; cmp rcx, [rax]; jae past the call
                    b"\x48\xb9",
                    &due.to_le_bytes(),
                    b"\x48\x8b\x09\x48\xff\xc9\x48\x3b\x08\x73",
                    &[call.len() as u8],
                    &call,
                    // pop rcx; pop rax
                    b"\x59\x58",
                ]
                .concat()
            }
            Self::Call(code) => call_saving(b"", code),
            // mov rcx, rsi
            Self::Evaluate(code) => call_saving(b"\x48\x89\xf1", code),
            // xor ecx, ecx; and afterwards lea rsp, [rsp + 8]
            Self::Resume { code, from } => {
                [push(from + 1), call_saving(b"\x31\xc9", code), b"\x48\x8d\x64\x24\x08".to_vec()].concat()
            }
            // mov r10d, probe; lea r11, [past the address]; jmp [address]; address
            Self::Gate(gate, probe) => [
                &b"\x41\xba"[..],
                &probe.to_bits().to_le_bytes(),
                b"\x4c\x8d\x1d\x0e\0\0\0\xff\x25\0\0\0\0",
                &gate.to_le_bytes(),
            ]
            .concat(),
        }
    }
}

/// The instructions that the jump overwrites, or why they cannot be moved.
fn displaced(code: Code<'_>) -> Result<Vec<Instruction>, &'static str> {
    let mut all = code.onwards().skip_while(|found| found.mnemonic() == Mnemonic::Endbr64).peekable();
    let start = all.peek().filter(|_| code.size != 0).ok_or("its extent is unknown")?.ip();
    let end = start + PATCH_BYTES as u64;
    let (moved, beyond): (Vec<_>, Vec<_>) =
        all.take_while(|found| found.ip() < end).partition(|found| code.range().contains(&found.ip()));
    let covered = beyond.last().or(moved.last()).is_some_and(|last| last.next_ip() >= end);
    // Padding runs up to an aligned address. Anything else after a function belongs to the next.
    let is_padding = |found: &Instruction| {
        matches!(found.mnemonic(), Mnemonic::Nop | Mnemonic::Int3) && !found.ip().is_multiple_of(16)
    };
    if !covered || !beyond.iter().all(is_padding) {
        Err("it is shorter than a jump")
    } else if code.jumps_into(start + 1..end) {
        Err("it jumps back into its first bytes")
    } else if moved
        .iter()
        .any(|found| found.flow_control() == FlowControl::IndirectCall && !found.is_ip_rel_memory_operand())
    {
        Err("it starts with a call through a register")
    } else {
        Ok(moved)
    }
}

/// Makes the stub, to stand at `address`, for the function `code` as it lies in the process.
pub fn build(code: Code<'_>, action: &Action, address: u64) -> Result<Patch, &'static str> {
    let mut moved = displaced(code)?;
    let (target, resume) = (moved[0].ip(), moved[moved.len() - 1].next_ip());
    // A call is at least five bytes, so it can only be last. It becomes a push and a jump, so that the callee
    // returns to the function itself.
    let call = moved.pop_if(|last| last.is_call_near() || last.is_call_near_indirect());
    let mut bytes = action.encode();
    let append = |bytes: &mut Vec<u8>, instructions: &[Instruction]| {
        let block = InstructionBlock::new(instructions, address + bytes.len() as u64);
        let encoded = BlockEncoder::encode(64, block, BlockEncoderOptions::RETURN_RELOC_INFOS).ok();
        // A far branch would put its target, as data, in the way of the code that follows.
        let near = encoded.filter(|encoded| encoded.reloc_infos.is_empty());
        near.map(|encoded| bytes.extend(encoded.code_buffer)).ok_or("its first instructions cannot be moved")
    };
    append(&mut bytes, &moved)?;
    if let Some(mut call) = call {
        bytes.extend(push(resume));
        call.set_code(if call.is_call_near() { iced_x86::Code::Jmp_rel32_64 } else { iced_x86::Code::Jmp_rm64 });
        append(&mut bytes, &[call])?;
    }
    bytes.extend(jump(address + bytes.len() as u64, resume)?);
    let original = *code.bytes[(target - code.address) as usize..].first_chunk().ok_or("it is shorter than a jump")?;
    Ok(Patch {
        target,
        stub_address: address,
        original,
        jump: jump(target, address)?,
        padding: [0; _],
        stub: filled(&bytes)?,
    })
}

fn filled(bytes: &[u8]) -> Result<[u8; STUB_BYTES], &'static str> {
    let mut stub = [BREAKPOINT; STUB_BYTES];
    stub.get_mut(..bytes.len()).ok_or("its first instructions are too long")?.copy_from_slice(bytes);
    Ok(stub)
}

/// Makes the stub for one call or jump, `code`, which ends in a distance. Only that is changed, to lead through the stub.
pub fn redirect(code: Code<'_>, action: &Action, address: u64) -> Result<Patch, &'static str> {
    const UNKNOWN: &str = "it is called in an unknown way";
    let transfer = code.instructions().next().filter(|found| found.len() >= PATCH_BYTES).ok_or(UNKNOWN)?;
    let target = transfer.next_ip() - PATCH_BYTES as u64;
    let original: [u8; PATCH_BYTES] = *code.bytes[transfer.len() - PATCH_BYTES..].first_chunk().ok_or(UNKNOWN)?;
    let mut bytes = action.encode();
    let here = address + bytes.len() as u64;
    let mut patched = if transfer.is_ip_rel_memory_operand() {
        // jmp [slot], and then a slot of our own that leads to the stub
        let [_, distance @ ..] = jump(here + 1, transfer.ip_rel_memory_address())?;
        bytes.extend([&b"\xff\x25"[..], &distance, &address.to_le_bytes()].concat());
        jump(target, here + 6)?
    } else {
        bytes.extend(jump(here, transfer.near_branch_target())?);
        jump(target, address)?
    };
    patched[0] = original[0];
    Ok(Patch { target, stub_address: address, original, jump: patched, padding: [0; _], stub: filled(&bytes)? })
}

/// Whether the function calls or jumps to no other. Its callers may then rely on registers that the gate destroys.
pub fn is_leaf(code: Code<'_>) -> bool {
    code.instructions().all(|found| match found.flow_control() {
        FlowControl::Call | FlowControl::IndirectCall | FlowControl::IndirectBranch => false,
        FlowControl::UnconditionalBranch | FlowControl::ConditionalBranch => {
            code.range().contains(&found.near_branch_target())
        }
        _ => true,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn refusal(bytes: &[u8], size: u64) -> Option<&'static str> {
        build(Code { address: 0x40_1000, bytes, size }, &Action::Count(0x1000), 0x30_0000).err()
    }

    #[test]
    fn only_functions_that_can_be_patched_safely_are() {
        // ret, then padding or another function
        assert_eq!(refusal(b"\xc3\x0f\x1f\x44\x00\x00", 1), None);
        assert_eq!(refusal(b"\xc3\x53\x5b\x53\x5b\xc3", 1), Some("it is shorter than a jump"));
        // xor eax, eax; again: inc eax; jne again; ret
        assert_eq!(refusal(b"\x31\xc0\xff\xc0\x75\xfc\xc3", 7), Some("it jumps back into its first bytes"));
        // push rbx; call rax; pop rbx; ret
        assert_eq!(refusal(b"\x53\xff\xd0\x5b\xc3", 5), Some("it starts with a call through a register"));
    }
}
