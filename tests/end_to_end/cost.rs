//! What the tracer says of its own cost. How near its figure is to the truth is for the benchmark.

use crate::support::*;

const LINE: &str = "tracing now makes the job";

#[test]
fn a_job_that_tracing_slows_gets_one_line_while_it_runs_and_one_in_its_report() {
    let lab = lab!("root", "mpirun.openmpi");
    lab.build("paced");
    // The job outlasts the line: it is ended only once that has come, or when its two minutes are over.
    let until_told = format!(
        "& until grep -q '{LINE}' told || ! kill -0 $!; do sleep 0.2; done; sleep 2; kill $! $job; wait; cat told"
    );
    let (run, job) = ("leakrank run -q -o rec --engine", "./paced sums 1 120");
    for (command, remedy) in [
        (format!("{run} ebpf -- mpirun.openmpi -np 2 {job}"), "`leakrank run --engine preload`"),
        (format!("mpirun.openmpi -np 3 {run} ebpf -- {job}"), "`leakrank run --engine preload`"),
        (format!("{run} preload -- {job}"), "`leakrank run --sample 512KiB`"),
        (format!("{job} & job=$!; sleep 0.5; leakrank attach -q -o rec --pid $job"), "Ctrl-C ends that"),
    ] {
        let told = lab.run(&format!("rm -rf rec; : >told; {command} 2>told {until_told}"));
        assert_eq!(told.matches(LINE).count(), 1, "{command}: {told}");
        assert_says(&told, &["times as slow", remedy]);
    }
    expect(&lab, "leakrank report rec", 0, &["warning: eBPF made the job", "times as slow"]);
}

#[test]
fn a_jobs_own_time_in_the_kernel_is_not_laid_to_the_probes() {
    let lab = lab!("root");
    lab.build("paced");
    for work in ["reads 2000000", "faults 400000"] {
        let line = format!("rm -rf rec; leakrank run -v -q -o rec --engine ebpf -- ./paced {work} 3");
        let (status, told) = outcome(&lab, &line);
        assert!(status == 0 && !told.contains(LINE), "{told}");
    }
}
