//! The allocator that the program would have used without this library, and the other functions that it stands before.

use core::cell::UnsafeCell;
use core::ffi::CStr;
use core::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

use crate::local::local;

/// Every function of the family can be called this way: extra arguments in registers are ignored.
pub type Function = unsafe extern "C" fn(u64, u64, u64) -> u64;

/// The next definition of a function.
pub struct Next {
    name: &'static CStr,
    address: AtomicU64,
    /// Serves `dlsym` if it allocates while it looks this function up.
    early: Function,
}

pub static MALLOC: Next = Next::new(c"malloc", early_malloc);
pub static CALLOC: Next = Next::new(c"calloc", early_calloc);
pub static REALLOC: Next = Next::new(c"realloc", refuse);
pub static FREE: Next = Next::new(c"free", refuse);
pub static MEMALIGN: Next = Next::new(c"memalign", refuse);
pub static ALIGNED_ALLOC: Next = Next::new(c"aligned_alloc", refuse);
pub static POSIX_MEMALIGN: Next = Next::new(c"posix_memalign", refuse);
pub static VALLOC: Next = Next::new(c"valloc", refuse);
pub static PVALLOC: Next = Next::new(c"pvalloc", refuse);
pub static DLMOPEN: Next = Next::new(c"dlmopen", refuse);
pub static EXECVE: Next = Next::new(c"execve", refuse);
pub static EXECV: Next = Next::new(c"execv", refuse);
pub static EXECVP: Next = Next::new(c"execvp", refuse);
pub static EXECVPE: Next = Next::new(c"execvpe", refuse);
pub static EXECL: Next = Next::new(c"execl", refuse);
pub static EXECLP: Next = Next::new(c"execlp", refuse);
pub static EXECLE: Next = Next::new(c"execle", refuse);
pub static FEXECVE: Next = Next::new(c"fexecve", refuse);
pub static POSIX_SPAWN: Next = Next::new(c"posix_spawn", refuse);
pub static POSIX_SPAWNP: Next = Next::new(c"posix_spawnp", refuse);
pub static SYSTEM: Next = Next::new(c"system", refuse);
pub static POPEN: Next = Next::new(c"popen", refuse);
pub static PRCTL: Next = Next::new(c"prctl", refuse);
pub static SYSCALL: Next = Next::new(c"syscall", refuse);

/// `free` comes first, since looking up the others may need it.
static ALL: [&Next; 24] = [
    &FREE,
    &MALLOC,
    &CALLOC,
    &REALLOC,
    &MEMALIGN,
    &ALIGNED_ALLOC,
    &POSIX_MEMALIGN,
    &VALLOC,
    &PVALLOC,
    &DLMOPEN,
    &EXECVE,
    &EXECV,
    &EXECVP,
    &EXECVPE,
    &EXECL,
    &EXECLP,
    &EXECLE,
    &FEXECVE,
    &POSIX_SPAWN,
    &POSIX_SPAWNP,
    &SYSTEM,
    &POPEN,
    &PRCTL,
    &SYSCALL,
];

impl Next {
    const fn new(name: &'static CStr, early: Function) -> Self {
        Self { name, address: AtomicU64::new(0), early }
    }

    #[inline(always)]
    pub fn resolved(&self) -> Option<Function> {
        // SAFETY: the word is zero, which is `None`, or the address of a function of the family.
        unsafe { core::mem::transmute::<u64, Option<Function>>(self.address.load(Relaxed)) }
    }

    #[inline(always)]
    pub fn get(&self) -> Function {
        self.resolved().unwrap_or_else(|| self.resolve())
    }

    /// Looks all the functions up at once: `dlsym` clears the error that a later `dlerror` should report.
    #[cold]
    #[inline(never)]
    fn resolve(&self) -> Function {
        if local().resolving.replace(true) {
            return self.early;
        }
        for next in ALL {
            // SAFETY: the name ends in a NUL.
            let found = unsafe { libc::dlsym(libc::RTLD_NEXT, next.name.as_ptr()) } as u64;
            next.address.store(if found == 0 { next.early as usize as u64 } else { found }, Relaxed);
        }
        local().resolving.set(false);
        self.get()
    }
}

const ARENA_BYTES: usize = 4096;

/// Memory for the few blocks that `dlsym` asks for in older C libraries. It is never reused, so it is all zeroes.
#[repr(align(16))]
struct Arena(UnsafeCell<[u8; ARENA_BYTES]>);

// SAFETY: `ARENA_USED` gives each byte to one caller.
unsafe impl Sync for Arena {}

static ARENA: Arena = Arena(UnsafeCell::new([0; ARENA_BYTES]));
static ARENA_USED: AtomicUsize = AtomicUsize::new(0);

/// How many bytes of the arena lie from `address` on. Zero if the block is not from the arena.
#[inline(always)]
pub fn early_bytes(address: u64) -> usize {
    ARENA_BYTES.saturating_sub(address.wrapping_sub(ARENA.0.get() as u64) as usize)
}

extern "C" fn early_malloc(size: u64, _: u64, _: u64) -> u64 {
    let size = (size as usize).clamp(1, ARENA_BYTES + 1).next_multiple_of(16);
    let start = ARENA_USED.fetch_add(size, Relaxed);
    if start + size <= ARENA_BYTES { ARENA.0.get() as u64 + start as u64 } else { 0 }
}

extern "C" fn early_calloc(count: u64, size: u64, _: u64) -> u64 {
    early_malloc(count.saturating_mul(size), 0, 0)
}

extern "C" fn refuse(_: u64, _: u64, _: u64) -> u64 {
    0
}
