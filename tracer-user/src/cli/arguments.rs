//! Commands and flags. Their comments are the help text and the manual pages.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Parser, Subcommand, ValueEnum};

use super::choices::{EmptyProbes, EngineChoice, Metric, ScanChoice, Track};
use crate::analysis::check::GrowthLimit;
use crate::analysis::job::selection::RankList;
use crate::analysis::views::growth::Span;
use crate::capture::Iteration;
use crate::units;

macro_rules! examples {
    ($($line:literal),*) => { concat!("Examples:", $("\n  ", $line),*) };
}

fn size(text: &str) -> Result<u64, String> {
    units::parse_bytes(text).map(|bytes| bytes as u64)
}

fn seconds(text: &str) -> Result<Duration, String> {
    let plain = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    plain.or_else(|| humantime::parse_duration(text).ok()).ok_or_else(|| "write a time like 30s, 5m or 2h".to_owned())
}

fn steps(text: &str) -> Result<f64, String> {
    text.parse()
        .ok()
        .filter(|count: &f64| count.is_finite() && *count >= 0.0)
        .ok_or_else(|| "write a number from 0".to_owned())
}

/// A recording has whole paths with no links in them, and may come from a host whose paths are not here.
fn place(text: &str) -> Result<String, String> {
    if !text.contains('/') && !text.starts_with('.') && !text.is_empty() {
        return Ok(text.to_owned());
    }
    let path = std::fs::canonicalize(text).or_else(|_| std::path::absolute(text));
    path.map(|path| path.to_string_lossy().into_owned()).map_err(|_| "name a library or a directory".to_owned())
}

/// Tells the leaks of a native or MPI job from its pools
#[derive(Parser)]
#[command(name = "leakrank", version, after_help = examples!("leakrank run -o rec -- mpirun -np 4 ./app", "leakrank report rec"))]
pub struct Arguments {
    #[command(subcommand)]
    pub command: Command,
    /// Say what the tracer and its probes are doing
    #[arg(short, long, global = true)]
    pub verbose: bool,
}

#[derive(Subcommand)]
pub enum Command {
    /// Run a command and record its allocations
    #[command(after_help = examples!(
        "leakrank run -o rec -- mpirun -np 4 ./app",
        "srun leakrank run -o rec -- ./app",
        "leakrank run -o rec --iteration step -- ./app",
        "leakrank run --track mpi-handles -- mpirun -np 2 ./app"
    ))]
    Run(Run),
    /// Record processes that are already running, without stopping them
    #[command(after_help = examples!("leakrank attach -o rec --pid 4711 --duration 30s", "leakrank attach --pid $(pgrep -n mpirun) --iteration step"))]
    Attach(Attach),
    /// Say what leaks, what is a pool, on which ranks, and whose code it is
    #[command(after_help = examples!("leakrank report rec", "leakrank report rec --format html -o report.html", "leakrank report rec --rank 0 --by-iteration 10..20"))]
    Report(Report),
    /// Compare the master with the workers, and account for each host's memory
    #[command(after_help = examples!("leakrank ranks rec", "leakrank ranks rec --master 3 --format json"))]
    Ranks(Ranks),
    /// Draw a flamegraph, coloured by verdict or by difference
    #[command(after_help = examples!(
        "leakrank flamegraph rec -o growth.svg --metric growth",
        "leakrank flamegraph rec -o ranks.svg --rank master --against workers",
        "leakrank flamegraph after -o fix.svg --before rec"
    ))]
    Flamegraph(Flamegraph),
    /// Write a recording in another tool's format
    #[command(after_help = examples!("leakrank export rec --format pprof -o heap.pb.gz", "leakrank export rec --format csv --rank 0"))]
    Export(Export),
    /// Say which leaks are fixed, new, faster, slower or unchanged
    #[command(after_help = examples!("leakrank diff before after"))]
    Diff(Diff),
    /// Fail if there is a leak. Exits with 0 if clean, 1 on a leak, 2 on bad input, and 3 if it cannot tell
    #[command(after_help = examples!("leakrank check rec --write-baseline leaks.txt", "leakrank check rec --baseline leaks.txt --format junit"))]
    Check(Check),
    /// Add names and lines to a recording of stripped code, from debug files of the same builds
    #[command(after_help = examples!(
        "leakrank symbolize rec --debug-dir ~/build",
        "DEBUGINFOD_URLS=https://debuginfod.debian.net leakrank symbolize rec"
    ))]
    Symbolize(Symbolize),
    /// Watch a recording while it is being written
    #[command(after_help = examples!("leakrank top rec"))]
    Top(Top),
    /// Try what works on this machine, and say how to fix what does not
    #[command(after_help = examples!("leakrank doctor"))]
    Doctor,
    /// Write the manual pages and shell completions under a `share` directory
    #[command(hide = true)]
    Manuals { directory: PathBuf },
}

