//! The ledger is exact, or says that it is not.

use crate::support::*;

#[test]
fn odd_calls_leave_exactly_what_they_should() {
    let lab = lab!();
    let builds = ["", "-static", "-no-pie -fcf-protection -fno-omit-frame-pointer"];
    let cases = engines().into_iter().flat_map(|engine| builds.map(|flags| (flags, engine)));
    for (flags, engine) in cases.filter(|&case| case != ("-static", "preload")) {
        lab.build_with("cc", "odd_calls.c", "odd", flags);
        let report = trace(&lab, &format!("--engine {engine} -- ./odd"));
        report.assert_complete();
        for (function, live) in [
            ("each_of_the_family", (11_111_111, 8)),
            ("failed_realloc", (77, 1)),
            ("realloc_of_null", (123, 1)),
            ("realloc_then_free", (0, 0)),
            ("leaking_thread", (800_000, 200_000)),
            ("racing_thread", (400_000, 200)),
            ("before_longjmp", (31, 1)),
            ("raises_signal", (55, 1)),
            ("on_own_stack", (66, 1)),
            ("never_touched", (1 << 30, 1)),
            ("recurse", (88, 1)),
            ("ends_in_a_call", (99, 1)),
            ("realigned_frame", (44, 1)),
            ("in_constructor", (22, 1)),
        ] {
            assert_eq!(report.live(function), live, "{function}, {engine} {flags}");
            assert_eq!(report.site(function)["stack_complete"], function != "recurse", "{}", report.site(function));
        }
        let handed_over =
            report.sites().into_iter().find(|site| functions(site)[0] == "freed_by_another_thread").unwrap();
        assert_eq!((total(handed_over, "peak_bytes"), total(handed_over, "live_bytes")), (4242, 0));
        assert_eq!(functions(report.site("recurse")).len(), 256);
        assert_eq!(report.main()[0]["truncated_stacks"], 1);
        assert_eq!(functions(report.site("inlined_helper"))[..3], ["inlined_helper", "calls_inlined", "main"]);
        let mut failed: Vec<_> = list(&report.0["failed_allocations"])
            .iter()
            .map(|each| (functions(each)[0], number(&each["size"])))
            .collect();
        failed.sort_unstable();
        let calls = [100, 18446744071562067968, u64::MAX, u64::MAX].map(|size| ("failing_calls", size));
        assert_eq!(failed, [&[("failed_realloc", u64::MAX / 2)], &calls[..]].concat());
        expect(
            &lab,
            "leakrank report rec --all | grep -A1 -E '^(FAILED|Peak|warn)'",
            0,
            &["-2147483648", "never touched", "cut at 256 frames"],
        );
    }
}

fn assert_books_agree(lab: &Lab, report: &Report) {
    report.assert_complete();
    let books = lab.run("cat printed");
    assert_eq!(books.lines().count(), 9);
    for line in books.lines() {
        let function = line.split(' ').next().unwrap();
        let ((bytes, blocks), calls) = (
            report.live(function),
            report.through(function).iter().map(|site| total(site, "allocations")).sum::<u64>(),
        );
        assert_eq!(format!("{function} {bytes} {blocks} {calls}"), line);
    }
}

/// A million operations take the eBPF engine seconds, so it runs all its seeds at that size only on request.
#[test]
fn a_random_program_agrees_with_its_own_books() {
    let lab = lab!();
    lab.build("own_books");
    for (seed, engine) in engines().into_iter().flat_map(|engine| (1..=seeds(20)).map(move |seed| (seed, engine))) {
        let is_full = engine == "preload" || seed == 1 || is_long();
        let report = trace(
            &lab,
            &format!("--engine {engine} -- ./own_books {seed} 8 {}", if is_full { 1_000_000 } else { 40_000 }),
        );
        assert_books_agree(&lab, &report);
    }
}

