//! Which processes are the ranks. Wrappers and helpers inherit a rank's environment, so that alone does not say.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::{Member, Role};
use crate::recording::Tracer;

/// How likely a process is to be the program that the user means. Of equals, the first to start is the parent.
fn standing(member: &Member) -> impl Ord + use<> {
    (member.progress.in_mpi, member.progress.iterations != 0, member.allocations, member.progress.ticks)
}

/// The first to start of the processes that run the most likely program.
fn leader(members: &[Member], candidates: &[usize]) -> Option<usize> {
    let best = &members[*candidates.iter().max_by_key(|&&index| standing(&members[index]))?];
    let same =
        candidates.iter().copied().filter(|&index| members[index].identity.executable == best.identity.executable);
    same.max_by_key(|&index| {
        (members[index].progress.in_mpi, Reverse((members[index].identity.started, members[index].identity.pid)))
    })
}

pub fn assign(members: &mut [Member], master: u32) {
    let programs: Vec<usize> = (0..members.len())
        .filter(|&index| !members[index].identity.is_launcher && members[index].identity.pid != 0)
        .collect();
    let uses_mpi: Vec<&str> = members
        .iter()
        .filter(|member| member.progress.in_mpi)
        .filter_map(|member| Some(member.identity.rank.as_ref()?.launcher.as_str()))
        .take(1)
        .collect();
    let mut claims: BTreeMap<(u32, u32, Tracer), Vec<usize>> = BTreeMap::new();
    for &index in &programs {
        if let Some(claim) = members[index]
            .identity
            .rank
            .as_ref()
            .filter(|claim| members[index].progress.in_mpi || uses_mpi.iter().all(|name| *name == claim.launcher))
        {
            claims.entry((claim.world, claim.rank, members[index].header.tracer)).or_default().push(index);
        }
    }
    let mut ranks: Vec<(usize, u32)> = Vec::new();
    for ((_, rank, _), candidates) in claims {
        // After an attach, a forked helper has the MPI library too.
        let called_init: Vec<usize> = candidates
            .iter()
            .copied()
            .filter(|&index| members[index].progress.in_mpi && !members[index].identity.attached)
            .collect();
        let chosen =
            if called_init.is_empty() { leader(members, &candidates).into_iter().collect() } else { called_init };
        ranks.extend(chosen.into_iter().map(|index| (index, rank)));
    }
    for &(index, rank) in &ranks {
        (members[index].rank, members[index].role) =
            (Some(rank), if rank == master { Role::Master } else { Role::Worker });
    }
    if let Some(main) = leader(members, &programs).filter(|_| ranks.is_empty()) {
        for index in programs {
            if members[index].identity.executable == members[main].identity.executable {
                members[index].role = if index == main { Role::Master } else { Role::Worker };
            }
        }
    }
}
