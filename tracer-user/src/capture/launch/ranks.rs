//! Who is which rank, and which ranks make one job, from what launchers put in the environment.

use std::collections::HashMap;

use xxhash_rust::xxh3::xxh3_64;

use super::command::names_a_starter;
use crate::capture::os::Proc;
use crate::model::RankClaim;

struct Launcher {
    name: &'static str,
    rank: &'static str,
    /// The first that is set counts.
    size: &'static [&'static str],
    /// Together, those that are set name the world. They are only ever stored as a short hash.
    world: &'static [&'static str],
}

/// A requeued job keeps its id, and counts its steps from 0 again.
const SLURM: Launcher = Launcher {
    name: "Slurm",
    rank: "SLURM_PROCID",
    size: &["SLURM_STEP_NUM_TASKS", "SLURM_NTASKS"],
    world: &["SLURM_JOB_ID", "SLURM_STEP_ID", "SLURM_RESTART_COUNT"],
};

/// Slurm numbers a batch script and `salloc`'s shell from here on, which some of its releases print as negative.
const FIRST_SPECIAL_STEP: u32 = 0xffff_fff0;

const INTELS_JOB: &str = "I_MPI_HYDRA_UUID";
const PMI_WORLD: &[&str] = &["PMI_JOBID", "PMI_SPAWNED", INTELS_JOB, "FLUX_JOB_ID", "PALS_APID", "ALPS_APP_ID"];

/// Innermost first: `mpirun` inside a Slurm job inherits a `SLURM_PROCID` that is wrong.
const LAUNCHERS: [Launcher; 10] = [
    Launcher {
        name: "torchrun",
        rank: "RANK",
        size: &["WORLD_SIZE"],
        world: &["TORCHELASTIC_RUN_ID", "TORCHELASTIC_RESTART_COUNT", "MASTER_ADDR", "MASTER_PORT"],
    },
    Launcher {
        name: "Open MPI",
        rank: "OMPI_COMM_WORLD_RANK",
        size: &["OMPI_COMM_WORLD_SIZE"],
        world: &["PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid", "OMPI_MCA_orte_hnp_uri"],
    },
    Launcher { name: "MVAPICH", rank: "MV2_COMM_WORLD_RANK", size: &["MV2_COMM_WORLD_SIZE"], world: &["MPIRUN_ID"] },
    Launcher { name: "PMI", rank: "PMI_RANK", size: &["PMI_SIZE"], world: PMI_WORLD },
    Launcher { name: "PMI", rank: "PMI_ID", size: &["PMI_SIZE"], world: PMI_WORLD },
    Launcher { name: "PMIx", rank: "PMIX_RANK", size: &[], world: &["PMIX_NAMESPACE"] },
    Launcher { name: "PALS", rank: "PALS_RANKID", size: &[], world: &["PALS_APID"] },
    Launcher { name: "ALPS", rank: "ALPS_APP_PE", size: &[], world: &["ALPS_APP_ID"] },
    Launcher { name: "Flux", rank: "FLUX_TASK_RANK", size: &["FLUX_JOB_SIZE"], world: &["FLUX_JOB_ID"] },
    SLURM,
];

/// Any of these shows that a batch system has started the job.
const BATCH_JOBS: [&str; 5] = ["SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID", "FLUX_JOB_ID", "SGE_TASK_ID"];

/// What a process shows of how it was started.
struct Environment {
    variables: HashMap<String, String>,
    /// It descends from a shell at which somebody types.
    is_typed: bool,
}

impl Environment {
    fn new(variables: HashMap<String, String>, process: &Proc) -> Self {
        let is_typed = variables.contains_key("SLURM_PTY_PORT") && process.is_under_job_control();
        Self { variables, is_typed }
    }

    fn get(&self, name: &str) -> Option<&str> {
        self.variables.get(name).map(String::as_str)
    }

    fn number(&self, name: &str) -> Option<u32> {
        self.get(name)?.trim().parse().ok()
    }

