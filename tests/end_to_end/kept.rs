//! Recordings of released formats give what their own release gave. None of this needs root.

use std::path::Path;

use crate::support::*;

/// What `tests/recordings/record.sh` makes for each format version.
const KEPT: [&str; 7] =
    ["mpi-tracked", "preload-time", "sampled", "odd-calls", "job-killed", "attached", "tracer-killed"];

/// Asserts that `now` has every field and value of `then`. It may have more fields.
fn assert_keeps(then: &Value, now: &Value, path: &str) {
    match (then, now) {
        (Value::Object(fields), Value::Object(newer)) => {
            for (name, value) in fields {
                let path = format!("{path}.{name}");
                assert_keeps(value, newer.get(name).unwrap_or_else(|| panic!("{path} is gone")), &path);
            }
        }
        (Value::Array(items), Value::Array(newer)) if items.len() == newer.len() => {
            for (index, (item, newer)) in items.iter().zip(newer).enumerate() {
                assert_keeps(item, newer, &format!("{path}[{index}]"));
            }
        }
        _ => assert_eq!(now, then, "{path}"),
    }
}

fn assert_reads_as_it_did(lab: &Lab, recording: &Path) {
    let then = json_of(lab, &format!("zcat '{}.json.gz'", recording.display()));
    assert!(!list(&then["sites"]).is_empty());
    let now = Report::of(lab, &format!("'{}'", recording.display()));
    assert_keeps(&then, &now.0, &recording.display().to_string());
}

#[test]
fn version_1_gives_every_field_and_value_that_its_release_gave() {
    let lab = Lab::default();
    let directory = repository("tests/recordings/v1");
    assert_reads_as_it_did(&lab, &directory);
    KEPT.iter().for_each(|name| assert_reads_as_it_did(&lab, &directory.join(name)));
}
