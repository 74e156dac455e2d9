//! How much of one process's resident growth is each leak's, and what is left.
//!
//! What a leak requests is not what it costs. The allocator adds to each block, a large block or a mapping costs only the
//! pages that are touched, and a thread costs its stack.

use crate::analysis::job::footprint::Part;
use crate::analysis::job::rise::{PartGains, Rise};
use crate::analysis::{Entry, Job, Member, Pattern, Site};
use crate::model::Kind;

/// Leaks that request less than this in all cannot be checked against resident memory, and are taken at their word.
const MEASURABLE: f64 = (2 << 20) as f64;
/// Beside one that is not touched, a leak of fewer bytes than this is still taken at its word.
const SMALL: f64 = (64 << 10) as f64;
/// If resident memory gained this share of what was requested, the rest is put down to the readings.
const NEARLY_ALL: f64 = 0.8;
/// The allocator writes a header before each block, which makes up to a page of it resident.
const PAGE: f64 = 4096.0;

/// Where each kind of leak can lie, the likeliest part first.
const HEAP: [Part; 3] = [Part::LiveHeap, Part::Allocator, Part::OtherAnonymous];
const MAPPINGS: [Part; 4] = [Part::Shared, Part::Files, Part::OtherAnonymous, Part::LiveHeap];

/// Growth in one process.
#[derive(Clone, Copy, Debug, Default)]
pub struct Gain {
    /// Over the judged window.
    pub bytes: f64,
    /// For each step of the process's own clock.
    pub rate: f64,
    /// What `bytes` would be, had all of the window gone as the stretch over which the parts of memory were read.
    seen: f64,
}

impl Gain {
    /// Growth at one pace through a window of so many `ticks`.
    pub fn even(bytes: f64, ticks: f64) -> Self {
        Self { bytes, rate: bytes / ticks, seen: bytes }
    }

    fn times(self, factor: f64) -> Self {
        Self { bytes: self.bytes * factor, rate: self.rate * factor, seen: self.seen * factor }
    }
}

impl std::ops::AddAssign for Gain {
    fn add_assign(&mut self, other: Self) {
        *self = Self { bytes: self.bytes + other.bytes, rate: self.rate + other.rate, seen: self.seen + other.seen };
    }
}

/// What the sites of one cause take in one process.
#[derive(Clone, Copy, Debug, Default)]
pub struct Demand {
    pub heap: Gain,
    /// What the allocator adds to `heap`.
    pub overhead: Gain,
    /// How much of those two is resident even if the program never touches it.
    surely_resident: Gain,
    pub mappings: Gain,
    /// Resident memory is measured only in the main phase, so this is taken at its word.
    in_other_phases: Gain,
    /// These two are counts.
    threads: Gain,
    windows: Gain,
}

impl Demand {
    pub fn add(&mut self, job: &Job, site: &Site, entry: &Entry) {
        let detail = entry.detail();
        let ticks = ticks_of_growth(job, site, entry);
        let seen = ticks * share_seen(job.member(entry), entry);
        let gain = |rate: f64| Gain { bytes: rate * ticks, rate, seen: rate * seen };
        if entry.course().is_some_and(|course| course.phase != job.member(entry).main_phase) {
            self.in_other_phases.rate += detail.byte_rate;
            return;
        }
        match site.stack.kind {
            Kind::Heap => {
                self.heap += gain(detail.byte_rate);
                if detail.block_rate > 0.0 {
                    let size = (detail.byte_rate / detail.block_rate).round();
                    self.overhead += gain(detail.block_rate * (chunk_size(size) - size));
                    self.surely_resident += gain(detail.block_rate * chunk_size(size).min(PAGE));
                }
            }
            Kind::Mmap => self.mappings += gain(detail.byte_rate),
            Kind::Thread => self.threads += gain(detail.block_rate),
            Kind::MpiWin => self.windows += gain(detail.block_rate),
            _ => {}
        }
    }

    fn in_allocator(&self) -> Gain {
        let mut all = self.heap;
        all += self.overhead;
        all
    }

    /// A thread's mapping is its stack, which is counted by itself.
    fn mappings_but_stacks(&self) -> Gain {
        if self.threads.rate > 0.0 { Gain::default() } else { self.mappings }
    }
}

/// For how long a leak would have had to grow at its rate, which may have been measured on a part of the window only.
fn ticks_of_growth(job: &Job, site: &Site, entry: &Entry) -> f64 {
    let detail = entry.detail();
    let first = detail.curve.first().copied().unwrap_or(0.0);
    let gained = detail.curve.iter().fold(0.0, |most: f64, value| most.max(value - first));
    match entry.pattern() {
        // A buffer is filled between two doublings, and its capacity is not what it holds.
        Pattern::Doubling => job.phase(entry).window.end.saturating_sub(detail.span.since) as f64,
        Pattern::Steady | Pattern::Stairs if site.rate(entry) > 0.0 => gained / site.rate(entry),
        _ => detail.span.length(),
    }
}