    /// A batch script and the shell of `srun --pty` have a rank too, but what they run is none of the job's tasks.
    fn is_slurm_task(&self) -> bool {
        let is_in_step = match self.get("SLURM_STEP_ID") {
            Some(_) => self.number("SLURM_STEP_ID").is_some_and(|step| step < FIRST_SPECIAL_STEP),
            None => self.get("ENVIRONMENT") != Some("BATCH"),
        };
        is_in_step && !self.is_typed
    }

    fn innermost(&self) -> Option<(&'static Launcher, u32)> {
        let is_elastic = || self.variables.keys().any(|name| name.starts_with("TORCHELASTIC_"));
        let applies = |launcher: &&Launcher| match launcher.name {
            "torchrun" => self.get("LOCAL_RANK").is_some() && is_elastic(),
            "Slurm" => self.is_slurm_task(),
            _ => true,
        };
        LAUNCHERS.iter().filter(applies).find_map(|launcher| Some((launcher, self.number(launcher.rank)?)))
    }

    /// Whether it was `srun` that set another launcher's variables. Then Slurm's own are right, and alike on all ranks.
    fn is_from_srun(&self, launcher: &Launcher, rank: u32) -> bool {
        let job = self.get("SLURM_JOB_ID");
        let is_slurms = match launcher.name {
            "PMI" => self.get("PMI_JOBID").is_some_and(|id| id.split('.').next() == job),
            "PMIx" => self.get("PMIX_NAMESPACE").is_some_and(|name| name.starts_with("slurm.pmix")),
            name => ["PALS", "ALPS"].contains(&name),
        };
        is_slurms && self.is_slurm_task() && self.number(SLURM.rank) == Some(rank)
    }

    fn claim(&self) -> Option<RankClaim> {
        let (launcher, rank) = self.innermost()?;
        let sources = || [launcher].into_iter().chain(self.is_from_srun(launcher, rank).then_some(&SLURM));
        let world: Vec<&str> = sources().flat_map(|source| source.world).filter_map(|name| self.get(name)).collect();
        Some(RankClaim {
            launcher: launcher.name.to_owned(),
            rank,
            size: sources().flat_map(|source| source.size).find_map(|name| self.number(name)),
            world: if world.is_empty() { 0 } else { short_hash(&world.join("\0")) },
        })
    }

    /// What else all ranks of this run have in common, where the variables that name the world are the same in each run.
    fn run_of(&self, claim: &RankClaim) -> Option<String> {
        match &*claim.launcher {
            "PMI" if self.get(INTELS_JOB).is_none() => hydra_address(),
            // Each host's agent has a random directory: DIRECTORY/attempt_0/RANK/error.json.
            "torchrun" if self.number("LOCAL_WORLD_SIZE") == claim.size => {
                Some(self.get("TORCHELASTIC_ERROR_FILE")?.rsplit_once("/attempt_")?.0.to_owned())
            }
            _ => None,
        }
    }
}

fn short_hash(text: &str) -> u32 {
    xxh3_64(text.as_bytes()) as u32
}

/// The rank that a process's environment gives.
pub fn rank(process: &Proc) -> Option<RankClaim> {
    Environment::new(process.environment(), process).claim()
}

/// The job that this tracer belongs to.
pub struct JobName {
    /// The same for all ranks. Under some launchers an earlier run has it too.
    pub tag: u32,
    /// Set if a launcher has started one tracer for each rank.
    pub rank: Option<RankClaim>,
    /// It has waited in a batch system's queue.
    pub is_batch: bool,
}

impl JobName {
    /// `command` is what the tracer is about to run. If that is a launcher, any rank in the environment is stale.
    pub fn of_this_tracer(command: Option<&str>) -> Self {
        // With capabilities on the binary, the tracer may not read its own `environ`.
        let variables = std::env::vars_os()
            .map(|(name, value)| (name.to_string_lossy().into(), value.to_string_lossy().into()))
            .collect();
        let environment = Environment::new(variables, &Proc::own());
        let rank = environment.claim().filter(|_| command.is_some_and(|command| !names_a_starter(command.as_ref())));
        let tag = rank.as_ref().map_or(crate::random() as u32, |claim| {
            short_hash(&format!("{} {} {:?} {:?}", claim.launcher, claim.world, claim.size, environment.run_of(claim)))
        });
        Self { tag, rank, is_batch: BATCH_JOBS.iter().any(|name| environment.get(name).is_some()) }
    }
}

