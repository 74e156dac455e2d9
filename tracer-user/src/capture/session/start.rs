//! `run` and `attach`: choose the engine, claim the directory, and start the session.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result, anyhow, bail, ensure};

use super::event_loop::{Session, Until};
use super::identity::Identifier;
use super::sampler::Sampler;
use super::scanner::Scanner;
use super::signals::{Inbox, Relay};
use super::slowdown::{Cause, SlowdownWatch};
use super::table::ProcessTable;
use crate::capture::engine::ebpf::{self, Ebpf, Purpose};
use crate::capture::engine::preload::{self, Preload};
use crate::capture::engine::{Engine, Processes as _};
use crate::capture::launch::child::Child;
use crate::capture::launch::command::{locate, program_index};
use crate::capture::launch::privilege::Caller;
use crate::capture::launch::ranks::JobName;
use crate::capture::options::{EngineChoice, Options};
use crate::capture::os::procfs::{self, Proc};
use crate::capture::os::{bus_errors, descriptors};
use crate::capture::room::Room;
use crate::capture::writer::WriterThread;
use crate::model;
use crate::model::Ending;
use crate::recording::{Claim, Claimant, Fallback};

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
    room: Arc<Room>,
}

impl Outcome {
    /// Has another thread call `give_up` if what this process does next comes close to its memory limit.
    pub fn if_room_runs_out(&self, give_up: impl FnOnce() + Send + 'static) {
        self.room.set_last_resort(give_up);
    }
}

/// Runs `command` traced. On return the process has given up its privileges.
pub fn run(mut options: Options, command: &[OsString]) -> Result<Outcome> {
    locate(&command[0])?;
    let name = JobName::of_this_tracer(Some(&command[0].to_string_lossy()));
    let (caller, inbox) = (Caller::find(), Inbox::new(true)?);
    let relay = Relay::start()?;
    let child = Child::hold(command, &caller, &inbox.original_mask)?;
    let room = prepare_tracer(name.rank.as_ref().and_then(|claim| claim.size).unwrap_or(1))?;
    let mut chosen = choose_engine(&options, command, &name, (&caller, &room), child.pid)?;
    options.set_defaults(chosen.engine.default_tracks());
    chosen.variables.extend(options.python_objects.then(|| "PYTHONMALLOC=malloc".into()));

    let cause = match chosen.kind {
        model::Engine::Ebpf => Cause::Probes { is_attached: false },
        _ => Cause::Library,
    };
    let slowdown = SlowdownWatch::new((options.sample == 0).then_some(cause), &name);
    let scanner = Scanner::new(&options, room.clone())?;
    let (processes, writer) =
        open_recording(options, &name, command, (&caller, &room), chosen.kind, chosen.probe_nanos)?;
    if name.rank.is_none() {
        crate::say(format_args!("tracing with {}", chosen.described));
    }
    let sampler = Sampler::start(writer.outbox.clone())?;
    let until = Until::Exit { child: child.pid, relay };
    child.release(&chosen.variables).context("the command's process has gone")?;
    let session = Session { engine: chosen.engine, processes, sampler, scanner, slowdown, room, inbox, until };
    conclude(session, writer, &caller, name.rank.map(|rank| rank.rank), chosen.described)
}

/// An engine that is ready for the command.
struct Chosen {
    engine: Box<dyn Engine>,
    kind: model::Engine,
    /// The engine, and why.
    described: String,
    /// What the command must be given in its environment.
    variables: Vec<OsString>,
    probe_nanos: u32,
}

fn choose_engine(
    options: &Options,
    command: &[OsString],
    name: &JobName,
    (caller, room): (&Caller, &Arc<Room>),
    child: u32,
) -> Result<Chosen> {
    let ebpf = |purpose: Purpose| -> Result<Chosen> {
        let engine = Ebpf::load(options, name.rank.is_some(), purpose, room.clone())?;
        engine.follow(child)?;
        Ok(Chosen {
            probe_nanos: engine.probe_nanos,
            engine: Box::new(engine),
            kind: model::Engine::Ebpf,
            described: format!(
                "the ebpf engine{}",
                if purpose == Purpose::Run { "" } else { ", which can attach here" }
            ),
            variables: Vec::new(),
        })
    };
    let preload = |why: &str| -> Result<Chosen> {
        caller.assume()?;
        preload::check(command).map_err(|error| anyhow!("{error}. The engine is preload{why}.\n{}", ebpf::REMEDY))?;
        let (engine, variables) = Preload::start(options, room.clone())?;
        let described = format!("the preload engine{why}");
        Ok(Chosen { engine: Box::new(engine), kind: model::Engine::Preload, described, variables, probe_nanos: 0 })
    };
    match options.engine {
        EngineChoice::Ebpf if options.sample != 0 => bail!(
            "--sample needs the preload engine: a probe costs the same whether it counts or not. Use --engine preload"
        ),
        EngineChoice::Ebpf => {
            ebpf(Purpose::Run).map_err(|error| anyhow!("{error:#}.\n{}, or use --engine preload", ebpf::REMEDY))
        }
        EngineChoice::Preload => preload(""),
        EngineChoice::Auto if options.sample != 0 => preload(", which --sample needs"),
        EngineChoice::Auto => ebpf(Purpose::RunUnasked).or_else(|error| preload(&format!(", because {error:#}"))),
    }
}

