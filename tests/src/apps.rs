//! The real applications in `tests/apps`, and how to trace one with leaks planted in it.

use std::path::Path;

use crate::lab::{Lab, repository};

/// The functions of `plant.c` that leak.
pub const PLANTED: [&str; 4] = ["planted_steady", "planted_one_in_20", "planted_doubling", "planted_late"];

/// One application, with an input whose length can be chosen.
#[derive(Clone, Copy)]
pub struct App {
    /// What tables call it.
    pub name: &'static str,
    /// Its script in `tests/apps`.
    pub script: &'static str,
    /// What the script is given as `MODE`.
    pub mode: &'static str,
    /// A function of a shared library that its loop calls.
    pub hook: &'static str,
    /// The length of a short run. It has at least five of the leaks that come at one step in 20.
    pub steps: u64,
    /// Whether each step allocates, so that the repetitions should be the steps.
    pub steps_allocate: bool,
}

const fn app(name: &'static str, script: &'static str, hook: &'static str, steps: u64) -> App {
    App { name, script, mode: "clean", hook, steps, steps_allocate: true }
}

/// All of them.
pub const APPS: [App; 12] = [
    app("LAMMPS", "lammps", "_ZN9LAMMPS_NS6LAMMPS4initEv", 300),
    // LAMMPS crashes, traced or not, once it has some 350 fixes. The longest run must stay below that.
    App { mode: "hang", ..app("LAMMPS, killed", "lammps", "", 40) },
    app("Quantum ESPRESSO", "qe", "_gfortran_st_open", 100),
    app("icoFoam", "openfoam", "_ZN4Foam4Time4loopEv", 1000),
    App { steps_allocate: false, ..app("GROMACS", "gromacs", "fftwf_execute_dft_r2c", 2000) },
    app("dolfinx", "dolfinx", "KSPSolve", 2000),
    app("petsc4py", "petsc", "KSPSolve", 500),
    app("scikit-learn", "sklearn", "cblas_dgemv", 200),
    app("FreeFEM", "freefem", "umfpack_di_numeric", 300),
    app("CalculiX", "calculix", "fflush", 300),
    app("Meep", "meep", "_ZN4meep6fields4stepEv", 3000),
    app("CP2K", "cp2k", "pdsyevd_", 100),
];

/// One run of an application.
#[derive(Clone, Copy)]
pub struct Run<'a> {
    /// Its length.
    pub steps: u64,
    /// For `--engine`.
    pub engine: &'a str,
    /// To plant leaks, how often a run of this length calls the hook.
    pub calls: Option<u64>,
}

impl App {
    /// Whether leaks can be planted in it.
    pub fn has_hook(&self) -> bool {
        !self.hook.is_empty()
    }

    /// Traces it in `directory`, into `rec`. The shim is there even if it plants nothing, so that all runs have the same stacks.
    pub fn trace(&self, lab: &Lab, directory: &Path, Run { steps, engine, calls }: Run<'_>) {
        let (apps, Self { script, mode, hook, .. }) = (repository("tests/apps"), self);
        let (apps, directory) = (apps.display(), directory.display());
        let mut line = format!("mkdir -p '{directory}' && cd '{directory}' && rm -rf ./* && ");
        let mut variables = String::from("OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1");
        if self.has_hook() {
            let flags = "-O2 -g -Wall -Wextra -Werror -shared -fPIC";
            line += &format!("cc {flags} -DHOOK='\"{hook}\"' '{apps}/plant.c' -o ../plant.so && ");
            variables += " LD_PRELOAD=\"$(realpath ../plant.so)\"";
        }
        if let Some(calls) = calls {
            variables += &format!(" PLANT_CALLS={calls} PLANT_STEPS={steps}");
        }
        let tracer = format!("env {variables} leakrank run -q --engine {engine} -o \"$PWD/rec\" --");
        lab.run(&format!("{line} MODE={mode} sh '{apps}/{script}.sh' {steps} {tracer} > printed"));
    }
}

/// The most calls of the hook that a process made in the run in `directory`.
pub fn hook_calls(directory: &Path) -> u64 {
    let bytes = std::fs::read(directory.join("calls")).expect("the shim leaves its count");
    u64::from_ne_bytes(bytes.try_into().expect("the count is eight bytes"))
}
