//! Finds out where a process's threads are, without stopping or waking any.
//!
//! One that pauses has shown its registers. For one that sleeps, `/proc` gives the stack pointer and the arguments of its
//! call. One that runs is sampled, where the kernel allows that.

use std::time::{Duration, Instant};

use tracer_common::arch::SeenRegisters;

use super::{Deadline, Memory, Source, ThreadName};
use crate::capture::arch::registers::Registers;
use crate::capture::arch::samples::GeneralRegisters;
use crate::capture::arch::thread_locals::thread_pointer;
use crate::capture::os::Proc;
use crate::capture::os::perf::{PERIOD, Profile};
use crate::capture::os::procfs::field;

/// Room for a hundred samples.
const PROFILE_BYTES: usize = 16 << 10;
/// A thread that is ready to run has had a core within this time, unless the host is far overloaded.
const TURN: Duration = Duration::from_millis(50);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Activity {
    /// Its registers are exact.
    Paused,
    /// Its place is exact, and most of its registers are guesses.
    Asleep,
    /// Its registers are those of a moment ago, or guesses.
    Running,
}

pub struct Thread {
    pub name: ThreadName,
    pub activity: Activity,
    pub registers: Registers,
    /// The block that it was last given.
    pub last_block: u64,
    /// The program has yet to see that.
    is_in_allocator: bool,
    /// How often it had left its core. `None` if it was on one, or ready to be.
    switches: Option<u64>,
    profile: Option<Profile<GeneralRegisters>>,
}

/// `None` unless it is off its core and waits for something.
fn switches(thread: &Proc) -> Option<u64> {
    let status = thread.text("status");
    let count = |key| field(&status, key)?.parse::<u64>().ok();
    let is_ready = field(&status, "State:")?.starts_with('R');
    (!is_ready).then_some(count("voluntary_ctxt_switches:")? + count("nonvoluntary_ctxt_switches:")?)
}

/// Reads the text of a thread's `syscall`: a call's number and its arguments, and then the stack pointer and the instruction.
/// `None` if the thread runs.
fn asleep(text: &str, seen: &SeenRegisters) -> Option<Registers> {
    let hex = |word: &str| u64::from_str_radix(word.strip_prefix("0x")?, 16).ok();
    let mut words: Vec<u64> = text.split_whitespace().skip(1).map(hex).collect::<Option<_>>()?;
    let (instruction, sp) = (words.pop()?, words.pop()?);
    Some(Registers::guessed(instruction, sp, words, seen))
}

impl Thread {
    /// `None` if it has ended.
    fn look(process: &Proc, name: ThreadName, seen: &SeenRegisters) -> Option<Self> {
        let (proc, last_block) = (process.thread(name.id), seen.block.get());
        let is_in_allocator = seen.is_paused.get() == SeenRegisters::WITH_NEW_BLOCK;
        let thread = |activity, registers, switches| Self {
            name,
            activity,
            registers,
            last_block,
            is_in_allocator,
            switches,
            profile: None,
        };
        if seen.is_paused.get() != 0 {
            return Some(thread(Activity::Paused, Registers::paused(seen), None));
        }
        let switches = switches(&proc);
        match asleep(&proc.text("syscall"), seen) {
            Some(registers) if registers.cursor.sp == 0 => None,
            // With no arguments it is in no call, but has been stopped or has met a page fault, wherever it was.
            Some(registers) if registers.scratch.is_empty() => Some(thread(Activity::Running, registers, None)),
            Some(registers) => Some(thread(Activity::Asleep, registers, switches)),
            None => {
                let start = |with_kernel| Profile::start(name.id, with_kernel, PROFILE_BYTES);
                let registers = Registers::guessed(0, seen.sp.get(), Vec::new(), seen);
                Some(Self {
                    profile: start(true).or_else(|_| start(false)).ok(),
                    ..thread(Activity::Running, registers, None)
                })
            }
        }
    }

    fn samples(&self) -> impl Iterator<Item = Registers> + use<> {
        let samples = self.profile.as_ref().map(Profile::samples).unwrap_or_default();
        samples.into_iter().map(|sample| sample.registers.into())
    }
}

