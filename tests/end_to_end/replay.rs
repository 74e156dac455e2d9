//! Kept recordings of real jobs, for the verdicts that depend on how evenly the machine ran the job.

use crate::support::*;

/// Each job has been recorded with both.
pub const ENGINES: [&str; 2] = ["ebpf", "preload"];

/// Puts the recording `name` of `tests/replays` in `rec`. `record` makes it there anew, which `LEAKRANK_REPLAYS` asks for: with
/// `live` for this run only, and with `keep` in place of the kept one.
pub fn replay(lab: &Lab, name: &str, record: impl FnOnce()) -> Report {
    let kept = repository("tests/replays").join(name).display().to_string();
    lab.run("rm -rf rec");
    match std::env::var("LEAKRANK_REPLAYS").as_deref() {
        Ok("live") => record(),
        Ok("keep") => {
            record();
            lab.run(&format!("rm -rf '{kept}' && cp -r rec '{kept}' && chmod -R a+rX '{kept}'"));
        }
        _ => _ = lab.run(&format!("cp -r '{kept}' rec")),
    }
    Report::of(lab, "rec")
}
