//! Where each version of CPython keeps what is read of it. The numbers are `offsetof` in its own headers, for 64 bits.

use tracer_common::interpreter::Offsets;

/// The versions 3.N that are understood.
pub const OLDEST: u8 = 9;
pub const NEWEST: u8 = 15;

const NONE: u16 = Offsets::NONE;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Layout {
    /// The N of 3.N.
    pub minor: u8,
    pub offsets: Offsets,
    /// In `_PyRuntime`: the pointer to the main interpreter's state.
    pub main_interpreter: u64,
    /// The size of a code object, which from 3.11 on is where its instructions start.
    pub code_bytes: u64,
    /// In a code object: `Class.function`, where there is that.
    pub qualified_name: Option<u16>,
}

const PYTHON_3_9: Layout = Layout {
    minor: 9,
    offsets: Offsets {
        threads: 8,
        next_thread: 8,
        pthread: 176,
        innermost: 24,
        in_c_frame: NONE,
        caller: 24,
        code: 32,
        instruction: 104,
        mark: NONE,
        name: 112,
        compared_name: 112,
        file: 104,
        lines: 120,
        first_line: 40,
        prologue: NONE,
        ascii_text: 48,
        other_text: 72,
        unused: [0; _],
    },
    main_interpreter: 40,
    code_bytes: 176,
    qualified_name: None,
};

const PYTHON_3_10: Layout =
    Layout { minor: 10, offsets: Offsets { instruction: 96, ..PYTHON_3_9.offsets }, ..PYTHON_3_9 };

const PYTHON_3_11: Layout = Layout {
    minor: 11,
    offsets: Offsets {
        threads: 16,
        pthread: 152,
        innermost: 56,
        in_c_frame: 8,
        caller: 48,
        instruction: 56,
        mark: 68,
        name: 120,
        compared_name: 120,
        file: 112,
        lines: 136,
        first_line: 72,
        prologue: 168,
        ..PYTHON_3_9.offsets
    },
    main_interpreter: 48,
    code_bytes: 184,
    qualified_name: Some(128),
};

const PYTHON_3_12: Layout = Layout {
    minor: 12,
    offsets: Offsets {
        threads: 72,
        pthread: 136,
        in_c_frame: 0,
        caller: 8,
        code: 0,
        mark: 70,
        first_line: 68,
        prologue: 176,
        ascii_text: 40,
        other_text: 56,
        ..PYTHON_3_11.offsets
    },
    code_bytes: 192,
    ..PYTHON_3_11
};

impl Layout {
    /// `runtime` is `_PyRuntime` as the file has it. An error completes "Python frames are missing, because".
    pub fn of(minor: u8, runtime: &[u8]) -> Result<Self, String> {
        match minor {
            9 => Ok(PYTHON_3_9),
            10 => Ok(PYTHON_3_10),
            11 => Ok(PYTHON_3_11),
            12 => Ok(PYTHON_3_12),
            13..=NEWEST => Self::published(minor, runtime),
            _ => Err(format!("it is Python 3.{minor}, and this leakrank knows 3.{OLDEST} to 3.{NEWEST}")),
        }
    }

    /// From 3.13 on, `_PyRuntime` starts with `_Py_DebugOffsets`. Each version arranges that in its own way, and its
    /// releases may change the values.
    fn published(minor: u8, runtime: &[u8]) -> Result<Self, String> {
        const IS_FREE_THREADED: usize = 16;
        const INTERPRETERS: usize = 40;
        const THREADS: usize = 72;
        // Where the members `thread_state`, `interpreter_frame` and `code_object` have the first field that is wanted.
        let (thread, pthread, frame, code) = match minor {
            13 => (168, 192, 232, 280),
            14 => (192, 216, 256, 320),
            _ => (192, 240, 320, 384),
        };
        let word =
            |at: usize| runtime.get(at..).and_then(<[u8]>::first_chunk).map_or(0, |&word| u64::from_le_bytes(word));
        let offset = |at: usize| word(at) as u16;
        if !runtime.starts_with(b"xdebugpy") {
            return Err("it does not publish where its frames are".to_owned());
        }
        if word(IS_FREE_THREADED) != 0 {
            return Err("it is a free-threaded build".to_owned());
        }
        let code_bytes = word(code + 64);
        Ok(Self {
            minor,
            offsets: Offsets {
                threads: offset(THREADS),
                next_thread: offset(thread),
                pthread: offset(pthread),
                innermost: offset(thread + 16),
                in_c_frame: NONE,
                caller: offset(frame),
                code: offset(frame + 8),
                instruction: offset(frame + 16),
                mark: offset(frame + 32),
                file: offset(code),
                name: offset(code + 8),
                compared_name: offset(code + 8),
                lines: offset(code + 24),
                first_line: offset(code + 32),
                // This one is not published. Only `co_extra` lies between it and the instructions.
                prologue: (code_bytes as u16).wrapping_sub(16),
                ..PYTHON_3_12.offsets
            },
            // The main one comes after the newest.
            main_interpreter: word(INTERPRETERS).wrapping_add(8),
            code_bytes,
            qualified_name: Some(offset(code + 16)),
        })
    }

    /// The instructions with which a frame starts or resumes. Before 3.11 there are none, and the evaluator is called.
    /// From 3.12 on, the last is the one that a debugger or a profiler puts in their place.
    pub fn resume_opcodes(&self) -> &'static [u8] {
        match self.minor {
            ..=10 => &[],
            11 => &[150, 151],
            12 => &[151, 240],
            13 => &[149, 207, 236],
            14 => &[128, 196, 245],
            _ => &[128, 200, 201, 244],
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_not_known_is_refused() {
        let published = |free_threaded: u8| [&b"xdebugpy"[..], &[0; 8], &[free_threaded], &[0; 600]].concat();
        assert!(Layout::of(14, &published(0)).is_ok());
        assert!(Layout::of(14, &published(1)).unwrap_err().contains("free-threaded"));
        assert!(Layout::of(14, b"").unwrap_err().contains("does not publish"));
        assert!(Layout::of(NEWEST + 1, &published(0)).unwrap_err().contains("knows 3.9 to 3.15"));
    }
}
