//! `check`, suppressions, baselines and `diff`.

use crate::support::*;

fn record(lab: &Lab, name: &str, flags: &str) {
    lab.build_with("cc", "story.c", "story", flags);
    lab.run(&format!("leakrank run -q -o {name} -- ./story"));
}

#[test]
fn a_team_adopts_the_check_and_burns_its_baseline_down() {
    let lab = lab!();
    record(&lab, "one", "-DFIRST=64 -DSECOND=0");
    expect(&lab, "leakrank check one", 1, &["FAIL", "log_event", "64 B per iteration"]);
    expect(
        &lab,
        "leakrank check one --write-baseline known && cat known",
        0,
        &["leak heap rate 64 per iteration ranks 1 in log_event in tiny_step in main"],
    );
    expect(&lab, "leakrank check one --baseline known", 0, &["PASS"]);

    record(&lab, "two", "-DFIRST=64 -DSECOND=9");
    assert!(
        !expect(&lab, "leakrank check two --baseline known", 1, &["new: cache_result", "owner application"])
            .contains("log_event")
    );
    let (_, junit) = outcome(&lab, "leakrank check two --baseline known --format junit");
    let junit = roxmltree::Document::parse(&junit).unwrap();
    let failed: Vec<_> = junit
        .descendants()
        .filter(|node| node.has_tag_name("failure"))
        .map(|node| node.parent().unwrap().attribute("name").unwrap())
        .collect();
    assert_eq!(failed, ["cache_result < tiny_step < main"]);

    record(&lab, "faster", "-DFIRST=640 -DSECOND=0 -DMOVED");
    expect(&lab, "leakrank check faster --baseline known", 1, &["faster: log_event"]);
    record(&lab, "moved", "-DFIRST=64 -DSECOND=0 -DMOVED -O1");
    expect(&lab, "leakrank check moved --baseline known", 0, &["PASS"]);
    record(&lab, "fixed", "-DFIRST=0 -DSECOND=0 -DMOVED");
    expect(&lab, "leakrank check fixed --baseline known", 0, &["stale entry from the baseline: log_event"]);

    let statuses = |pair: &str| {
        list(&json_of(&lab, &format!("leakrank diff {pair} --format json"))["changes"])
            .iter()
            .map(|change| change["status"].clone())
            .collect::<Value>()
    };
    assert_eq!(
        ["one fixed", "one two", "one faster", "faster one"].map(statuses),
        [json!(["fixed"]), json!(["new", "unchanged"]), json!(["faster"]), json!(["slower"])]
    );
    expect(&lab, "leakrank diff one fixed", 0, &["fixed: log_event"]);
}

#[test]
fn a_baseline_survives_another_mpi_library_and_rank_count() {
    let lab = lab!("mpirun.openmpi", "mpirun.mpich");
    for (mpi, ranks) in [("mpich", 2), ("openmpi", 4)] {
        lab.build_with(&format!("mpicc.{mpi}"), "tiles.c", "tiles", "");
        lab.run(&format!("leakrank run -q -o {mpi} --engine preload --iteration send_round -- mpirun.{mpi} -np {ranks} ./tiles 200 leak"));
    }
    expect(
        &lab,
        "leakrank check mpich --write-baseline known && leakrank check openmpi --baseline known && leakrank diff mpich openmpi",
        0,
        &["1 unchanged"],
    );
    for file in ["/usr/share/openmpi/openmpi-valgrind.supp", "/usr/lib/valgrind/python3.supp"] {
        assert!(!list(&Report::of(&lab, &format!("openmpi --suppressions {file}")).0["suppressions"]).is_empty());
    }
}

#[test]
fn limits_are_kept_and_a_doubtful_recording_never_passes() {
    let lab = lab!();
    record(&lab, "leaky", "-DFIRST=64 -DSECOND=0");
    expect(&lab, "leakrank check leaky --max-growth 64", 0, &["PASS"]);
    expect(&lab, "leakrank check leaky --max-growth 63", 1, &["log_event"]);
    expect(&lab, "leakrank check leaky --max-growth 1KiB --max-peak 4KiB", 1, &["peaked at"]);
    expect(&lab, "leakrank run -q -o short -- ./story 3; leakrank check short", 3, &["too short"]);
    expect(&lab, "leakrank run -q -o empty -- true; leakrank check empty", 3, &["no allocations"]);
    record(&lab, "clean", "-DFIRST=0 -DSECOND=0");
    assert_eq!(json_of(&lab, "leakrank check clean --format json")["outcome"], "clean");
    expect(&lab, "truncate -s -5 clean/*; leakrank check clean", 3, &["incomplete"]);
}

#[test]
fn suppressions_say_what_they_match_and_what_they_hide() {
    let lab = lab!("valgrind");
    record(&lab, "rec", "-DFIRST=64 -DSECOND=9");
    lab.run("printf 'leak:^log_ev\\nleak:*result$\\nleak:^event\\n' > lsan");
    expect(
        &lab,
        "leakrank check rec --suppressions lsan",
        0,
        &["`leak:^log_ev` HIDES A LEAK", "(lsan:3) matched nothing"],
    );
    expect(
        &lab,
        "leakrank check rec --suppressions lsan --deny-unused",
        1,
        &["`leak:^event` (lsan:3) matched nothing. Remove it"],
    );
    lab.run("printf '{\\nx\\nMemcheck:Leak\\nfun:?alloc\\n...\\nsrc:story.c:12\\nobj:*/story\\n}\\n{\\ny\\nMemcheck:Leak\\nfun:cache_result\\n}' > own");
    assert!(
        !expect(&lab, "leakrank check rec --suppressions own", 1, &["new: cache_result"]).contains("new: log_event")
    );
    expect(
        &lab,
        "leakrank check rec --gen-suppressions > ours; leakrank check rec --suppressions ours --deny-unused",
        0,
        &["PASS"],
    );
    lab.run("valgrind -q --leak-check=full --gen-suppressions=all ./story 2>&1 | grep -v == > theirs");
    expect(&lab, "leakrank check rec --suppressions theirs --deny-unused", 0, &["PASS"]);
    expect(&lab, "printf 'leak:a\\n\\nfun:b\\n' > bad; leakrank check rec --suppressions bad", 2, &["bad:3:"]);
}
