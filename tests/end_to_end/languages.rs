//! C++, Fortran and Rust, and where names come from.

use crate::support::*;

#[test]
fn new_and_exceptions_work_under_every_allocator() {
    let lab = lab!("c++", "/usr/lib/x86_64-linux-gnu/libtcmalloc_minimal.so.4");
    lab.build_with("c++", "new_and_delete.cpp", "program", "");
    let libraries =
        [("", ""), ("libjemalloc.so.2", ""), ("libtcmalloc_minimal.so.4", ""), ("libmimalloc.so.2", "no-bad-alloc")];
    for (engine, (library, argument)) in engines().iter().flat_map(|engine| libraries.map(|library| (engine, library)))
    {
        lab.run(&format!("rm -rf rec; LD_PRELOAD={library} leakrank run -q -o rec --engine {engine} --iteration Solver::advance -- ./program {argument} > printed"));
        let (report, case) = (Report::of(&lab, "rec"), format!("{engine} {library}"));
        report.assert_complete();
        assert_eq!(lab.run("cat printed"), if argument.is_empty() { "caught 510\n" } else { "caught 500\n" }, "{case}");
        assert_eq!(
            report.leaking(""),
            ["Solver<double>::advance", "leaks_an_array", "leaks_an_int", "make_node"],
            "{case}"
        );
        let live =
            ["leaks_an_int", "leaks_an_array", "other_forms_once", "balanced"].map(|function| report.live(function));
        assert_eq!(live, [(4000, 1000), (100_000, 1000), (399, 4), (0, 0)], "{case}");
        let site = report.site("leaks_an_int");
        let frame = &site["stack"][number(&site["user_frame"]) as usize];
        assert_eq!(
            json!([site["owner"], site["stack_complete"], frame["file"], frame["line"]]),
            json!(["application", true, "new_and_delete.cpp", 19]),
            "{case}"
        );

        // The node, its key and its buffer are one finding. The two arrays only share the loop.
        let mut sizes: Vec<_> =
            list(&report.0["findings"]).iter().map(|finding| list(&finding["sites"]).len()).collect();
        sizes.sort_unstable();
        assert_eq!(sizes, [1, 1, 1, 3], "{case}");
        assert_eq!(list(&report.0["doubling_buffers"][0]["sizes"]).last().unwrap(), 8192, "{case}");
    }
    expect(&lab, "leakrank report rec --all", 0, &["Solver<…>::advance"]);
    expect(&lab, "leakrank report rec --all --full-names", 0, &["Solver<double>::advance"]);
}

#[test]
fn fortran_is_named_and_unwound_through_large_frames() {
    let lab = lab!("gfortran");
    lab.build_with("gfortran", "solver.f90", "solver", "-fopenmp");
    for (engine, iteration) in
        engines().iter().flat_map(|engine| ["--iteration solver_mod::advance", ""].map(|flag| (engine, flag)))
    {
        let report = trace(&lab, &format!("--engine {engine} {iteration} -- ./solver"));
        assert_eq!(
            (report.leaking(""), &report.main()[0]["iterations"]),
            (vec!["solver_mod::advance"], &json!(100)),
            "{engine} {iteration}"
        );
        let site = report.leaks_of("")[0];
        assert_eq!((total(site, "live_bytes"), functions(site).contains(&"main")), (8000, true));
    }
    if !has_ebpf() {
        return;
    }
    let report = trace(&lab, "--track threads -- ./solver");
    let team: Vec<_> = report
        .sites()
        .into_iter()
        .filter(|site| site["kind"] == "thread")
        .map(|site| (&site["verdict"], total(site, "live_blocks")))
        .collect();
    assert_eq!(team, [(&json!("pool"), 2)]);
}

#[test]
fn rust_is_demangled() {
    let lab = lab!();
    lab.run(&format!("{} -O -g --edition 2024 $P/forgets.rs", env!("CARGO").replace("bin/cargo", "bin/rustc")));
    for engine in engines() {
        let report = trace(&lab, &format!("--engine {engine} --iteration forgets::step -- ./forgets"));
        assert_eq!((report.leaking(""), report.live("forgets::step")), (vec!["forgets::step"], (7200, 100)));
    }
}

#[test]
fn a_separate_debug_file_is_used_only_if_it_is_of_this_build() {
    let lab = lab!("objcopy");
    lab.build("shapes");
    lab.run("objcopy --only-keep-debug shapes shapes.debug && strip shapes && objcopy --add-gnu-debuglink=shapes.debug shapes");
    assert_eq!(trace(&lab, "-- ./shapes 20").site("steady")["stack"][0]["file"], "shapes.c");
    lab.build_with("cc", "shapes.c", "other", "-O0");
    lab.run("objcopy --only-keep-debug other shapes.debug");
    let report = trace(&lab, "-- ./shapes 20");
    assert!(
        report
            .sites()
            .into_iter()
            .all(|site| site["stack"][0]["function"].is_null() && site["stack"][0]["module"] == "shapes")
    );
    expect(&lab, "leakrank export rec --format folded", 0, &[";shapes+0x"]);
}

#[test]
fn a_libc_from_elsewhere_is_the_one_traced() {
    let lab = lab!();
    lab.build("shapes");
    lab.run("mkdir own; cp /lib/x86_64-linux-gnu/libc.so.6 own");
    for engine in engines() {
        assert_eq!(
            trace(&lab, &format!("--engine {engine} -- env LD_LIBRARY_PATH=own ./shapes 20")).live("steady"),
            (800, 20)
        );
    }
}
