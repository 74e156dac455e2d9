//! Where a thread has each module's thread-local variables.

use object::elf::{R_X86_64_DTPMOD64, R_X86_64_TPOFF64};

use crate::capture::objects::Object;

/// The size of glibc's control block, which holds the values of `pthread_setspecific`.
pub const CONTROL_BLOCK_BYTES: u64 = 2304;

/// The control block has the address of the thread's table of modules here. An entry of that has this size.
const TABLE_AT: u64 = 8;
const ENTRY_BYTES: u64 = 16;

/// The thread pointer of one of glibc's threads, which only ptrace would tell directly. `read` gives the word at an address.
///
/// The kernel knows where the thread keeps its list of robust mutexes. That is inside its control block, whose first and third
/// words are the block's own address.
pub fn thread_pointer(thread: u32, read: impl Fn(u64) -> Option<u64>) -> Option<u64> {
    const ALIGNMENT: u64 = 64;
    /// Where the list has been in glibc 2.28 to 2.43. Other places are tried after it.
    const USUAL_OFFSET: u64 = 736;
    let (mut list, mut bytes) = (0u64, 0usize);
    // SAFETY: the kernel writes one word through each pointer.
    let is_known = unsafe { libc::syscall(libc::SYS_get_robust_list, thread, &raw mut list, &raw mut bytes) } == 0;
    let lowest = list.checked_sub(CONTROL_BLOCK_BYTES).filter(|_| is_known)?.next_multiple_of(ALIGNMENT);
    let mut starts = [list - USUAL_OFFSET].into_iter().chain((lowest..list).step_by(ALIGNMENT as usize));
    starts.find(|&start| read(start) == Some(start) && read(start + 16) == Some(start))
}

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
