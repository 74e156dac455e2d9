//! Every format, checked by its real consumer.

use leakrank_tests::synthetic::rank_file;

use crate::one_story::top;
use crate::page::browse;
use crate::support::*;

const HOSTILE: [&str; 7] = [
    "</script><img src=x onerror=alert(1)>",
    "operator<<",
    "=cmd()",
    "a;b",
    "\u{1b}[2J\u{9b}\n\"'",
    "# ends in 5",
    "<!--]]>&",
];

pub fn titles(lab: &Lab, arguments: &str) -> Vec<String> {
    let svg = lab.run(&format!("leakrank flamegraph {arguments} -o graph.svg; cat graph.svg"));
    let svg = roxmltree::Document::parse_with_options(
        &svg,
        roxmltree::ParsingOptions { allow_dtd: true, ..Default::default() },
    )
    .unwrap();
    svg.descendants()
        .filter(|node| node.has_tag_name("title"))
        .filter_map(|node| node.text().map(str::to_owned))
        .collect()
}

fn validate(lab: &Lab, schema: &str, command: &str) {
    lab.run(&format!(
        "{command} > instance.json && /usr/bin/python3 -m jsonschema -i instance.json '{}'",
        repository(schema).display()
    ));
}

#[test]
fn totals_agree_in_every_format() {
    let lab = lab!("mpirun.mpich", "chromium", "node", "go");
    lab.build_with("mpicc.mpich", "tiles.c", "tiles", "");
    let report = trace(&lab, "--iteration send_round -- mpirun.mpich -np 2 ./tiles 200 leak");
    validate(&lab, "docs/report.schema.json", "leakrank report rec --format json --by-iteration 1..3");
    validate(
        &lab,
        "tracer-user/web/node_modules/speedscope/dist/release/file-format-schema.json",
        "leakrank export rec --format speedscope",
    );
    let seen = browse(&lab, "rec", "--navigate");
    assert_eq!(
        json!([seen["headline"], seen["leaks"], seen["masterLive"]]),
        json!(["1 leak found.", 1, report.main()[0]["memory"]["live_heap"]])
    );

    let sites = report.figures();
    for (metric, field) in
        [("growth", "growth_bytes"), ("live", "live_bytes"), ("peak", "peak_bytes"), ("allocated", "allocated_bytes")]
    {
        let sum: u64 = sites.iter().map(|site| total(site, field)).sum();
        assert_eq!(seen[metric], sum, "{metric}");
        let export = format!("leakrank export rec --metric {metric} --format");
        let mut redrawn = Vec::new();
        inferno::flamegraph::from_reader(
            &mut Default::default(),
            lab.run(&format!("{export} folded")).as_bytes(),
            &mut redrawn,
        )
        .unwrap();
        assert_says(&String::from_utf8(redrawn).unwrap(), &[&format!("total_samples=\"{sum}\"")]);
        assert!(
            titles(&lab, &format!("rec --metric {metric}"))
                .iter()
                .any(|title| title.replace(',', "").starts_with(&format!("all ({sum} bytes")))
        );
        let profiles = json_of(&lab, &format!("{export} speedscope"));
        assert_eq!(
            list(&profiles["profiles"]).iter().flat_map(|profile| list(&profile["weights"])).map(number).sum::<u64>(),
            sum
        );
        let pprof = format!("{export} pprof -o heap.pb.gz; go tool pprof -symbolize=none -unit B -top heap.pb.gz");
        expect(&lab, &pprof, 0, &[&format!("of {sum}B total")]);
    }
    expect(
        &lab,
        "leakrank export rec --format pprof -o live; go tool pprof -unit B -top -tagfocus verdict=leak live; go tool pprof -tags live",
        0,
        &["9600B", "remember_tile", "rank:"],
    );
    let last_rows =
        lab.run("leakrank export rec --format csv | grep ',true,' | awk -F, '{ sum += $(NF - 1) } END { print sum }'");
    assert_eq!(last_rows.trim(), seen["live"].to_string());
    let text = expect(&lab, "leakrank report rec", 0, &["9.38 KiB live in 200 blocks"]);
    // The size of MPI's own pools depends on what else is installed, and so do the digits that are shown of it.
    let row = text.lines().find(|line| line.trim_start().starts_with("master")).unwrap();
    let ["master", "rank", "0", size, "MiB", ..] = row.split_whitespace().collect::<Vec<_>>()[..] else {
        panic!("{row}")
    };
    assert_eq!(size.parse::<f64>(), format!("{:.2e}", number(&seen["masterLive"]) as f64 / 1048576.0).parse());

    let has = |titles: Vec<String>, name: &str, label: &str| {
        assert!(titles.iter().any(|title| title.starts_with(name) && title.contains(label)), "{name} {label}")
    };
    has(titles(&lab, "rec"), "remember_tile (9,600 bytes", "9.38 KiB, leak");
    has(titles(&lab, "rec --rank master --against workers"), "remember_tile", "only in master");
    has(titles(&lab, "rec --rank master --against workers --metric allocated"), "receive_tiles", "only in workers");
    lab.run("leakrank run -q -o fixed --iteration send_round -- mpirun.mpich -np 2 ./tiles 200");
    has(titles(&lab, "fixed --before rec"), "remember_tile", "only in rec");
}

