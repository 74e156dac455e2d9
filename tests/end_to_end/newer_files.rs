//! Files from a newer leakrank: a real recording, with things added that this release does not know.

use leakrank_tests::format_2::wire::{self, record::Body};
use leakrank_tests::format_2::{self, Block};
use prost::Message as _;
use prost::encoding::{decode_key, decode_varint, string, uint64};

use crate::support::*;

/// No version has given these numbers a meaning.
const UNKNOWN_FIELD: u32 = 900;
const UNKNOWN_VALUE: i32 = 900;

/// Copies a kept recording to `rec`, with `change` applied to each of its files.
fn report_with(lab: &Lab, mut change: impl FnMut(&mut Vec<Block>)) -> Report {
    lab.run("rm -rf rec; mkdir rec");
    for path in files_in(&repository("tests/recordings/v2/mpi-tracked")) {
        let mut blocks = format_2::unpack(&std::fs::read(&path).unwrap());
        change(&mut blocks);
        std::fs::write(lab.path("rec").join(path.file_name().unwrap()), format_2::pack(&blocks)).unwrap();
    }
    Report::of(lab, "rec")
}

fn change_bodies(blocks: &mut [Block], mut change: impl FnMut(&mut Body)) {
    for bytes in blocks.iter_mut().flat_map(|block| &mut block.records) {
        let mut record = wire::Record::decode(&bytes[..]).unwrap();
        change(record.body.as_mut().unwrap());
        *bytes = record.encode_to_vec();
    }
}

fn unknown_record(required: bool) -> Vec<u8> {
    let mut record = wire::Record { required, ..Default::default() }.encode_to_vec();
    string::encode(UNKNOWN_FIELD, &"a loop was found".to_owned(), &mut record);
    record
}

/// Adds unknown fields before and after those of the record's body, and one beside the body.
fn with_unknown_fields(mut record: &[u8]) -> Vec<u8> {
    let (body_field, _) = decode_key(&mut record).unwrap();
    assert_eq!(decode_varint(&mut record).unwrap(), record.len() as u64, "the body is all of the record");
    let mut body = Vec::new();
    string::encode(UNKNOWN_FIELD, &"a Python frame".to_owned(), &mut body);
    body.extend(record);
    uint64::encode_packed(UNKNOWN_FIELD + 1, &[1, 2, u64::MAX], &mut body);

    let mut grown = Vec::new();
    prost::encoding::bytes::encode(body_field, &body, &mut grown);
    uint64::encode(UNKNOWN_FIELD + 2, &7, &mut grown);
    grown
}

#[test]
fn unknown_records_and_fields_cost_nothing_else() {
    let lab = Lab::default();
    let mut plain = report_with(&lab, |_| {});
    plain.assert_complete();
    assert!(plain.leaks_of("").len() >= 10);

    let with_fields = report_with(&lab, |blocks| {
        blocks.iter_mut().flat_map(|block| &mut block.records).for_each(|record| *record = with_unknown_fields(record));
    });
    assert!(with_fields.is_same_as(&plain));

    let mut added = 0;
    let mut with_both = report_with(&lab, |blocks| {
        let last_program = blocks.last().unwrap().program;
        for block in blocks.iter_mut().filter(|block| block.program == last_program) {
            added += block.records.len();
            block.records =
                block.records.iter().flat_map(|record| [unknown_record(false), with_unknown_fields(record)]).collect();
        }
    });
    let [before, after] = [&mut plain, &mut with_both].map(|report| report.0["warnings"].take());
    assert!(with_both.is_same_as(&plain));
    let new: Vec<_> = list(&after).iter().filter(|warning| !list(&before).contains(warning)).collect();
    assert_eq!((new.len(), list(&after).len()), (1, list(&before).len() + 1), "{after}");
    let count = format!("skipped {added} records");
    assert_says(&new[0].to_string().replace(',', ""), &[&count, "Version 0.1.0"]);
}

#[test]
fn reading_stops_at_an_unknown_record_that_is_required() {
    let lab = Lab::default();
    report_with(&lab, |_| {});
    lab.run("leakrank check rec --write-baseline known; leakrank check rec --baseline known");
    let report = report_with(&lab, |blocks| {
        change_bodies(blocks, |body| {
            if let Body::Header(header) = body {
                header.writer = "7.1.0".to_owned();
            }
        });
        let last = &mut blocks.last_mut().unwrap().records;
        last.insert(last.len() - 1, unknown_record(true));
    });
    assert_says(&report.warnings(), &["reading stopped", "leakrank 7.1.0 or later"]);
    assert_eq!(json!([report.0["complete"], report.main()[0]["exit"]]), json!([false, {"code": null, "signal": null}]));
    assert!(report.leaks_of("").len() >= 10);
    expect(&lab, "leakrank check rec --baseline known", 3, &["incomplete"]);
}

#[test]
fn a_known_record_that_is_required_is_read_like_any_other() {
    let lab = Lab::default();
    let required = wire::Record { required: true, ..Default::default() }.encode_to_vec();
    let report = report_with(&lab, |blocks| {
        blocks.iter_mut().flat_map(|block| &mut block.records).for_each(|record| record.extend(&required));
    });
    assert!(report.is_same_as(&report_with(&lab, |_| {})));
}

#[test]
fn sites_of_an_unknown_kind_are_counted_and_not_taken_for_heap() {
    let lab = Lab::default();
    let plain = report_with(&lab, |_| {});
    let report = report_with(&lab, |blocks| {
        change_bodies(blocks, |body| {
            let Body::Sites(sites) = body else { return };
            sites
                .kind
                .iter_mut()
                .filter(|kind| **kind == wire::Kind::MpiWin as i32)
                .for_each(|kind| *kind = UNKNOWN_VALUE);
        });
    });
    let others: Vec<_> = plain.sites().into_iter().filter(|site| site["kind"] != "mpi-win").collect();
    assert!(others.len() < plain.sites().len() && report.sites() == others);
    assert_says(&report.warnings(), &["of a kind that this leakrank does not know"]);
    assert_eq!(report.0["complete"], false);
}

#[test]
fn a_loss_of_an_unknown_cause_is_still_a_loss() {
    let lab = Lab::default();
    let report = report_with(&lab, |blocks| {
        change_bodies(blocks, |body| {
            if let Body::Progress(progress) = body {
                progress.losses.push(wire::Loss { cause: UNKNOWN_VALUE, events: 12 });
            }
        });
    });
    assert_says(&report.warnings(), &["12 events lost"]);
    assert_eq!(report.0["complete"], false);
}

#[test]
fn times_go_by_the_tick_length_in_the_file() {
    let lab = Lab::default();
    let seconds = |report: Report| report.main()[0]["seconds"].as_f64().unwrap();
    let plain = seconds(report_with(&lab, |_| {}));
    let slower = seconds(report_with(&lab, |blocks| {
        change_bodies(blocks, |body| {
            if let Body::Header(header) = body {
                header.tick_micros *= 10;
            }
        });
    }));
    assert!(plain > 0.0 && (slower / plain - 10.0).abs() < 1e-6, "{plain} {slower}");
}

#[test]
fn a_later_format_version_is_refused_with_the_remedy() {
    let lab = Lab::default();
    let version = 3u32.to_le_bytes();
    let header = [b"leakrank", &version[..], &crc32fast::hash(&version).to_le_bytes()].concat();
    std::fs::write(lab.path("one.lrk"), header).unwrap();
    expect(&lab, "leakrank report .", 2, &["format version 3", "Install a newer leakrank"]);
}