/// The threads of a process at the start of a pass.
pub struct Threads {
    pub all: Vec<Thread>,
    ids: Vec<u32>,
}

impl Threads {
    pub fn look(process: &Proc, source: &dyn Source, memory: &Memory) -> Self {
        let ids = process.threads();
        let name = |&id: &u32| ThreadName { id, pointer: thread_pointer(id, |address| memory.word(address)) };
        let names: Vec<ThreadName> = ids.iter().map(name).collect();
        let seen = source.registers(memory, &names);
        Self {
            all: names.iter().zip(&seen).filter_map(|(&name, seen)| Thread::look(process, name, seen)).collect(),
            ids,
        }
    }

    /// The blocks that paused threads are about to be given.
    pub fn unseen_blocks(&self) -> Vec<u64> {
        self.all.iter().filter(|thread| thread.is_in_allocator).map(|thread| thread.last_block).collect()
    }

    pub fn are_any_running(&self) -> bool {
        self.all.iter().any(|thread| thread.activity == Activity::Running)
    }

    /// Lets each thread that is ready to run have a turn, and takes its registers from that. One that had lost its core with a
    /// pointer in its hands would otherwise hide it from pass after pass.
    pub fn sample(&mut self, process: &Proc, deadline: &Deadline) {
        let (started, run_time) =
            (Instant::now(), |thread: &Thread| process.thread(thread.name.id).scheduled_times()[0]);
        let running = self.all.iter().filter(|thread| thread.activity == Activity::Running);
        let mut waiting: Vec<(&Thread, Duration)> = running.map(|thread| (thread, run_time(thread))).collect();
        while !waiting.is_empty() && started.elapsed() < TURN && deadline.check().is_ok() {
            std::thread::sleep(2 * PERIOD);
            waiting.retain(|&(thread, before)| {
                let has_run = thread.samples().next().is_some() || run_time(thread) > before + 2 * PERIOD;
                !has_run && switches(&process.thread(thread.name.id)).is_none()
            });
        }
        for thread in &mut self.all {
            if let Some(mut latest) = thread.samples().last() {
                latest.scratch.extend(thread.registers.values());
                thread.registers = latest;
            }
        }
    }

    /// All that the running threads have been seen to have in their registers.
    pub fn sampled_values(&self) -> Vec<u64> {
        self.all.iter().flat_map(Thread::samples).flat_map(|registers| registers.values().collect::<Vec<_>>()).collect()
    }

    /// Whether none has run since the look.
    pub fn have_stood_still(&self, process: &Proc, source: &dyn Source, memory: &Memory) -> bool {
        let (paused, others): (Vec<&Thread>, Vec<_>) =
            self.all.iter().partition(|thread| thread.activity == Activity::Paused);
        let is_still_asleep = |thread: &&Thread| {
            thread.switches.is_some() && thread.switches == switches(&process.thread(thread.name.id))
        };
        let is_still_paused = |seen: &SeenRegisters| seen.is_paused.get() != 0;
        let paused: Vec<ThreadName> = paused.iter().map(|thread| thread.name).collect();
        others.iter().all(is_still_asleep)
            && source.registers(memory, &paused).iter().all(is_still_paused)
            && process.threads() == self.ids
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sleeping_threads_place_and_arguments_are_read_and_a_running_one_has_none() {
        let read =
            |text| asleep(text, &SeenRegisters::default()).map(|it| (it.cursor.sp, it.cursor.address, it.scratch));
        assert_eq!(
            read("0 0x3 0x7f00 0x40 0x0 0x0 0x0 0x7ffc 0x7f11\n"),
            Some((0x7ffc, 0x7f11, vec![3, 0x7f00, 0x40, 0, 0, 0]))
        );
        assert_eq!(
            [read("-1 0x7ffc 0x7f11\n"), read("running\n"), read("")],
            [Some((0x7ffc, 0x7f11, vec![])), None, None]
        );
    }
}
