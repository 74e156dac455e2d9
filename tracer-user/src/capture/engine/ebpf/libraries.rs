//! Keeps the probes in step with what a process has loaded.

use std::fs::File;
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileExt as _;

use tracer_common::arch::PAGE;
use tracer_common::calls::{Effect, Resource};
use tracer_common::clock::EARLY_ITERATIONS;
use tracer_common::kernel::module_key;
use tracer_common::unwind::Module;

use super::{Ebpf, Probed, links};
use crate::capture::engine::Processes;
use crate::capture::objects::LoadedModule;
use crate::capture::os::{Proc, descriptors};
use crate::capture::plan::Target;
use crate::capture::process::NewModule;
use crate::model::Topic;

/// Probes that come and go together.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum ProbeSet {
    /// They fire wherever the file is mapped, so the copies that `dlmopen` makes share them.
    OfFile { object: u32, inode: u64 },
    /// Those that see each Python function start.
    PythonEntries,
}

impl Probed {
    fn take_python_entry_links(&mut self) -> Vec<OwnedFd> {
        self.attached.remove(&ProbeSet::PythonEntries).unwrap_or_default().links
    }
}

impl Ebpf {
    /// Gives the probes the rows of each new object, and attaches to its functions. `is_running` says that the process
    /// has run since it loaded them. Returns the paths of those that have a function which must not be missed.
    pub(super) fn refresh(&mut self, processes: &mut dyn Processes, pid: u32, is_running: bool) -> Vec<String> {
        let Some(probed) = self.probed.get_mut(&pid).filter(|probed| probed.counters.closed.get() == 0) else {
            return Vec::new();
        };
        let Some(changes) = processes.look_at_libraries(pid, None) else { return Vec::new() };
        for index in changes.removed {
            self.tables.modules.remove(&module_key(probed.tag, index as u32));
            if let Some(set @ ProbeSet::OfFile { inode, .. }) = probed.sets.remove(&index)
                && !probed.sets.values().any(|other| *other == set)
                && let Some(attached) = probed.attached.remove(&set)
            {
                probed.unloaded.insert(inode);
                self.closer.close(attached.links);
            }
        }
        if !probed.counters.python.exists() {
            self.closer.close(probed.take_python_entry_links());
        }
        for NewModule { index, loaded, .. } in &changes.added {
            let entry = Module::default();
            loaded.publish(&entry, self.tables.rows.place(&loaded.object));
            _ = self.tables.modules.set(&module_key(probed.tag, *index as u32), &entry);
        }
        probed.counters.modules.set(changes.table_length as u64);
        for module in &changes.added {
            if is_running && module.is_mpi {
                processes.assume_in_mpi(pid);
            }
            if module.is_python {
                bring_in_variables(&Proc::of(pid), &module.loaded);
            }
            let (entries, others) =
                module.targets.iter().cloned().partition(|target| target.probe.effect().enters_python());
            let of_file = ProbeSet::OfFile { object: module.loaded.object.number, inode: module.loaded.inode };
            let sets: [(ProbeSet, Vec<Target>); 2] = [(of_file, others), (ProbeSet::PythonEntries, entries)];
            for (set, targets) in sets.iter().filter(|(_, targets)| !targets.is_empty()) {
                let gaps = self.attach(pid, *set, module, targets);
                gaps.into_iter().for_each(|gap| processes.note(pid, Topic::Gap, gap));
            }
            module.loaded.object.release_pages();
        }
        let needed = changes.added.iter().filter(|module| module.targets.iter().any(|target| !target.is_optional));
        needed.map(|module| module.loaded.object.path.clone()).collect()
    }

    /// Spares a job a trap at each Python function, once the iteration function has turned out to be a native one.
    pub(super) fn drop_needless_python_probes(&mut self) {
        for probed in self.probed.values_mut() {
            if probed.counters.calls.get() > EARLY_ITERATIONS && probed.counters.python.entries.get() == 0 {
                self.closer.close(probed.take_python_entry_links());
            }
        }
    }

    /// Returns what could not be traced, and why.
    fn attach(&mut self, pid: u32, set: ProbeSet, module: &NewModule, targets: &[Target]) -> Vec<String> {
        let (Some(probed), NewModule { loaded, file, .. }) = (self.probed.get_mut(&pid), module) else {
            return Vec::new();
        };
        if set != ProbeSet::PythonEntries {
            probed.sets.insert(module.index, set);
        }
        if probed.attached.contains_key(&set) {
            return Vec::new();
        }
        let was_unloaded = probed.unloaded.remove(&loaded.inode);
        let (process, tag, empty) = (&probed.proc, probed.tag, self.empty_probes);
        let request = links::Request { pid, process, tag, loaded, file, was_unloaded, empty };
        let path = &loaded.object.path;
        let mut gaps = match links::attach(&self.linker, &request, targets, probed.attached.entry(set).or_default()) {
            Ok(overwritten) => overwritten.into_iter().filter_map(gap_if_overwritten).collect(),
            Err(error) if error.raw_os_error() == Some(libc::ESRCH) => Vec::new(),
            Err(error) => vec![format!("probes could not be attached to {path}: {}", descriptors::explain(&error))],
        };
        if probed.proc.is_headless() {
            gaps.push(format!("{path} was loaded after the main thread had ended, when probes can no longer be added"));
        }
        gaps
    }
}

/// A probe cannot wait for a page. The code objects that are built into an interpreter may lie on pages that nothing has read.
fn bring_in_variables(process: &Proc, loaded: &LoadedModule) {
    let Ok(memory) = File::open(process.living().path("mem")) else { return };
    let variables = loaded.in_process(loaded.object.writable_range());
    variables.step_by(PAGE as usize).for_each(|address| _ = memory.read_at(&mut [0], address));
}

fn gap_if_overwritten(target: &Target) -> Option<String> {
    // Whoever overwrites the functions that map memory calls `syscall`, which is traced too.
    let is_covered = matches!(target.probe.effect(), Effect::Track(Resource::Mapping(_)));
    (!is_covered).then(|| format!("{} was not traced, because the program has overwritten it", target.name))
}
