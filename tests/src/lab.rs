//! A scratch directory in which programs are built and run.

use std::fs;
use std::os::unix::fs::PermissionsExt as _;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};
use std::sync::LazyLock;

/// Lets Open MPI run as root on few cores, and keeps all traffic on this machine.
const MPI_ENVIRONMENT: [(&str, &str); 8] = [
    ("OMPI_ALLOW_RUN_AS_ROOT", "1"),
    ("OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1"),
    ("OMPI_MCA_rmaps_base_oversubscribe", "1"),
    ("OMPI_MCA_btl", "self,vader"),
    ("OMPI_MCA_oob_tcp_if_include", "lo"),
    ("UCX_TLS", "self,sm"),
    ("HYDRA_IFACE", "lo"),
    ("OMP_WAIT_POLICY", "passive"),
];

/// A path in the repository, or in the place that `LEAKRANK_REPOSITORY` says it is also mounted at.
pub fn repository(path: &str) -> PathBuf {
    let built_in = Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
    std::env::var_os("LEAKRANK_REPOSITORY").map_or(built_in, PathBuf::from).join(path)
}

/// The binary under test: the one that `LEAKRANK` names, or else a fresh release build.
static BINARY: LazyLock<PathBuf> = LazyLock::new(|| {
    std::env::var_os("LEAKRANK").map(PathBuf::from).unwrap_or_else(|| {
        // Cargo has set these for the test. Some build scripts watch them, and would run again.
        let is_ours =
            |name: &str| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_") || name == "OUT_DIR";
        let outer = std::env::vars_os().filter(|(name, _)| !name.to_str().is_some_and(is_ours));
        let built = Command::new(env!("CARGO"))
            .args(["build", "--release"])
            .env_clear()
            .envs(outer)
            .current_dir(repository(""))
            .status();
        assert!(built.is_ok_and(|status| status.success()), "leakrank does not build");
        repository("target/release/leakrank")
    })
});

/// A directory that any user may enter, with `leakrank` in it and first on the `PATH` of its commands.
pub struct Lab(tempfile::TempDir);

impl Default for Lab {
    fn default() -> Self {
        let directory = tempfile::Builder::new().prefix("leakrank-test-").tempdir().expect("a temporary directory");
        let lab = Self(directory);
        fs::set_permissions(lab.0.path(), fs::Permissions::from_mode(0o777)).expect("the directory is ours");
        // Another process copies it: a descriptor open for writing here could leak into a fork, and make it busy.
        lab.run(&format!("cp '{}' leakrank", BINARY.display()));
        lab
    }
}

impl Lab {
    /// A path in the directory.
    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    /// A shell command, to be run in the directory. `$P` is the directory of the test programs.
    pub fn command(&self, line: &str) -> Command {
        let mut command = Command::new("bash");
        let path = format!("{}:{}:/usr/sbin:/sbin", self.0.path().display(), std::env::var("PATH").unwrap_or_default());
        command.args(["-c", line]).current_dir(self.0.path()).envs(MPI_ENVIRONMENT).stdin(Stdio::null());
        command.env("PATH", path).env("P", repository("tests/programs")).env("LAB", self.0.path());
        // Under sudo, the browser would leave files of root's in the user's own directory.
        command.env("XDG_CONFIG_HOME", self.path("config"));
        // Cargo sets the first. The others would change whom the job runs as, and how text is laid out.
        command.env_remove("LD_LIBRARY_PATH").env_remove("SUDO_UID").env_remove("COLUMNS");
        // No test may ask a server that is not its own.
        command.env_remove("DEBUGINFOD_URLS");
        command
    }

    /// Runs a shell command, whatever its status.
    pub fn attempt(&self, line: &str) -> Output {
        self.command(line).output().expect("bash can be run")
    }

    /// Runs a shell command that must succeed, and returns its stdout.
    pub fn run(&self, line: &str) -> String {
        let Output { status, stdout, stderr } = self.attempt(line);
        let stdout = String::from_utf8_lossy(&stdout).into_owned();
        assert!(status.success(), "`{line}`: {status}\n{stdout}\n{}", String::from_utf8_lossy(&stderr));
        stdout
    }

    /// Builds `source`, one of the test programs, as `name`, optimised and with no frame pointers.
    /// Every warning is an error, which makes the compilers the linters of those programs.
    pub fn build_with(&self, compiler: &str, source: &str, name: &str, flags: &str) {
        let include = repository("include");
        self.run(&format!(
            "{compiler} -O2 -g -Wall -Wextra -Werror -pthread -I'{}' \"$P/{source}\" -o {name} {flags}",
            include.display()
        ));
    }

    /// Builds the C program `name`.
    pub fn build(&self, name: &str) {
        self.build_with("cc", &format!("{name}.c"), name, "");
    }

    /// Writes `in.NAME`, a LAMMPS example that runs for `steps` steps, and returns the command that runs it.
    pub fn lammps(&self, example: &str, steps: u32) -> String {
        let input = format!("/usr/share/lammps/examples/{example}");
        let name = input.rsplit('/').next().unwrap_or_default();
        self.run(&format!("sed -E 's/^run\\s+[0-9]+/run {steps}/' {input} > {name}"));
        format!("lmp -log none -in {name}")
    }

    /// Writes HPCC's input for two ranks and a matrix of this order.
    pub fn hpcc(&self, order: u32) {
        self.run(&format!("sed -E 's/^[0-9]+( +Ns)/{order}\\1/; s/^2( +Ps)/1\\1/' /usr/share/doc/hpcc/examples/_hpccinf.txt > hpccinf.txt"));
    }
}
