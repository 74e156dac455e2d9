//! Programs that are there only to start others.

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

fn stem(path: &str) -> &str {
    path.rsplit('/').next().and_then(|name| name.split('.').next()).unwrap_or(path)
}

/// Whether the program starts a parallel job.
pub fn is_starter(path: &str) -> bool {
    STARTERS.contains(&stem(path))
}

/// Whether the program is a launcher, a shell or the like.
pub fn is_launcher(path: &str) -> bool {
    is_starter(path) || path.rsplit('/').next().is_some_and(|name| WRAPPERS.contains(&name))
}
