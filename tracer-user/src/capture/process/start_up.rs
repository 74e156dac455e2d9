//! Tells, while a process runs, that it has yet to reach its loop. Analysis knows that better, but only afterwards.

use std::ops::Range;

use tracer_common::calls::Effect;

use super::NewModule;
use crate::model::Address;

/// A loop that is under way meets no more new sites between two looks than these, and one in so many of all.
const FEW_SITES: usize = 16;
const NEW_SITES_PART: usize = 100;

#[derive(Default)]
pub struct StartUp {
    /// `MPI_Init` and its kin: the number of their object, and their code.
    mpi_starts: Vec<(u32, Range<u64>)>,
    /// The number of the executable.
    program: u32,
    /// The program's newest site is under one of those. It can wait there for long, and meet none.
    pub is_starting_mpi: bool,
    pub sites: usize,
    sites_at_last_look: usize,
}

impl StartUp {
    pub fn add_module(&mut self, module: &NewModule) {
        let object = module.loaded.object.number;
        let starts = module.targets.iter().filter(|target| target.probe.effect() == Effect::StartMpi);
        self.mpi_starts.extend(starts.map(|target| (object, target.address..target.address + target.size)));
        if module.is_executable {
            self.program = object;
        }
    }

    pub fn add_site(&mut self, frames: &[Address]) {
        self.sites += 1;
        let starts_mpi = |frame: &Address| {
            self.mpi_starts.iter().any(|(object, code)| frame.module == *object && code.contains(&frame.offset.into()))
        };
        // MPI's own threads have no frame in the program.
        if frames.iter().rev().any(|frame| frame.module == self.program) {
            self.is_starting_mpi = frames.iter().any(starts_mpi);
        }
    }

    /// Takes a look.
    pub fn goes_on(&mut self) -> bool {
        let before = std::mem::replace(&mut self.sites_at_last_look, self.sites);
        self.is_starting_mpi || self.has_many_sites_since(before)
    }

    /// Whether more are new than a loop would meet, since there were `before`.
    pub fn has_many_sites_since(&self, before: usize) -> bool {
        self.sites.saturating_sub(before) > FEW_SITES + self.sites / NEW_SITES_PART
    }
}
