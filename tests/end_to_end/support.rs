//! What tests need of the machine, and how they run commands and watch jobs.

use std::io::{BufRead as _, BufReader, Read as _, Write as _};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdout, Stdio};
use std::time::{Duration, Instant};

pub use leakrank_tests::lab::{Lab, repository};
pub use serde_json::{Value, json};

pub use crate::report::{Report, findings, functions, total, trace};

pub const MPIS: [&str; 2] = ["openmpi", "mpich"];
pub const AS_NOBODY: &str =
    "setpriv --reuid 65534 --regid 65534 --clear-groups --inh-caps=-all env HOME=$LAB/home TMPDIR=$LAB";

/// A lab for a test that needs these programs, and perhaps `"root"`. Without them it returns, loudly, or fails in CI.
macro_rules! lab {
    ($($need:literal),*) => {
        match $crate::support::lab_with(&[$($need),*]) {
            Some(lab) => lab,
            None => return,
        }
    };
}

pub fn lab_with(needs: &[&str]) -> Option<Lab> {
    let lab = Lab::default();
    let has = |need: &str| match need {
        "root" => is_root(),
        "namespaces" => lab.attempt("unshare -rm true").status.success(),
        program => lab.attempt(&format!("command -v {program} || test -e {program}")).status.success(),
    };
    let Some(missing) = needs.iter().find(|need| !has(need)) else { return Some(lab) };
    skip("it", missing);
    None
}

fn is_root() -> bool {
    // SAFETY: it takes no pointers.
    unsafe { libc::geteuid() == 0 }
}

fn skip(part: &str, missing: &str) {
    assert!(std::env::var("CI").as_deref() != Ok("true"), "this test needs {missing}");
    // Written past the harness, which would hide it.
    _ = writeln!(
        std::io::stderr(),
        "SKIPPED {}: {part} needs {missing}. `cargo xtask test` provides it",
        std::thread::current().name().unwrap_or("")
    );
}

/// Whether the part of a test that uses the eBPF engine can run. If not, this says so loudly, or fails in CI.
pub fn has_ebpf() -> bool {
    if !is_root() {
        skip("its eBPF part", "root");
    }
    is_root()
}

/// Both engines, or without root the one that needs none.
pub fn engines() -> Vec<&'static str> {
    if has_ebpf() { vec!["ebpf", "preload"] } else { vec!["preload"] }
}

/// Whether `LEAKRANK_LONG_TESTS` has asked for every combination, at full size.
pub fn is_long() -> bool {
    std::env::var_os("LEAKRANK_LONG_TESTS").is_some()
}

/// Open MPI's start has 16,000 sites, and takes three times as long under eBPF. So usually only some tests pair the two,
/// and the others take their engines from here.
pub fn engines_for(mpi: &str) -> Vec<&'static str> {
    if mpi == "openmpi" && !is_long() { vec!["preload"] } else { engines() }
}

/// What to put before a command so that it has no privilege, whoever runs the tests.
pub fn unprivileged(lab: &Lab) -> &'static str {
    if is_root() {
        lab.run("install -d -o 65534 home");
        AS_NOBODY
    } else {
        lab.run("mkdir -p home");
        "env HOME=$LAB/home TMPDIR=$LAB"
    }
}

/// How many seeds a random test tries: `usual`, four times that in a long run, or what `LEAKRANK_SEEDS` asks for.
pub fn seeds(usual: u64) -> u64 {
    std::env::var("LEAKRANK_SEEDS").map_or(if is_long() { 4 * usual } else { usual }, |count| count.parse().unwrap())
}

/// The processes' files in a recording.
pub fn files_in(recording: &Path) -> Vec<PathBuf> {
    std::fs::read_dir(recording).unwrap().map(|entry| entry.unwrap().path()).collect()
}

pub fn list(value: &Value) -> &[Value] {
    value.as_array().unwrap_or_else(|| panic!("{value} is no array"))
}

pub fn number(value: &Value) -> u64 {
    value.as_u64().unwrap_or_else(|| panic!("{value} is no count"))
}

