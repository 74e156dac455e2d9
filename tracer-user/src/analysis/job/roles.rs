//! Which processes are the ranks. Wrappers and helpers inherit a rank's environment, so that alone does not say.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::{Member, Role};
use crate::model::Tracer;

/// One rank as one tracer saw it. The same rank under two tracers is a duplicate, and not a helper.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Seat {
    world: u32,
    rank: u32,
    tracer: Tracer,
}

pub fn assign(members: &mut [Member], master: u32) {
    let is_program = |member: &Member| !member.identity.is_launcher && member.identity.pid != 0;
    let programs: Vec<usize> = (0..members.len()).filter(|&index| is_program(&members[index])).collect();
    let seats = seats(members, &programs);
    for (seat, claimants) in &seats {
        for index in holders(members, claimants) {
            members[index].rank = Some(seat.rank);
            members[index].role = if seat.rank == master { Role::Master } else { Role::Worker };
        }
    }
    if seats.is_empty()
        && let Some(main) = leader(members, &programs)
    {
        for index in programs {
            // multiprocessing starts an interpreter of its own to keep track of resources, which runs none of the script.
            let is_bare = members[index].script.is_none() && members[main].script.is_some();
            if members[index].identity.executable == members[main].identity.executable && !is_bare {
                members[index].role = if index == main { Role::Master } else { Role::Worker };
            }
        }
    }
}

/// The processes that claim each rank. In an MPI job, what another launcher left in the environment is no claim.
fn seats(members: &[Member], programs: &[usize]) -> BTreeMap<Seat, Vec<usize>> {
    let in_mpi = members.iter().filter(|member| member.progress.in_mpi);
    let mpi_launcher = in_mpi.filter_map(|member| member.identity.rank.as_ref()).map(|claim| &claim.launcher).next();
    let mut seats: BTreeMap<Seat, Vec<usize>> = BTreeMap::new();
    for &index in programs {
        let member = &members[index];
        if let Some(claim) = &member.identity.rank
            && (member.progress.in_mpi || mpi_launcher.is_none_or(|launcher| *launcher == claim.launcher))
        {
            let seat = Seat { world: claim.world, rank: claim.rank, tracer: member.header.tracer };
            seats.entry(seat).or_default().push(index);
        }
    }
    seats
}

/// Those that called `MPI_Init`, or else the most likely one.
fn holders(members: &[Member], claimants: &[usize]) -> Vec<usize> {
    // After an attach, a forked helper has the MPI library too.
    let called_init = |&index: &usize| members[index].progress.in_mpi && !members[index].identity.attached;
    let initialised: Vec<usize> = claimants.iter().copied().filter(called_init).collect();
    if initialised.is_empty() { leader(members, claimants).into_iter().collect() } else { initialised }
}

/// How likely a process is to be the program that the user means.
fn standing(member: &Member) -> impl Ord + use<> {
    (member.progress.in_mpi, member.progress.iterations != 0, member.allocations, member.progress.ticks)
}

/// Of the processes that run the most likely program, the first to start, which is the others' parent.
fn leader(members: &[Member], candidates: &[usize]) -> Option<usize> {
    let best = &members[*candidates.iter().max_by_key(|&&index| standing(&members[index]))?];
    let same =
        candidates.iter().copied().filter(|&index| members[index].identity.executable == best.identity.executable);
    same.max_by_key(|&index| {
        (members[index].progress.in_mpi, Reverse((members[index].identity.started, members[index].identity.pid)))
    })
}

#[cfg(test)]
mod tests {
    use super::Role::{Master, Other, Worker};
    use super::*;
    use crate::model::RankClaim;

    fn member(executable: &str, pid: u32, claim: Option<(&str, u32)>, in_mpi: bool) -> Member {
        let mut member = Member { allocations: 10, ..Member::default() };
        member.identity.executable = executable.to_owned();
        member.identity.pid = pid;
        member.identity.rank =
            claim.map(|(launcher, rank)| RankClaim { launcher: launcher.to_owned(), rank, size: None, world: 0 });
        member.progress.in_mpi = in_mpi;
        member
    }

    fn assigned<const N: usize>(mut members: [Member; N], master: u32) -> [(Option<u32>, Role); N] {
        assign(&mut members, master);
        members.map(|member| (member.rank, member.role))
    }

    #[test]
    fn of_those_that_inherit_a_rank_it_is_the_one_that_called_mpi_init() {
        let members = [
            member("hostname", 1, Some(("PMI", 0)), false),
            member("app", 2, Some(("PMI", 0)), true),
            member("app", 3, Some(("PMI", 1)), true),
            member("date", 4, Some(("Slurm", 7)), false),
        ];
        assert_eq!(assigned(members, 1), [(None, Other), (Some(0), Worker), (Some(1), Master), (None, Other)]);
    }

    #[test]
    fn without_mpi_a_rank_is_the_first_of_its_program_under_each_tracer() {
        let family = || [2, 1].map(|pid| member("train", pid, Some(("torchrun", 0)), false));
        assert_eq!(assigned(family(), 0), [(None, Other), (Some(0), Master)]);
        let mut two_runs = family();
        two_runs[0].header.tracer = Tracer(7);
        assert_eq!(assigned(two_runs, 0), [(Some(0), Master); 2]);
    }

    #[test]
    fn a_serial_program_is_the_master_of_its_forked_copies() {
        let mut members =
            [("sh", 1), ("app", 2), ("app", 3), ("date", 4)].map(|(name, pid)| member(name, pid, None, false));
        members[0].identity.is_launcher = true;
        members[2].allocations = 1000;
        assert_eq!(assigned(members, 0).map(|(_, role)| role), [Other, Master, Worker, Other]);
    }
}
