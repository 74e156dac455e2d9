//! The model's values as messages, and back.

use super::wire;
use crate::model::{
    Cgroup, Clock, CpuTime, Ending, Engine, Header, Identity, Kind, Loss, MemorySample, Module, ModuleFacts, Moment,
    Note, Occasion, Progress, RankClaim, Regions, RootKind, Scan, SharedMapping, Skipped, StackEnd, Symbol, Topic,
    Tracer, Track,
};
use crate::recording::Update;

/// Converts both ways between two enums whose variants have the same names.
macro_rules! same_variants {
    ($ours:ident, $theirs:ident: $($variant:ident)*) => {
        impl From<$ours> for wire::$theirs {
            fn from(value: $ours) -> Self {
                match value { $($ours::$variant => Self::$variant),* }
            }
        }

        impl From<wire::$theirs> for $ours {
            fn from(value: wire::$theirs) -> Self {
                match value { $(wire::$theirs::$variant => Self::$variant),* }
            }
        }
    };
}

same_variants!(Kind, Kind: Heap Mmap Thread MpiRequest MpiComm MpiGroup MpiDatatype MpiWin MpiFile MpiInfo MpiOp);
same_variants!(Engine, Engine: Ebpf Preload);
same_variants!(StackEnd, StackEnd: Complete TooDeep Broken);
same_variants!(Topic, Topic: Advice Iteration Gap);
same_variants!(RootKind, RootKind: Global ThreadLocal Stack Mapping);
same_variants!(Occasion, Occasion: Time Boundary End);
same_variants!(Skipped, Skipped: Off Sampled NotAllowed TooSlow CutShort Busy LostEvents NoRoom);

/// The file's name for each of [`Loss::ALL`].
const LOSS_CAUSES: [wire::LossCause; Loss::ALL.len()] = [
    wire::LossCause::RingFull,
    wire::LossCause::BlocksFull,
    wire::LossCause::SitesFull,
    wire::LossCause::UnpairedCalls,
];

/// Converts between two structs whose fields have the same names and types.
macro_rules! same_fields {
    ($name:ident: $($field:ident)*) => {
        impl wire::$name {
            pub fn of($name { $($field),* }: $name) -> Self {
                Self { $($field),* }
            }

            pub fn into_model(self) -> $name {
                $name { $($field: self.$field),* }
            }
        }
    };
}

same_fields!(RankClaim: launcher rank size world);
same_fields!(Regions: arenas anonymous shared files stacks large_blocks);
same_fields!(Cgroup: usage limit oom_kills);
same_fields!(SharedMapping: name rss pss);

/// A moment as two fields, of which one is zero.
pub struct SplitMoment {
    pub tick: u64,
    pub iteration: u64,
}

pub fn split_moment(moment: Moment) -> SplitMoment {
    match moment {
        Moment::Tick(tick) => SplitMoment { tick, iteration: 0 },
        Moment::Iteration(iteration) => SplitMoment { tick: 0, iteration },
    }
}

pub fn join_moment(tick: u64, iteration: u64) -> Moment {
    if iteration == 0 { Moment::Tick(tick) } else { Moment::Iteration(iteration) }
}

impl wire::Header {
    pub fn of(header: Header) -> Self {
        Self {
            writer: header.writer.unwrap_or_default(),
            architecture: header.architecture,
            tick_micros: header.clock.tick_micros,
            exact_steps: header.clock.exact_steps,
            max_depth: header.max_depth,
            tracer: header.tracer.0,
            parent_pid: header.parent_pid.unwrap_or(0),
            unix_millis: header.unix_millis.unwrap_or(0),
        }
    }

    /// `None` if its rules make no sense.
    pub fn into_model(self) -> Option<Header> {
        if self.tick_micros == 0 || self.exact_steps == 0 || self.max_depth == 0 {
            return None;
        }
        Some(Header {
            writer: Some(self.writer),
            architecture: self.architecture,
            clock: Clock { tick_micros: self.tick_micros, exact_steps: self.exact_steps },
            max_depth: self.max_depth,
            tracer: Tracer(self.tracer),
            parent_pid: (self.parent_pid != 0).then_some(self.parent_pid),
            unix_millis: (self.unix_millis != 0).then_some(self.unix_millis),
        })
    }
}

impl wire::Identity {
    pub fn of(identity: Identity) -> Self {
        Self {
            job: identity.job,
            host: identity.host,
            pid: identity.pid,
            started: identity.started,
            executable: identity.executable,
            rank: identity.rank.map(wire::RankClaim::of),
            is_launcher: identity.is_launcher,
            attached: identity.attached,
            engine: wire::Engine::from(identity.engine).into(),
            iteration_function: identity.iteration_function,
            sample_bytes: identity.sample,
            probe_nanos: identity.probe_nanos,
            tracked: identity.tracked.iter().map(|track| track.name().to_owned()).collect(),
            host_memory: identity.host_memory,
        }
    }

    pub fn into_model(self) -> Identity {
        Identity {
            engine: self.engine().into(),
            job: self.job,
            host: self.host,
            pid: self.pid,
            started: self.started,
            executable: self.executable,
            rank: self.rank.map(wire::RankClaim::into_model),
            is_launcher: self.is_launcher,
            attached: self.attached,
            iteration_function: self.iteration_function,
            sample: self.sample_bytes,
            probe_nanos: self.probe_nanos,
            tracked: Track::all_named(&self.tracked),
            host_memory: self.host_memory,
        }
    }
}

