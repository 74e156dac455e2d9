//! Tracing must not change what the job does, whatever its habits.

use crate::support::*;

pub fn build_habits(lab: &Lab) {
    build_habits_with(lab, "");
}

pub fn build_habits_with(lab: &Lab, flags: &str) {
    lab.build_with("cc", "habits.c", "habits", &format!("-Wl,-z,now {flags}"));
    lab.build_with("cc", "habits.c", "plugin.so", "-DPLUGIN -shared -fPIC");
    lab.run("mkdir copies");
}

/// Runs `job` untraced and traced, to the same output and status. Returns whether the recording is complete, in which
/// case its counts are exact.
#[track_caller]
pub fn compare(lab: &Lab, engine: &str, job: &str) -> bool {
    let plain = lab.attempt(job);
    let traced = lab.attempt(&format!("rm -rf rec; timeout 100 leakrank run -q -o rec --engine {engine} -- {job}"));
    let [expected, found] = [&plain, &traced].map(|done| (done.status, String::from_utf8_lossy(&done.stdout)));
    assert_eq!(found, expected, "{engine}: {job}\n{}", String::from_utf8_lossy(&traced.stderr));
    assert!(expected.1.lines().all(|line| !line.contains(':') || line.ends_with(": 0")), "{job}: {}", expected.1);
    let (report, blocks) = (Report::of(lab, "rec"), expected.1.lines().last().unwrap().parse::<u64>().unwrap());
    if report.0["complete"] == true {
        // By their size, since a plugin that comes and goes while eBPF cannot hold the thread leaves no names.
        let sites = report.figures();
        let live = sites.iter().map(|site| (total(site, "live_bytes"), total(site, "live_blocks")));
        let found: u64 = live.filter(|&(bytes, blocks)| bytes == 777 * blocks).map(|(_, blocks)| blocks).sum();
        assert_eq!(found, blocks, "{engine}: {job}");
    }
    report.0["complete"] == true
}

#[track_caller]
fn assert_unharmed_and_exact(lab: &Lab, jobs: &[&str]) {
    build_habits(lab);
    for engine in engines() {
        for job in jobs {
            assert!(compare(lab, engine, job), "{engine}: {job}: {}", Report::of(lab, "rec").warnings());
        }
    }
}

#[test]
fn small_stacks_and_stacks_of_its_own_are_safe() {
    assert_unharmed_and_exact(&lab!(), &["./habits small_thread signal_stack switched_stacks carved_stacks fibers"]);
}

#[test]
fn the_wrappers_take_under_512_bytes_of_the_callers_stack() {
    let lab = lab!();
    lab.build_with("cc", "stack_depth.c", "depth", "-Wl,-z,now");
    let bytes: u32 = lab.run("leakrank run -q -o rec --engine preload -- ./depth").trim().parse().unwrap();
    assert!((lab.run("./depth").trim().parse::<u32>().unwrap() + 1..512).contains(&bytes), "{bytes}");
    assert_eq!(Report::of(&lab, "rec").through("measure").len(), 2 * 3000);
}

#[test]
fn no_lock_hangs_a_forked_child_or_a_real_time_thread() {
    assert_unharmed_and_exact(&lab!("root"), &["./habits fork_in_loader", "./habits real_time"]);
}

#[test]
fn a_thread_may_free_the_record_that_has_its_id() {
    let lab = lab!("root");
    build_habits(&lab);
    for engine in engines() {
        assert!(compare(&lab, engine, "./habits freed_records"));
        assert!(Report::of(&lab, "rec").leaks_of("thread").is_empty(), "{engine}");
    }
}

#[test]
fn what_the_job_has_forbidden_itself_is_not_needed() {
    let jobs =
        ["./habits no_sockets plugin no_descriptors", "./habits own_network plugin locked_memory no_descriptors"];
    assert_unharmed_and_exact(&lab!("root"), &jobs);
}

#[test]
fn a_filter_that_would_kill_the_library_ends_its_counting_and_not_the_job() {
    let lab = lab!();
    build_habits(&lab);
    let cases = [
        ("./habits no_mremap no_descriptors child spawn", "the job set a seccomp filter"),
        ("./habits no_getpid child small_thread spawn", "the job set a seccomp filter"),
        ("./habits no_getpid_in_bare_child", "seccomp filter might have killed it"),
    ];
    for (job, said) in cases {
        assert!(!compare(&lab, "preload", job), "{job}");
        expect(&lab, "leakrank check rec", 3, &[said]);
        let with_fixed_code = "./habits with_fixed_code";
        for (start, flags) in [("", "--no-track mmap"), (with_fixed_code, ""), (with_fixed_code, "--no-track mmap")] {
            let run = format!("rm -rf rec; {start} leakrank run -q -o rec --engine preload {flags} -- {job}");
            assert_eq!(lab.run(&run), lab.run(job), "{run}");
            expect(&lab, "leakrank check rec", 3, &[said]);
        }
    }
}

#[test]
fn guards_within_its_own_stack_are_safe_where_nothing_can_be_hooked() {
    let lab = lab!();
    build_habits(&lab);
    let run = "./habits with_fixed_code leakrank run -q -o rec --engine preload -- ./habits carved_stacks";
    assert_eq!(lab.run(run), lab.run("./habits carved_stacks"));
}

