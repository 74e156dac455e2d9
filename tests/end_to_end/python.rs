//! Python's frames, its small objects and its functions, on Debian's interpreter and on conda-forge's oldest and newest.

use std::collections::BTreeMap;

use crate::support::*;

pub const DEBIAN: &str = "/usr/bin/python3";
pub const OLDEST: &str = "${LEAKRANK_CACHE:-$HOME/.cache/leakrank}/python-3.9/bin/python";
pub const NEWEST: &str = "${LEAKRANK_CACHE:-$HOME/.cache/leakrank}/python-3.15/bin/python";

/// Those three or, to try others by hand, the ones that `LEAKRANK_PYTHONS` lists.
fn pythons() -> Vec<String> {
    let listed = std::env::var("LEAKRANK_PYTHONS").unwrap_or([DEBIAN, OLDEST, NEWEST].join(" "));
    listed.split_whitespace().map(str::to_owned).collect()
}

fn lab_with_pythons() -> Option<Lab> {
    lab_with(&pythons().iter().map(String::as_str).collect::<Vec<_>>())
}

fn case(lab: &Lab, flags: &str, python: &str, arguments: &str) -> Report {
    trace(lab, &format!("{flags} -- {python} $P/python_cases.py {arguments}"))
}

/// The lines of a program that have `text`.
pub fn lines_with(program: &str, text: &str) -> Vec<u64> {
    let source = std::fs::read_to_string(repository(program)).unwrap();
    (1..).zip(source.lines()).filter(|(_, line)| line.contains(text)).map(|(number, _)| number).collect()
}

pub fn planted(name: &str) -> Vec<u64> {
    lines_with("tests/programs/python_cases.py", &format!("# {name}"))
}

pub fn found_lines(report: &Report) -> Vec<u64> {
    let mut lines: Vec<u64> = findings(report).iter().map(|finding| number(&finding["user_frame"]["line"])).collect();
    lines.sort_unstable();
    lines
}

fn is_python(frame: &&Value) -> bool {
    frame["language"] == "python"
}

/// The bytes that `known_frames.py` says it has allocated at each stack, and those that the report has.
fn own_and_reported(lab: &Lab, report: &Report) -> [BTreeMap<String, u64>; 2] {
    let [mut own, mut reported] = [BTreeMap::new(), BTreeMap::new()];
    for line in lab.run("cat stacks.jsonl && rm stacks.jsonl").lines() {
        let block: Value = serde_json::from_str(line).unwrap();
        *own.entry(block[1].to_string()).or_default() += number(&block[0]);
    }
    for site in report.through("keep_block") {
        let frames = list(&site["stack"]).iter().filter(is_python);
        let frames: Value = frames.map(|frame| json!([frame["function"], frame["file"], frame["line"]])).collect();
        *reported.entry(frames.to_string()).or_default() += total(site, "live_bytes");
    }
    [own, reported]
}

#[test]
fn frames_are_those_that_python_itself_gives() {
    let Some(lab) = lab_with_pythons() else { return };
    lab.build_with("cc", "known_frames.c", "known.so", "-shared -fPIC");
    for (seed, python) in pythons().iter().enumerate() {
        for engine in engines() {
            let report = trace(&lab, &format!("--engine {engine} -- {python} $P/known_frames.py {seed} ./known.so"));
            report.assert_complete();
            let [own, reported] = own_and_reported(&lab, &report);
            assert!(own.len() > 60);
            assert_eq!(reported, own, "{python} under {engine}");
            for site in report.through("keep_block") {
                let frames = list(&site["stack"]);
                assert!(!functions(site).contains(&"_PyEval_EvalFrameDefault"));
                // Each call of the C function lies between the line that made it and what it called back.
                for (depth, _) in frames.iter().enumerate().filter(|(_, frame)| frame["function"] == "call_back") {
                    assert_eq!(frames[depth..].iter().find(is_python).unwrap()["function"], "through_c");
                }
            }
            assert!(!report.through("call_back").is_empty());
        }
    }
}