impl wire::Module {
    pub fn of(number: u32, Module { path, build_id, build_hash, facts }: Module) -> Self {
        let facts = facts.map(|ModuleFacts { has_versioned_soname, has_mpi, is_in_environment }| wire::ModuleFacts {
            has_versioned_soname,
            has_mpi,
            is_in_environment,
        });
        Self { number, path, build_id: build_id.unwrap_or_default(), build_hash, facts }
    }

    pub fn into_model(self) -> Module {
        let Self { number: _, path, build_id, build_hash, facts } = self;
        let facts = facts.map(|wire::ModuleFacts { has_versioned_soname, has_mpi, is_in_environment }| ModuleFacts {
            has_versioned_soname,
            has_mpi,
            is_in_environment,
        });
        Module { path, build_id: (!build_id.is_empty()).then_some(build_id), build_hash, facts }
    }
}

impl wire::Symbol {
    pub fn of(symbol: &Symbol) -> Self {
        Self { name: symbol.name.clone(), file: symbol.file.clone(), line: symbol.line }
    }

    pub fn into_model(self) -> Symbol {
        Symbol { name: self.name, file: self.file, line: self.line }
    }
}

impl wire::Progress {
    pub fn of(progress: Progress) -> Self {
        let loss = |(cause, events): (wire::LossCause, u64)| wire::Loss { cause: cause.into(), events };
        Self {
            ticks: progress.ticks,
            iterations: progress.iterations,
            first_iteration_tick: progress.first_iteration_tick,
            peak_heap: progress.peak_heap,
            peak_rss: progress.peak_rss,
            losses: LOSS_CAUSES.into_iter().zip(progress.lost).map(loss).filter(|loss| loss.events != 0).collect(),
            in_mpi: progress.in_mpi,
            finalized: progress.finalized,
        }
    }

    /// Also returns how many events were lost to causes that this release does not know.
    pub fn into_model(self) -> (Progress, u64) {
        let Self { ticks, iterations, first_iteration_tick, peak_heap, peak_rss, losses, in_mpi, finalized } = self;
        let mut progress =
            Progress { ticks, iterations, first_iteration_tick, peak_heap, peak_rss, lost: [0; 4], in_mpi, finalized };
        let mut otherwise_lost = 0u64;
        for loss in losses {
            match LOSS_CAUSES.iter().position(|&cause| i32::from(cause) == loss.cause) {
                Some(index) => progress.lost[index] = loss.events,
                None => otherwise_lost = otherwise_lost.saturating_add(loss.events),
            }
        }
        (progress, otherwise_lost)
    }
}

impl wire::Memory {
    pub fn of(sample: MemorySample) -> Self {
        let MemorySample { uptime, at, heap, rss, pss, uss, swap, huge, regions, cgroup, cpu } = sample;
        let SplitMoment { tick, iteration } = split_moment(at);
        let regions = regions.map(wire::Regions::of);
        let cgroup = cgroup.map(wire::Cgroup::of);
        let cpu = cpu.map(|CpuTime { user_millis, system_millis }| wire::CpuTime { user_millis, system_millis });
        Self { uptime, tick, iteration, heap, rss, pss, uss, swap, huge, regions, cgroup, cpu }
    }

    pub fn into_update(self) -> Update {
        let Self { uptime, tick, iteration, heap, rss, pss, uss, swap, huge, regions, cgroup, cpu } = self;
        let cpu = cpu.map(|wire::CpuTime { user_millis, system_millis }| CpuTime { user_millis, system_millis });
        let regions = regions.map(wire::Regions::into_model);
        let cgroup = cgroup.map(wire::Cgroup::into_model);
        let at = join_moment(tick, iteration);
        Update::Memory(Box::new(MemorySample { uptime, at, heap, rss, pss, uss, swap, huge, regions, cgroup, cpu }))
    }
}

impl wire::Scan {
    pub fn of(Scan { occasion, tick, iteration, stopped_micros, search_micros }: Scan) -> Self {
        let occasion = wire::Occasion::from(occasion).into();
        Self { occasion, tick, iteration, stopped_micros, search_micros }
    }

    pub fn into_model(self) -> Scan {
        let Self { tick, iteration, stopped_micros, search_micros, .. } = self;
        Scan { occasion: self.occasion().into(), tick, iteration, stopped_micros, search_micros }
    }
}

impl wire::Note {
    pub fn of(note: Note) -> Self {
        Self { topic: wire::Topic::from(note.topic).into(), text: note.text }
    }

    /// A topic that this release does not know is taken for the gravest.
    pub fn into_model(self) -> Note {
        Note { topic: wire::Topic::try_from(self.topic).map_or(Topic::Gap, Topic::from), text: self.text }
    }
}

impl wire::End {
    pub fn of(ending: Ending) -> Self {
        let how = match ending {
            Ending::Exited(status) => Some(wire::end::How::ExitStatus(status)),
            Ending::Killed(signal) => Some(wire::end::How::Signal(signal)),
            Ending::Left => Some(wire::end::How::StillRunning(true)),
            Ending::Gone => None,
        };
        Self { how }
    }

    pub fn into_model(self) -> Ending {
        match self.how {
            Some(wire::end::How::ExitStatus(status)) => Ending::Exited(status),
            Some(wire::end::How::Signal(signal)) => Ending::Killed(signal),
            Some(wire::end::How::StillRunning(_)) => Ending::Left,
            None => Ending::Gone,
        }
    }
}
