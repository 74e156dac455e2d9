//! MPI handles. Every call that frees one overwrites the caller's copy, so a handle that a call has changed is a
//! handle that it has freed. That needs no constant from any MPI header, and is right for persistent requests too.

use std::collections::VecDeque;

use foldhash::HashMap;
use tracer_common::event::Event;
use tracer_common::probe::Probe;

use super::Accounts;
use crate::capture::modules::Modules;
use crate::recording::Kind;

/// The top two bits of an MPICH handle are 0 for a null handle and 1 for a predefined one.
const FIRST_MPICH_OBJECT: u64 = 2 << 30;

#[derive(Default)]
pub struct Handles {
    /// The sites that were given each handle. A shared handle is one object, and counts once, at the first of them.
    live: HashMap<(Kind, u64), VecDeque<u64>>,
    /// What calls under way were given, by the array's address and the position in it.
    given: HashMap<(u64, u32), [u64; 6]>,
}

impl Handles {
    pub fn made(
        &mut self,
        accounts: &mut Accounts,
        kind: Kind,
        probe: Probe,
        handle: u64,
        site: u64,
        modules: &Modules,
    ) {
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
                accounts.add(site, 0, 1);
            }
            sites.push_back(site);
        }
    }

    pub fn passed(&mut self, accounts: &mut Accounts, kind: Kind, has_returned: bool, event: &Event) {
        let [_, _, now @ ..] = event.words;
        if !has_returned {
            self.given.insert((event.site, event.detail), now);
            return;
        }
        let before = self.given.remove(&(event.site, event.detail)).unwrap_or(now);
        for (handle, _) in before.into_iter().zip(now).take(event.count.into()).filter(|(before, now)| before != now) {
            let Some(sites) = self.live.get_mut(&(kind, handle)) else { continue };
            let (owner, heir) = (sites.pop_front(), sites.front().copied());
            if let Some(owner) = owner.filter(|&owner| Some(owner) != heir) {
                accounts.remove(owner, 0, 1);
                heir.into_iter().for_each(|heir| accounts.add(heir, 0, 1));
            }
            if heir.is_none() {
                self.live.remove(&(kind, handle));
            }
        }
    }
}
