//! `run` and `attach`: choose the engine, claim the directory, and start the session.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, anyhow, bail, ensure};
use nix::sys::resource::{Resource, getrlimit, setrlimit};

use super::ebpf::{self, Ebpf};
use super::engine::Engine;
use super::job::Job;
use super::launch::{self, Child};
use super::launchers::JobName;
use super::options::{EngineChoice, Options};
use super::preload::{self, Preload};
use super::privilege::Caller;
use super::procfs::{self, Proc};
use super::session::{Session, Until};
use super::signals::{Inbox, Relay};
use super::writer::WriterThread;
use crate::recording::{self, Claim, Ending, Identity};

/// What a capture came to.
pub struct Outcome {
    pub directory: PathBuf,
    /// The tracer's own rank, if a launcher started one tracer for each.
    pub rank: Option<u32>,
    /// How the command ended. `None` after an attach.
    pub ending: Option<Ending>,
    /// The engine, and why.
    pub engine: String,
    pub saw_a_process: bool,
    pub write_error: Option<std::io::Error>,
}

/// Runs `command` traced. On return the process has given up its privileges.
pub fn run(options: Options, command: &[OsString]) -> Result<Outcome> {
    launch::locate(&command[0])?;
    let name = JobName::of_this_tracer(Some(&command[0].to_string_lossy()));
    let (caller, inbox) = (Caller::find(), Inbox::new(true)?);
    let relay = Relay::start()?;
    let child = Child::hold(command, &caller, &inbox.original_mask)?;
    raise_limits();

    let seize = || -> Result<Ebpf> {
        let mut engine = Ebpf::load(&options, name.rank.is_some())?;
        engine.seize(child.pid)?;
        Ok(engine)
    };
    let choice = match options.engine {
        EngineChoice::Ebpf => {
            ensure!(
                options.sample == 0,
                "--sample needs the preload engine: a probe costs the same whether it counts or not. Use --engine preload"
            );
            Ok(seize().map_err(|error| anyhow!("{error:#}.\n{}, or use --engine preload", ebpf::REMEDY))?)
        }
        EngineChoice::Preload => Err(String::new()),
        EngineChoice::Auto if options.sample != 0 => Err(", which --sample needs".to_owned()),
        EngineChoice::Auto => seize().map_err(|error| format!(", because {error:#}")),
    };
    let (engine, variables, described, template): (Box<dyn Engine>, _, _, _) = match choice {
        Ok(engine) => {
            let template = Identity { probe_nanos: engine.probe_nanos, ..Identity::default() };
            let why = if options.engine == EngineChoice::Auto { ", which can attach here" } else { "" };
            (Box::new(engine), Vec::new(), format!("the ebpf engine{why}"), template)
        }
        Err(why) => {
            caller.assume()?;
            preload::check(&options, command)
                .map_err(|error| anyhow!("{error}. The engine is preload{why}.\n{}", ebpf::REMEDY))?;
            let (engine, variables) = Preload::start()?;
            let template =
                Identity { engine: recording::Engine::Preload, sample: options.sample, ..Identity::default() };
            (Box::new(engine), variables, format!("the preload engine{why}"), template)
        }
    };

    let directory = options.directory.clone().unwrap_or_else(|| default_directory(&name, command));
    let job = open_job(options, template, &name, &directory, &caller)?;
    if name.rank.is_none() {
        crate::say(format_args!("tracing with {described}"));
    }
    let until = Until::Exit { child: child.pid, relay };
    child.release(&variables).context("the command's process has gone")?;
    conclude(Session { engine, job, inbox, until }, &caller, directory, name.rank.map(|rank| rank.rank), described)
}