/// Traces `pids` and their descendants until they end, `duration` has passed, or a signal comes.
pub fn attach(mut options: Options, pids: &[u32], duration: Option<Duration>) -> Result<Outcome> {
    ensure!(
        procfs::is_ours(),
        "/proc belongs to another pid namespace, so pids cannot be looked up. Mount this namespace's own /proc"
    );
    let caller = Caller::find();
    for &pid in pids {
        let process = Proc::of(pid);
        match process.status().map(|status| status.tgid as u32) {
            None => bail!("there is no process {pid}. Find the pid with ps or pgrep"),
            Some(group) if group != pid => bail!("{pid} is a thread. Name its process, {group}"),
            Some(_) => {
                ensure!(caller.may_trace(&process), "process {pid} is not yours. Attach as its owner, or as root")
            }
        }
        ensure!(
            process.executable().is_some(),
            "process {pid} has no program to trace: it has ended, or is part of the kernel"
        );
    }
    ensure!(
        options.risk_seccomp || !ebpf::is_kernel_at_risk(),
        "this kernel can kill a traced process once it sets a seccomp filter, so nothing was attached. Linux 6.12.14 and \
         6.13.3 have the fix. Few jobs set a filter after their start: if yours will not, add --risk-seccomp"
    );
    let inbox = Inbox::new(false)?;
    let room = prepare_tracer(1)?;
    let mut engine = Ebpf::load(&options, false, Purpose::Attach, room.clone())
        .map_err(|error| anyhow!("{error:#}, and attach needs it.\n{}", ebpf::REMEDY))?;
    options.set_defaults(engine.default_tracks());
    let name = JobName::of_this_tracer(None);
    let program = Proc::of(pids[0]).executable().unwrap_or_default();
    let scanner = Scanner::new(&options, room.clone())?;
    let (mut processes, writer) =
        open_recording(options, &name, &[program.into()], (&caller, &room), model::Engine::Ebpf, engine.probe_nanos)?;
    let sampler = Sampler::start(writer.outbox.clone())?;
    engine.join(&mut processes, pids);
    let count = crate::units::counted(processes.pids().len() as u64, "processes");
    crate::say(format_args!("attached to {count}; Ctrl-C ends the recording"));
    let until = Until::Interrupted(duration.and_then(|duration| Instant::now().checked_add(duration)));
    let slowdown = SlowdownWatch::new(Some(Cause::Probes { is_attached: true }), &name);
    let session = Session { engine: Box::new(engine), processes, sampler, scanner, slowdown, room, inbox, until };
    conclude(session, writer, &caller, None, "the ebpf engine".to_owned())
}

/// Must come after the command's process has been made, which is to inherit none of this.
fn prepare_tracer(tracers: u32) -> Result<Arc<Room>> {
    bus_errors::read_as_zeroes()?;
    descriptors::raise_limit()?;
    Ok(Room::start(tracers)?)
}

fn default_directory(name: &JobName, command: &[OsString]) -> PathBuf {
    // The ranks of one job may run different programs, so they can agree on the tag alone.
    let program = program_index(command).map(|index| Path::new(&command[index]));
    let stem =
        program.filter(|_| name.rank.is_none()).and_then(|path| Some(path.file_name()?.to_string_lossy().into_owned()));
    format!("leakrank-{}-{:08x}", stem.as_deref().unwrap_or("job"), name.tag).into()
}

fn open_recording(
    options: Options,
    name: &JobName,
    command: &[OsString],
    (caller, room): (&Caller, &Arc<Room>),
    engine: model::Engine,
    probe_nanos: u32,
) -> Result<(ProcessTable, WriterThread)> {
    let host = nix::unistd::gethostname()?.to_string_lossy().into_owned();
    let identifier = Identifier::new(&options, caller.clone(), name.tag, host.clone(), engine, probe_nanos);
    // A refusal costs somebody at a terminal a moment, and a batch job its hours in the queue.
    let (wanted, fallback) = match options.directory.clone() {
        Some(directory) => (directory, if name.is_batch { Fallback::Inside } else { Fallback::None }),
        None => (default_directory(name, command), Fallback::Beside),
    };
    let claimant = Claimant { job: name.tag, rank: name.rank.as_ref().map(|claim| claim.rank), host };
    let speaks = claimant.rank.is_none_or(|rank| rank == 0);
    let writer = WriterThread::start(caller.clone(), room.clone(), move || Claim::new(&wanted, fallback, &claimant))?;
    if let Some(named) = options.directory.as_ref().filter(|named| speaks && **named != writer.directory) {
        let (named, directory) = (named.display(), writer.directory.display());
        crate::say(format_args!("{named} already holds another run, so this one goes into {directory}"));
    }
    Ok((ProcessTable::new(options, identifier, writer.outbox.clone(), room.clone())?, writer))
}

fn conclude(
    mut session: Session,
    writer: WriterThread,
    caller: &Caller,
    rank: Option<u32>,
    engine: String,
) -> Result<Outcome> {
    let ending = session.run()?;
    drop(session.sampler);
    let directory = writer.directory.clone();
    let write_error = writer.finish();
    drop(session.engine);
    caller.assume()?;
    // From here Ctrl-C may end leakrank, but a signal that was meant for the job must not.
    while session.inbox.next().is_some() {}
    nix::sys::signal::SigSet::from(nix::sys::signal::SIGINT).thread_unblock()?;
    Ok(Outcome {
        directory,
        rank,
        ending,
        engine,
        saw_a_process: session.processes.programs != 0,
        write_error,
        room: session.room,
    })
}
