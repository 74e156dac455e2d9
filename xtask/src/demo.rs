//! Traces a small MPI job that has a pool and a leak.

use anyhow::Result;

use crate::setup;
use crate::shell::{command, fresh_directory, run as run_command};

pub fn run() -> Result<()> {
    setup::packages(setup::DEMO)?;
    run_command(&mut command("cargo build --release --locked"))?;
    let directory = fresh_directory("target/demo")?;
    let steps = [
        "mpicc.openmpi -O2 -g ../../tests/programs/tiles.c -o tiles",
        "leakrank run --quiet -o rec -- mpirun.openmpi --oversubscribe -np 4 ./tiles 20000 leak",
        "leakrank report rec",
        "leakrank flamegraph rec -o growth.svg --metric growth",
        "leakrank report rec --format html -o report.html",
    ];
    let settings = [
        ("OMPI_ALLOW_RUN_AS_ROOT", "1"),
        ("OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1"),
        ("OMPI_MCA_btl", "self,vader"),
        ("OMPI_MCA_oob_tcp_if_include", "lo"),
    ];
    for step in steps {
        run_command(
            command(step)
                .current_dir(&directory)
                .envs(settings)
                .env("PATH", setup::path_with(&directory.join("../release")))
                .env_remove("SUDO_UID"),
        )?;
    }
    eprintln!("\nThe recording, growth.svg and report.html are in {}", directory.display());
    Ok(())
}
