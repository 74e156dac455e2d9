//! Whose code a module is. No name that a program is free to use decides that.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use foldhash::HashMap;

use crate::model::libraries::{MPI, is_among};
use crate::model::{Frame, ModuleCode, ModuleFacts, installed_part, last_part, package_part};

/// Whose code called the allocator, wrappers such as `operator new` and `strdup` aside.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
pub enum Owner {
    /// The executable, or a library that belongs to it.
    Application,
    /// The MPI library, its plugins and its transports.
    Mpi,
    /// Any other installed library.
    #[default]
    Library,
    /// The C library, the loader, or a language's run-time system.
    Runtime,
}

impl Owner {
    /// Its name in every output.
    pub fn name(self) -> &'static str {
        ["application", "mpi", "library", "runtime"][self as usize]
    }
}

const RUNTIME: &str = "libc ld-linux ld-musl ld libm libdl librt libpthread libnss_ libresolv libgcc_s libstdc++ libc++ libc++abi \
    libgfortran libquadmath libgomp libomp libiomp5 libifcore libifcoremt libintlc libirc libflang libflangrti libflang_rt libFortranRuntime \
    libnvf libnvc libnvomp libpgf90 libcraymp libstd libpython3 python3 python libjemalloc libtcmalloc libtcmalloc_ libmimalloc";
const SYSTEM: [&str; 7] =
    ["/usr/lib", "/usr/local/lib", "/lib", "/nix/store/", "/gnu/store/", "/opt/intel/", "[unknown]"];
const PACKAGED: [&str; 3] = ["/opt/spack/", "/easybuild/", "/conda"];

/// Source directories are of one project if neither lies deeper than this below the directory that they share.
const PROJECT_DEPTH: usize = 2;

/// What the user says is theirs, or is not.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OwnerRule {
    /// A file or a directory by its whole path, or one by its name alone.
    pub place: String,
    pub is_own: bool,
}

impl OwnerRule {
    pub fn matches(&self, path: &str) -> bool {
        if self.place.contains('/') {
            return Path::new(path).starts_with(&self.place);
        }
        let is_versioned = |name: &str| name.strip_prefix(&self.place).is_some_and(|rest| rest.starts_with('.'));
        path.split('/').any(|part| part == self.place) || path.rsplit('/').next().is_some_and(is_versioned)
    }
}

/// What is known of a job's modules, by their paths.
#[derive(Clone, Debug, Default)]
pub struct Owners {
    /// A module that is not among these goes by its name and place.
    decided: HashMap<String, Owner>,
    executables: HashMap<String, ModuleFacts>,
}

impl Owners {
    pub fn of(&self, frame: &Frame) -> Owner {
        self.decided.get(&*frame.module_path).copied().unwrap_or_else(|| by_name_and_place(frame))
    }

    /// Whether the frame is of an executable that may have all its code in a library: one that a package has installed, or
    /// whose `main` calls the library itself. With a line, it says something all the same.
    pub(super) fn is_only_a_shell(&self, frame: &Frame) -> bool {
        let is_shell = |facts: &ModuleFacts| facts.is_in_environment || frame.function() == Some("main");
        frame.path.is_none()
            && (frame.module_path.starts_with("/usr/")
                || self.executables.get(&*frame.module_path).is_some_and(is_shell))
    }

    /// Decides on those of a process's modules that are new. Sites that share `this` keep what it was.
    pub(super) fn learn(this: &mut Arc<Self>, modules: &[ModuleCode], executable: &str, rules: &[OwnerRule]) {
        let program = modules.iter().find(|code| code.module.path == executable);
        let sources = program.map(|program| program.source_directories.clone()).unwrap_or_default();
        if let Some(facts) = program.and_then(|program| program.module.facts)
            && !this.executables.contains_key(executable)
        {
            Arc::make_mut(this).executables.insert(executable.to_owned(), facts);
        }
        for code in modules {
            let path = &code.module.path;
            let rule = rules.iter().filter(|rule| rule.matches(path)).max_by_key(|rule| rule.place.len());
            let chosen = rule.map(|rule| if rule.is_own { Owner::Application } else { Owner::Library });
            if !this.decided.contains_key(path)
                && let Some(owner) = chosen.or_else(|| by_facts(code, executable, &sources))
            {
                Arc::make_mut(this).decided.insert(path.clone(), owner);
            }
        }
    }
}

/// `None` for an executable or a script, and in a recording that has no facts. `sources` are the executable's.
fn by_facts(code: &ModuleCode, executable: &str, sources: &BTreeSet<String>) -> Option<Owner> {
    let (path, facts) = (&*code.module.path, code.module.facts.filter(|_| code.module.path != executable)?);
    let by_name = owner_of_binary(path);
    let (place, home) = (Path::new(path).parent()?, Path::new(executable).parent()?);
    let is_beside =
        place == home || (place.parent() == home.parent() && ["lib", "lib64"].iter().any(|lib| place.ends_with(lib)));
    let own_sources = &code.source_directories;
    let has_sources_beside = own_sources.iter().any(|own| sources.iter().any(|other| are_one_project(own, other)));
    Some(match by_name {
        _ if facts.has_mpi => Owner::Mpi,
        Owner::Mpi | Owner::Runtime => by_name,
        _ if has_sources_beside => Owner::Application,
        Owner::Library => by_name,
        _ if facts.is_in_environment => Owner::Library,
        _ if is_beside => Owner::Application,
        _ if facts.has_versioned_soname => Owner::Library,
        // It has no line to show, and the executable has.
        _ if own_sources.is_empty() && !sources.is_empty() => Owner::Library,
        _ => Owner::Application,
    })
}