#[test]
fn totals_agree_with_valgrind() {
    let lab = lab!("valgrind");
    lab.build_with("cc", "own_books.c", "own_books", "-DWITHOUT_PVALLOC");
    let theirs = lab.run("valgrind --run-libc-freeres=no ./own_books 5 1 20000 2>&1 >printed | tr -d ,");
    for engine in engines() {
        let report = trace(&lab, &format!("--engine {engine} -- ./own_books 5 1 20000"));
        let sum = |field| report.sites().into_iter().map(|site| total(site, field)).sum::<u64>();
        let in_use = format!("in use at exit: {} bytes in {} blocks", sum("live_bytes"), sum("live_blocks"));
        assert_says(
            &theirs,
            &[
                &in_use,
                &format!("usage: {} allocs", sum("allocations")),
                &format!("frees {} bytes allocated", sum("allocated_bytes")),
            ],
        );
    }
}

#[test]
fn other_allocators_are_exact_too() {
    let lab = lab!("/usr/lib/x86_64-linux-gnu/libjemalloc.so.2", "/usr/lib/x86_64-linux-gnu/libmimalloc.so.2");
    lab.build("own_books");
    lab.build("prefixed_allocator");
    for engine in engines() {
        for library in ["libjemalloc.so.2", "libtcmalloc_minimal.so.4", "libmimalloc.so.2"] {
            lab.build_with("cc", "own_books.c", "linked", &format!("-DWITHOUT_PVALLOC -l:{library}"));
            lab.run(&format!("rm -rf rec; leakrank run -q -o rec --engine {engine} -- ./linked 3 4 20000 | grep -v by_6 > printed; echo by_0 >> printed"));
            let report = Report::of(&lab, "rec");
            report.assert_complete();
            for line in lab.run("cat printed").lines().take(8) {
                let function = line.split(' ').next().unwrap();
                assert!(
                    line.starts_with(&format!("{function} {} {} ", report.live(function).0, report.live(function).1)),
                    "{engine} {library}: {line}"
                );
            }
        }
        let report = trace(&lab, &format!("--engine {engine} --iteration step -- ./prefixed_allocator"));
        assert_eq!((report.live("step"), report.leaking("")), ((5000, 100), vec!["step"]), "{engine}");
    }
}

#[test]
fn each_plugin_keeps_its_own_names() {
    let lab = lab!();
    lab.build("plugins");
    lab.build_with("cc", "plugins.c", "first.so", "-shared -fPIC -DNAME=in_first -DSIZE=10");
    lab.build_with("cc", "plugins.c", "other.so", "-shared -fPIC -DNAME=in_other -DSIZE=20");
    for engine in engines() {
        let report = trace(
            &lab,
            &format!("--engine {engine} --iteration plugin_step -- ./plugins ./first.so ./other.so ./first.so"),
        );
        assert_eq!((report.live("in_first"), report.live("in_other")), ((420, 42), (420, 21)), "{engine}");
        assert_eq!(report.site("in_other")["stack"][0]["module"], "other.so");
        assert_eq!(
            (&report.main()[0]["truncated_stacks"], &report.main()[0]["iterations"]),
            (&json!(0), &json!(60)),
            "{engine}"
        );
    }
}

#[test]
fn a_plugin_that_is_loaded_again_and_again_counts_each_call_once() {
    let lab = lab!();
    lab.build("plugins");
    lab.build_with("cc", "plugins.c", "first.so", "-shared -fPIC -DNAME=in_first -DSIZE=10");
    let ways: &[&str] = if has_ebpf() { &["preload", "ebpf", "ebpf --legacy-links"] } else { &["preload"] };
    for way in ways {
        // Tracers that run side by side delay each other's detaching.
        lab.run(&format!(
            "for n in 1 2 3 4; do rm -rf rec$n; leakrank run -q -o rec$n --engine {way} --iteration plugin_step -- ./plugins {} & done; wait",
            "./first.so ".repeat(20)
        ));
        for recording in ["rec1", "rec2", "rec3", "rec4"] {
            let report = Report::of(&lab, recording);
            assert_eq!((&report.main()[0]["iterations"], report.live("in_first")), (&json!(400), (4200, 420)), "{way}");
        }
    }
}

