//! Reads the kernel's accounts of memory, on a thread of its own and as often as their cost allows.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, PoisonError, mpsc};
use std::time::{Duration, Instant};

use super::procfs::{self, Mapping, Proc, field, kilobytes};
use super::writer::{Outbox, ProgramId};
use crate::recording::{Cgroup, MemorySample, Regions, SharedMapping, Update};

const SHORTEST_PAUSE: Duration = Duration::from_millis(10);
/// In a long run, reading a process takes at most one part in this many of a core.
const THRIFT: u32 = 1000;
/// Of this many rounds, one reads each mapping. The rest read only the sums.
const DETAIL_EVERY: u32 = 2;
/// glibc aligns each thread's arena to this.
const ARENA_ALIGNMENT: u64 = 64 << 20;
/// A thread's stack lies above an inaccessible guard of at most this size.
const GUARD_BYTES: u64 = 64 << 10;
const SHARED_MAPPINGS: usize = 6;

pub struct Request {
    pub serial: ProgramId,
    pub process: Proc,
    /// With the ledger's fields filled in.
    pub sample: MemorySample,
    pub large_blocks: u64,
    pub is_last: bool,
}

pub struct Sampler {
    requests: mpsc::Sender<Vec<Request>>,
    /// `None` while a round is being read.
    due: Arc<Mutex<Option<Instant>>>,
}

impl Sampler {
    pub fn start(outbox: Outbox) -> std::io::Result<Self> {
        let (started, (requests, rounds)) = (Instant::now(), mpsc::channel::<Vec<Request>>());
        let due = Arc::new(Mutex::new(Some(started)));
        let next = due.clone();
        std::thread::Builder::new().name("sampler".into()).spawn(move || {
            let mut reader = Reader { outbox, first_kills: HashMap::new(), most_shared: HashMap::new() };
            for (number, round) in (0..).zip(rounds) {
                let (before, uptime, mut cgroups) = (thread_time(), procfs::uptime(), HashMap::new());
                round.iter().for_each(|request| reader.read(request, uptime, number % DETAIL_EVERY == 0, &mut cgroups));
                reader.most_shared.retain(|serial, _| round.iter().any(|request| request.serial == *serial));
                let (cost, elapsed) = (thread_time() - before, started.elapsed());
                // A short run is read often at some cost, or it would have no curve. A long one is read less and less.
                let thrifty = (cost * THRIFT / round.len().max(1) as u32).min(elapsed / 6);
                let pause = SHORTEST_PAUSE.max(cost * 12).max(thrifty).max(elapsed / 100);
                *next.lock().unwrap_or_else(PoisonError::into_inner) = Some(Instant::now() + pause);
            }
        })?;
        Ok(Self { requests, due })
    }

    /// If true, [`Sampler::request`] must follow.
    pub fn is_due(&self, now: Instant, is_urgent: bool) -> bool {
        self.due.lock().unwrap_or_else(PoisonError::into_inner).take_if(|due| is_urgent || *due <= now).is_some()
    }

    /// Reads these processes together, so that their shares of common pages add up.
    pub fn request(&self, round: Vec<Request>) {
        _ = self.requests.send(round);
    }
}

fn thread_time() -> Duration {
    nix::time::clock_gettime(nix::time::ClockId::CLOCK_THREAD_CPUTIME_ID).map(Duration::from).unwrap_or_default()
}

struct Reader {
    outbox: Outbox,
    /// Each group's count of OOM kills when it was first read.
    first_kills: HashMap<PathBuf, u64>,
    /// For each program, the most by which RSS has exceeded PSS when its mappings were recorded.
    most_shared: HashMap<ProgramId, u64>,
}

impl Reader {
    fn read(&mut self, request: &Request, uptime: u64, detailed: bool, cgroups: &mut HashMap<String, Option<Cgroup>>) {
        let process = request.process.living();
        let sums = process.text("smaps_rollup");
        let bytes = |keys: &[&str]| keys.iter().filter_map(|key| field(&sums, key)).map(kilobytes).sum();
        let mut sample = MemorySample {
            uptime,
            rss: bytes(&["Rss:"]),
            pss: bytes(&["Pss:"]),
            uss: bytes(&["Private_Clean:", "Private_Dirty:"]),
            swap: bytes(&["Swap:"]),
            huge: bytes(&[
                "AnonHugePages:",
                "ShmemPmdMapped:",
                "FilePmdMapped:",
                "Shared_Hugetlb:",
                "Private_Hugetlb:",
            ]),
            cgroup: *cgroups.entry(process.text("cgroup")).or_insert_with_key(|membership| self.cgroup(membership)),
            ..request.sample
        };
        if sample.rss == 0 {
            return;
        }
        let (shared, recorded) =
            (sample.rss.saturating_sub(sample.pss), self.most_shared.entry(request.serial).or_default());
        let shares_more = shared > *recorded + *recorded / 4;
        let each = if detailed || request.is_last || shares_more { process.text("smaps") } else { String::new() };
        if !each.is_empty() {
            let (regions, mappings) = regions(&each);
            sample.regions = Some(Regions { large_blocks: request.large_blocks, ..regions });
            if shares_more {
                *recorded = shared;
                self.outbox.queue(request.serial, Update::SharedMappings(mappings));
            }
        }
        self.outbox.queue(request.serial, Update::Memory(Box::new(sample)));
    }

