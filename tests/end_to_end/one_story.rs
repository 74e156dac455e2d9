//! All outputs give the same findings, counts and totals.

use crate::outputs::titles;
use crate::page::browse;
use crate::replays::{app, replay_app, replay_petsc};
use crate::support::*;

/// Starts `top` on a recording, and returns what gives it keys and reads its screen.
pub fn top<'a>(lab: &'a Lab, recording: &str) -> impl Fn(&str) -> String + use<'a> {
    let tmux = format!("tmux -S $LAB/tmux-{}", recording.replace('/', "-"));
    lab.run(&format!("{tmux} new-session -d -x 160 -y 50 'timeout 100 leakrank top {recording}' >/dev/null 2>&1"));
    move |keys| outcome(lab, &format!("{tmux} send-keys {keys} && {tmux} capture-pane -p")).1
}

fn assert_one_story(lab: &Lab, recording: &str) {
    let report = Report::of(lab, recording);
    let findings = list(&report.0["findings"]);
    let names: Vec<&str> = findings.iter().map(|finding| finding["name"].as_str().unwrap()).collect();
    let count = format!("{} leak", findings.len());
    assert!(report.leaks_of("").len() > findings.len() && report.0["outcome"] == "leak");

    let [headline, growth] = [&report.0["summary"], &report.0["growth"]["summary"]].map(|text| text.as_str().unwrap());
    assert!(headline.starts_with(&count));
    let text =
        expect(lab, &format!("leakrank report {recording} --all"), 0, &[&names[..], &[headline, growth]].concat());
    let rates: Vec<&str> = text.lines().filter_map(|line| line.strip_prefix("LEAK  ")?.split(" on ").next()).collect();
    assert_eq!(rates.len(), findings.len());

    expect(
        lab,
        &format!("leakrank check {recording}"),
        1,
        &[&names[..], &rates, &[&format!("FAIL: {count}")]].concat(),
    );
    let sites = |changes: &Value| -> Value {
        let ids = |change: &Value| list(&change["sites"]).iter().map(|site| site["id"].clone()).collect::<Value>();
        list(changes).iter().map(ids).collect()
    };
    let expected: Value = findings.iter().map(|finding| finding["sites"].clone()).collect();
    assert_eq!(sites(&json_of(lab, &format!("leakrank check {recording} --format json || true"))["failing"]), expected);
    let junit = outcome(lab, &format!("leakrank check {recording} --format junit")).1;
    let junit = roxmltree::Document::parse(&junit).unwrap();
    let failures: Vec<_> = junit.descendants().filter(|node| node.has_tag_name("failure")).collect();
    assert_eq!(failures.len(), findings.len());
    failures.iter().zip(&names).for_each(|(failure, name)| assert_says(failure.text().unwrap(), &[name]));

    assert_eq!(sites(&json_of(lab, &format!("leakrank diff clean {recording} --format json"))["changes"]), expected);
    expect(
        lab,
        &format!("leakrank diff clean {recording}"),
        0,
        &["Memory now grows", &format!("Leaks: {} new.", names.len())],
    );
    expect(
        lab,
        &format!("leakrank diff {recording} clean"),
        0,
        &["no longer grows", &format!("Leaks: {} fixed.", names.len())],
    );
    expect(lab, &format!("leakrank diff {recording} {recording}"), 0, &[&format!("Leaks: {} unchanged.", names.len())]);

    let screen = top(lab, recording);
    wait_until("top shows the findings", || screen("").contains(&count));
    let shown = screen("");
    let rows: Vec<&str> = shown.lines().filter(|line| line.starts_with("leak ")).collect();
    assert_eq!(rows.len(), names.len(), "{shown}");
    rows.iter().zip(&names).for_each(|(row, name)| assert_says(row, &[name]));
    screen("Down Enter");
    wait_until("Enter opens the second finding", || screen("").contains(&format!("LEAK  {}", rates[1])));
    screen("q");

    let seen = browse(lab, recording, "");
    assert_eq!(
        json!([seen["headline"], seen["growthText"], seen["leakNames"], seen["leakRates"]]),
        json!([headline, growth, names, rates])
    );
    let sites = report.figures();
    let heap = |field: &str| -> u64 {
        sites.iter().filter(|site| site["kind"] == "heap").map(|site| total(site, field)).sum()
    };
    for metric in ["growth", "live", "kept"] {
        let sum = heap(&format!("{metric}_bytes"));
        let flag = if metric == "kept" { String::new() } else { format!("--metric {metric}") };
        let drawn = titles(lab, &format!("{recording} {flag} 2> warnings"));
        assert!(drawn.iter().any(|title| title.replace(',', "").starts_with(&format!("all ({sum} bytes"))), "{metric}");
        let folded = lab.run(&format!("leakrank export {recording} --format folded --metric {metric}"));
        let exported: u64 = folded.lines().map(|line| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap()).sum();
        assert_eq!((number(&seen[metric]), exported), (sum, sum), "{metric}");
    }
    let master = &report.main()[0]["memory"]["live_heap"];
    assert_eq!(
        json!([seen["tiles"], seen["masterLive"], seen["masterCurveEnd"]]),
        json!([heap("kept_bytes"), master, master])
    );
}

#[test]
fn on_a_real_application_and_on_its_recording_cut_short() {
    let lab = lab!("chromium", "node", "tmux");
    replay_app(&lab, "petsc-clean", "preload", (app("petsc4py"), 300));
    lab.run("mv rec clean");
    let whole = replay_petsc(&lab, "preload");
    let leaked = |field: &str| whole.leaks_of("heap").iter().map(|site| total(site, field)).sum::<u64>();
    // Each of two ranks keeps two arrays of 8,000 bytes and one of 2,400 in each step, and shutdown frees them.
    assert!(
        leaked("kept_bytes") > 36_000_000 && leaked("growth_bytes") > 34_000_000 && leaked("live_bytes") < 1_000_000
    );
    assert_one_story(&lab, "rec");

    // The longest start of the files that lacks shutdown.
    let is_cut_in_the_loop = |percent: &u64| {
        lab.run(&format!("rm -rf cut; cp -r rec cut; for file in cut/*; do truncate -s $(($(stat -c %s $file) * {percent} / 100)) $file; done"));
        Report::of(&lab, "cut --findings-only")
            .leaks_of("heap")
            .iter()
            .all(|site| total(site, "live_bytes") == total(site, "kept_bytes"))
    };
    (50..100).rev().step_by(4).find(is_cut_in_the_loop).unwrap();
    assert_eq!(Report::of(&lab, "cut --findings-only").0["complete"], false);
    assert_one_story(&lab, "cut");
}
