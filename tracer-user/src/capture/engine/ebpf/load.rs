//! Loads the probes and their maps, and tries that they work.

use std::collections::HashMap;
use std::io;
use std::num::NonZeroU32;
use std::os::fd::{AsFd as _, AsRawFd as _, OwnedFd};
use std::time::Instant;

use anyhow::{Context as _, Result, anyhow, bail, ensure};
use aya::maps::{Map, MapData, RingBuf};
use aya_log::EbpfLogger;
use aya_obj::generated::{BPF_CALL, BPF_JMP, BPF_PSEUDO_KFUNC_CALL, bpf_insn};
use tracer_common::calls::Op;
use tracer_common::kernel::{Cookie, SCHEDULE_TASK_WORK};
use tracer_common::probe::Probe;
use tracer_common::tally::Process;
use zerocopy::FromBytes;

use super::syscall::{self, Hook, Probes, Table};
use crate::capture::arch;
use crate::capture::os::maps;
use crate::capture::os::procfs::{self, Proc};

/// Built from `tracer-ebpf` by `cargo xtask probes`.
const OBJECT: &[u8] = aya::include_bytes_aligned!("../../../../probes/probes.o");

/// The probes' maps in the kernel, and their code made ready to load.
pub struct ProbeObject {
    maps: HashMap<String, OwnedFd>,
    definitions: HashMap<String, aya_obj::Map>,
    object: aya_obj::Object,
    types: OwnedFd,
}

impl ProbeObject {
    /// aya's own loader is not used: it cannot load a program for a uprobe-multi link, and it always parses all of
    /// the kernel's types.
    pub fn new(ring_bytes: u32, verbose: bool) -> Result<Self> {
        let mut object = aya_obj::Object::parse(OBJECT)?;
        let features = aya::features().btf().context("eBPF is not allowed to this user, or this kernel lacks it")?;
        let types = syscall::load_types(
            &object.fixup_and_sanitize_btf(features)?.context("the probes have no types")?.to_bytes(),
        )?;
        // An LRU map hands its entries to the cores in batches of 128, and evicts when one core finds none left.
        let threads = 1024 + 256 * aya::util::nr_cpus().map_err(|(_, error)| error)? as u32;
        let level = if verbose { u8::MAX } else { 0 };
        object.patch_map_data([(aya_log::LEVEL, (&[level][..], false))].into())?;

        let (mut definitions, mut maps) = (std::mem::take(&mut object.maps), HashMap::new());
        for (name, map) in &mut definitions {
            match name.as_str() {
                "EVENTS" => map.set_max_entries(ring_bytes),
                "THREADS" => map.set_max_entries(threads),
                _ => {}
            }
            let types = ["JOB", "DELAYS"].contains(&name.as_str()).then(|| types.as_fd());
            maps.insert(name.clone(), syscall::make_map(name, map, types).context("eBPF maps cannot be made")?);
        }
        let sections = object.functions.keys().map(|(section, _)| *section).collect();
        let descriptors = definitions.iter().map(|(name, map)| (name.as_str(), maps[name].as_raw_fd(), map));
        object.relocate_maps(descriptors, &sections)?;
        object.relocate_calls(&sections)?;
        object.sanitize_functions(aya::features());
        Ok(Self { maps, definitions, object, types })
    }

    pub fn map(&self, name: &str) -> Result<OwnedFd> {
        Ok(self.maps.get(name).with_context(|| format!("the probes have no map {name}"))?.try_clone()?)
    }

    pub fn table<K: FromBytes, V: FromBytes>(&self, name: &str) -> Result<Table<K, V>> {
        let descriptor = self.map(name)?;
        let definition = &self.definitions[name];
        let sizes = [definition.key_size(), definition.value_size()].map(|size| size as usize);
        ensure!(sizes == [size_of::<K>(), size_of::<V>()], "the probes' map {name} is of another build");
        // SAFETY: the sizes have just been compared, and the probes have no map with a value for each core.
        Ok(unsafe { Table::new(descriptor) })
    }

    pub fn ring(&self, name: &str) -> Result<RingBuf<MapData>> {
        Ok(Map::RingBuf(MapData::from_fd(self.map(name)?)?).try_into()?)
    }

    fn function(&self, program: &str) -> Result<&aya_obj::Function> {
        let key =
            self.object.programs.get(program).with_context(|| format!("the probes have no {program}"))?.function_key();
        self.object.functions.get(&key).context("the probes have no code")
    }

    /// Loads one of the programs. `schedule_task_work` is the id of the kernel's function for that.
    pub fn load(&self, name: &str, hook: Hook, schedule_task_work: Option<u32>) -> Result<OwnedFd> {
        const CALL: u8 = (BPF_JMP | BPF_CALL) as u8;
        let function = self.function(name)?;
        let (mut instructions, functions) = (function.instructions.clone(), function.func_info.func_info_bytes());
        for call in instructions.iter_mut().filter(|it| it.code == CALL && it.imm == SCHEDULE_TASK_WORK) {
            call.set_src_reg(BPF_PSEUDO_KFUNC_CALL as u8);
            call.imm = schedule_task_work.context("this kernel has no task work")? as i32;
        }
        let program =
            syscall::Program { instructions: &instructions, types: self.types.as_fd(), functions: &functions };
        syscall::load_program(&program, hook, &mut []).map_err(|error| explain(&program, hook, &error))
    }