/// A leak's pace while the parts of memory were read, against that over the whole window. One that starts late has less.
fn share_seen(member: &Member, entry: &Entry) -> f64 {
    let curve = &entry.detail().curve;
    let Some((PartGains { from, to, .. }, &last)) = member.rise.as_ref().and_then(|rise| rise.parts).zip(curve.last())
    else {
        return 1.0;
    };
    let at = |share: f64| curve[((share * (curve.len() - 1) as f64).round() as usize).min(curve.len() - 1)];
    let is_even = matches!(entry.pattern(), Pattern::Steady | Pattern::Stairs) && last > curve[0];
    if is_even { (at(to) - at(from)).max(0.0) / (to - from) / (last - curve[0]) } else { 1.0 }
}

/// What glibc takes for a request: a word more, rounded up to 16 bytes, and at least 32.
fn chunk_size(size: f64) -> f64 {
    (((size + 8.0) / 16.0).ceil() * 16.0).max(32.0)
}

/// What a process's parts gained, and no leak has yet been charged with.
pub struct Uncharged(Option<[f64; 6]>);

impl Uncharged {
    /// Charges up to `bytes` to `parts`, in their order. Returns the share of them that there was room for.
    fn charge(&mut self, bytes: f64, parts: &[Part]) -> Option<f64> {
        let left = self.0.as_mut().filter(|_| bytes > 0.0)?;
        let room: f64 = parts.iter().map(|&part| left[part as usize]).sum();
        let mut owed = bytes;
        for &part in parts {
            let taken = left[part as usize].clamp(0.0, owed);
            left[part as usize] -= taken;
            owed -= taken;
        }
        Some((room / bytes).clamp(0.0, 1.0))
    }

    /// Charges all that `part` gained.
    fn charge_all(&mut self, part: Part) -> f64 {
        self.0.as_mut().map_or(0.0, |left| std::mem::take(&mut left[part as usize]).max(0.0))
    }

    pub fn bytes(&self, part: Part) -> f64 {
        self.0.map_or(0.0, |left| left[part as usize].max(0.0))
    }
}

/// The resident memory of each of `demands`, and what is left.
pub fn divide(member: &Member, demands: &[Demand]) -> (Vec<Gain>, Uncharged) {
    let total = |amount: fn(&Demand) -> Gain| demands.iter().map(|demand| amount(demand).seen).sum::<f64>();
    let mut left = Uncharged(member.rise.as_ref().and_then(|rise| Some(rise.parts?.bytes)));
    let (in_allocator, mappings) = (total(Demand::in_allocator), total(Demand::mappings_but_stacks));
    let touched = |requested: f64, room: Option<f64>| {
        // With no reading of the parts, all of resident memory is the bound.
        let room = room.or_else(|| member.rise.as_ref().map(|Rise { bytes, .. }| bytes / requested));
        room.filter(|&share| requested >= MEASURABLE && share < NEARLY_ALL).unwrap_or(1.0)
    };
    let heap_room = Uncharged(left.0).charge(in_allocator, &HEAP);
    left.charge(total(|demand| demand.overhead), &[Part::Allocator]);
    left.charge(total(|demand| demand.heap), &HEAP);
    let (of_heap, of_mappings) =
        (touched(in_allocator, heap_room), touched(mappings, left.charge(mappings, &MAPPINGS)));

    let mut for_each = |count: f64, part: Part| if count > 0.0 { left.charge_all(part) / count } else { 0.0 };
    let per_thread = for_each(total(|demand| demand.threads), Part::Stacks);
    // Where mappings are not tracked, the shared memory that grows beside leaking windows is taken to be theirs.
    let per_window =
        if member.identity.tracks(Kind::Mmap) { 0.0 } else { for_each(total(|demand| demand.windows), Part::Shared) };
    let resident = |demand: &Demand| {
        let scaled = demand.in_allocator().times(if demand.heap.bytes < SMALL { 1.0 } else { of_heap });
        let mut sum = if scaled.rate >= demand.surely_resident.rate { scaled } else { demand.surely_resident };
        sum += demand.mappings_but_stacks().times(of_mappings);
        sum += demand.in_other_phases;
        sum += demand.threads.times(per_thread);
        sum += demand.windows.times(per_window);
        sum
    };
    (demands.iter().map(resident).collect(), left)
}
