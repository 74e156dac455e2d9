//! The memory that tracing takes from a job: in the tracer, in the job's own process, and in the kernel.

use leakrank_tests::lab::repository;

use crate::Bench;
use crate::measure::{field, map_bytes, once};

const PYTHON: &str = "${LEAKRANK_CACHE:-$HOME/.cache/leakrank}/frameworks/bin/python";
/// A name, a script, and the steps of a clean run and of one that leaks.
const FRAMEWORKS: [(&str, &str, [u32; 2]); 3] = [
    ("PyTorch", "trains.py", [200, 4000]),
    ("JAX", "descends.py", [1000, 10_000]),
    ("pandas", "tabulates.py", [300, 3000]),
];
const MIB: f64 = 1048576.0;
/// What the kernel takes for one entry of a table of blocks, with its bucket.
const KERNEL_BYTES_PER_BLOCK: f64 = 96.0 + 16.0;

fn script(name: &str, arguments: &str) -> String {
    format!("{PYTHON} {} {arguments}", repository("tests/apps").join(name).display())
}

/// The most MiB that the job's process has had resident: in all, and apart from the pages of files.
#[derive(Clone, Copy, Default)]
struct Peak {
    all: f64,
    own: f64,
}

impl Peak {
    fn look_at(&mut self, pid: u32) {
        let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default();
        let mebibytes = |key| field(&status, key).unwrap_or(0.0) / 1024.0;
        self.all = self.all.max(mebibytes("VmHWM:"));
        self.own = self.own.max(mebibytes("RssAnon:") + mebibytes("RssShmem:"));
    }
}

/// The job is the tracer's last child.
fn job_of(tracer: u32) -> u32 {
    let children = std::fs::read_to_string(format!("/proc/{tracer}/task/{tracer}/children")).unwrap_or_default();
    children.split_whitespace().last().and_then(|pid| pid.parse().ok()).unwrap_or(0)
}

pub fn run(bench: &mut Bench) {
    frameworks(bench);
    kernel(bench);
    tight_cgroups(bench);
}

fn frameworks(bench: &mut Bench) {
    println!(
        "\n## Memory on Python's frameworks, MiB\n\n| job | engine | untraced | tracer | the library adds | and in pages of files |\n|---|---|---|---|---|---|"
    );
    for (name, file, [steps, leaking_steps]) in FRAMEWORKS {
        let (job, mut plain) = (script(file, &steps.to_string()), Peak::default());
        once(&bench.lab, &job, |pid| plain.look_at(pid));
        for engine in if bench.quick { &["preload"][..] } else { &["preload", "ebpf"] } {
            let (mut tracer, mut traced) = (Peak::default(), Peak::default());
            once(&bench.lab, &format!("leakrank run -q -o rec --engine {engine} -- {job}"), |pid| {
                tracer.look_at(pid);
                traced.look_at(job_of(pid));
            });
            let (added, in_files) = (traced.own - plain.own, (traced.all - traced.own) - (plain.all - plain.own));
            println!("| {name} | {engine} | {:.0} | {:.0} | {added:.0} | {in_files:.0} |", plain.all, tracer.all);
            bench.at_most(&format!("{name}, {engine}: the tracer's peak, MiB"), tracer.all, 200.0);
            if *engine == "preload" {
                bench.at_most(&format!("{name}: what the library adds, against the job"), added / plain.all, 0.2);
            }
        }
        let leaking = script(file, &format!("{leaking_steps} leak"));
        let report = bench
            .lab
            .run(&format!("rm -rf rec; leakrank run -q -o rec --engine preload -- {leaking}; leakrank report rec"));
        let lacks_holder = !report.split("LEAK").nth(1).is_some_and(|finding| finding.contains("It is held by"));
        bench.at_most(&format!("{name}: its leak lacks a holder"), f64::from(u8::from(lacks_holder)), 0.0);
    }
}

/// The sizes lie just below and just above those at which a table is added.
fn kernel(bench: &mut Bench) {
    bench.lab.build("fills");
    let maps = |bench: &Bench, blocks: u32| {
        let mut most: f64 = 0.0;
        let line = format!("leakrank run -q -o rec --engine ebpf --scan never -- ./fills {blocks} 1 0");
        once(&bench.lab, &line, |pid| most = most.max(map_bytes(pid)));
        most
    };
    let empty = maps(bench, 1);
    println!(
        "\n## eBPF's maps, which take {:.1} MiB when empty\n\n| live blocks | bytes more for each |\n|---|---|",
        empty / MIB
    );
    let sizes = [20_000, 80_000, 100_000, 250_000, 280_000, 590_000, 630_000, 1_280_000, 1_350_000, 2_750_000];
    let each = sizes.into_iter().take(if bench.quick { 5 } else { sizes.len() }).map(|blocks| {
        let each = (maps(bench, blocks) - empty) / f64::from(blocks);
        println!("| {blocks} | {each:.0} |");
        each
    });
    let worst = each.fold(0.0, f64::max);
    bench.at_most(
        "eBPF's maps at the worst size, against the live blocks' entries",
        worst / KERNEL_BYTES_PER_BLOCK,
        2.0,
    );
}

fn tight_cgroups(bench: &mut Bench) {
    const SPARE: u64 = 64 << 20;
    let fills = [
        "600000 1 0",
        "300000 1 500",
        "3000000 1 1000",
        "200000 200000 200",
        "800000 800000 1000",
        "3000000 1 1000 64",
        "500000 500000 600 16",
    ];
    let frameworks = FRAMEWORKS.map(|(_, file, [steps, _])| script(file, &steps.to_string()));
    let (mut runs, mut kills) = (0, 0);
    for job in fills.map(|arguments| format!("./fills {arguments}")).into_iter().chain(frameworks) {
        let peak = bench.lab.run(&format!("$P/in_cgroup.sh 16G {job} > printed; cat peak"));
        let limit = peak.trim().parse::<u64>().expect("the peak is a number") + SPARE;
        for engine in ["preload", "ebpf"] {
            let line = format!("rm -rf rec; $P/in_cgroup.sh {limit} leakrank run -o rec --engine {engine} -- {job}");
            runs += 1;
            kills += u32::from(!bench.lab.attempt(&line).status.success());
        }
    }
    bench.at_most(&format!("jobs killed, of {runs} with 64 MiB to spare"), kills.into(), 0.0);
}
