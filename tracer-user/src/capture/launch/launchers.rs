//! Programs that are there only to start others. A user's own program may have any name, so the place counts too.

use std::path::Path;

/// Programs that start a parallel job.
const STARTERS: [&str; 13] = [
    "mpirun",
    "mpiexec",
    "orterun",
    "orted",
    "prterun",
    "prted",
    "prte",
    "hydra_pmi_proxy",
    "mpirun_rsh",
    "srun",
    "aprun",
    "jsrun",
    "flux",
];

/// Programs that only start others. Tracing them would slow the job's start and tell the user nothing.
const WRAPPERS: [&str; 21] = [
    "sh", "dash", "bash", "zsh", "ksh", "csh", "tcsh", "env", "timeout", "time", "nice", "nohup", "stdbuf", "taskset",
    "numactl", "setsid", "unshare", "setpriv", "sudo", "ssh", "ip",
];

/// What packages put after a starter's name, to have several side by side.
const VARIANTS: [&str; 8] = ["openmpi", "mpich", "hydra", "mvapich", "mvapich2", "gforker", "slurm", "real"];

/// Names that a program of the user's may well have too.
const COMMON_WORDS: [&str; 5] = ["flux", "time", "env", "ip", "nice"];

/// Where only the system's packages install programs.
const SYSTEM: [&str; 8] =
    ["/bin", "/sbin", "/usr/bin", "/usr/sbin", "/usr/lib", "/usr/libexec", "/nix/store", "/gnu/store"];

fn is_among(path: &Path, names: &[&str]) -> bool {
    let Some(name) = path.file_name().and_then(|name| name.to_str()) else { return false };
    let name = name.split_once('.').filter(|(_, variant)| VARIANTS.contains(variant)).map_or(name, |(stem, _)| stem);
    let is_installed =
        ["bin", "sbin", "libexec"].iter().any(|place| path.parent().is_some_and(|it| it.ends_with(place)));
    names.contains(&name) && (is_of_the_system(path) || (is_installed && !COMMON_WORDS.contains(&name)))
}

/// Whether a package of the system's has installed the file.
pub fn is_of_the_system(path: &Path) -> bool {
    SYSTEM.iter().any(|place| path.starts_with(place))
}

/// Whether the program starts a parallel job.
pub fn is_starter(path: &Path) -> bool {
    is_among(path, &STARTERS)
}

/// Whether the program is a launcher, a shell or the like.
pub fn is_launcher(path: &Path) -> bool {
    is_starter(path) || is_among(path, &WRAPPERS)
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_launcher_has_the_very_name_and_is_installed() {
        for path in ["/usr/bin/mpirun.openmpi", "/opt/mpi/bin/mpiexec.hydra", "/usr/bin/flux", "/opt/conda/bin/bash"] {
            assert!(super::is_launcher(path.as_ref()), "{path}");
        }
        for path in ["/usr/bin/flux.x", "/home/a/bin/flux", "/home/a/run/srun", "/home/a/sh", "/opt/bin/mpirun.x"] {
            assert!(!super::is_launcher(path.as_ref()), "{path}");
        }
    }
}
