//! What the scans find within their default budgets. `holders.rs` has the same kinds of job live, with no budget.

use super::{ENGINES, if_live, replay};
use crate::holders::{assert_held, assert_roots_and_causes, build_holders};
use crate::support::*;

#[test]
fn each_kind_of_root_is_named_with_or_without_a_named_function() {
    let lab = lab!();
    if_live(|| build_holders(&lab));
    for engine in ENGINES {
        for (name, flags) in [("roots", ""), ("roots-named", "--iteration step")] {
            assert_roots_and_causes(&lab, &replay(&lab, name, engine, &format!("{flags} -- ./holders 500")));
        }
    }
}

#[test]
fn a_thousand_threads_and_a_heap_too_large_for_a_pause_get_their_holders_by_default() {
    let lab = lab!();
    if_live(|| ["roots", "large_heap"].into_iter().for_each(|program| lab.build(program)));
    for engine in ENGINES {
        for (name, job, holder) in
            [("many-threads", "roots many_threads", "history"), ("large-heap", "large_heap numbers 768 6", "list")]
        {
            let report = replay(&lab, name, engine, &format!("-- ./{job}"));
            assert!(!findings(&report).is_empty(), "{engine}: {}", lab.run("leakrank report rec --all"));
            assert_held(&findings(&report)[0], "global", json!(holder));
        }
    }
}

#[test]
fn untouched_address_space_does_not_keep_a_scan_from_its_end() {
    let lab = lab!();
    if_live(|| lab.build("roots"));
    for engine in ENGINES {
        let report = replay(&lab, "sparse", engine, "-- ./roots sparse");
        assert_eq!(report.main()[0]["scans"]["at_end"], true, "{engine}");
        expect(&lab, "leakrank report rec --all | grep -c 'Lost once'", 1, &[]);
    }
}
