//! A file of suppressions, matched against the stacks of a real recording.

#![no_main]

use std::cell::RefCell;

use leakrank::analysis::{Job, Settings};
use leakrank::recording::Recording;

const RECORDING: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/recordings/v2/scanned");

thread_local! {
    static JOB: RefCell<Job> = {
        let recording = Recording::open(RECORDING.as_ref()).expect("the recording is in the repository");
        Job::of(&recording, &Settings::default(), |_| {}).into()
    };
}

libfuzzer_sys::fuzz_target!(|text: &[u8]| JOB.with_borrow_mut(|job| leakrank::fuzzing::suppressions(text, job)));