/// Traces `pids` and their descendants until they end, `duration` has passed, or a signal comes.
pub fn attach(options: Options, pids: &[u32], duration: Option<Duration>) -> Result<Outcome> {
    ensure!(
        procfs::is_ours(),
        "/proc belongs to another pid namespace, so pids cannot be looked up. Mount this namespace's own /proc"
    );
    let caller = Caller::find();
    for &pid in pids {
        let process = Proc::of(pid);
        match procfs::field(&process.text("status"), "Tgid:") {
            None => bail!("there is no process {pid}. Find the pid with ps or pgrep"),
            Some(group) if group != pid.to_string() => bail!("{pid} is a thread. Name its process, {group}"),
            Some(_) => {
                ensure!(caller.may_trace(&process), "process {pid} is not yours. Attach as its owner, or as root")
            }
        }
        ensure!(
            process.executable().is_some(),
            "process {pid} has no program to trace: it has ended, or is part of the kernel"
        );
    }
    let inbox = Inbox::new(false)?;
    raise_limits();
    let mut engine =
        Ebpf::load(&options, false).map_err(|error| anyhow!("{error:#}, and attach needs it.\n{}", ebpf::REMEDY))?;
    let name = JobName::of_this_tracer(None);
    let program = Proc::of(pids[0]).executable().unwrap_or_default();
    let directory = options.directory.clone().unwrap_or_else(|| default_directory(&name, &[program.into()]));
    let template = Identity { probe_nanos: engine.probe_nanos, ..Identity::default() };
    let mut job = open_job(options, template, &name, &directory, &caller)?;
    engine.join(&mut job, pids);
    let count = crate::units::counted(job.processes.len() as u64, "processes");
    crate::say(format_args!("attached to {count}; Ctrl-C ends the recording"));
    let until = Until::Interrupted(duration.and_then(|duration| Instant::now().checked_add(duration)));
    conclude(
        Session { engine: Box::new(engine), job, inbox, until },
        &caller,
        directory,
        None,
        "the ebpf engine".to_owned(),
    )
}

/// The tracer holds a descriptor for each object, link and file.
fn raise_limits() {
    _ = getrlimit(Resource::RLIMIT_NOFILE).and_then(|(_, hard)| setrlimit(Resource::RLIMIT_NOFILE, hard, hard));
}

fn default_directory(name: &JobName, command: &[OsString]) -> PathBuf {
    // The ranks of one job may run different programs, so they can agree on the tag alone.
    let program = launch::program_index(command).map(|index| Path::new(&command[index]));
    let stem =
        program.filter(|_| name.rank.is_none()).and_then(|path| Some(path.file_name()?.to_string_lossy().into_owned()));
    format!("leakrank-{}-{:08x}", stem.as_deref().unwrap_or("job"), name.tag).into()
}

fn open_job(options: Options, template: Identity, name: &JobName, directory: &Path, caller: &Caller) -> Result<Job> {
    let host = nix::unistd::gethostname()?.to_string_lossy().into_owned();
    let memory = std::fs::read_to_string("/proc/meminfo").unwrap_or_default();
    let template = Identity {
        job: name.tag,
        host: host.clone(),
        iteration_function: options.iteration.as_ref().map(|iteration| iteration.function.clone()),
        tracked: options.track.iter().map(|kind| kind.name().to_owned()).collect(),
        host_memory: procfs::field(&memory, "MemTotal:").map_or(0, procfs::kilobytes),
        ..template
    };
    let (directory, tag, is_guess, rank) =
        (directory.to_owned(), name.tag, name.is_guess, name.rank.as_ref().map(|rank| rank.rank));
    let writer = WriterThread::start(caller.clone(), move || Claim::new(&directory, tag, is_guess, rank, &host))?;
    Ok(Job::new(options, template, caller.clone(), writer)?)
}

fn conclude(
    mut session: Session,
    caller: &Caller,
    directory: PathBuf,
    rank: Option<u32>,
    engine: String,
) -> Result<Outcome> {
    let ending = session.run()?;
    let (programs, write_error) = session.job.finish();
    drop(session.engine);
    caller.assume()?;
    // From here Ctrl-C may end leakrank, but a signal that was meant for the job must not.
    while session.inbox.next().is_some() {}
    nix::sys::signal::SigSet::from(nix::sys::signal::SIGINT).thread_unblock()?;
    Ok(Outcome { directory, rank, ending, engine, saw_a_process: programs != 0, write_error })
}
