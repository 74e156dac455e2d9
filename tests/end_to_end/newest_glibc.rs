//! The newest C library, whose stacks and heaps are laid out otherwise than the system's.

use crate::harm::{assert_mixes_run_as_untraced, build_habits_with};
use crate::holders::{assert_graphs_are_right, lost};
use crate::support::*;

const LIBRARIES: &str = "${LEAKRANK_CACHE:-$HOME/.cache/leakrank}/newest-glibc/usr/lib/x86_64-linux-gnu";

/// A lab, and the flags that link a program with that library.
fn lab_and_flags(also: &str) -> Option<(Lab, String)> {
    let flags = format!("-Wl,--dynamic-linker={LIBRARIES}/ld-linux-x86-64.so.2,--disable-new-dtags,-rpath,{LIBRARIES}");
    Some((lab_with(&[LIBRARIES, also])?, flags))
}

#[test]
fn a_stack_with_no_guard_mapping_is_a_stack_all_the_same() {
    let Some((lab, flags)) = lab_and_flags("cc") else { return };
    lab.build_with("cc", "roots.c", "roots", &flags);
    for engine in engines() {
        let report = trace(&lab, &format!("--engine {engine} --scan always -- ./roots below_stack_pointer"));
        assert!(lost(&report, "lose") >= 48, "{engine}");
        expect(&lab, "leakrank check rec --deny-lost --allow-undecided", 1, &[]);

        trace(&lab, &format!("--engine {engine} --iteration step -- ./roots unjoined_threads"));
        expect(&lab, "leakrank report rec", 0, &["which explain all of it", "leak of threads"]);
    }
}

#[test]
fn random_graphs_are_scanned_rightly() {
    let Some((lab, flags)) = lab_and_flags("cc") else { return };
    lab.build_with("cc", "graphs.c", "graphs", &flags);
    assert_graphs_are_right(&lab, seeds(6));
}

#[test]
fn mixes_of_habits_run_as_untraced() {
    let Some((lab, flags)) = lab_and_flags("root") else { return };
    build_habits_with(&lab, &flags);
    assert_mixes_run_as_untraced(&lab, seeds(8));
}
