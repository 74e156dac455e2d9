//! What is committed in built form matches its source.

use crate::support::*;

#[test]
fn the_compiled_probes_are_not_stale() {
    let directory = repository("tracer-user/probes");
    let now = Lab::default().run(&format!("sh '{}/checksums.sh'", directory.display()));
    assert_eq!(now, std::fs::read_to_string(directory.join("checksums.txt")).unwrap(), "run `cargo xtask probes`");
}

#[test]
fn the_chart_library_is_the_locked_release() {
    let lab = lab!("$P/../../tracer-user/web/node_modules");
    for (ours, theirs) in [
        ("uPlot.iife.min.js", "dist/uPlot.iife.min.js"),
        ("uPlot.min.css", "dist/uPlot.min.css"),
        ("uPlot.LICENSE", "LICENSE"),
    ] {
        lab.run(&format!("cd $P/../../tracer-user/web; cmp vendor/{ours} node_modules/uplot/{theirs}"));
    }
}

#[test]
fn every_command_has_examples_and_a_manual_page() {
    let lab = Lab::default();
    lab.run("leakrank manuals share");
    for command in ["run", "attach", "report", "ranks", "flamegraph", "export", "diff", "check", "top", "doctor"] {
        expect(
            &lab,
            &format!("leakrank {command} --help; test -s share/man/man1/leakrank-{command}.1"),
            0,
            &[&format!("Examples: leakrank {command}")],
        );
    }
}