#[test]
fn a_python_function_counts_the_iterations_and_two_lines_are_two_findings() {
    let Some(lab) = lab_with_pythons() else { return };
    for python in pythons() {
        for engine in engines() {
            let report = case(&lab, &format!("--engine {engine} --iteration step"), &python, "two_lines 60");
            // The methods of that name, which it calls, do not count.
            assert_eq!(report.main()[0]["iterations"], 60, "{python} under {engine}: {}", report.warnings());
            assert_eq!(found_lines(&report), planted("two_lines"));
            for (finding, bytes) in findings(&report).iter().zip([3033.0, 1033.0]) {
                assert_rate(&finding["bytes_per_iteration"], bytes, 0.01);
            }
        }
    }
    assert_eq!(case(&lab, "--iteration Solver.step", DEBIAN, "two_lines 20").main()[0]["iterations"], 40);
    let misspelt = case(&lab, "--iteration stepp", DEBIAN, "two_lines 20");
    assert_says(&misspelt.warnings(), &["no function called `stepp` was entered"]);
}

#[test]
fn small_objects_are_estimated_by_their_arenas_or_else_counted() {
    let Some(lab) = lab_with_pythons() else { return };
    for (python, engine) in
        pythons().iter().flat_map(|python| engines().into_iter().map(move |engine| (python, engine)))
    {
        let report = case(&lab, &format!("--engine {engine} --iteration step"), python, "small_objects 400");
        assert_eq!(found_lines(&report), planted("small_objects"), "{python} under {engine}");
        assert_eq!(findings(&report)[0]["estimated"], true);
        // Three floats of 32 bytes, their tuple of 64 or 80, and its place in a list, for each of 400 stations.
        assert_rate(&findings(&report)[0]["bytes_per_iteration"], 70_000.0, 0.2);
        expect(&lab, "leakrank report rec", 0, &["an estimate, from Python's arenas", "--python-objects"]);
    }
    for engine in engines() {
        let flags = format!("--engine {engine} --scan always --iteration step --python-objects");
        let report = case(&lab, &flags, &format!("{DEBIAN} -S"), "few_objects 200");
        assert_eq!((found_lines(&report), &findings(&report)[0]["estimated"]), (planted("few_objects"), &json!(false)));
        // A float, a tuple of nine, and its place in the list.
        assert_rate(&findings(&report)[0]["bytes_per_iteration"], 24.0 + 112.0 + 8.0, 0.05);
        expect(&lab, "leakrank report rec", 0, &["held by a Python object"]);
    }
    let isolated = case(&lab, "--python-objects", &format!("{DEBIAN} -I"), "few_objects 1");
    assert_says(&isolated.warnings(), &["--python-objects had no effect"]);
}

#[test]
fn attach_finds_the_lines_and_counts_the_function() {
    let lab = lab!("root", "/usr/bin/python3");
    // In a pid namespace of its own, a thread's id is not the one that the kernel gives a probe.
    for prefix in ["", "unshare --pid --fork --kill-child"] {
        let job = Running::start(&lab, &format!("{prefix} {DEBIAN} $P/python_cases.py two_lines 100000"));
        lab.run(&format!("rm -rf rec; leakrank attach -q -o rec --iteration step --duration 1500ms --pid {}", job.pid));
        let report = Report::of(&lab, "rec");
        assert_eq!(found_lines(&report), planted("two_lines"));
        assert_rate(&findings(&report)[0]["bytes_per_iteration"], 3033.0, 0.01);
    }
}

#[test]
fn a_shared_interpreter_can_be_loaded_and_unloaded_and_a_virtual_environment_has_packages() {
    let lab = lab!("/usr/lib/x86_64-linux-gnu/libpython3.11.so.1.0");
    lab.build("embeds");
    lab.run(&format!(
        "{DEBIAN} -m venv --without-pip env && echo 'def make(): return bytes(999)' > env/lib/python3.11/site-packages/maker.py
         printf 'import maker\\nkept = []\\ndef step():\\n  kept.append(maker.make())\\nfor _ in range(50): step()' > run.py"
    ));
    for engine in engines() {
        let flags = format!("--engine {engine} --iteration step");
        let report = case(&lab, &flags, "./embeds", "two_lines 60");
        assert_eq!((found_lines(&report), report.live("afterwards")), (planted("two_lines"), (4321, 1)));
        assert!(functions(report.site("two_lines")).contains(&"main"));

        let report = trace(&lab, &format!("{flags} -- env/bin/python run.py"));
        assert_eq!((found_lines(&report), &findings(&report)[0]["package"]), (vec![4], &json!("maker")));
        expect(&lab, "leakrank report rec", 0, &["run.py: 1 process", "maker's make in step (run.py:4)"]);
    }
}

