//! Attaches the probes of one object to one process.

use std::fs::File;
use std::io;
use std::num::NonZeroU32;
use std::os::fd::{AsRawFd as _, OwnedFd};
use std::os::unix::fs::FileExt as _;
use std::time::{Duration, Instant};

use tracer_common::arch::BREAKPOINT;
use tracer_common::calls::{Effect, Exit, Op};
use tracer_common::kernel::Cookie;
use tracer_common::probe::{Phase, Probe};

use super::load::Linker;
use super::syscall::Probes;
use crate::capture::arch::{Code, FOREIGN_HOOK_BYTES, placement};
use crate::capture::objects::LoadedModule;
use crate::capture::options::EmptyProbes;
use crate::capture::os::Proc;
use crate::capture::plan::Target;

/// Whether the process has overwritten the function's start. A probe placed by the file's code would then land in
/// the middle of some other instruction.
fn is_overwritten(memory: Option<&File>, loaded: &LoadedModule, target: &Target) -> bool {
    let mut found = [0; FOREIGN_HOOK_BYTES];
    memory.is_some_and(|memory| memory.read_exact_at(&mut found, target.address.wrapping_add(loaded.bias)).is_ok())
        && found
            .iter()
            .zip(loaded.object.bytes_at(target.address))
            .any(|(&found, &original)| found != original && found != BREAKPOINT)
}

/// A link that is still open fires in its file's new mapping too, and each call would count twice. The end of its `close` cannot
/// be waited for, since that waits for the thread which is loading the file.
fn wait_until_unprobed(memory: &File, addresses: impl Iterator<Item = u64> + Clone) -> io::Result<()> {
    const PATIENCE: Duration = Duration::from_secs(10);
    let (started, mut byte) = (Instant::now(), [0]);
    while addresses.clone().any(|address| memory.read_exact_at(&mut byte, address).is_ok() && byte == [BREAKPOINT]) {
        if started.elapsed() > PATIENCE {
            return Err(io::Error::other("the probes from the last time that it was loaded are still there"));
        }
        std::thread::sleep(Duration::from_millis(1));
    }
    Ok(())
}

/// The probes of one object in one process.
#[derive(Default)]
pub struct Attached {
    pub links: Vec<OwnedFd>,
    /// The address of each probe that counts blocks or iterations, and the byte that it replaced.
    breakpoints: Vec<(u64, u8)>,
}

impl Attached {
    /// Whether the kernel has taken a probe out of the process whose memory this is.
    pub fn has_lost_a_probe(&self, memory: &File) -> bool {
        let mut found = [0];
        self.breakpoints
            .iter()
            .any(|&(address, byte)| memory.read_exact_at(&mut found, address).is_ok() && found == [byte])
    }
}

pub struct Request<'a> {
    pub pid: u32,
    pub process: &'a Proc,
    pub tag: u64,
    pub loaded: &'a LoadedModule,
    /// The very file that the process has mapped, to which the kernel ties the probes.
    pub file: &'a File,
    /// The process has had this file before, and the links from then may still be closing.
    pub was_unloaded: bool,
    pub empty: Option<EmptyProbes>,
}

/// Attaches to `targets`, and adds the probes to `attached`. Returns the functions that had to be left out.
pub fn attach<'a>(
    linker: &Linker,
    request: &Request<'_>,
    targets: &'a [Target],
    attached: &mut Attached,
) -> io::Result<Vec<&'a Target>> {
    let Request { pid, process, tag, loaded, file, was_unloaded, empty } = *request;
    let (object, pid) = (&loaded.object, NonZeroU32::new(pid).ok_or(io::ErrorKind::InvalidInput)?);
    let memory = File::open(process.living().path("mem")).ok();
    let (skipped, targets): (Vec<&Target>, Vec<_>) =
        targets.iter().partition(|target| is_overwritten(memory.as_ref(), loaded, target));

    let mut points: Vec<(u64, Probe)> = Vec::new();
    for target in
        targets.into_iter().filter(|target| !matches!(target.probe.effect(), Effect::ChangeSignals | Effect::Restrict))
    {
        let code = Code::of(object, target.address, target.size);
        let is_no_function = target.probe.effect().is_arena() || target.probe.op == Op::Resume;
        let entry = if is_no_function || empty == Some(EmptyProbes::Symbols) {
            target.address
        } else {
            placement::entry(code, target.probe.effect() == Effect::Free)
        };
        match target.probe.exit() {
            Exit::RetInstructions => {
                for exit in placement::exits(object, target.address) {
                    if !points.iter().any(|&(address, probe)| address == exit && probe.phase() == Phase::AtRet) {
                        points.push((exit, target.probe.at(Phase::AtRet)));
                    }
                }
            }
            Exit::ReturnProbe => points.push((entry, target.probe.at(Phase::Returned))),
            Exit::NextInstruction => points.push((target.address + target.size, target.probe.at(Phase::AtRet))),
            Exit::Unwatched => {}
        }
        points.push((entry, target.probe));
    }
    if let Some(memory) = memory.as_ref().filter(|_| was_unloaded) {
        wait_until_unprobed(memory, points.iter().map(|(address, _)| address.wrapping_add(loaded.bias)))?;
    }
    // Returns are probed first, so that no call is seen to start and never to end.
    points.sort_by_key(|(_, probe)| probe.phase() == Phase::Enter);
    let path = Proc::own().path(&format!("fd/{}", file.as_raw_fd()));
    for (on_return, may_be_empty) in [(true, true), (true, false), (false, true), (false, false)] {
        let (offsets, cookies): (Vec<u64>, Vec<u64>) = points
            .iter()
            .filter(|(_, probe)| {
                (probe.phase() == Phase::Returned) == on_return
                    && (empty.is_some() && probe.effect().is_heap()) == may_be_empty
            })
            .filter_map(|&(address, probe)| Some((object.file_range(address)?.start, Cookie { tag, probe }.to_bits())))
            .unzip();
        if !offsets.is_empty() {
            attached.links.extend(
                linker.link(
                    &Probes { path: &path, pid, offsets: &offsets, cookies: &cookies, on_return },
                    may_be_empty,
                )?,
            );
        }
    }
    let counting =
        points.iter().filter(|(_, probe)| probe.effect().is_heap() || probe.effect() == Effect::StartIteration);
    attached.breakpoints = counting
        .filter_map(|&(address, _)| Some((address.wrapping_add(loaded.bias), *object.bytes_at(address).first()?)))
        .collect();
    Ok(skipped)
}