#[test]
fn the_library_starts_with_under_8_mib_of_address_space() {
    let lab = lab!();
    assert_unharmed_and_exact(&lab, &["sh -c 'ulimit -v 320000; exec ./habits large_block'"]);
    let kibibytes =
        |run: &str| lab.run(&format!("{run} ./habits show_sizes")).lines().next().unwrap().parse::<u32>().unwrap();
    assert!(kibibytes("leakrank run -q -o sizes --engine preload --") - kibibytes("") < 8 << 10);
}

#[test]
fn the_job_sees_no_signal_of_ours_and_no_interruption() {
    assert_unharmed_and_exact(&lab!(), &["./habits ignored_signals caught_signal waits_for_signals failed_exec"]);
}

#[test]
fn deleted_plugins_leave_the_jobs_disk_and_are_one_site() {
    let lab = lab!("root");
    build_habits(&lab);
    for engine in engines() {
        let run =
            format!("leakrank run -q -o {engine} --engine {engine} --iteration load_copy -- ./habits deleted_copies");
        let on_small_disk = format!("unshare -m sh -c 'mount -t tmpfs -o size=256k none copies && {run}'");
        expect(&lab, &on_small_disk, 0, &["deleted_copies: 0"]);
        let report = Report::of(&lab, engine);
        assert_eq!((report.leaking(""), report.leaks_of("").len()), (vec!["leak"], 1));
        // The tracer's work for each copy stays the same only if it keeps nothing of them.
        assert!(list(&report.0["modules"]).len() < 10 && report.sites().len() < 100);
        expect(&lab, &format!("leakrank check {engine}"), 1, &["777 B per iteration"]);
    }
}

#[test]
fn a_library_that_is_cut_off_does_not_kill_the_tracer() {
    let lab = lab!("/usr/bin/python3");
    assert_unharmed_and_exact(&lab, &["./habits rewritten_copy"]);
    // This one is too old and too large to be copied.
    let script = "import _ctypes, ctypes, time; old = ctypes.CDLL('./old.so'); old.leak(); time.sleep(0.3); old.leak()\n\
                  _ctypes.dlclose(old._handle); open('old.so', 'w'); time.sleep(0.3)";
    for engine in engines() {
        lab.run("cp plugin.so old.so; truncate -s 1M old.so; sleep 1.1");
        trace(&lab, &format!("--engine {engine} -- /usr/bin/python3 -c \"{script}\"")).assert_complete();
    }
}

#[test]
fn a_build_with_address_sanitizer_runs_and_finds_its_own_leaks() {
    let lab = lab!();
    lab.build_with("cc", "shapes.c", "leaks", "-fsanitize=address");
    lab.run("echo 'int main(void) { __builtin_free(__builtin_malloc(7)); __builtin_puts(\"ok\"); }' > clean.c");
    lab.run("cc -fsanitize=address clean.c -o clean");
    for engine in engines() {
        let run = format!("rm -rf rec; leakrank run -q -o rec --engine {engine} --iteration step --");
        expect(&lab, &format!("{run} ./clean"), 0, &["ok"]);
        expect(
            &lab,
            &format!("{run} sh -c 'ASAN_OPTIONS=exitcode=9 ./leaks 100'"),
            9,
            &["LeakSanitizer: detected memory leaks"],
        );
        assert_eq!(Report::of(&lab, "rec").live("steady"), (4000, 100), "{engine}");
    }
}

#[test]
fn a_stopped_tracer_holds_a_preloaded_job_up_only_briefly_and_counts_the_gap() {
    let lab = lab!();
    build_habits(&lab);
    let job = "./habits wait_for_go child spawn plugin small_thread";
    let running = Running::start(&lab, &format!("leakrank run -q -o rec --engine preload -- {job}"));
    signal(running.pid, libc::SIGSTOP);
    lab.run("touch go");
    let state = || std::fs::read_to_string(format!("/proc/{}/status", running.job)).unwrap();
    wait_until("the job has ended", || state().contains("zombie"));
    signal(running.pid, libc::SIGCONT);
    let (status, printed) = running.finish();
    assert_eq!((status, printed.lines().last()), (Some(0), Some("67")));
    expect(&lab, "leakrank check rec", 3, &["counting ended early", "a forked child was not traced"]);
}

/// `./habits` must have been built.
pub fn assert_mixes_run_as_untraced(lab: &Lab, seeds: u64) {
    const HABITS: &str = "small_thread signal_stack switched_stacks fibers plugin other_namespace rewritten_copy fork_in_loader \
        no_sockets own_network large_block no_descriptors child child_without_descriptors own_pids spawn bare_spawn \
        failed_exec ignored_signals caught_signal waits_for_signals";
    let habits: Vec<&str> = HABITS.split_whitespace().collect();
    let mut whole_under_preload = 0;
    for seed in 0..seeds {
        let mut random = fastrand::Rng::with_seed(seed);
        let chosen: Vec<&str> = (0..random.usize(3..9)).map(|_| habits[random.usize(..habits.len())]).collect();
        let job = format!("./habits {}", chosen.join(" "));
        assert!(compare(lab, "ebpf", &job), "{job}: {}", Report::of(lab, "rec").warnings());
        whole_under_preload += u64::from(compare(lab, "preload", &job));
    }
    assert!((seeds / 4..seeds).contains(&whole_under_preload), "{whole_under_preload}");
}

#[test]
fn a_seeded_mix_of_habits_runs_as_untraced_and_is_exact_or_incomplete() {
    let lab = lab!("root");
    build_habits(&lab);
    assert_mixes_run_as_untraced(&lab, seeds(16));
}
