//! Keeps up with the libraries that a process loads and unloads.

use std::rc::Rc;

use super::{LibraryChanges, TracedProcess};
use crate::capture::objects::Objects;
use crate::capture::options::Options;
use crate::capture::plan::Plans;
use crate::model::Topic;

impl TracedProcess {
    pub fn object_numbers(&self) -> impl Iterator<Item = u32> {
        self.coverage.modules.iter().map(|loaded| loaded.object.number)
    }

    /// Finds what it has loaded and unloaded. `own_code` is an address in a library of the engine's, which is left alone.
    pub fn look_at_libraries(
        &mut self,
        objects: &mut Objects,
        plans: &mut Plans,
        options: &Options,
        own_code: Option<u64>,
    ) -> Option<LibraryChanges> {
        let counters = self.counters.clone()?;
        let changes = self.coverage.modules.refresh(&self.proc, &self.executable, objects);
        // Another library may take an unloaded one's addresses, so the engine must forget what it knew of them.
        if !changes.removed.is_empty() || counters.salt.get() == 0 {
            counters.salt.set(crate::random());
        }
        self.forget_interpreter_among(&changes.removed);
        let mut added = Vec::new();
        changes.gaps.into_iter().for_each(|gap| self.note(Topic::Gap, gap));
        for new in changes.added {
            let is_own = own_code.is_some_and(|address| new.loaded.contains(address));
            if is_own {
                self.sites.own_object = new.loaded.object.number;
            }
            let plan = if is_own { Rc::default() } else { plans.of(&new.loaded.object, options) };
            let mut module = self.coverage.admit(new, &plan, &self.executable, options.iteration.is_some());
            if let Some(build) = &plan.python {
                self.admit_interpreter(&mut module, build);
            }
            module.loaded.object.release_pages();
            added.push(module);
        }
        added.iter().for_each(|module| self.sites.start_up.add_module(module));
        Some(LibraryChanges { removed: changes.removed, added, table_length: self.coverage.modules.table_length() })
    }
}