#[test]
fn the_short_json_report_differs_only_in_leaving_out_the_sites_that_it_does_not_name() {
    let lab = lab!("mpirun.mpich");
    lab.build_with("mpicc.mpich", "tiles.c", "tiles", "");
    let whole = trace(&lab, "--engine preload --iteration send_round -- mpirun.mpich -np 2 ./tiles 200 leak");
    validate(&lab, "docs/report.schema.json", "leakrank report rec --format json --findings-only");
    let short = Report::of(&lab, "rec --findings-only");
    let (all, few, text) = (whole.sites(), short.sites(), whole.0.to_string());
    assert_eq!(short.0, whole.0);
    assert!(
        few.iter().eq(all.iter().filter(|site| text.contains(site["id"].as_str().unwrap())))
            && few.len() < all.len() / 4
    );
    assert_eq!(few[0]["id"], short.0["findings"][0]["sites"][0]);
    expect(&lab, "leakrank report rec --findings-only", 2, &["Add --format json"]);
}

#[test]
fn hostile_names_stay_text() {
    let lab = lab!("chromium", "node");
    lab.run("mkdir rec");
    for (index, name) in HOSTILE.iter().enumerate() {
        let file = rank_file(0, 1, 8, |number| {
            if number == 0 { name.to_string() } else { format!("{}_start", HOSTILE[number as usize % 7]) }
        });
        std::fs::write(lab.path("rec/one.lrk"), file).unwrap();
        if index == 0 {
            assert_says(&browse(&lab, "rec", "--navigate")["findings"].to_string(), &[name]);
        }
        assert_eq!(Report::of(&lab, "rec").sites()[0]["stack"][0]["function"], *name);
        assert!(titles(&lab, "rec").iter().any(|title| title.starts_with(HOSTILE[0])));
        roxmltree::Document::parse(&outcome(&lab, "leakrank check rec --format junit").1).unwrap();
        for command in
            ["report", "report --format json", "ranks", "check", "export --format folded", "export --format csv"]
        {
            assert!(!outcome(&lab, &format!("leakrank {command} rec")).1.contains(['\u{1b}', '\u{9b}']), "{command}");
        }
        assert!(!lab.run("leakrank export rec --format csv").contains(",=cmd"));
        assert_eq!(
            lab.run("leakrank export rec --format folded --metric growth | sort -k1.1 | grep ' 12736$' | tr -cd ';'")
                .len(),
            13
        );
        expect(&lab, "leakrank check rec --write-baseline known; leakrank check rec --baseline known", 0, &["PASS"]);
    }
    lab.build("shapes");
    lab.run("cp shapes $'bad\\e[2J\\xff'");
    for engine in engines() {
        let text = expect(
            &lab,
            &format!("leakrank run --engine {engine} --iteration step -- ./bad* 300"),
            0,
            &["leaks found", "bad\\u{1b}[2J"],
        );
        assert!(!text.contains('\u{1b}'));
    }
}

#[test]
fn text_respects_width_colour_and_closed_pipes() {
    let lab = lab!("script");
    leakrank_tests::synthetic::job(&lab.path("rec"), 16, 500);
    assert!(
        lab.run("COLUMNS=50 leakrank report rec; COLUMNS=50 leakrank ranks rec")
            .lines()
            .all(|line| line.chars().count() <= 50)
    );
    let on_terminal = |setting: &str| {
        lab.run(&format!("env -u NO_COLOR TERM=xterm {setting} script -qec 'leakrank report rec' /dev/null"))
            .contains('\u{1b}')
    };
    assert_eq!((on_terminal(""), on_terminal("NO_COLOR=1")), (true, false));
    for command in ["report --format json", "export --format csv"] {
        assert_eq!(outcome(&lab, &format!("set -o pipefail; leakrank {command} rec | head -c 0")), (0, String::new()));
    }
}

#[test]
fn top_and_report_read_a_recording_that_is_being_written() {
    let lab = lab!("tmux");
    lab.build("long_running");
    let running = Running::start(&lab, "leakrank run -q -o rec --iteration step -- ./long_running");
    wait_until("the report shows the leak", || outcome(&lab, "leakrank report rec").1.contains("1 leak found"));
    let screen = top(&lab, "rec");
    let shows = |text: &str| screen("").contains(text);
    wait_until("top shows the leak", || {
        shows("1 leak so far") && shows("step (long_running.c") && shows("100 B per iteration")
    });
    signal(running.job, libc::SIGHUP);
    wait_until("top shows the end", || shows("Ended. 1 leak found."));
    screen("q");
    wait_until("top has quit", || outcome(&lab, "tmux -S $LAB/tmux-rec has-session").0 != 0);
}
