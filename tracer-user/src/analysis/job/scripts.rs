//! Whose code a stack of Python's is, and which script a process runs.

use foldhash::HashMap;

use super::owners::{Owner, Owners};
use crate::recording::{Frame, IMPORT_SYSTEM, Stack, installed_part, package_part};

/// What Python calls the code of a file that is outside any function.
pub const TOP_LEVEL: &str = "<module>";

/// Code with no file has a name in angle brackets. It is built into the interpreter, or made by a library.
fn has_no_file(frame: &Frame) -> bool {
    frame.module_path.starts_with('<')
}

pub(super) fn owner_of_source(frame: &Frame) -> Owner {
    match &*frame.module_path {
        path if package_part(path).is_some() => Owner::Library,
        path if installed_part(path).is_some() || has_no_file(frame) => Owner::Runtime,
        _ => Owner::Application,
    }
}

/// The installed package, or the module of the standard library, that a frame is in: one of Python's or of an extension.
pub fn package(frame: &Frame) -> Option<&str> {
    let inner = installed_part(&frame.module_path)?;
    inner.strip_prefix("lib-dynload/").unwrap_or(inner).split(['/', '.']).next()
}

/// The user's line: the innermost that is not installed. A program that is installed itself has none, and is named by its
/// innermost line outside the standard library. `None` if the stack has no frame of Python's.
pub(super) fn users_line(stack: &Stack, owners: &Owners) -> Option<usize> {
    let innermost =
        |test: &dyn Fn(&Frame) -> bool| stack.frames.iter().position(|frame| frame.is_python() && test(frame));
    let any = innermost(&|_| true)?;
    innermost(&|frame| owners.of(frame) == Owner::Application)
        .or_else(|| typed_program(stack))
        .or_else(|| innermost(&|frame| owners.of(frame) == Owner::Library))
        .or(Some(any))
}

/// The innermost line of a program that was given with `-c` or on standard input. multiprocessing starts its workers
/// so too, with a line that is not the user's.
fn typed_program(stack: &Stack) -> Option<usize> {
    let mut outermost = stack.frames.iter().rev().filter(|frame| frame.is_python());
    let program = outermost.next().filter(|frame| ["<string>", "<stdin>"].contains(&&*frame.module_path))?;
    let is_worker = outermost.next().is_some_and(|callee| package(callee) == Some("multiprocessing"));
    stack.frames.iter().position(|frame| frame.module_path == program.module_path && !is_worker)
}

/// Whether it is part of importing an installed module. The top level of the user's own may be all of the job's work.
pub(super) fn is_in_import(stack: &Stack) -> bool {
    let mut frames = stack.frames.iter().filter(|frame| frame.is_python());
    let imports = |frame: &Frame| &*frame.module_path == IMPORT_SYSTEM;
    frames
        .find(|frame| imports(frame) || owner_of_source(frame) == Owner::Application)
        .is_some_and(|frame| imports(frame))
}

/// The file whose top level is outermost in most of `stacks`, of the user's if there are any. For an installed program it
/// is the package.
pub(super) fn script<'a>(stacks: impl Iterator<Item = &'a Stack>) -> Option<String> {
    let mut counts: HashMap<(Owner, bool, &str), usize> = HashMap::default();
    for stack in stacks {
        let outermost = || stack.frames.iter().rev().filter(|frame| frame.is_python());
        let own = outermost().find(|frame| owner_of_source(frame) == Owner::Application);
        let installed = || {
            let mut run_directly = outermost().take_while(|frame| &*frame.module_path != IMPORT_SYSTEM);
            run_directly.find(|frame| owner_of_source(frame) == Owner::Library && frame.name() == TOP_LEVEL)
        };
        if let Some(frame) = own.or_else(installed) {
            let is_function = frame.function.as_deref() != Some(TOP_LEVEL);
            let name = package(frame).unwrap_or(frame.module());
            *counts.entry((owner_of_source(frame), is_function, name)).or_default() += 1;
        }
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
        Origin::of(&stack(frames), &Owners::default()).user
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
        let frames =
            stack(&[NUMPY, JSON, "f@/lib/python3.9/lib-dynload/_ssl.cpython-39.so", "step@/a/run.py:3"]).frames;
        assert!(frames.iter().map(|frame| package(frame)).eq([Some("numpy"), Some("json"), Some("_ssl"), None]));
    }

    #[test]
    fn a_process_is_named_after_its_script_however_busy_its_threads_are() {
        let (main, thread) = (stack(&[NUMPY, "<module>@/a/run.py:8", JSON]), stack(&["work@/a/jobs.py:3", JSON]));
        assert_eq!(script([&thread, &thread, &main].into_iter()).as_deref(), Some("run.py"));
        let tool = "<module>@/env/site-packages/tool/__main__.py:1";
        assert_eq!(script([&stack(&[NUMPY, tool, JSON])].into_iter()).as_deref(), Some("tool"));
        assert_eq!(script([&stack(&[tool, "load@<frozen importlib._bootstrap>:1"])].into_iter()), None);
    }
}
