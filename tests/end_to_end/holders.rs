//! The pointer scan: what is lost, what is held and by what, and that the job cannot tell.

use crate::replays::answers::assert_opens_with;
use crate::support::*;

pub fn lost(report: &Report, function: &str) -> u64 {
    report.site(function);
    report.through(function).iter().map(|site| total(site, "lost_blocks")).sum()
}

/// The numbers of held and of lost blocks that `graphs` printed.
fn books(lab: &Lab) -> [u64; 2] {
    let printed = lab.run("cat printed");
    printed.split_whitespace().map(|count| count.parse().unwrap()).collect::<Vec<_>>().try_into().unwrap()
}

/// The finding that has the worst site through `function`.
#[track_caller]
pub fn finding<'a>(report: &'a Report, function: &str) -> &'a Value {
    let id = &report.site(function)["id"];
    let found = findings(report).iter().find(|finding| list(&finding["sites"]).contains(id));
    found.unwrap_or_else(|| panic!("{function} is in no finding: {}", report.site(function)["reason"]))
}

#[track_caller]
pub fn assert_held(finding: &Value, root: &str, name: Value) {
    let found = [&finding["reach"], &finding["held_by"]["root"], &finding["held_by"]["name"]];
    assert_eq!(found, [&json!("held"), &json!(root), &name], "{finding}");
}

/// Kills `graphs` once it has had a scan that began after its graph was built.
fn trace_until_scanned(lab: &Lab, arguments: &str) {
    let mut tracer =
        lab.command(&format!("exec leakrank run -q -o rec {arguments} endless > printed 2> said")).spawn().unwrap();
    let scans = || {
        let report = serde_json::from_slice::<Value>(&lab.attempt("leakrank report rec --format json").stdout);
        report.ok().and_then(|report| report["processes"][0]["scans"]["count"].as_u64()).unwrap_or(0)
    };
    wait_until("the graph is built", || !lab.run("cat printed || true").is_empty());
    let before = scans();
    wait_until("two more scans are recorded", || scans() > before + 1);
    signal(tracer.id() as i32, libc::SIGTERM);
    tracer.wait().unwrap();
}

/// `./graphs` must have been built.
pub fn assert_graphs_are_right(lab: &Lab, seeds: u64) {
    for engine in engines() {
        let (mut found, mut all) = (0, 0);
        for seed in 1..=seeds {
            lab.run("rm -rf rec printed");
            let job = format!("./graphs {seed} {}", 1 + seed / 2 % 4);
            // Every other run leaves a scan in mid-step as its last.
            match seed % 2 {
                0 => trace_until_scanned(lab, &format!("--engine {engine} --scan always -- {job}")),
                _ => _ = trace(lab, &format!("--engine {engine} --scan always --iteration step -- {job}")),
            }
            let (report, [held, truly_lost]) = (Report::of(lab, "rec"), books(lab));
            assert!(held > 500 && truly_lost > 500);
            assert_eq!((report.live("make_held").1, lost(&report, "make_held")), (held, 0), "{engine}: {job}");
            found += lost(&report, "make_lost");
            all += truly_lost;
        }
        println!("{engine}: {found} of {all} lost blocks were found");
        assert!(100 * found >= 99 * all);
    }
}

#[test]
fn in_random_graphs_nothing_held_is_called_lost_and_nearly_all_that_is_lost_is_found() {
    let lab = lab!();
    lab.build("graphs");
    assert_graphs_are_right(&lab, seeds(16));
}

#[test]
fn the_counts_are_valgrinds() {
    let lab = lab!("valgrind");
    lab.build("graphs");
    for seed in 1..=3 {
        let log = lab.run(&format!("valgrind --leak-check=summary ./graphs {seed} 1 2>&1"));
        let sum = |word: usize| -> u64 {
            let figure =
                |kind: &str| log.split(kind).nth(1).unwrap().split_whitespace().nth(word).unwrap().replace(',', "");
            ["definitely lost:", "indirectly lost:"].map(|kind| figure(kind).parse::<u64>().unwrap()).iter().sum()
        };
        for engine in engines() {
            let report = trace(&lab, &format!("--engine {engine} --scan always -- ./graphs {seed} 1"));
            let heap = || report.sites().into_iter().filter(|site| site["kind"] == "heap");
            let ours = ["lost_bytes", "lost_blocks"].map(|field| heap().map(|site| total(site, field)).sum::<u64>());
            assert_eq!(ours, [sum(0), sum(3)], "{engine}, seed {seed}");
        }
    }
}

