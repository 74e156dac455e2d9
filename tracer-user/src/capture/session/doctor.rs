//! Finds out what works on this machine by trying it.

use std::ffi::OsString;
use std::process::{Command, Stdio};

use anyhow::{bail, ensure};
use nix::sys::resource::{Resource, getrlimit};

use super::signals::Inbox;
use crate::capture::engine::ebpf::{Ebpf, Purpose};
use crate::capture::engine::preload::Preload;
use crate::capture::launch::child::Child;
use crate::capture::launch::command::locate;
use crate::capture::launch::privilege::Caller;
use crate::capture::options::Options;
use crate::capture::os::{maps, procfs};
use crate::capture::room::Room;
use crate::model::{Ending, Engine};
use crate::recording::Recording;

/// The outcome of one trial.
pub struct Trial {
    pub subject: &'static str,
    pub passed: bool,
    pub finding: String,
    /// What to do about a failure.
    pub fix: Option<String>,
}

/// All trials, and the engine that `run` would choose.
pub fn examine() -> anyhow::Result<(Vec<Trial>, Option<Engine>)> {
    let trial = |subject, outcome: anyhow::Result<String>, fix: &str| match outcome {
        Ok(finding) => Trial { subject, passed: true, finding, fix: None },
        Err(error) => Trial { subject, passed: false, finding: format!("{error:#}"), fix: Some(fix.to_owned()) },
    };
    let inbox = Inbox::new(false)?;
    let child = Child::hold(&[OsString::from("true")], &Caller::find(), &inbox.original_mask)?;
    let kernel = nix::sys::utsname::uname()?.release().to_string_lossy().into_owned();

    let room = Room::start(1)?;
    let engine = Ebpf::load(&Options::default(), true, Purpose::Attach, room.clone());
    let probes =
        engine.as_ref().map_err(|error| anyhow::anyhow!("{error:#}")).and_then(|engine| engine.try_on(child.pid));
    let fix = "Run as root (sudo leakrank ...), or ask an administrator for `setcap cap_bpf,cap_perfmon+ep` on a copy of \
        leakrank that only they can change (before Linux 6.6, cap_sys_admin too). That lets the binary load probes and read \
        any process's memory. leakrank itself traces only its caller's processes, and passes no capability to the job";
    let probes = trial("eBPF probes", probes, fix);
    let follower = probes.passed.then(|| Ebpf::load(&Options::default(), true, Purpose::RunUnasked, room.clone()));
    let following = follower.map(|engine| {
        let finding =
            engine.map(|_| "eBPF can follow a job through fork and exec, and wakes none of its threads".to_owned());
        trial("following", finding, "Nothing needs fixing: `run` takes the preload engine unless you ask for eBPF")
    });
    let started =
        Preload::start(&Options::default(), room).map(|(_, variables)| variables[0].to_string_lossy().into_owned());
    let preload = trial("preload library", started, "Set TMPDIR to a directory of yours from which programs may run");

    let traced = trial(
        "a traced command",
        trace_a_command(),
        "Run `leakrank -v run --engine preload -- true` to see where it fails",
    );
    let ends = match procfs::pidfd(child.pid) {
        Some(_) => "the kernel tells of them at once",
        None => {
            "this kernel has no pidfds, so /proc is asked every 20 ms, and the exit status of a rank may be unknown"
        }
    };

    let locked = match getrlimit(Resource::RLIMIT_MEMLOCK)?.0 {
        libc::RLIM_INFINITY => "unlimited".to_owned(),
        bytes => format!("{} KiB", bytes / 1024),
    };
    let locked = format!("{locked}; every kernel that can load the probes charges their maps to the cgroup instead");
    let launchers: Vec<String> = ["mpirun", "mpiexec", "mpirun.openmpi", "mpirun.mpich", "srun", "flux", "torchrun"]
        .iter()
        .filter_map(|name| Some(format!("{name} ({})", locate(name.as_ref()).ok()?.canonicalize().ok()?.display())))
        .collect();
    let launchers = if launchers.is_empty() {
        "none on PATH, which matters only for parallel jobs".to_owned()
    } else {
        launchers.join(", ")
    };

    let engine = if following.as_ref().is_some_and(|trial| trial.passed) {
        Some(Engine::Ebpf)
    } else {
        (preload.passed && traced.passed).then_some(Engine::Preload)
    };
    let facts = [
        ("ends of processes", ends.to_owned()),
        ("memory-lock limit", locked),
        ("MPI launchers", launchers),
        ("allocator", allocator()),
    ];
    let mut trials = vec![trial("kernel", Ok(format!("Linux {kernel}")), ""), probes];
    trials.extend(following.into_iter().chain([preload, traced]));
    trials.extend(facts.map(|(subject, finding)| trial(subject, Ok(finding), "")));
    Ok((trials, engine))
}

/// Tries all that the preload engine relies on: its socket, shared memory, memory that a fork wipes, and writing to code.
/// It gives up all privilege, and so is the last trial.
fn trace_a_command() -> anyhow::Result<String> {
    Caller::find().assume()?;
    let place = tempfile::tempdir()?;
    let mut run = Command::new("/proc/self/exe");
    run.args(["run", "-q", "--engine", "preload", "--trace-launchers", "-o"]).arg(place.path().join("rec"));
    let done = run.args(["--", "sh", "-c", "(:); :"]).stdin(Stdio::null()).output()?;
    ensure!(done.status.success(), "{}", String::from_utf8_lossy(&done.stderr).trim());
    let mut processes = Vec::new();
    Recording::open(&place.path().join("rec"))?.read(|process| processes.push(process));
    if let Some(note) = processes.iter().flat_map(|process| &process.notes).next() {
        bail!("{}", note.text);
    }
    let have_ended = processes.iter().all(|process| process.ending.is_some_and(|ending| ending != Ending::Left));
    ensure!(processes.len() == 2 && have_ended, "a shell and its child were not both followed to their ends");
    Ok("the preload engine has followed a shell and its child to their ends".to_owned())
}

/// The object that `malloc` comes from in this environment.
fn allocator() -> String {
    // SAFETY: the name ends in a NUL.
    let address = unsafe { libc::dlsym(libc::RTLD_DEFAULT, c"malloc".as_ptr()) } as u64;
    let found = maps::own_at(address);
    format!("{}, unless a program brings its own", found.as_ref().map_or("unknown", |code| &code.path))
}
