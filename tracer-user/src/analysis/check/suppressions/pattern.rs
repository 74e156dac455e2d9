//! What a suppression matches.

use super::glob;
use crate::analysis::Site;
use crate::model::{Frame, Function};

/// Under valgrind the allocator's frame is in this object, and suppressions that it wrote may say so.
const VALGRIND_ALLOCATOR: &str = "/usr/libexec/valgrind/vgpreload_memcheck-amd64-linux.so";

#[derive(Debug, PartialEq, Eq)]
pub enum Step {
    Function(String),
    Object(String),
    Source(String, Option<u32>),
    AnyFrames,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Pattern {
    /// Matches from the allocator outwards.
    Stack(Vec<Step>),
    /// Matches any frame's function, file or module.
    Anywhere(String),
}

#[derive(Debug)]
pub struct Suppression {
    pub name: String,
    /// `file:line`.
    pub place: String,
    pub pattern: Pattern,
    /// It also lets pass blocks that were lost once.
    pub takes_lost: bool,
}

impl Step {
    fn fits(&self, frame: &Frame) -> bool {
        match self {
            Self::Function(pattern) => {
                // Of a function's aliases, valgrind shows the shortest, and the profiling name for MPI.
                let name = frame.function().unwrap_or("???");
                let spellings = [frame.symbol().unwrap_or(name), name, name.trim_start_matches('_')];
                spellings.iter().any(|spelling| glob::text(pattern, spelling, true))
                    || (name.starts_with("MPI_") && glob::text(pattern, &format!("P{name}"), true))
                    || (pattern == "(below main)" && name.starts_with("__libc_start"))
            }
            Self::Object(pattern) => glob::text(pattern, &frame.module_path, true),
            Self::Source(pattern, line) => {
                line.is_none_or(|line| frame.line == Some(line))
                    && [frame.file(), frame.path.as_deref()]
                        .iter()
                        .flatten()
                        .any(|file| glob::text(pattern, file, true))
            }
            Self::AnyFrames => true,
        }
    }
}

/// A site's stack as valgrind would show it: from the allocator, or from `operator new`, which valgrind replaces.
pub fn as_under_valgrind(site: &Site) -> Vec<Frame> {
    let is_new = |frame: &&Frame| frame.function().is_some_and(|name| name.starts_with("operator new"));
    let new = site.stack.frames().take_while(is_new).last().and_then(Frame::symbol);
    let allocator = allocator_frame(new.unwrap_or(site.stack.allocator().name()));
    [allocator].into_iter().chain(site.stack.frames().skip_while(is_new).cloned()).collect()
}

fn allocator_frame(symbol: &str) -> Frame {
    Frame { names: Some(Function::new(symbol.into())), module_path: VALGRIND_ALLOCATOR.into(), ..Frame::default() }
}

impl Pattern {
    pub fn matches(&self, stack: &[Frame]) -> bool {
        match self {
            Self::Stack(steps) => {
                let from = |frames: &[Frame]| {
                    glob::matches(steps, frames, |step| *step == Step::AnyFrames, |step, frame| step.fits(frame))
                };
                // `new[]` jumps to `new` and leaves no frame, so the two cannot be told apart.
                let as_array = || {
                    let other = allocator_frame(&format!("_Znam{}", stack[0].symbol()?.strip_prefix("_Znwm")?));
                    Some([&[other], &stack[1..]].concat())
                };
                from(stack) || as_array().is_some_and(|stack| from(&stack))
            }
            Self::Anywhere(pattern) => stack.iter().enumerate().any(|(index, frame)| {
                // LeakSanitizer's names have their parameters.
                let whole = frame
                    .symbol()
                    .filter(|_| pattern.contains('('))
                    .and_then(|symbol| cpp_demangle::Symbol::new(symbol).ok()?.demangle().ok());
                let names = [
                    frame.function(),
                    whole.as_deref(),
                    frame.path.as_deref(),
                    (index != 0).then_some(&*frame.module_path),
                ];
                names.iter().flatten().any(|name| glob::text(pattern, name, false))
            }),
        }
    }
}