#[derive(Args)]
pub struct Recorder {
    /// The directory to record in [default: a new one, named after the job]
    #[arg(short, long, value_name = "DIR")]
    pub output: Option<PathBuf>,
    /// Each entry to FUNC starts an iteration; with FUNC:N, every Nth. FUNC may be Python's, or MODULE+0xOFFSET. Without it the loop is found
    #[arg(long, value_name = "FUNC")]
    pub iteration: Option<Iteration>,
    /// What to track beside the heap and the defaults, which are mpi-objects, threads and, with preload, mmap
    #[arg(long, value_name = "KINDS", value_delimiter = ',')]
    pub track: Vec<Track>,
    /// Which of the defaults to leave out
    #[arg(long, value_name = "KINDS", value_delimiter = ',')]
    pub no_track: Vec<Track>,
    /// Go on tracing after the last MPI session has ended, for a job that then starts another
    #[arg(long)]
    pub ignore_sessions: bool,
    /// When to scan the job for pointers, which tells lost memory from held [default: auto for run, never for
    /// attach]
    #[arg(long, value_name = "WHEN")]
    pub scan: Option<ScanChoice>,
    /// The most live blocks, over all of this tracer's processes; never below 131072 (eBPF only)
    #[arg(long, value_name = "N", default_value_t = 1 << 26)]
    pub max_blocks: u64,
    /// The most distinct stacks: over all of this tracer's processes with eBPF, never below 131072, and in each with
    /// preload [default: 8388608 with eBPF, 1048576 with preload]
    #[arg(long, value_name = "N")]
    pub max_sites: Option<u64>,
    /// The size of the kernel's ring of events [default: 2MiB for one rank, else 4MiB]
    #[arg(long, value_name = "SIZE", value_parser = size)]
    pub buffer: Option<u64>,
    /// Trace the allocations of shells and launchers too
    #[arg(long)]
    pub trace_launchers: bool,
    /// Do not print the summary
    #[arg(short, long)]
    pub quiet: bool,
    /// Attach as on kernels before 6.6
    #[arg(long, hide = true)]
    pub legacy_links: bool,
    #[command(flatten)]
    pub judging: Judging,
}

#[derive(Args)]
pub struct Run {
    #[command(flatten)]
    pub recorder: Recorder,
    /// How to see the allocations
    #[arg(long, default_value = "auto")]
    pub engine: EngineChoice,
    /// Count only a sample of the blocks, one in about this many bytes (preload only)
    #[arg(long, value_name = "BYTES", value_parser = size, conflicts_with = "track")]
    pub sample: Option<u64>,
    /// Count each of Python's small objects, which are else estimated by the arena. Every object then costs a traced
    /// malloc: Python code may take ten times as long with the preload engine, and hundreds of times with eBPF
    #[arg(long)]
    pub python_objects: bool,
    /// After this long, make no thread wait for the tracer any more. Tracing goes on as after `attach` (eBPF only)
    #[arg(long, value_name = "TIME", value_parser = seconds)]
    pub release_after: Option<Duration>,
    /// Attach probes that do nothing, to measure the kernel's traps
    #[arg(long, hide = true)]
    pub empty_probes: Option<EmptyProbes>,
    /// The command and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND")]
    pub command: Vec<OsString>,
}

