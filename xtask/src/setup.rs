//! Installs what a chore needs and the machine lacks, and says so first.

use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result};

use crate::shell::{as_root, cache, command, fresh_directory, output, run};

pub const DEMO: &str = "gcc libc6-dev openmpi-bin libopenmpi-dev";
pub const LINTERS: &str = "pyflakes3 shellcheck";
pub const TESTS: &str = "g++ gfortran binutils mpich libmpich-dev lammps lammps-examples lammps-data hpcc python3-mpi4py python3-jsonschema \
    libjemalloc2 libtcmalloc-minimal4 libmimalloc2.0 valgrind chromium golang-go slurmctld slurmd slurm-client \
    python3-numpy python3-petsc4py libpetsc-real-dev python3-sklearn libpython3.11 libhdf5-openmpi-dev iproute2 libcap2-bin \
    util-linux procps tmux strace debuginfod dwz xz-utils gdb";
pub const BENCH: &str = "heaptrack liblsan0 linux-perf quantum-espresso quantum-espresso-data cp2k cp2k-data gromacs openfoam \
    openfoam-examples python3-dolfinx freefem++ calculix-ccx python3-meep python3-matplotlib python3-pip";

/// Installs those of Debian's `packages` that are missing.
pub fn packages(packages: &str) -> Result<()> {
    if output(&mut command("dpkg-query --version")).is_none() {
        eprintln!("This is not Debian, so nothing is installed. These packages, or their like, are needed: {packages}");
        return Ok(());
    }
    let is_installed =
        |name: &&str| output(command("dpkg-query -W -f=${db:Status-Status}").arg(name)).as_deref() == Some("installed");
    let missing: Vec<&str> = packages.split_whitespace().filter(|name| !is_installed(name)).collect();
    if !missing.is_empty() {
        eprintln!("Installing with apt-get: {}", missing.join(" "));
        run(&mut as_root("apt-get update"))?;
        run(as_root("env DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends").args(missing))?;
    }
    Ok(())
}

/// Installs the tools that check the HTML report, at the versions in the lock file.
pub fn web_tools() -> Result<()> {
    if output(&mut command("npm --version")).is_none() {
        packages("nodejs npm")?;
    }
    if output(command("npm ls").current_dir("tracer-user/web")).is_none() {
        run(command("npm ci --no-audit --no-fund --ignore-scripts").current_dir("tracer-user/web"))?;
    }
    Ok(())
}

pub fn rust_component(name: &str, probe: &str) -> Result<()> {
    if output(&mut command(probe)).is_some() { Ok(()) } else { run(command("rustup component add").arg(name)) }
}

/// Unpacks one package of conda-forge in the cache, unless `inside` is there already, and returns that path.
pub fn conda(name: &str, version: &str, inside: &str) -> Result<PathBuf> {
    let prefix = cache(&format!("{name}-{version}"))?;
    if !prefix.join(inside).exists() {
        run(command("micromamba create -y -c conda-forge --no-deps -p").arg(&prefix).arg(format!("{name}={version}")))?;
    }
    Ok(prefix.join(inside))
}

/// Installs in the cache the oldest and the newest Python that leakrank knows. Without them some tests are skipped.
pub fn pythons() -> Result<()> {
    for version in ["3.9", "3.15"] {
        let prefix = cache(&format!("python-{version}"))?;
        if prefix.join("bin/python").exists() {
            continue;
        }
        if output(&mut command("micromamba --version")).is_none() {
            eprintln!(
                "Python {version} is not installed, since that takes micromamba. Install that, and run this again."
            );
            continue;
        }
        run(command("micromamba create -y -q -c conda-forge -p").arg(&prefix).arg(format!("python={version}")))?;
    }
    Ok(())
}