pub fn build_holders(lab: &Lab) {
    lab.build_with("cc", "holders_plugin.c", "libplugin.so", "-shared -fPIC");
    lab.build_with("g++", "holders.cpp", "holders", "-L. -lplugin -Wl,-rpath,$LAB");
}

/// Checks `rec`, which is of `./holders 500`.
#[track_caller]
pub fn assert_roots_and_causes(lab: &Lab, report: &Report) {
    assert_held(finding(report, "record"), "global", json!("history"));
    assert_held(finding(report, "per_thread"), "thread-local", json!("recent"));
    assert_held(finding(report, "keep_in_plugin"), "thread-local", json!("plugin_list"));
    assert_held(finding(report, "on_stack"), "stack", json!("main"));
    assert_held(finding(report, "in_mapping"), "mapping", Value::Null);
    assert_eq!(finding(report, "half_and_half")["reach"], "mixed");
    let ring = finding(report, "describe");
    assert_eq!([&ring["reach"], &ring["user_frame"]["function"]], ["lost", "lose_ring"]);
    let at = |function: &str| findings(report).iter().filter(|each| each["user_frame"]["function"] == function).count();
    assert_eq!(["record", "link_to", "lose_two"].map(at), [1, 2, 2]);
    assert_eq!(findings(report).len(), 11);
    let way =
        "held by the global `history` (holders.cpp:17), through the vector allocated in `record` (holders.cpp:24)";
    expect(lab, "leakrank report rec --all", 0, &[way, "That may be meant", "the stack frame of `main`"]);
}

#[test]
fn each_kind_of_root_is_named_and_each_cause_is_one_finding() {
    let lab = lab!("g++");
    build_holders(&lab);
    for engine in engines() {
        let user = if engine == "preload" { unprivileged(&lab) } else { "" };
        let run = format!("leakrank run -q -o rec --engine {engine} --scan always --iteration step");
        lab.run(&format!("rm -rf rec; {user} {run} -- ./holders 500"));
        assert_roots_and_causes(&lab, &Report::of(&lab, "rec"));
    }
}

#[test]
fn a_thousand_threads_do_not_hide_a_holder() {
    let lab = lab!();
    lab.build("roots");
    for engine in engines() {
        let report = trace(&lab, &format!("--engine {engine} --scan always --iteration step -- ./roots many_threads"));
        assert_held(finding(&report, "step"), "global", json!("history"));
    }
}

#[test]
fn a_fortran_modules_array_is_held_by_its_name() {
    let lab = lab!("gfortran");
    lab.build_with("gfortran", "growing_module.f90", "module", "-fno-inline");
    for engine in engines() {
        let report = trace(&lab, &format!("--engine {engine} --scan always --iteration results::append -- ./module"));
        assert_held(&findings(&report)[0], "global", json!("results::energies"));
        expect(&lab, "leakrank report rec", 0, &["`results::energies` (growing_module.f90:4)"]);
    }
}

#[test]
fn the_pools_of_mpi_are_held_and_the_record_that_tiles_drops_is_lost() {
    let lab = lab!("mpirun.openmpi");
    lab.build_with("mpicc.openmpi", "tiles.c", "tiles", "");
    for engine in engines_for("openmpi") {
        let report = trace(
            &lab,
            &format!("--engine {engine} --scan always --iteration send_round -- mpirun.openmpi -np 2 ./tiles 200 leak"),
        );
        assert_eq!(
            (&finding(&report, "remember_tile")["reach"], lost(&report, "remember_tile")),
            (&json!("lost"), 199)
        );
        let pools: Vec<_> = report.through("MPI_Issend").into_iter().filter(|site| site["verdict"] == "pool").collect();
        assert!(!pools.is_empty());
        for pool in pools {
            assert_eq!([&pool["reach"], &pool["held_by"]["root"]], ["held", "global"], "{pool}");
            assert!(pool["held_by"]["module"].as_str().unwrap().contains(".so") && total(pool, "lost_blocks") == 0);
        }
    }
}