    /// `membership` is the text of a process's `cgroup` file.
    fn cgroup(&mut self, membership: &str) -> Option<Cgroup> {
        let old = membership.lines().find_map(|line| line.split_once(":memory:")).map(|(_, path)| path);
        let (root, path, [usage, limit, events]) = match old {
            Some(path) => (
                "/sys/fs/cgroup/memory",
                path,
                ["memory.usage_in_bytes", "memory.limit_in_bytes", "memory.oom_control"],
            ),
            None => ("/sys/fs/cgroup", field(membership, "0::")?, ["memory.current", "memory.max", "memory.events"]),
        };
        let text = |group: &Path, name| std::fs::read_to_string(group.join(name)).ok();
        let number = |group: &Path, name| text(group, name)?.trim().parse::<u64>().ok();
        // In a container the group's own directory may be mounted as the root.
        let own = PathBuf::from(format!("{root}{path}"));
        let groups = || own.ancestors().take_while(|group| group.starts_with(root));
        let (group, usage) = groups().find_map(|group| Some((group, number(group, usage)?)))?;
        let kills = text(group, events).and_then(|events| field(&events, "oom_kill ")?.parse().ok()).unwrap_or(0);
        let oom_kills = kills - kills.min(*self.first_kills.entry(group.to_owned()).or_insert(kills));
        // The first version of cgroups spells "no limit" as a number near 2^63.
        Some(Cgroup {
            usage,
            limit: groups().filter_map(|group| number(group, limit)).filter(|&limit| limit < 1 << 60).min(),
            oom_kills,
        })
    }
}

/// Sorts the mappings in the text of `smaps` by kind, and finds those that share most.
fn regions(smaps: &str) -> (Regions, Vec<SharedMapping>) {
    let (mut regions, mut by_name) = (Regions::default(), HashMap::<&str, (u64, u64)>::new());
    let (mut previous, mut current) = (None::<Mapping<'_>>, None::<Mapping<'_>>);
    for line in smaps.lines() {
        if !line.starts_with(|letter: char| letter.is_ascii_uppercase()) {
            previous = std::mem::replace(&mut current, Mapping::parse(line));
        }
        let Some(mapping) = &current else { continue };
        let name = if mapping.inode == 0 { "anonymous memory inherited through fork" } else { mapping.path };
        if let Some(pss) = line.strip_prefix("Pss:") {
            by_name.entry(name).or_default().1 += kilobytes(pss);
        } else if let Some(rss) = line.strip_prefix("Rss:").map(kilobytes) {
            by_name.entry(name).or_default().0 += rss;
            let is_guard = |below: &Mapping<'_>| {
                below.permissions == "---p" && below.end == mapping.start && below.end - below.start <= GUARD_BYTES
            };
            *match mapping.path {
                _ if mapping.permissions.ends_with('s') => &mut regions.shared,
                _ if mapping.inode != 0 => &mut regions.files,
                "[heap]" => &mut regions.arenas,
                "[stack]" => &mut regions.stacks,
                _ if mapping.start.is_multiple_of(ARENA_ALIGNMENT) => &mut regions.arenas,
                _ if previous.as_ref().is_some_and(is_guard) => &mut regions.stacks,
                _ => &mut regions.anonymous,
            } += rss;
        }
    }
    let shared = by_name.into_iter().filter(|(_, (rss, pss))| rss > pss);
    let mut shared: Vec<_> =
        shared.map(|(name, (rss, pss))| SharedMapping { name: name.to_owned(), rss, pss }).collect();
    shared.sort_by_key(|mapping| std::cmp::Reverse(mapping.rss - mapping.pss));
    shared.truncate(SHARED_MAPPINGS);
    (regions, shared)
}
