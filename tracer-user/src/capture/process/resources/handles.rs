//! MPI handles. Every call that completes a request overwrites the caller's copy, so a request that a call has changed is
//! one that it has freed. That needs no constant from any MPI header, and is right for persistent requests too.

use std::collections::VecDeque;

use foldhash::HashMap;
use tracer_common::events::{HandleFreed, HandleMade, HandlesPassed};
use tracer_common::probe::Probe;

use super::accounts::{Accounts, ONE};
use crate::capture::plan::Abi;
use crate::capture::plan::functions::KNOWN_FUNCTIONS;
use crate::capture::process::coverage::Coverage;
use crate::capture::process::sites::key_of_requests;
use crate::model::Kind;

/// The top two bits of an MPICH handle are 0 for a null handle and 1 for a predefined one.
const FIRST_MPICH_OBJECT: u64 = 2 << 30;
/// No pointer is smaller, and the standard's predefined handles all are.
const FIRST_POINTER: u64 = 4096;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Handle {
    kind: Kind,
    value: u64,
}

#[derive(Default)]
pub struct Handles {
    /// The sites that were given each handle. A shared handle is one object, and counts once, at the first of them.
    live: HashMap<Handle, VecDeque<u64>>,
    /// What calls under way were given, by the array's address and the position in it.
    given: HashMap<(u64, u32), [u64; HandlesPassed::CAPACITY]>,
}

/// A packed probe, and the kind of handle that its function makes or frees.
fn unpack(probe: u32) -> Option<(Probe, Kind)> {
    let probe = Probe::from_bits(probe)?;
    Some((probe, KNOWN_FUNCTIONS.of(probe)?.kind))
}

fn is_predefined(value: u64, probe: Probe, coverage: &Coverage) -> bool {
    let is_static =
        || coverage.abi == Some(Abi::OpenMpi) && coverage.modules.iter().any(|module| module.contains(value));
    if probe.is_narrow() { value < FIRST_MPICH_OBJECT } else { value < FIRST_POINTER || is_static() }
}

impl Handles {
    pub fn made(&mut self, accounts: &mut Accounts, event: &HandleMade, coverage: &Coverage) {
        let Some((probe, kind)) = unpack(event.probe).filter(|_| event.site != 0) else { return };
        let request = (Kind::MpiRequest, event.request, key_of_requests(event.site));
        for (kind, value, site) in [(kind, event.handle, event.site), request] {
            if !is_predefined(value, probe, coverage) {
                self.add(accounts, Handle { kind, value }, site);
            }
        }
    }

    pub fn freed(&mut self, accounts: &mut Accounts, event: &HandleFreed) {
        if let Some((_, kind)) = unpack(event.probe) {
            self.remove(accounts, Handle { kind, value: event.handle });
        }
    }

    pub fn passed(&mut self, accounts: &mut Accounts, event: &HandlesPassed, coverage: &Coverage) {
        let Some((probe, kind)) = unpack(event.probe) else { return };
        let (part, now) = ((event.array, event.first), event.handles);
        if event.has_returned == 0 {
            self.given.insert(part, now);
            return;
        }
        let before = self.given.remove(&part).unwrap_or(now);
        for (before, now) in
            before.into_iter().zip(now).take(event.count as usize).filter(|(before, now)| before != now)
        {
            if !probe.effect().makes_handles() {
                self.remove(accounts, Handle { kind, value: before });
            } else if event.site != 0 && !is_predefined(now, probe, coverage) {
                self.add(accounts, Handle { kind, value: now }, event.site);
            }
        }
    }

    fn add(&mut self, accounts: &mut Accounts, handle: Handle, site: u64) {
        let sites = self.live.entry(handle).or_default();
        if sites.is_empty() {
            accounts.add(site, ONE);
        }
        sites.push_back(site);
    }

    fn remove(&mut self, accounts: &mut Accounts, handle: Handle) {
        let Some(sites) = self.live.get_mut(&handle) else { return };
        let (owner, heir) = (sites.pop_front(), sites.front().copied());
        if let Some(owner) = owner.filter(|&owner| Some(owner) != heir) {
            accounts.remove(owner, ONE);
            heir.into_iter().for_each(|heir| accounts.add(heir, ONE));
        }
        if heir.is_none() {
            self.live.remove(&handle);
        }
    }
}
