//! Whether a call is inside a loop of its own function.

use foldhash::HashSet;
use iced_x86::FlowControl;

use super::Code;

/// Whether the call that returns to `return_address` can run again before `function` returns. In doubt, it can.
pub fn can_repeat(function: Code<'_>, return_address: u64) -> bool {
    let mut seen = HashSet::default();
    let mut starts = vec![return_address];
    while let Some(start) = starts.pop() {
        // A jump out of the function is a tail call.
        if !function.range().contains(&start) {
            continue;
        }
        let skipped = start - function.address;
        let bytes = function.bytes.get(skipped as usize..).unwrap_or_default();
        let rest = Code { address: start, bytes, size: function.size - skipped };
        for found in rest.instructions().take_while(|found| seen.insert(found.ip())) {
            match found.flow_control() {
                _ if found.next_ip() == return_address => return true,
                FlowControl::IndirectBranch if !found.is_ip_rel_memory_operand() => return true,
                FlowControl::ConditionalBranch => starts.push(found.near_branch_target()),
                FlowControl::UnconditionalBranch => {
                    starts.push(found.near_branch_target());
                    break;
                }
                FlowControl::IndirectBranch | FlowControl::Return | FlowControl::Exception => break,
                _ => {}
            }
        }
    }
    false
}

#[cfg(test)]
mod tests {
    use super::*;

    fn repeats(bytes: &[u8], return_offset: u64) -> bool {
        can_repeat(Code { address: 0x1000, bytes, size: bytes.len() as u64 }, 0x1000 + return_offset)
    }

    #[test]
    fn a_call_repeats_only_if_a_jump_leads_back_to_it() {
        // call; jne the call; ret
        assert!(repeats(b"\xe8\0\0\0\0\x75\xf9\xc3", 5));
        // jne the call; ret; call; jmp the ret
        assert!(!repeats(b"\x75\x01\xc3\xe8\0\0\0\0\xeb\xf8", 8));
        // call; jmp rax
        assert!(repeats(b"\xe8\0\0\0\0\xff\xe0", 5));
    }
}
