//! Each mistake gets its cause and the next step, and the command keeps what is its own.

use crate::support::*;

#[test]
fn the_command_keeps_its_input_output_and_status() {
    let lab = lab!();
    for engine in engines() {
        let done = lab.attempt(&format!("echo in | leakrank run --engine {engine} -- sh -c 'cat; exit 42'"));
        assert_eq!((done.status.code(), done.stdout), (Some(42), b"in\n".to_vec()));
    }
}

#[test]
fn a_command_that_cannot_run_has_the_status_of_env() {
    let lab = lab!();
    lab.run("touch plain; printf '#!/no/such/shell\\n' > script; chmod +x script");
    expect(&lab, "leakrank run -o rec -- no-such-command", 127, &["no such command"]);
    expect(&lab, "leakrank run -o rec -- ./plain", 126, &["permissions"]);
    expect(&lab, "leakrank run -o rec -- ./script", 127, &["interpreter"]);
    expect(&lab, "leakrank run --no-such-flag -- true", 125, &["--no-such-flag"]);
    expect(&lab, "leakrank attach --pid 2147483647", 2, &["no process"]);
}

#[test]
fn an_iteration_function_that_is_not_there_is_explained() {
    let lab = lab!();
    lab.build_with("cc", "story.c", "story", "-DFIRST=64 -DSECOND=0");
    for engine in engines() {
        expect(
            &lab,
            &format!("leakrank run --engine {engine} --iteration log_evnet -- ./story"),
            0,
            &["`log_evnet` was not found", "Near names: `log_event`"],
        );
        expect(&lab, &format!("leakrank run --engine {engine} --iteration tiny_step -- ./story"), 0, &["inlined away"]);
    }
}

#[test]
fn a_directory_that_holds_another_job_is_left_alone() {
    let lab = lab!("mpirun.mpich");
    for run in [
        "leakrank run -q -o whole --",
        "mpirun.mpich -np 2 leakrank run -q -o each --",
        "PMI_RANK=0 PMI_SIZE=1 leakrank run -q -o bare --",
    ] {
        let before = lab.run(&format!("{run} true; sha256sum */*.lrk"));
        let (status, text) = outcome(&lab, &format!("{run} touch ran"));
        assert_says(&text, &["another job", "-o"]);
        assert!(status != 0 && !lab.path("ran").exists());
        assert_eq!(lab.run("sha256sum */*.lrk"), before);
    }
}

#[test]
fn seeing_nothing_is_not_reported_as_no_leaks() {
    let lab = lab!();
    assert!(!expect(&lab, "leakrank run -o rec -- true", 0, &["no allocations were seen"]).contains("No leak"));
}

#[test]
fn what_is_not_a_recording_is_named() {
    let lab = Lab::default();
    leakrank_tests::synthetic::job(&lab.path("rec"), 2, 5);
    expect(&lab, "leakrank report nowhere", 2, &["nowhere", "Name the directory"]);
    expect(&lab, "mkdir empty; leakrank ranks empty", 2, &["not a recording"]);
    expect(&lab, "echo rubbish > empty/a.lrk; leakrank check empty", 2, &["damaged"]);
    expect(&lab, "leakrank report rec --rank 7", 2, &["no rank 7", "ranks 0-1"]);
    expect(&lab, "leakrank report rec --master 7", 2, &["no rank 7"]);
    expect(&lab, "leakrank report rec --rank 3-1", 2, &["1-3,8"]);
    expect(&lab, "leakrank report rec --by-iteration 1..999", 2, &["iterations 1 to 200"]);
    expect(&lab, "leakrank report rec -o nowhere/file", 2, &["cannot write nowhere/file"]);
}