#[test]
fn a_version_that_is_not_known_gets_native_stacks_and_a_warning() {
    let lab = lab!("/usr/bin/python3", "objdump");
    let offset =
        "$(objdump -F -D -j .rodata python3 | sed -n 's/.*<Py_Version.*File Offset: \\(0x[0-9a-f]*\\)):/\\1/p')";
    lab.run(&format!("cp {DEBIAN} python3 && printf c | dd of=python3 bs=1 seek=$(({offset} + 2)) conv=notrunc"));
    for engine in engines() {
        let report = case(&lab, &format!("--engine {engine}"), "./python3", "two_lines 300");
        assert_says(&report.warnings(), &["it is Python 3.99", "Its stacks are the native ones"]);
        assert!(!report.sites().into_iter().flat_map(|site| list(&site["stack"])).any(|frame| is_python(&frame)));
        expect(&lab, "leakrank check rec", 1, &[]);
    }
}

#[test]
fn threads_that_outlive_the_interpreter_do_not_crash_it() {
    let lab = lab!("/usr/bin/python3");
    for _ in 0..8 {
        let report = case(&lab, "--engine preload", DEBIAN, "daemons 0");
        assert!(total(report.site("compress"), "allocations") > 0);
    }
}

#[test]
fn every_output_has_the_frames_and_ids_and_gates_go_by_them() {
    let lab = lab!("/usr/bin/python3");
    let record = |directory: &str, engine: &str, arguments: &str| {
        lab.run(&format!(
            "mkdir {directory} && cp $P/python_cases.py {directory} && \
             leakrank run -q -o {directory}/rec --engine {engine} --iteration step -- {DEBIAN} {directory}/python_cases.py {arguments}"
        ));
        Report::of(&lab, &format!("{directory}/rec"))
    };
    let ids = |report: Report| findings(&report).iter().map(|finding| finding["sites"][0].clone()).collect::<Vec<_>>();
    let first = ids(record("a", engines()[0], "two_lines 60"));
    assert_eq!((first.len(), &first), (2, &ids(record("b", "preload", "two_lines 90"))));

    let [one, two] = planted("two_lines")[..] else { panic!() };
    let place = format!("python_cases.py:{one}");
    for (command, text) in [
        ("report a/rec --format html", &*place),
        ("flamegraph a/rec -o graph.svg --metric growth && cat graph.svg", &place),
        ("export a/rec --format folded --metric growth", &place),
        ("export a/rec --format speedscope --metric growth", "\"name\":\"two_lines\""),
        ("export a/rec --format pprof --metric growth -o heap.gz && zcat heap.gz", "python_cases.py"),
        ("export a/rec --format csv", &format!("two_lines,python_cases.py,{one}")),
        ("check a/rec --format junit; true", &place),
    ] {
        expect(&lab, &format!("leakrank {command}"), 0, &[text]);
    }

    lab.run(&format!(
        "printf '{{\\n a\\n Memcheck:Leak\\n ...\\n src:{place}\\n}}\\n' > line; echo leak:two_lines > function"
    ));
    expect(&lab, "leakrank check a/rec --suppressions line", 1, &[&format!("python_cases.py:{two}")]);
    expect(&lab, "leakrank check a/rec --suppressions function", 0, &[]);
    lab.run("leakrank check a/rec --write-baseline base; leakrank report a/rec --gen-suppressions > made");
    record("c", "preload", "fresh_code 60");
    for gate in ["--baseline base", "--suppressions made"] {
        expect(&lab, &format!("leakrank check b/rec {gate}"), 0, &[]);
        expect(&lab, &format!("leakrank check c/rec {gate}"), 1, &["fresh_code"]);
    }
}

#[test]
fn workers_have_their_frames_however_they_start() {
    let lab = lab!("/usr/bin/python3");
    for (method, engine) in
        ["fork", "spawn"].into_iter().flat_map(|method| engines().into_iter().map(move |engine| (method, engine)))
    {
        let report =
            case(&lab, &format!("--engine {engine} --iteration step"), DEBIAN, &format!("two_lines 60 {method}"));
        assert_eq!(found_lines(&report), planted("two_lines"), "{method} under {engine}");
    }
}

#[test]
fn none_of_pythons_objects_is_lost() {
    let Some(lab) = lab_with_pythons() else { return };
    for (python, engine) in pythons().iter().zip(engines().into_iter().cycle()) {
        let report = case(&lab, &format!("--engine {engine} --scan always --iteration step"), python, "two_lines 20");
        assert_eq!(report.main()[0]["scans"]["at_end"], true, "{python}");
        expect(&lab, "leakrank report rec --all | grep -c 'Lost once'", 1, &[]);
    }
}
