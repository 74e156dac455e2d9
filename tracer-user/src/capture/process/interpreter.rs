//! A process's Python interpreter: when it comes and goes, and what the user has to be told of it.

use std::rc::Rc;

use tracer_common::calls::{MappingOp, Op};
use tracer_common::events::ResourceEvent;
use tracer_common::interpreter::is_arena_size;

use super::{NewModule, TracedProcess};
use crate::capture::plan::python_targets;
use crate::capture::python::Build;
use crate::model::Topic;

pub struct Interpreter {
    build: Rc<Build>,
    /// In the process's table of modules.
    index: usize,
    /// The number of its object.
    object: u32,
}

impl TracedProcess {
    /// Has the engine read the frames of the interpreter in `module`, if it can.
    pub(super) fn admit_interpreter(&mut self, module: &mut NewModule, build: &Result<Rc<Build>, String>) {
        let object = module.loaded.object.clone();
        let build = match build {
            Ok(build) if self.interpreter.is_none() => build,
            _ => {
                let reason = build.as_ref().err().map_or("the process has another interpreter already", String::as_str);
                let text = format!(
                    "Python's frames and small objects are not seen in {}, because {reason}. Its stacks are the native ones",
                    object.path
                );
                return self.note(Topic::Advice, text);
            }
        };
        let Some(counters) = &self.counters else { return };
        build.publish(&module.loaded, &self.proc, &counters.python);
        module.targets.extend(python_targets(build));
        module.is_python = true;
        self.sites.python.set_build(build.clone(), object.number);
        self.interpreter = Some(Interpreter { build: build.clone(), index: module.index, object: object.number });
        if !build.traces(Op::MapArena) {
            let text = format!(
                "small objects are not seen in {}, whose arenas cannot be traced. Record again with --python-objects",
                object.path
            );
            self.note(Topic::Advice, text);
        }
    }

    /// `removed` are the indexes of modules that have been unloaded.
    pub(super) fn forget_interpreter_among(&mut self, removed: &[usize]) {
        if self.interpreter.take_if(|interpreter| removed.contains(&interpreter.index)).is_some() {
            self.counters().into_iter().for_each(|counters| counters.python.clear());
        }
    }

    /// With `--track mmap` an arena is seen twice. It counts as heap.
    pub(super) fn is_about_an_arena(&self, event: &ResourceEvent) -> bool {
        let (ResourceEvent::MappingCall(call), Some(interpreter)) = (event, &self.interpreter) else { return false };
        call.op == MappingOp::Mmap as u64
            && is_arena_size(call.arguments[1])
            && interpreter.build.traces(Op::MapArena)
            && self.sites.calling_object(call.site) == Some(interpreter.object)
    }

    pub(super) fn may_count_python_functions(&self) -> bool {
        self.interpreter.as_ref().is_some_and(|own| own.build.traces(Op::Evaluate) || own.build.traces(Op::Resume))
    }

    pub(super) fn note_function_not_entered(&mut self, name: &str) {
        let text = format!(
            "no function called `{name}` was entered, Python's or native, so the clock is time. Spell it as after `def`, \
             or as Class.method"
        );
        self.note(Topic::Iteration, text);
    }

    /// For a run that was to count each object.
    pub(super) fn note_any_arenas(&mut self) {
        if !self.sites.arena_sites.is_empty() {
            let text = "--python-objects had no effect, so small objects are estimated. It sets PYTHONMALLOC=malloc, \
                        which Python ignores under -E and -I";
            self.note(Topic::Advice, text.to_owned());
        }
    }
}