#[test]
fn lost_blocks_leak_after_five_iterations_and_beneath_churn_but_not_in_a_warm_up() {
    let lab = lab!();
    lab.build("losses");
    for engine in engines() {
        let run = |arguments: &str| {
            trace(&lab, &format!("--engine {engine} --scan always --iteration step -- ./losses {arguments}"))
        };
        assert_eq!(finding(&run("tiny 5"), "drop")["reach"], "lost");
        expect(&lab, "leakrank check rec", 1, &["over 3 scans", "It is lost"]);
        let beneath = run("beneath 40");
        assert_eq!(finding(&beneath, "churn")["reach"], "lost");
        assert_rate(&finding(&beneath, "churn")["bytes_per_iteration"], 32.0, 0.1);
        run("churn 40").assert_no_leak();
        run("warmup 200").assert_no_leak();
    }
}

#[test]
fn blocks_that_were_lost_once_fail_only_the_check_that_asks() {
    let lab = lab!();
    lab.build("losses");
    let entry = |kinds: &str| {
        format!("printf '{{\\nx\\nMemcheck:Leak\\nmatch-leak-kinds: {kinds}\\n...\\nfun:parse_input\\n}}\\n' > s")
    };
    for engine in engines() {
        trace(&lab, &format!("--engine {engine} --scan always --iteration step -- ./losses once 50"));
        expect(&lab, "leakrank check rec", 0, &["PASS"]);
        expect(&lab, "leakrank report rec --all", 0, &["Lost once, which is no leak: 1 site", "3.63 KiB in 60 blocks"]);
        expect(
            &lab,
            "leakrank check rec --deny-lost --gen-suppressions made",
            1,
            &["lost once: 3.63 KiB in 60 blocks"],
        );
        expect(&lab, "leakrank check rec --deny-lost --suppressions made", 0, &[]);
        for (kinds, status) in [("definite,indirect", 0), ("reachable", 1)] {
            expect(&lab, &format!("{}; leakrank check rec --deny-lost --suppressions s", entry(kinds)), status, &[]);
        }
        trace(&lab, &format!("--engine {engine} --scan always --iteration step -- ./losses none 50"));
        expect(&lab, "leakrank check rec --deny-lost", 0, &["PASS"]);
        for (mode, status) in [("none", 0), ("once", 1)] {
            trace(&lab, &format!("--engine {engine} --scan always -- ./losses {mode} 1"));
            expect(&lab, "leakrank check rec --deny-lost --allow-undecided", status, &[]);
        }
        trace(&lab, &format!("--engine {engine} --scan never --iteration step -- ./losses once 50"));
        expect(&lab, "leakrank check rec --deny-lost", 3, &["needs a pointer scan at the end"]);
    }
}

#[test]
fn without_a_scan_the_fields_are_null_and_the_report_says_why() {
    let lab = lab!();
    lab.build("large_heap");
    let assert_unknown = |why: &str| {
        let report = Report::of(&lab, "rec");
        let (finding, entry) = (&findings(&report)[0], &report.worst()["per_process"][0]);
        assert!([&finding["reach"], &finding["held_by"], &entry["lost_blocks"]].iter().all(|field| field.is_null()));
        expect(&lab, "leakrank report rec", 0, &["Whether it is lost or held is not known", why]);
    };
    trace(&lab, "--sample 64 -- ./large_heap list 1 1");
    assert_unknown("--sample counts few");
    // A process that is not dumpable can be traced only with privilege.
    lab.run("echo '#include <sys/prctl.h>\n__attribute__((constructor)) void f(void) { prctl(PR_SET_DUMPABLE, 0); }' > hide.c");
    lab.build_with("cc", "large_heap.c", "hidden", "hide.c");
    lab.run(&format!("rm -rf rec; {} leakrank run -q -o rec -- ./hidden list 1 1", unprivileged(&lab)));
    assert_unknown("was not allowed");
    if has_ebpf() {
        let job = Running::start(&lab, "./large_heap list 1 60");
        lab.run(&format!("rm -rf rec; leakrank attach -q -o rec --duration 1.5s --pid {}", job.job));
        assert_unknown("Add --scan auto");
        lab.run(&format!("rm -rf rec; leakrank attach -q -o rec --duration 1.5s --scan always --pid {}", job.job));
        assert_held(&findings(&Report::of(&lab, "rec"))[0], "global", json!("list"));
    }
}

#[test]
fn a_heap_too_large_for_the_budget_is_scanned_only_if_asked() {
    let lab = lab!();
    lab.build("large_heap");
    let scans = |flag: &str| {
        trace(&lab, &format!("--engine preload {flag} -- ./large_heap numbers 1024")).main()[0]["scans"].clone()
    };
    let (by_default, always) = (scans(""), scans("--scan always"));
    assert_eq!([&by_default["at_end"], &always["at_end"]], [false, true]);
    assert_says(by_default["skipped"].as_str().unwrap(), &["1% of the run"]);
}