/// Hydra puts no job id in the environment, but its proxy on every host is told where `mpiexec` listens.
fn hydra_address() -> Option<String> {
    std::iter::successors(Proc::own().parent(), |(_, process)| process.parent()).find_map(|(_, process)| {
        let line = process.text("cmdline");
        let mut words = line.split('\0');
        words.find(|word| ["--control-port", "--upstream-port"].contains(word)).and(words.next()).map(str::to_owned)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn environment(text: &str) -> Environment {
        let pairs = text.split(' ').filter_map(|pair| pair.split_once('='));
        Environment { variables: pairs.map(|(name, value)| (name.into(), value.into())).collect(), is_typed: false }
    }

    fn rank(text: &str) -> Option<(String, u32, Option<u32>)> {
        environment(text).claim().map(|found| (found.launcher, found.rank, found.size))
    }

    #[test]
    fn the_innermost_launcher_gives_all_fields() {
        let layers = [
            ("RANK=1 WORLD_SIZE=11 LOCAL_RANK=0 TORCHELASTIC_RUN_ID=x", "torchrun", Some(11)),
            ("OMPI_COMM_WORLD_RANK=2 OMPI_COMM_WORLD_SIZE=12", "Open MPI", Some(12)),
            ("MV2_COMM_WORLD_RANK=3 MV2_COMM_WORLD_SIZE=13", "MVAPICH", Some(13)),
            ("PMI_RANK=4 PMI_SIZE=14", "PMI", Some(14)),
            ("PMI_ID=5", "PMI", None),
            ("PMIX_RANK=6", "PMIx", None),
            ("PALS_RANKID=7", "PALS", None),
            ("ALPS_APP_PE=8", "ALPS", None),
            ("FLUX_TASK_RANK=9 FLUX_JOB_SIZE=17", "Flux", Some(17)),
            ("SLURM_PROCID=10 SLURM_STEP_NUM_TASKS=18 SLURM_NTASKS=99", "Slurm", Some(18)),
        ];
        for (index, (_, name, size)) in layers.iter().enumerate() {
            let environment: Vec<_> = layers[index..].iter().map(|layer| layer.0).collect();
            assert_eq!(rank(&environment.join(" ")), Some((name.to_string(), index as u32 + 1, *size)));
        }
    }

    #[test]
    fn stray_variables_make_no_rank() {
        assert_eq!(rank("RANK=1 WORLD_SIZE=2 LOCAL_RANK=0"), None);
        assert_eq!(rank("PMI_RANK=banana"), None);
        for step in ["ENVIRONMENT=BATCH", "SLURM_STEP_ID=-5", "SLURM_STEP_ID=4294967290"] {
            assert_eq!(rank(&format!("SLURM_PROCID=0 SLURM_NTASKS=4 {step}")), None);
        }
    }

    #[test]
    fn slurm_gives_the_size_only_to_what_srun_has_started() {
        let size =
            |inner: &str| rank(&format!("SLURM_PROCID=0 SLURM_STEP_ID=0 SLURM_STEP_NUM_TASKS=8 {inner}")).unwrap().2;
        assert_eq!(["PMIX_RANK=0 PMIX_NAMESPACE=slurm.pmix.7.0", "PALS_RANKID=0"].map(size), [Some(8); 2]);
        assert_eq!(["PMIX_RANK=0 PMIX_NAMESPACE=prterun-n1-5@1", "PALS_RANKID=3"].map(size), [None; 2]);
    }

    #[test]
    fn ranks_whose_launcher_reached_their_hosts_in_different_ways_are_one_world() {
        let world =
            |text: &str| environment(&format!("I_MPI_HYDRA_UUID=a SLURM_JOB_ID=7 {text}")).claim().unwrap().world;
        assert_eq!(world("PMI_RANK=0 SLURM_PROCID=0"), world("PMI_RANK=1 SLURM_PROCID=1 SLURM_STEP_ID=0"));
    }
}
