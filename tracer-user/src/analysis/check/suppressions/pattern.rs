//! What a suppression matches.

use std::sync::Arc;

use super::glob;
use crate::analysis::Site;
use crate::recording::Frame;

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
                let name = frame.function.as_deref().unwrap_or("???");
                let spellings = [frame.symbol.as_deref().unwrap_or(name), name, name.trim_start_matches('_')];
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
pub fn as_under_valgrind(site: &Site) -> Vec<Arc<Frame>> {
    let frames = &site.stack.frames;
    let news = frames
        .iter()
        .take_while(|frame| frame.function.as_deref().is_some_and(|name| name.starts_with("operator new")))
        .count();
    let symbol = news
        .checked_sub(1)
        .and_then(|last| frames[last].symbol.clone())
        .unwrap_or_else(|| site.stack.allocator.as_str().into());
    let function = Some(crate::recording::demangle(&symbol, false).into());
    let allocator =
        Frame { function, symbol: Some(symbol), module_path: VALGRIND_ALLOCATOR.into(), ..Frame::default() };
    [Arc::new(allocator)].into_iter().chain(frames[news..].iter().cloned()).collect()
}

impl Pattern {
    pub fn matches(&self, stack: &[Arc<Frame>]) -> bool {
        match self {
            Self::Stack(steps) => {
                let from = |frames: &[Arc<Frame>]| {
                    glob::matches(steps, frames, |step| *step == Step::AnyFrames, |step, frame| step.fits(frame))
                };
                // `new[]` jumps to `new` and leaves no frame, so the two cannot be told apart.
                let as_array = || {
                    let other = Frame {
                        symbol: Some(
                            stack[0]
                                .symbol
                                .as_deref()?
                                .strip_prefix("_Znwm")
                                .map(|rest| format!("_Znam{rest}"))?
                                .into(),
                        ),
                        ..(*stack[0]).clone()
                    };
                    Some([&[Arc::new(other)], &stack[1..]].concat())
                };
                from(stack) || as_array().is_some_and(|stack| from(&stack))
            }
            Self::Anywhere(pattern) => stack.iter().enumerate().any(|(index, frame)| {
                // LeakSanitizer's names have their parameters.
                let whole = frame
                    .symbol
                    .as_deref()
                    .filter(|_| pattern.contains('('))
                    .and_then(|symbol| cpp_demangle::Symbol::new(symbol).ok()?.demangle().ok());
                let names = [
                    frame.function.as_deref(),
                    whole.as_deref(),
                    frame.path.as_deref(),
                    (index != 0).then_some(&*frame.module_path),
                ];
                names.iter().flatten().any(|name| glob::text(pattern, name, false))
            }),
        }
    }
}
