//! Keeps the probes in step with what a process has loaded.

use tracer_common::calls::{Effect, Resource};
use tracer_common::kernel::module_key;
use tracer_common::unwind::Module;

use super::{Ebpf, links};
use crate::capture::engine::Processes;
use crate::capture::plan::Target;
use crate::capture::process::NewModule;
use crate::recording::Topic;

impl Ebpf {
    /// Gives the probes the rows of each new object, and attaches to its functions. `is_running` says that the process
    /// was not held while it loaded them.
    pub(super) fn refresh(&mut self, processes: &mut dyn Processes, pid: u32, is_running: bool) {
        let Some(probed) = self.probed.get_mut(&pid) else { return };
        let Some(changes) = processes.look_at_libraries(pid, None) else { return };
        for index in changes.removed {
            self.tables.modules.remove(&module_key(probed.tag, index as u32));
            if let Some(attached) = probed.attached.remove(&index) {
                probed.unloaded.insert(attached.inode);
                self.closer.close(attached.links);
            }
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
            if !module.targets.is_empty() {
                self.attach(pid, module).into_iter().for_each(|gap| processes.note(pid, Topic::Gap, gap));
            }
            module.loaded.object.release_pages();
        }
    }

    /// Returns what could not be traced, and why.
    fn attach(&mut self, pid: u32, module: &NewModule) -> Vec<String> {
        let Some(probed) = self.probed.get_mut(&pid) else { return Vec::new() };
        let NewModule { index, loaded, targets, .. } = module;
        // Links that are still open fire in the file's new mapping too, and each call would count twice.
        if probed.unloaded.remove(&loaded.inode) {
            self.closer.wait();
        }
        let request = links::Request { pid, process: &probed.proc, tag: probed.tag, loaded, empty: self.empty_probes };
        let path = &loaded.object.path;
        let mut gaps = match links::attach(&self.linker, &request, targets, probed.attached.entry(*index).or_default())
        {
            Ok(overwritten) => overwritten.into_iter().filter_map(gap_if_overwritten).collect(),
            Err(error) if error.raw_os_error() == Some(libc::ESRCH) => Vec::new(),
            Err(error) => vec![format!("probes could not be attached to {path}: {error}")],
        };
        if probed.proc.is_headless() {
            gaps.push(format!("{path} was loaded after the main thread had ended, when probes can no longer be added"));
        }
        gaps
    }
}

fn gap_if_overwritten(target: &Target) -> Option<String> {
    // Whoever overwrites the functions that map memory calls `syscall`, which is traced too.
    let is_covered = matches!(target.probe.effect(), Effect::Track(Resource::Mapping(_)));
    (!is_covered).then(|| format!("{} was not traced, because the program has overwritten it", target.name))
}