#[test]
fn the_job_cannot_tell_that_it_is_scanned() {
    let lab = lab!();
    lab.build("undisturbed");
    for engine in engines() {
        for named in ["", "--iteration step"] {
            let report = trace(&lab, &format!("--engine {engine} --scan always {named} -- ./undisturbed"));
            assert!(number(&report.main()[0]["scans"]["count"]) >= 5, "{}", report.main()[0]);
        }
    }
}

#[test]
fn a_forked_worker_and_other_allocators_have_lost_growth_called_lost_and_held_growth_held() {
    let lab =
        lab!("g++", "/usr/lib/x86_64-linux-gnu/libjemalloc.so.2", "/usr/lib/x86_64-linux-gnu/libtcmalloc_minimal.so.4");
    lab.build_with("cc", "holders_plugin.c", "libplugin.so", "-shared -fPIC");
    for (library, fork) in [("", "fork"), ("-l:libjemalloc.so.2", ""), ("-l:libtcmalloc_minimal.so.4", "")] {
        lab.build_with(
            "g++",
            "holders.cpp",
            "holders",
            &format!("-L. -lplugin -Wl,-rpath,$LAB,--no-as-needed {library}"),
        );
        for engine in engines() {
            let report =
                trace(&lab, &format!("--engine {engine} --scan always --iteration step -- ./holders 300 {fork}"));
            assert_held(finding(&report, "record"), "global", json!("history"));
            assert_eq!(finding(&report, "describe")["reach"], "lost", "{engine} {library}");
            assert_ne!(finding(&report, "in_mapping")["reach"], "lost", "{engine} {library}");
        }
    }
}

#[test]
fn the_job_runs_on_if_the_tracer_dies_during_a_scan() {
    let lab = lab!();
    lab.build("large_heap");
    for engine in engines() {
        let line =
            format!("leakrank run -q -o rec-{engine} --engine {engine} --scan nonstop -- ./large_heap numbers 256 3");
        let tracer = Running::start(&lab, &line);
        let descriptors = format!("ls -l /proc/{}/fd 2> /dev/null | grep -q {}/mem", tracer.pid, tracer.job);
        wait_until("it is being scanned", || lab.attempt(&descriptors).status.success());
        signal(tracer.pid, libc::SIGKILL);
        assert_eq!(tracer.finish(), (None, "done\n".to_owned()));
    }
}

#[test]
fn identifiers_that_hdf5_keeps_are_led_back_to_the_calls_that_made_them() {
    let lab = lab!("/usr/include/hdf5/openmpi/hdf5.h");
    let hdf5 = "-I/usr/include/hdf5/openmpi -lhdf5_openmpi";
    lab.build_with("mpicc.openmpi", "open_identifiers.c", "identifiers", hdf5);
    for engine in engines() {
        for (left_open, expected) in [("sp", &[10, 11][..]), ("s", &[10]), ("p", &[11]), ("t", &[21])] {
            let report =
                trace(&lab, &format!("--engine {engine} --scan always --iteration save -- ./identifiers {left_open}"));
            let mut lines: Vec<u64> =
                findings(&report).iter().map(|each| number(&each["user_frame"]["line"])).collect();
            lines.sort_unstable();
            assert_eq!(lines, expected, "{}", lab.run("leakrank report rec"));
            assert_opens_with(&lab, &["leak: H5", "open_identifiers.c"]);
        }
    }
}

#[test]
fn a_freed_block_holds_nothing_wherever_the_main_arena_is() {
    let lab = lab!();
    lab.build("roots");
    for engine in engines() {
        for huge in [0, 1, 2] {
            let job = format!("env GLIBC_TUNABLES=glibc.malloc.hugetlb={huge} ./roots in_freed_block");
            assert!(
                lost(&trace(&lab, &format!("--engine {engine} --scan always -- {job}")), "lose") >= 48,
                "{engine}: {job}"
            );
        }
    }
}

#[test]
fn a_scan_passes_over_untouched_address_space() {
    let lab = lab!();
    lab.build("roots");
    for engine in engines() {
        let report = trace(&lab, &format!("--engine {engine} --scan always -- ./roots sparse"));
        assert_eq!(report.main()[0]["scans"]["at_end"], true, "{engine}");
        expect(&lab, "leakrank report rec --all | grep -c 'Lost once'", 1, &[]);
    }
}
