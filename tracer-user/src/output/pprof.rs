//! The pprof format: the fields of `profile.proto` that are used, by their numbers there.

use std::collections::HashMap;
use std::io::{self, Write};

use prost::Message;

use super::export::View;
use crate::analysis::Job;
use crate::units::printable;

#[derive(Clone, PartialEq, Message)]
struct Profile {
    #[prost(message, repeated, tag = "1")]
    sample_type: Vec<Pair>,
    #[prost(message, repeated, tag = "2")]
    sample: Vec<Sample>,
    #[prost(message, repeated, tag = "4")]
    location: Vec<Location>,
    #[prost(message, repeated, tag = "5")]
    function: Vec<Function>,
    #[prost(string, repeated, tag = "6")]
    string_table: Vec<String>,
}

/// A `ValueType` (type, unit), a `Label` (key, text) or a `Line` (function, number), which are all laid out alike.
#[derive(Clone, PartialEq, Message)]
struct Pair {
    #[prost(uint64, tag = "1")]
    first: u64,
    #[prost(uint64, tag = "2")]
    second: u64,
}

#[derive(Clone, PartialEq, Message)]
struct Sample {
    #[prost(uint64, repeated, tag = "1")]
    location_id: Vec<u64>,
    #[prost(int64, repeated, tag = "2")]
    value: Vec<i64>,
    #[prost(message, repeated, tag = "3")]
    label: Vec<Pair>,
}

#[derive(Clone, PartialEq, Message)]
struct Location {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(message, repeated, tag = "4")]
    line: Vec<Pair>,
}

#[derive(Clone, PartialEq, Message)]
struct Function {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(uint64, tag = "2")]
    name: u64,
    #[prost(uint64, tag = "4")]
    filename: u64,
}

pub fn write(out: &mut dyn Write, job: &Job, view: View) -> io::Result<()> {
    let (mut profile, mut strings) = (Profile::default(), HashMap::new());
    let mut text = |text: &str| {
        *strings.entry(text.to_owned()).or_insert_with(|| {
            profile.string_table.push(printable(text).into_owned());
            profile.string_table.len() as u64 - 1
        })
    };
    // The first string must be the empty one.
    text("");
    profile.sample_type = vec![Pair { first: text(view.metric.name()), second: text("bytes") }];
    let (mut functions, mut locations) = (HashMap::new(), HashMap::new());
    for (site, entry, value) in view.entries(job) {
        let location_id = site.stack.frames().map(|frame| {
            let (name, filename) = (text(&frame.name()), text(frame.path.as_ref().unwrap_or(&frame.module_path)));
            let function = *functions.entry((name, filename)).or_insert_with(|| {
                profile.function.push(Function { id: profile.function.len() as u64 + 1, name, filename });
                profile.function.len() as u64
            });
            *locations.entry((function, frame.line)).or_insert_with(|| {
                let line = vec![Pair { first: function, second: frame.line.unwrap_or(0).into() }];
                profile.location.push(Location { id: profile.location.len() as u64 + 1, line });
                profile.location.len() as u64
            })
        });
        let (location_id, member) = (location_id.collect(), job.member(entry));
        let rank = member.rank.map_or("none".to_owned(), |rank| rank.to_string());
        let labels = [
            ("rank", &*rank),
            ("verdict", entry.verdict().name()),
            ("owner", site.origin.owner.name()),
            ("host", &member.identity.host),
        ];
        let label = labels.map(|(key, value)| Pair { first: text(key), second: text(value) }).into();
        profile.sample.push(Sample { location_id, value: vec![i64::try_from(value).unwrap_or(i64::MAX)], label });
    }
    let mut packed = flate2::write::GzEncoder::new(out, flate2::Compression::default());
    packed.write_all(&profile.encode_to_vec())?;
    packed.finish().map(drop)
}