    /// Loads the program of the uprobes, for the newer kind of link if `multi` is set. Without `schedule_task_work`, its threads
    /// wait in place.
    pub fn program(&self, multi: bool, with_empty: bool, schedule_task_work: Option<u32>) -> Result<Linker> {
        let name = if schedule_task_work.is_some() { "with_delays" } else { "without_delays" };
        let hook = if multi { Hook::UprobeMulti } else { Hook::Uprobe };
        let real = self.load(name, hook, schedule_task_work)?;
        // r0 = 0; exit
        let nothing = [0xb7, 0x95].map(|code| bpf_insn {
            code,
            _bitfield_align_1: [],
            _bitfield_1: Default::default(),
            off: 0,
            imm: 0,
        });
        let empty = with_empty.then(|| {
            syscall::load_program(
                &syscall::Program { instructions: &nothing, functions: &[], types: self.types.as_fd() },
                hook,
                &mut [],
            )
        });
        Ok(Linker { real, empty: empty.transpose()?, multi })
    }
}

fn explain(program: &syscall::Program<'_>, hook: Hook, error: &io::Error) -> anyhow::Error {
    let mut log = vec![0; 4 << 20];
    _ = syscall::load_program(program, hook, &mut log);
    let log = String::from_utf8_lossy(log.split(|&byte| byte == 0).next().unwrap_or_default());
    log::debug!("the verifier says:\n{log}");
    let line = log.lines().rev().find(|line| !line.starts_with("processed "));
    if line.is_none() && error.raw_os_error() == Some(libc::EPERM) {
        return anyhow!("eBPF programs are not allowed to this user");
    }
    let reason = line.map_or(error.to_string(), Into::into);
    anyhow!("the kernel refused the eBPF probes, which need Linux 6.1 ({reason}; -v shows more)")
}

/// The loaded program, and the way to attach it.
pub struct Linker {
    real: OwnedFd,
    /// For the benchmark.
    empty: Option<OwnedFd>,
    pub multi: bool,
}

impl Linker {
    /// Dropping what this returns detaches the probes, which takes tens of milliseconds for each.
    pub fn link(&self, probes: &Probes<'_>, may_be_empty: bool) -> io::Result<Vec<OwnedFd>> {
        let program = self.empty.as_ref().filter(|_| may_be_empty).unwrap_or(&self.real).as_fd();
        if self.multi {
            syscall::link_multi(program, probes).map(|link| vec![link])
        } else {
            syscall::link_each(program, probes)
        }
    }

    /// The reader of the probes' own log, if this user may look a program up.
    pub fn logger(&self) -> Option<EbpfLogger<&'static dyn log::Log>> {
        let about = Proc::own().text(&format!("fdinfo/{}", self.real.as_raw_fd()));
        EbpfLogger::init_from_id(procfs::field(&about, "prog_id:")?.parse().ok()?).ok()
    }

    /// Probes [`arch::probe_me`] in `pid`, which is this process or a copy of it, for the ledger whose tag is zero.
    pub fn link_trial(&self, pid: u32) -> Result<Vec<OwnedFd>> {
        let address = arch::probe_me as *const () as u64;
        let code = maps::own_at(address).context("/proc is not mounted")?;
        let offset = address - code.start + code.offset;
        let pid = NonZeroU32::new(pid).context("a pid is never zero")?;
        let cookies = [Cookie { tag: 0, probe: Probe::new(Op::Iteration, 0) }.to_bits()];
        let probes =
            Probes { path: "/proc/self/exe".as_ref(), pid, offsets: &[offset], cookies: &cookies, on_return: false };
        self.link(&probes, false).context("eBPF probes cannot be attached")
    }

    /// Tries a probe on ourselves. Returns its links, and the nanoseconds that a hit costs.
    pub fn try_out(&self, counters: &Process) -> Result<(Vec<OwnedFd>, u32)> {
        const HITS: u32 = 16;
        let links = self.link_trial(std::process::id())?;
        let hits = || {
            let start = Instant::now();
            (0..HITS).for_each(|_| std::hint::black_box(arch::probe_me as extern "C" fn())());
            start.elapsed() / HITS
        };
        let before = counters.calls.get();
        let cost = hits().min(hits()).min(hits());
        ensure!(counters.calls.get() != before, "eBPF probes attach, but do not fire");
        // Until Linux 6.6.35 and 6.10, such a link saw only the thread that it was given.
        if self.multi {
            let before = counters.calls.get();
            _ = std::thread::spawn(|| std::hint::black_box(arch::probe_me as extern "C" fn())()).join();
            if counters.calls.get() == before {
                bail!("uprobe-multi links miss threads on this kernel");
            }
        }
        Ok((links, cost.as_nanos() as u32))
    }
}