fn are_one_project(a: &str, b: &str) -> bool {
    let (a, b) = (Path::new(a), Path::new(b));
    let near = |path| Path::ancestors(path).take(PROJECT_DEPTH + 1);
    // A home, or a place such as /usr/include or /tmp, holds many projects. Distributions' paths are relative.
    let may_be_project = |shared: &Path| {
        let is_top = shared.parent().is_none_or(|outer| outer.parent().is_none() || outer.ends_with("home"));
        shared.is_absolute() && !shared.starts_with("/usr") && !shared.starts_with("/rustc") && (!is_top || a == b)
    };
    near(a).any(|shared| may_be_project(shared) && near(b).any(|other| other == shared))
}

pub(super) fn by_name_and_place(frame: &Frame) -> Owner {
    thread_local! {
        /// A job has a few hundred modules, and asks about them millions of times.
        static KNOWN: RefCell<HashMap<Arc<str>, Owner>> = RefCell::default();
    }
    let decide =
        || if frame.is_python() { owner_of_script(&frame.module_path) } else { owner_of_binary(&frame.module_path) };
    KNOWN.with_borrow_mut(|known| match known.get(&frame.module_path) {
        Some(&owner) => owner,
        None => *known.entry(frame.module_path.clone()).or_insert(decide()),
    })
}

/// Whether the frame is in the C library, the loader or a language's run-time system, which their names tell.
pub(super) fn is_in_runtime(frame: &Frame) -> bool {
    by_name_and_place(frame) == Owner::Runtime
}

/// Code with no file has a name in angle brackets. It is built into the interpreter, or made by a library.
fn owner_of_script(path: &str) -> Owner {
    if package_part(path).is_some() {
        Owner::Library
    } else if installed_part(path).is_some() || path.starts_with('<') {
        Owner::Runtime
    } else {
        Owner::Application
    }
}

/// `python`, `python3` or `python3.13t`, but not `python.x`.
fn is_interpreter(module: &str) -> bool {
    module == "python" || module.strip_prefix("python3").is_some_and(|rest| rest.starts_with('.') || rest.is_empty())
}

fn owner_of_binary(path: &str) -> Owner {
    let module = last_part(path);
    let is_shared = module.contains(".so") || module.starts_with('[');
    let is_installed = SYSTEM.iter().any(|place| path.starts_with(place))
        || PACKAGED.iter().any(|place| path.contains(place))
        || installed_part(path).is_some();
    if is_shared && is_among(module, MPI) {
        Owner::Mpi
    } else if is_among(module, RUNTIME) && (is_shared || is_interpreter(module)) {
        Owner::Runtime
    } else if is_shared && is_installed {
        Owner::Library
    } else {
        Owner::Application
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Module;

    const PLAIN: ModuleFacts = ModuleFacts { has_versioned_soname: false, has_mpi: false, is_in_environment: false };
    const VERSIONED: ModuleFacts = ModuleFacts { has_versioned_soname: true, ..PLAIN };

    /// The owner of a library in a program that was built from /home/a/sim/app.
    fn owner(path: &str, facts: ModuleFacts, sources: &[&str], rules: &[(&str, bool)]) -> Owner {
        let code = |path: &str, facts, sources: &[&str]| ModuleCode {
            module: Module { path: path.to_owned(), build_id: None, build_hash: 0, facts: Some(facts) },
            source_directories: sources.iter().map(|&source| source.to_owned()).collect(),
            without_line: Default::default(),
        };
        let modules = [code("/home/a/bin/sim", PLAIN, &["/home/a/sim/app"]), code(path, facts, sources)];
        let rules: Vec<_> =
            rules.iter().map(|&(place, is_own)| OwnerRule { place: place.to_owned(), is_own }).collect();
        let mut owners = Arc::default();
        Owners::learn(&mut owners, &modules, "/home/a/bin/sim", &rules);
        owners.of(&Frame { module_path: path.into(), ..Frame::default() })
    }

    #[test]
    fn a_library_is_known_by_its_file_wherever_it_is_installed() {
        for (path, facts, sources, expected) in [
            ("/sw/x/lib/libx.so.1", VERSIONED, &[][..], Owner::Library),
            ("/sw/x/lib/libx.so", PLAIN, &[], Owner::Library),
            ("/sw/x/lib/libx.so.1", VERSIONED, &["/home/a/x/src"], Owner::Library),
            ("/sw/x/lib/libx.so.1", VERSIONED, &["/home/a/sim/src/mesh"], Owner::Application),
            ("/sw/x/lib/plugin.so", PLAIN, &["/home/a/plugin"], Owner::Application),
            ("/home/a/lib/libsim.so.7", VERSIONED, &[], Owner::Application),
            ("/home/a/lib/libz.so.1", ModuleFacts { is_in_environment: true, ..VERSIONED }, &[], Owner::Library),
            ("/sw/x/lib/libvendor.so.1", ModuleFacts { has_mpi: true, ..VERSIONED }, &[], Owner::Mpi),
        ] {
            assert_eq!(owner(path, facts, sources, &[]), expected, "{path} from {sources:?}");
        }
    }

    #[test]
    fn the_users_word_comes_first_and_the_most_exact_of_those() {
        let with = |rules| owner("/sw/x/lib/libx.so.1", VERSIONED, &[], rules);
        assert_eq!([with(&[("libx", true)]), with(&[("x", true)]), with(&[("/sw", true)])], [Owner::Application; 3]);
        assert_eq!([with(&[("/s", true)]), with(&[("/sw", true), ("/sw/x", false)])], [Owner::Library; 2]);
    }
}