/// Unpacks the C library of Debian's unstable release in the cache, from the mirror that this machine uses.
pub fn newest_glibc() -> Result<()> {
    let root = cache("newest-glibc")?;
    if root.exists() {
        return Ok(());
    }
    let targets = output(command("apt-get indextargets --format $(REPO_URI)").arg("Label: Debian")).unwrap_or_default();
    let Some(mirror) = targets.lines().next() else {
        eprintln!("The newest glibc is not installed, since that takes Debian's package lists. Run `apt-get update`.");
        return Ok(());
    };
    let work = fresh_directory("target/newest-glibc")?;
    ["lists", "parts", "cache"].iter().try_for_each(|name| std::fs::create_dir(work.join(name)))?;
    let keys = "/usr/share/keyrings/debian-archive-keyring.gpg";
    std::fs::write(work.join("sources.list"), format!("deb [signed-by={keys}] {mirror} unstable main\n"))?;
    // With lists of its own, apt leaves the system's alone.
    let places = [
        ("Etc::SourceList", "sources.list"),
        ("Etc::SourceParts", "parts"),
        ("State::Lists", "lists"),
        ("Cache", "cache"),
    ];
    let options = places.map(|(setting, name)| format!("-oDir::{setting}={}", work.join(name).display()));
    for action in ["update", "download libc6/unstable"] {
        run(command(&format!("apt-get -qq {action}")).args(&options).current_dir(&work))?;
    }
    run(command("sh -c").arg("dpkg-deb --extract libc6_*.deb \"$0\"").arg(root).current_dir(&work))
}

/// Installs in the cache the MPI libraries that Debian 12 lacks, and a `libgcc_s` that runs on an old C library.
pub fn stacks() -> Result<()> {
    for (name, version) in [("openmpi", "5"), ("mpich", "5"), ("mvapich", "4")] {
        let prefix = cache(&format!("{name}-{version}"))?;
        if !prefix.join("bin/mpirun").exists() {
            run(command("micromamba create -y -q -c conda-forge -p").arg(&prefix).arg(format!("{name}={version}")))
                .context("these MPI libraries come from conda-forge. Install micromamba")?;
        }
    }
    conda("libgcc", "14", "lib/libgcc_s.so.1")?;
    let intel = cache("intel")?;
    if !intel.join("bin/mpiexec.hydra").exists() {
        // Without this, Debian's pip adds `local` to the prefix.
        let mut install = command("env DEB_PYTHON_INSTALL_LAYOUT=deb /usr/bin/python3 -m pip install -q --no-deps");
        run(install.args(["--ignore-installed", "impi-rt==2021.19.3", "--prefix"]).arg(intel))?;
    }
    Ok(())
}

/// Installs PyTorch, JAX and pandas in the cache.
pub fn frameworks() -> Result<()> {
    let prefix = cache("frameworks")?;
    if prefix.join("bin/python").exists() {
        return Ok(());
    }
    run(command("micromamba create -y -q -c conda-forge python=3.12 pytorch-cpu jax jaxlib=*=cpu* pandas -p")
        .arg(prefix))
    .context("these Python packages come from conda-forge. Install micromamba")
}

/// Installs memray in the cache, for Debian's Python.
pub fn memray() -> Result<()> {
    let directory = cache("memray")?;
    if directory.join("memray").exists() {
        return Ok(());
    }
    run(command("/usr/bin/python3 -m pip install -q memray==1.21.0 --target").arg(directory))
}

/// The source of `core`, from which the probes' copy of it is built.
pub fn rust_source() -> Result<PathBuf> {
    const LIBRARY: &str = "lib/rustlib/src/rust/library";
    let own = Path::new(&output(&mut command("rustc --print sysroot")).context("rustc cannot be run")?).join(LIBRARY);
    let version = output(&mut command("rustc --version"))
        .and_then(|line| Some(line.split(' ').nth(1)?.to_owned()))
        .unwrap_or_default();
    let is_cached = cache(&format!("rust-src-{version}"))?.join(LIBRARY).exists();
    if own.exists() || (!is_cached && run(&mut command("rustup component add rust-src")).is_ok()) {
        return Ok(own);
    }
    conda("rust-src", &version, LIBRARY).context("the probes need Rust's source: run `rustup component add rust-src`")
}

/// The directory that holds `bpf-linker`. Its LLVM must be at least as new as rustc's.
pub fn bpf_linker() -> Result<PathBuf> {
    let tools = cache("tools")?;
    packages("llvm-22")?;
    if !tools.join("bin/bpf-linker").exists() {
        packages("llvm-22-dev libpolly-22-dev libzstd-dev")?;
        let mut install =
            command("cargo install bpf-linker --version 0.13.0 --no-default-features --features llvm-22 --root");
        run(install
            .arg(&tools)
            .env("LLVM_PREFIX", "/usr/lib/llvm-22")
            .env("PATH", path_with(Path::new("/usr/lib/llvm-22/bin"))))?;
    }
    Ok(tools.join("bin"))
}

pub fn path_with(directory: &Path) -> String {
    format!("{}:{}", directory.display(), std::env::var("PATH").unwrap_or_default())
}