#[derive(Args)]
pub struct Attach {
    #[command(flatten)]
    pub recorder: Recorder,
    /// The processes, each with all its descendants
    #[arg(long, required = true, value_delimiter = ',', value_parser = clap::value_parser!(u32).range(1..1 << 31))]
    pub pid: Vec<u32>,
    /// Attach even on a kernel that can kill a traced process once it sets a seccomp filter
    #[arg(long)]
    pub risk_seccomp: bool,
    /// Stop after this long [default: at Ctrl-C, or when the job ends]
    #[arg(long, value_name = "TIME", value_parser = seconds)]
    pub duration: Option<Duration>,
}

#[derive(Args)]
pub struct Judging {
    /// The master's rank [default: 0]
    #[arg(long, value_name = "RANK")]
    pub master: Option<u32>,
    /// Set aside the first N iterations or, on the time clock, seconds
    #[arg(long, value_name = "N", value_parser = steps)]
    pub warmup: Option<f64>,
    /// Set aside all after the first N iterations or, on the time clock, seconds
    #[arg(long, value_name = "N", value_parser = steps)]
    pub until: Option<f64>,
    /// The memory that the job may use on one host [default: the cgroup's limit, else the host's memory]
    #[arg(long, value_name = "SIZE", value_parser = size)]
    pub memory_limit: Option<u64>,
    /// Take the libraries and scripts at this path, or with this file's or directory's name, for your own code
    #[arg(long, value_name = "PLACE", value_parser = place)]
    pub own: Vec<String>,
    /// Take them for somebody else's, so that reports lead with your line that calls them
    #[arg(long, value_name = "PLACE", value_parser = place)]
    pub not_own: Vec<String>,
}

#[derive(Args, Clone)]
pub struct Source {
    /// The recording
    #[arg(value_name = "DIR")]
    pub directory: PathBuf,
    /// Of a job that was requeued, take the first run and not the latest
    #[arg(long)]
    pub first_run: bool,
}

#[derive(Args)]
pub struct Input {
    #[command(flatten)]
    pub source: Source,
    #[command(flatten)]
    pub judging: Judging,
}