/// Asserts that `text` has each of `parts`, wherever its lines were wrapped.
#[track_caller]
pub fn assert_says(text: &str, parts: &[&str]) {
    let flat = text.split_whitespace().collect::<Vec<_>>().join(" ");
    parts.iter().for_each(|part| assert!(flat.contains(part), "no `{part}` in:\n{text}"));
}

/// Asserts that a figure is within `share` of the true one.
#[track_caller]
pub fn assert_rate(found: &Value, truth: f64, share: f64) {
    assert!(found.as_f64().is_some_and(|found| (found - truth).abs() <= share * truth), "{found} is not {truth}");
}

/// The exit status of a command, and all that it prints.
pub fn outcome(lab: &Lab, line: &str) -> (i32, String) {
    let done = lab.attempt(&format!("{{ {line}\n}} 2>&1"));
    (done.status.code().unwrap_or(-1), String::from_utf8_lossy(&done.stdout).into_owned())
}

#[track_caller]
pub fn expect(lab: &Lab, line: &str, status: i32, parts: &[&str]) -> String {
    let (found, text) = outcome(lab, line);
    assert_eq!(found, status, "`{line}`:\n{text}");
    assert_says(&text, parts);
    text
}

pub fn json_of(lab: &Lab, line: &str) -> Value {
    serde_json::from_str(&lab.run(line)).unwrap()
}

pub fn signal(pid: i32, signal: i32) {
    // SAFETY: it takes no pointers.
    assert_eq!(unsafe { libc::kill(pid, signal) }, 0);
}

#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    let started = Instant::now();
    while !holds() {
        assert!(started.elapsed() < Duration::from_secs(60), "waited in vain until {what}");
        std::thread::sleep(Duration::from_millis(50));
    }
}

pub fn pause(millis: u64) {
    std::thread::sleep(Duration::from_millis(millis));
}

/// A command in a process group of its own, whose program has announced itself.
pub struct Running {
    child: Child,
    lines: BufReader<ChildStdout>,
    pub pid: i32,
    /// The pid that the program announced.
    pub job: i32,
}

impl Running {
    pub fn start(lab: &Lab, line: &str) -> Self {
        use std::os::unix::process::CommandExt as _;
        let mut child = lab
            .command(&format!("exec {line}"))
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .process_group(0)
            .spawn()
            .unwrap();
        let (mut lines, mut first) = (BufReader::new(child.stdout.take().unwrap()), String::new());
        lines.read_line(&mut first).unwrap();
        let job = first
            .split_whitespace()
            .nth(1)
            .and_then(|pid| pid.parse().ok())
            .unwrap_or_else(|| panic!("`{line}` printed `{first}`"));
        Self { pid: child.id() as i32, child, lines, job }
    }

    /// Waits for the end. Returns the exit status and the rest of the output.
    pub fn finish(mut self) -> (Option<i32>, String) {
        let mut rest = String::new();
        self.lines.read_to_string(&mut rest).unwrap();
        (self.child.wait().unwrap().code(), rest)
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if matches!(self.child.try_wait(), Ok(None)) {
            signal(-self.pid, libc::SIGKILL);
            _ = self.child.wait();
        }
    }
}

/// Whether the first bytes of `malloc` in a process that we started hold a breakpoint.
pub fn has_probe(pid: i32) -> bool {
    use std::os::unix::fs::FileExt as _;
    let base = |process: &str| {
        let maps = std::fs::read_to_string(format!("/proc/{process}/maps")).unwrap();
        u64::from_str_radix(maps.lines().find(|line| line.contains("/libc.so")).unwrap().split('-').next().unwrap(), 16)
            .unwrap()
    };
    let (offset, mut code) = (libc::malloc as *const () as u64 - base("self"), [0; 8]);
    std::fs::File::open(format!("/proc/{pid}/mem"))
        .unwrap()
        .read_exact_at(&mut code, base(&pid.to_string()) + offset)
        .unwrap();
    code.contains(&0xcc)
}
