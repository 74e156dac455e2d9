//! Where a thread has each module's thread-local variables.

use object::elf::{R_X86_64_DTPMOD64, R_X86_64_TPOFF64};

use crate::capture::objects::Object;

/// The size of glibc's control block, which holds the values of `pthread_setspecific`.
pub const CONTROL_BLOCK_BYTES: u64 = 2304;

/// The control block has the address of the thread's table of modules here. An entry of that has this size.
const TABLE_AT: u64 = 8;
const ENTRY_BYTES: u64 = 16;

/// How to find a module's variables: as its own code does, by what the loader has put in a slot of its data.
#[derive(Clone, Copy)]
pub enum ThreadLocals {
    /// They start so far below the thread pointer.
    Below(u64),
    /// The slot holds the distance from the thread pointer to the variable at `offset`.
    Distance { slot: u64, offset: u64 },
    /// The slot holds the module's place in the table.
    Listed { slot: u64 },
}

impl ThreadLocals {
    pub fn of(object: &Object, is_executable: bool) -> Option<Self> {
        let bytes = object.thread_local_bytes()?;
        if is_executable {
            return Some(Self::Below(bytes));
        }
        let found = object.own_relocation(&[R_X86_64_TPOFF64, R_X86_64_DTPMOD64])?;
        Some(if found.kind == R_X86_64_TPOFF64 {
            Self::Distance { slot: found.slot, offset: found.value }
        } else {
            Self::Listed { slot: found.slot }
        })
    }

    /// The address of its slot in the module.
    pub fn slot(self) -> Option<u64> {
        match self {
            Self::Below(_) => None,
            Self::Distance { slot, .. } | Self::Listed { slot } => Some(slot),
        }
    }

    /// `None` if the thread has yet to use them. `read` gives the word at an address, or zero.
    pub fn start(self, in_slot: u64, thread_pointer: u64, mut read: impl FnMut(u64) -> u64) -> Option<u64> {
        match self {
            Self::Below(bytes) => thread_pointer.checked_sub(bytes),
            Self::Distance { offset, .. } => {
                ((in_slot as i64) < 0).then(|| thread_pointer.wrapping_add(in_slot).wrapping_sub(offset))
            }
            Self::Listed { .. } => {
                let table = read(thread_pointer.wrapping_add(TABLE_AT));
                // The entry before the first holds their number.
                let is_listed = (1..=read(table.wrapping_sub(ENTRY_BYTES))).contains(&in_slot);
                let start = is_listed.then(|| read(table.wrapping_add(in_slot.wrapping_mul(ENTRY_BYTES))));
                start.filter(|&start| start as i64 > 0)
            }
        }
    }
}