#[derive(Args, Default)]
pub struct Listing {
    /// Write to this file and not to stdout
    #[arg(short, long, value_name = "FILE")]
    pub output: Option<PathBuf>,
    /// List everything, and not only what fits a screen
    #[arg(long)]
    pub all: bool,
    /// Show names whole, with their template arguments
    #[arg(long)]
    pub full_names: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum ReportFormat {
    Text,
    Json,
    Html,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum PlainFormat {
    Text,
    Json,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum CheckFormat {
    Text,
    Json,
    Junit,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum ExportFormat {
    Folded,
    Pprof,
    Speedscope,
    Csv,
}

#[derive(Args)]
pub struct Report {
    #[command(flatten)]
    pub input: Input,
    /// The format
    #[arg(long, default_value = "text")]
    pub format: ReportFormat,
    /// Only these ranks: 0, 1-3,8, master or workers
    #[arg(long, value_name = "LIST")]
    pub rank: Option<RankList>,
    /// Leave out the sites that this file of valgrind's or LeakSanitizer's matches
    #[arg(long, value_name = "FILE")]
    pub suppressions: Vec<PathBuf>,
    /// Show what grew from the start of iteration A to the start of iteration B, and across each between
    #[arg(long, value_name = "A..B")]
    pub by_iteration: Option<Span>,
    /// In JSON, list only the sites that the rest of the report names: those of the findings, above all
    #[arg(long)]
    pub findings_only: bool,
    /// Instead of the report, write suppressions for the leaks
    #[arg(long)]
    pub gen_suppressions: bool,
    #[command(flatten)]
    pub listing: Listing,
}

#[derive(Args)]
pub struct Ranks {
    #[command(flatten)]
    pub input: Input,
    /// The format
    #[arg(long, default_value = "text")]
    pub format: PlainFormat,
    #[command(flatten)]
    pub listing: Listing,
}

#[derive(Args)]
pub struct Figures {
    /// The figure to show [default: kept in a flamegraph, live in an export]
    #[arg(long)]
    pub metric: Option<Metric>,
    /// Only these ranks: 0, 1-3,8, master or workers
    #[arg(long, value_name = "LIST")]
    pub rank: Option<RankList>,
    /// Show the sites of mappings and not the heap's
    #[arg(long)]
    pub mappings: bool,
}

#[derive(Args)]
pub struct Flamegraph {
    #[command(flatten)]
    pub input: Input,
    /// The file to write
    #[arg(short, long, value_name = "FILE.svg")]
    pub output: PathBuf,
    #[command(flatten)]
    pub figures: Figures,
    /// Draw the difference, per rank, from these ranks
    #[arg(long, value_name = "LIST")]
    pub against: Option<RankList>,
    /// Draw the difference, per rank, from this other recording
    #[arg(long, value_name = "DIR")]
    pub before: Option<PathBuf>,
    /// Show names whole, with their template arguments
    #[arg(long)]
    pub full_names: bool,
}

#[derive(Args)]
pub struct Export {
    #[command(flatten)]
    pub input: Input,
    /// The format
    #[arg(long)]
    pub format: ExportFormat,
    /// Write to this file and not to stdout
    #[arg(short, long, value_name = "FILE")]
    pub output: Option<PathBuf>,
    #[command(flatten)]
    pub figures: Figures,
}

#[derive(Args)]
pub struct Diff {
    /// The earlier recording
    pub before: PathBuf,
    /// The later recording
    pub after: PathBuf,
    /// The format
    #[arg(long, default_value = "text")]
    pub format: PlainFormat,
    #[command(flatten)]
    pub judging: Judging,
    #[command(flatten)]
    pub listing: Listing,
}

#[derive(Args)]
pub struct Check {
    #[command(flatten)]
    pub input: Input,
    /// The format
    #[arg(long, default_value = "text")]
    pub format: CheckFormat,
    /// Let pass the sites that this file of valgrind's or LeakSanitizer's matches
    #[arg(long, value_name = "FILE")]
    pub suppressions: Vec<PathBuf>,
    /// Fail if a suppression matches nothing
    #[arg(long)]
    pub deny_unused: bool,
    /// Write suppressions for the leaks that fail the check, to FILE or else in place of the result
    #[arg(long, value_name = "FILE", num_args = 0..=1)]
    pub gen_suppressions: Option<Option<PathBuf>>,
    /// Let pass the leaks in this file, unless they have got faster
    #[arg(long, value_name = "FILE")]
    pub baseline: Option<PathBuf>,
    /// Write today's leaks to this file, and check against it
    #[arg(long, value_name = "FILE", conflicts_with = "baseline")]
    pub write_baseline: Option<PathBuf>,
    /// Let pass leaks, or a climb of resident memory, of no more than this in any process: 1KiB per iteration, or 1KiB/s
    #[arg(long, value_name = "SIZE")]
    pub max_growth: Option<GrowthLimit>,
    /// Fail if the heap of any process was ever larger than this
    #[arg(long, value_name = "SIZE", value_parser = size)]
    pub max_peak: Option<u64>,
    /// Fail also on blocks that were lost once, as a leak check at exit would. With --allow-undecided, a run need have
    /// no loop
    #[arg(long)]
    pub deny_lost: bool,
    /// Pass although a site is still growing in a way that the run cannot decide
    #[arg(long)]
    pub allow_undecided: bool,
    #[command(flatten)]
    pub listing: Listing,
}

#[derive(Args)]
pub struct Top {
    #[command(flatten)]
    pub input: Input,
    /// The pause between readings
    #[arg(long, value_name = "TIME", default_value = "1s", value_parser = seconds)]
    pub interval: Duration,
}

#[derive(Args)]
pub struct Symbolize {
    #[command(flatten)]
    pub source: Source,
    /// Look for debug files and unstripped copies anywhere under PATH, before the system's and DEBUGINFOD_URLS
    #[arg(long, value_name = "PATH")]
    pub debug_dir: Vec<PathBuf>,
}
