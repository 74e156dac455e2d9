//! Who is which rank, and which ranks make one job, from what launchers put in the environment.

use std::collections::HashMap;

use xxhash_rust::xxh3::xxh3_64;

use super::command::names_a_starter;
use crate::capture::os::Proc;
use crate::recording::RankClaim;

type Environment = HashMap<String, String>;

struct Launcher {
    name: &'static str,
    rank: &'static str,
    /// The first that is set counts.
    size: &'static [&'static str],
    /// Together, those that are set name the world. They are only ever stored as a short hash.
    world: &'static [&'static str],
}

/// Innermost first: `mpirun` inside a Slurm job inherits a `SLURM_PROCID` that is wrong.
const LAUNCHERS: [Launcher; 8] = [
    Launcher { name: "torchrun", rank: "RANK", size: &["WORLD_SIZE"], world: &["TORCHELASTIC_RUN_ID", "MASTER_PORT"] },
    Launcher {
        name: "Open MPI",
        rank: "OMPI_COMM_WORLD_RANK",
        size: &["OMPI_COMM_WORLD_SIZE"],
        world: &["PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid", "OMPI_MCA_orte_hnp_uri"],
    },
    Launcher { name: "MVAPICH", rank: "MV2_COMM_WORLD_RANK", size: &["MV2_COMM_WORLD_SIZE"], world: &["MPIRUN_ID"] },
    Launcher { name: "PMI", rank: "PMI_RANK", size: &["PMI_SIZE"], world: &["PMI_JOBID", "PMI_SPAWNED"] },
    Launcher { name: "PMIx", rank: "PMIX_RANK", size: &[], world: &["PMIX_NAMESPACE"] },
    Launcher { name: "PALS", rank: "PALS_RANKID", size: &[], world: &["PALS_APID"] },
    Launcher { name: "Flux", rank: "FLUX_TASK_RANK", size: &["FLUX_JOB_SIZE"], world: &["FLUX_JOB_ID"] },
    Launcher {
        name: "Slurm",
        rank: "SLURM_PROCID",
        size: &["SLURM_STEP_NUM_TASKS", "SLURM_NTASKS"],
        world: &["SLURM_JOB_ID", "SLURM_STEP_ID"],
    },
];

fn innermost(environment: &Environment) -> Option<(&'static Launcher, u32)> {
    let has = |name: &str| environment.contains_key(name);
    let applies = |launcher: &&Launcher| match launcher.name {
        "torchrun" => has("LOCAL_RANK") && environment.keys().any(|name| name.starts_with("TORCHELASTIC_")),
        // A batch script has a rank too, but is not one of the job's tasks.
        "Slurm" => has("SLURM_STEP_ID") || environment.get("ENVIRONMENT").is_none_or(|value| value != "BATCH"),
        _ => true,
    };
    LAUNCHERS
        .iter()
        .filter(applies)
        .find_map(|launcher| Some((launcher, environment.get(launcher.rank)?.trim().parse().ok()?)))
}

fn values(environment: &Environment, names: &[&str]) -> Option<String> {
    let found: Vec<&str> = names.iter().filter_map(|name| environment.get(*name)).map(String::as_str).collect();
    (!found.is_empty()).then(|| found.join("\0"))
}

fn short_hash(text: &str) -> u32 {
    xxh3_64(text.as_bytes()) as u32
}

/// The rank that an environment gives.
pub fn rank(environment: &Environment) -> Option<RankClaim> {
    let (launcher, rank) = innermost(environment)?;
    Some(RankClaim {
        launcher: launcher.name.to_owned(),
        rank,
        size: launcher.size.iter().find_map(|name| environment.get(*name)?.trim().parse().ok()),
        world: values(environment, launcher.world).map_or(0, |world| short_hash(&world)),
    })
}

/// The job that this tracer belongs to.
pub struct JobName {
    pub tag: u32,
    /// The launcher gives nothing that tells this job from the last one of the same size.
    pub is_guess: bool,
    /// Set if a launcher has started one tracer for each rank.
    pub rank: Option<RankClaim>,
}

impl JobName {
    /// `command` is what the tracer is about to run. If that is a launcher, any rank in the environment is stale.
    pub fn of_this_tracer(command: Option<&str>) -> Self {
        let environment: Environment = std::env::vars_os()
            .map(|(name, value)| (name.to_string_lossy().into(), value.to_string_lossy().into()))
            .collect();
        let found =
            innermost(&environment).filter(|_| command.is_some_and(|command| !names_a_starter(command.as_ref())));
        let Some((launcher, _)) = found else {
            return Self { tag: crate::random() as u32, is_guess: false, rank: None };
        };
        let rank = rank(&environment);
        let known = hydra_address().filter(|_| launcher.name == "PMI").or_else(|| values(&environment, launcher.world));
        let name = known
            .clone()
            .unwrap_or_else(|| format!("{} {:?}", launcher.name, rank.as_ref().and_then(|rank| rank.size)));
        Self { tag: short_hash(&name), is_guess: known.is_none(), rank }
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
    fn rank(text: &str) -> Option<(String, u32, Option<u32>)> {
        let pairs = text.split(' ').filter_map(|pair| pair.split_once('='));
        super::rank(&pairs.map(|(name, value)| (name.into(), value.into())).collect())
            .map(|found| (found.launcher, found.rank, found.size))
    }

    #[test]
    fn the_innermost_launcher_gives_all_fields() {
        let layers = [
            ("RANK=1 WORLD_SIZE=11 LOCAL_RANK=0 TORCHELASTIC_RUN_ID=x", "torchrun", Some(11)),
            ("OMPI_COMM_WORLD_RANK=2 OMPI_COMM_WORLD_SIZE=12", "Open MPI", Some(12)),
            ("MV2_COMM_WORLD_RANK=3 MV2_COMM_WORLD_SIZE=13", "MVAPICH", Some(13)),
            ("PMI_RANK=4 PMI_SIZE=14", "PMI", Some(14)),
            ("PMIX_RANK=5", "PMIx", None),
            ("PALS_RANKID=6", "PALS", None),
            ("FLUX_TASK_RANK=7 FLUX_JOB_SIZE=17", "Flux", Some(17)),
            ("SLURM_PROCID=8 SLURM_STEP_NUM_TASKS=18 SLURM_NTASKS=99", "Slurm", Some(18)),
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
        assert_eq!(rank("SLURM_PROCID=0 SLURM_NTASKS=4 ENVIRONMENT=BATCH"), None);
    }
}
