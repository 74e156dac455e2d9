//! What the targets in `fuzz/` call. Only a build for fuzzing has it.

use std::path::Path;

use crate::analysis::check::{Rules, baseline, check, diff, names, suppressions};
use crate::analysis::{Job, Settings};
use crate::output::{Names, html, json};
use crate::recording::{Recording, blocks};

fn judge(directory: &Path) -> Option<Job> {
    Some(Job::of(&Recording::open(directory).ok()?, &Settings::default(), |_| {}))
}

/// Reads and judges a recording, compares it with itself, and words all of that.
pub fn recording(directory: &Path) {
    let Some(job) = judge(directory) else { return };
    json::diff(&job, &diff::diff(&job, &job), job.complete, &[]);
    json::check(&job, &check(&job, &Rules { baseline: names::rates(&job), ..Rules::default() }, &[]), &[]);
    html::write(&mut std::io::sink(), &job, Names::default()).expect("a sink takes anything");
    json::report(&mut std::io::sink(), &job, &[], None, false).expect("a sink takes anything");
}

/// The file with the plain bytes of one block changed, and its checksums right. `choice` picks the block.
pub fn with_changed_block(file: &[u8], choice: usize, change: impl FnOnce(&mut Vec<u8>)) -> Vec<u8> {
    let (found, mut plain) = (blocks::find(file), Vec::new());
    found.unpack(|block| plain.push(block.to_vec()));
    if plain.is_empty() {
        plain.push(Vec::new());
    }
    let chosen = choice % plain.len();
    change(&mut plain[chosen]);
    let mut framer = blocks::Framer::new(found.version);
    plain.iter().for_each(|block| framer.push(block));
    framer.ready
}

/// Parses suppressions, and matches them against `job`.
pub fn suppressions(text: &[u8], job: &mut Job) {
    match suppressions::parse("file", text) {
        Ok(parsed) => _ = suppressions::apply(job, &parsed),
        Err(mistake) => assert!(mistake.to_string().contains("file")),
    }
    job.warnings.clear();
}

/// Parses a baseline, which must then survive being written and read again.
pub fn baseline(text: &[u8]) {
    let Ok(leaks) = baseline::parse("file", text) else { return };
    let again = baseline::parse("file", baseline::write(&leaks).as_bytes()).expect("what is written can be read");
    assert!(again.keys().eq(leaks.keys()));
}
