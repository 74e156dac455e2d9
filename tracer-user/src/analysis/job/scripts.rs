//! Whose code a stack of Python's is, and which script a process runs.

use foldhash::HashMap;

use super::owners::{Owner, by_name_and_place};
use super::traits::{TOP_LEVEL, Traits};
use crate::model::{Frame, Stack, installed_part};

/// The installed package, or the module of the standard library, that a frame is in: one of Python's or of an extension.
pub fn package(frame: &Frame) -> Option<&str> {
    let inner = installed_part(&frame.module_path)?;
    inner.strip_prefix("lib-dynload/").unwrap_or(inner).split(['/', '.']).next()
}

/// The user's line: the innermost that is not installed. A program that is installed itself has none, and is named by its
/// innermost line outside the standard library. `None` if the stack has no frame of Python's.
pub(super) fn users_line(stack: &Stack, frames: &[Traits]) -> Option<usize> {
    let any = frames.iter().position(Traits::is_python)?;
    let innermost = |owner: Owner| frames.iter().position(|frame| frame.is_python() && frame.owner == owner);
    innermost(Owner::Application)
        .or_else(|| typed_program(stack, frames))
        .or_else(|| innermost(Owner::Library))
        .or(Some(any))
}

/// The innermost line of a program that was given with `-c` or on standard input. multiprocessing starts its workers
/// so too, with a line that is not the user's.
fn typed_program(stack: &Stack, frames: &[Traits]) -> Option<usize> {
    frames.iter().rfind(|frame| frame.is_python()).filter(|outermost| outermost.is_typed)?;
    let mut outermost = stack.outermost_first().filter(|frame| frame.is_python());
    let program = outermost.next()?;
    let is_worker = outermost.next().is_some_and(|callee| package(callee) == Some("multiprocessing"));
    stack.frames().position(|frame| frame.module_path == program.module_path && !is_worker)
}

/// Whether it is part of importing an installed module. The top level of the user's own may be all of the job's work.
pub(super) fn is_in_import(frames: &[Traits]) -> bool {
    let innermost = frames.iter().find(|frame| frame.is_import || frame.python_source == Some(Owner::Application));
    innermost.is_some_and(|frame| frame.is_import)
}

/// The frame by which a stack would name its program: the user's outermost, or else the top level of an installed one.
pub(super) fn naming_frame(frames: &[Traits]) -> Option<usize> {
    let installed = || {
        let mut run_directly = (0..frames.len()).rev().take_while(|&index| !frames[index].is_import);
        run_directly.find(|&index| frames[index].python_source == Some(Owner::Library) && frames[index].is_top_level)
    };
    frames.iter().rposition(|frame| frame.python_source == Some(Owner::Application)).or_else(installed)
}

/// The file whose top level is most often among those `naming` frames, of the user's if there are any. For an installed
/// program it is the package.
pub(super) fn script<'a>(naming: impl Iterator<Item = &'a Frame>) -> Option<String> {
    let mut by_frame: HashMap<*const Frame, (&Frame, usize)> = HashMap::default();
    naming.for_each(|frame| by_frame.entry(frame).or_insert((frame, 0)).1 += 1);
    let mut counts: HashMap<(Owner, bool, &str), usize> = HashMap::default();
    for (frame, count) in by_frame.into_values() {
        let is_function = frame.function() != Some(TOP_LEVEL);
        let name = package(frame).unwrap_or(frame.module());
        *counts.entry((by_name_and_place(frame), is_function, name)).or_default() += count;
    }
    let best = counts.into_iter().min_by_key(|&((owner, is_function, name), count)| (owner, is_function, !count, name));
    best.map(|((.., name), _)| name.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::analysis::Origin;
    use crate::analysis::fixtures::stack;

    const NUMPY: &str = "ones@/env/lib/python3.12/site-packages/numpy/core.py:5";
    const JSON: &str = "loads@/env/lib/python3.12/json/__init__.py:9";

    fn user(frames: &[&str]) -> Option<usize> {
        Origin::of(&stack(frames), &Default::default()).user
    }

    #[test]
    fn the_users_line_is_the_innermost_that_is_not_installed() {
        let frames =
            ["gemm@/env/lib/libblas.so", NUMPY, JSON, "f@<string>:2", "step@/a/run.py:3", "<module>@/a/run.py:8"];
        assert_eq!(user(&frames), Some(4));
        assert_eq!(user(&[JSON, NUMPY, JSON]), Some(1));
        assert_eq!(user(&[NUMPY, "f@<string>:2", "<module>@<string>:3"]), Some(1));
        assert_eq!(user(&[NUMPY, "main@/lib/python3.9/multiprocessing/spawn.py:1", "<module>@<string>:1"]), Some(0));
    }

    #[test]
    fn a_package_is_known_by_its_directory_or_its_one_file() {
        let frames = stack(&[NUMPY, JSON, "f@/lib/python3.9/lib-dynload/_ssl.cpython-39.so", "step@/a/run.py:3"]);
        assert!(frames.frames().map(package).eq([Some("numpy"), Some("json"), Some("_ssl"), None]));
    }

    fn script_of(stacks: &[&Stack]) -> Option<String> {
        script(stacks.iter().filter_map(|stack| stack.frame(Origin::of(stack, &Default::default()).script?)))
    }

    #[test]
    fn a_process_is_named_after_its_script_however_busy_its_threads_are() {
        let (main, thread) = (stack(&[NUMPY, "<module>@/a/run.py:8", JSON]), stack(&["work@/a/jobs.py:3", JSON]));
        assert_eq!(script_of(&[&thread, &thread, &main]).as_deref(), Some("run.py"));
        let tool = "<module>@/env/site-packages/tool/__main__.py:1";
        assert_eq!(script_of(&[&stack(&[NUMPY, tool, JSON])]).as_deref(), Some("tool"));
        assert_eq!(script_of(&[&stack(&[tool, "load@<frozen importlib._bootstrap>:1"])]), None);
    }
}
