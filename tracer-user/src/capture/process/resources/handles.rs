//! MPI handles. Every call that frees one overwrites the caller's copy, so a handle that a call has changed is a
//! handle that it has freed. That needs no constant from any MPI header, and is right for persistent requests too.

use std::collections::VecDeque;

use foldhash::HashMap;
use tracer_common::events::{HandleMade, HandlesPassed};
use tracer_common::probe::Probe;

use super::accounts::{Accounts, ONE};
use crate::capture::objects::Modules;
use crate::capture::plan::functions::KNOWN_FUNCTIONS;
use crate::recording::Kind;

/// The top two bits of an MPICH handle are 0 for a null handle and 1 for a predefined one.
const FIRST_MPICH_OBJECT: u64 = 2 << 30;

#[derive(Default)]
pub struct Handles {
    /// The sites that were given each handle. A shared handle is one object, and counts once, at the first of them.
    live: HashMap<(Kind, u64), VecDeque<u64>>,
    /// What calls under way were given, by the array's address and the position in it.
    given: HashMap<(u64, u32), [u64; HandlesPassed::CAPACITY]>,
}

/// A packed probe, and the kind of handle that its function makes or frees.
fn unpack(probe: u32) -> Option<(Probe, Kind)> {
    let probe = Probe::from_bits(probe)?;
    Some((probe, KNOWN_FUNCTIONS.of(probe)?.kind))
}

impl Handles {
    pub fn made(&mut self, accounts: &mut Accounts, event: &HandleMade, modules: &Modules) {
        let Some((probe, kind)) = unpack(event.probe) else { return };
        let HandleMade { handle, site, .. } = *event;
        // Open MPI's predefined handles point into static data. Files are pointers in every library.
        let is_integer = probe.is_narrow() && kind != Kind::MpiFile;
        let predefined = if is_integer {
            handle < FIRST_MPICH_OBJECT
        } else {
            handle == 0 || modules.iter().any(|module| module.contains(handle))
        };
        if !predefined && site != 0 {
            let sites = self.live.entry((kind, handle)).or_default();
            if sites.is_empty() {
                accounts.add(site, ONE);
            }
            sites.push_back(site);
        }
    }

    pub fn passed(&mut self, accounts: &mut Accounts, event: &HandlesPassed) {
        let Some((_, kind)) = unpack(event.probe) else { return };
        let (part, now) = ((event.array, event.first), event.handles);
        if event.has_returned == 0 {
            self.given.insert(part, now);
            return;
        }
        let before = self.given.remove(&part).unwrap_or(now);
        for (handle, _) in before.into_iter().zip(now).take(event.count as usize).filter(|(before, now)| before != now)
        {
            let Some(sites) = self.live.get_mut(&(kind, handle)) else { continue };
            let (owner, heir) = (sites.pop_front(), sites.front().copied());
            if let Some(owner) = owner.filter(|&owner| Some(owner) != heir) {
                accounts.remove(owner, ONE);
                heir.into_iter().for_each(|heir| accounts.add(heir, ONE));
            }
            if heir.is_none() {
                self.live.remove(&(kind, handle));
            }
        }
    }
}