#[test]
fn each_process_of_a_family_has_its_own_ledger() {
    let lab = lab!();
    lab.build("families");
    for engine in engines() {
        let pool = trace(&lab, &format!("--engine {engine} -- ./families pool"));
        pool.assert_complete();
        assert_eq!(
            (pool.main().len(), pool.live("before_fork"), pool.live("in_child")),
            (97, (1000, 1), (960, 96)),
            "{engine}"
        );
        let spawned = trace(&lab, &format!("--engine {engine} -- ./families spawn"));
        assert_eq!((spawned.live("in_new_program"), spawned.through("before_exec").len()), ((60, 3), 0), "{engine}");
    }
}

#[test]
fn threads_that_outlive_main_are_counted_or_the_recording_says_that_they_were_not() {
    let lab = lab!();
    lab.build("families");
    for (engine, case) in
        engines().iter().flat_map(|engine| [(engine, "main-exits"), (engine, "main-exits-then-child")])
    {
        let report = trace(&lab, &format!("--engine {engine} -- ./families {case}"));
        // The child's end takes the probes away, and so can the end of any other test.
        if *engine == "ebpf" && report.0["complete"] == false {
            assert_says(&report.warnings(), &["main thread ended", "--engine preload"]);
        } else {
            report.assert_complete();
            assert_eq!(report.live("outlives_main"), (3000, 100), "{engine} {case}");
        }
    }
    if has_ebpf() {
        let old = trace(&lab, "--engine ebpf --legacy-links -- ./families main-exits");
        assert_says(&old.warnings(), &["main thread ended"]);
    }
}

#[test]
fn tables_grow_to_ten_million_blocks_and_200000_stacks() {
    let lab = lab!();
    lab.build("crowded");
    for engine in engines() {
        let blocks = if engine == "preload" || is_long() { 10_000_000 } else { 1_200_000 };
        lab.run(&format!("rm -rf rec; leakrank run -q -o rec --engine {engine} -- ./crowded {blocks} 200000"));
        let recording = leakrank::recording::Recording::open(&lab.path("rec")).unwrap();
        let job = leakrank::analysis::Job::of(&recording, &Default::default(), |_| {});
        let sites: Vec<_> =
            job.sites.iter().filter(|site| site.stack.frames().next().unwrap().name() == "descend").collect();
        assert!(job.complete, "{}", Report::of(&lab, "rec --findings-only").warnings());
        assert_eq!(sites.len(), 200_000);
        assert!(sites.iter().all(|site| site.entries[0].totals().live.blocks == blocks / 200_000));
    }
}

#[test]
fn what_does_not_fit_is_counted_and_names_the_flag() {
    let lab = lab!();
    lab.build("crowded");
    let over = |arguments: &str, blocks: u64, flag: &str| {
        let report = trace(&lab, arguments);
        let lost = number(&report.main()[0]["lost_events"]);
        assert_eq!(report.0["complete"], false);
        assert_says(&report.warnings(), &[flag]);
        assert!(lost > 0 && lost + report.live("descend").1 >= blocks, "{arguments}");
        assert_ne!(outcome(&lab, "leakrank check rec").0, 0);
    };
    if has_ebpf() {
        over("--engine ebpf --max-blocks 1 -- ./crowded 150000 1", 150_000, "--max-blocks");
        over("--engine ebpf --buffer 4KiB --release-after 0.1s -- ./crowded 50000 50000", 50_000, "--buffer");
    }
    over("--engine preload --max-sites 100 -- ./crowded 1000 1000", 1000, "--max-sites");
}

#[test]
fn the_recording_names_its_builds_its_writer_and_each_parent() {
    let lab = lab!("readelf");
    lab.build("families");
    let build_id = lab.run("readelf -n families | awk '/Build ID/ { printf $3 }'");
    let version = lab.run("leakrank --version");
    for engine in engines() {
        let report = trace(&lab, &format!("--engine {engine} -- ./families pool"));
        let module = json!({"path": lab.path("families"), "build_id": build_id});
        assert!(list(&report.0["modules"]).contains(&module), "{engine}: {}", report.0["modules"]);
        let [parent, children @ ..] = &report.main()[..] else { panic!("no process was recorded") };
        assert!(children.len() == 96 && children.iter().all(|child| child["parent_pid"] == parent["pid"]), "{engine}");
        assert_eq!(format!("leakrank {}\n", parent["recorded_by"].as_str().unwrap()), version);
        assert_eq!(parent["architecture"], std::env::consts::ARCH);
    }
}
