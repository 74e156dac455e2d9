//! Where a process's Python interpreter keeps its frames. The tracer works that out, and the engines go by it.

use zerocopy::{FromBytes, Immutable, IntoBytes, transmute};

use crate::word::Word;

/// The offsets of the fields that are read, in bytes. Each is of a pointer, unless it says otherwise.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
pub struct Offsets {
    /// In the interpreter's state: the newest thread's.
    pub threads: u16,
    /// In a thread's state: the next older one's.
    pub next_thread: u16,
    /// In a thread's state: its `pthread_t`.
    pub pthread: u16,
    /// In a thread's state: its innermost frame, or the `_PyCFrame` that has it.
    pub innermost: u16,
    /// In a `_PyCFrame`: that frame. [`Offsets::NONE`] if there is none in between.
    pub in_c_frame: u16,
    /// In a frame: its caller's.
    pub caller: u16,
    /// In a frame: its code object.
    pub code: u16,
    /// In a frame: the address of its instruction or, if there is no `mark`, an index of 32 bits.
    pub instruction: u16,
    /// In a frame: the byte that tells where the evaluator was entered. [`Offsets::NONE`] if that is at every frame.
    pub mark: u16,
    /// In a code object: the function's name.
    pub name: u16,
    /// In a code object: the name that is compared with that of the iteration function.
    pub compared_name: u16,
    /// In a code object: the file's name.
    pub file: u16,
    /// In a code object: the table of lines.
    pub lines: u16,
    /// In a code object: the number of its first line, of 32 bits.
    pub first_line: u16,
    /// In a code object: the index of the first instruction after the prologue, of 32 bits, or [`Offsets::NONE`].
    pub prologue: u16,
    /// In a string: its characters, if all are ASCII.
    pub ascii_text: u16,
    /// In a string: its characters, if not.
    pub other_text: u16,
    /// Fills up to a word.
    pub unused: [u16; 3],
}

impl Offsets {
    /// This version has no such field.
    pub const NONE: u16 = u16::MAX;
}

/// All zeroes is a process with no interpreter that is understood.
#[repr(C)]
#[derive(Default, FromBytes)]
pub struct Interpreter {
    /// The address of the word that points to the main interpreter's state while there is one. It is set last.
    pub main: Word,
    /// The tracer's number for the object that has the interpreter.
    pub object: Word,
    /// The same, if that object is nothing else. Its frames then do not tell apart sites that have Python's.
    pub hidden_object: Word,
    /// The address of the type of code objects.
    pub code_type: Word,
    /// How many code objects have been freed. A name that was read before the last may be another's by now.
    pub freed_codes: Word,
    /// The hash of the iteration function's name.
    pub wanted_name: Word,
    /// How often that function has been entered as a Python function.
    pub entries: Word,
    /// The address of `PyGILState_GetThisThreadState`, for the preload library.
    pub this_thread: Word,
    /// The first word of its code, by which the library can tell that it is still there.
    pub this_thread_code: Word,
    /// The address of `Py_IsFinalizing`, likewise.
    pub is_finalizing: Word,
    /// Not zero if `this_thread` may call the loader's `__tls_get_addr`.
    pub asks_loader: Word,
    /// The device of the process's pid namespace, for the probes.
    pub namespace_device: Word,
    /// Its inode.
    pub namespace_inode: Word,
    offsets: [Word; size_of::<Offsets>() / size_of::<Word>()],
}

impl Interpreter {
    /// Whether there is one.
    #[inline(always)]
    pub fn exists(&self) -> bool {
        self.main.get() != 0
    }

    /// Whether a [frame](crate::unwind::Place::frame) is in its object.
    #[inline(always)]
    pub fn has(&self, frame: u64) -> bool {
        frame >> 32 == self.object.get()
    }

    /// Whether a frame is left out of a stack's hash.
    #[inline(always)]
    pub fn hides(&self, frame: u64) -> bool {
        let hidden = self.hidden_object.get();
        hidden != 0 && frame >> 32 == hidden
    }

    /// Its offsets.
    #[inline(always)]
    pub fn offsets(&self) -> Offsets {
        let [a, b, c, d, e] = &self.offsets;
        transmute!([a.get(), b.get(), c.get(), d.get(), e.get()])
    }

    /// Must come before `main` is set.
    pub fn set_offsets(&self, offsets: Offsets) {
        let words: [u64; size_of::<Offsets>() / size_of::<Word>()] = transmute!(offsets);
        self.offsets.iter().zip(words).for_each(|(slot, word)| slot.set(word));
    }

    /// Says that there is none. What is left means nothing, until all is set anew.
    pub fn clear(&self) {
        [&self.main, &self.hidden_object, &self.entries].into_iter().for_each(|word| word.set(0));
    }
}

/// Whether the interpreter maps this many bytes for an arena of small objects: 256 KiB before Python 3.10, then 1 MiB,
/// and 2 MiB in a build for huge pages.
#[inline(always)]
pub fn is_arena_size(bytes: u64) -> bool {
    bytes == 256 << 10 || bytes == 1 << 20 || bytes == 2 << 20
}

/// Whether the interpreter's call of `mmap` with these arguments is for an arena.
#[inline(always)]
pub fn maps_an_arena(bytes: u64, descriptor: u64) -> bool {
    is_arena_size(bytes) && descriptor as i32 == -1
}

/// The address of the arena for which `mmap` has returned `result`, or zero if it failed.
#[inline(always)]
pub fn arena_of(result: u64) -> u64 {
    if result == u64::MAX { 0 } else { result }
}
