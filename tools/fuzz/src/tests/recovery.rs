//! Files that pass their checksums and make no sense.

use std::collections::BTreeSet;

use super::Case;
use crate::recovery::edit::{CHANGE_FIELD, SET_NUMBER};
use crate::recovery::format::{self, Kind};
use crate::recovery::images::IMAGES;
use crate::recovery::{FORGED, run};

const ZERO: [u8; 2] = [64, 0];
const ALL_ONES: [u8; 2] = [64, 0xff];
const TERABYTE: [u8; 2] = [40, 0];

/// The file and the number of each such piece in the unclean image.
fn find(name: &str, is_wanted: impl Fn(Kind) -> bool) -> Vec<[u8; 2]> {
    let mut found = Vec::new();
    for (file, (path, content)) in (0..).zip(&IMAGES.unclean) {
        let pieces = (0..).zip(format::pieces(path, content));
        let wanted =
            pieces.filter(|(_, p)| is_wanted(p.kind) && path.to_string_lossy().contains(name));
        found.extend(wanted.map(|(piece, _)| [file, piece]));
    }
    found
}

/// Makes each edit alone, and requires each of the `reasons` to be given for one.
#[track_caller]
fn check(kind: u8, pieces: &[[u8; 2]], places: &[u8], values: &[[u8; 2]], reasons: &[&str]) {
    let mut errors = BTreeSet::new();
    for piece in pieces {
        for (&place, value) in places
            .iter()
            .flat_map(|p| values.iter().map(move |v| (p, v)))
        {
            let input = [&[FORGED, kind][..], piece, &[place, 0], value].concat();
            let _case = Case(&input);
            let found = run(&input).unwrap_or_else(|error| vec![error]);
            errors.extend(found.iter().map(ToString::to_string));
        }
    }
    for reason in reasons {
        assert!(
            errors.iter().any(|e| e.contains(reason)),
            "no {reason:?} in {errors:#?}"
        );
    }
}

#[test]
fn repairing_a_sound_file_changes_nothing() {
    for (path, content) in IMAGES.unclean.iter().chain(&IMAGES.sealed) {
        let mut repaired = content.clone();
        format::repair(path, &mut repaired);
        assert!(repaired == *content, "{path:?}");
    }
}

#[test]
fn a_change_that_does_not_fit_its_log_is_refused() {
    let changes = find("journal-", |kind| matches!(kind, Kind::Change(_)));
    let reasons = [
        "a truncation",
        "a trim",
        "a segment write",
        "a compacted segment",
        "the partition",
    ];
    check(CHANGE_FIELD, &changes, &[1, 2, 3], &[ALL_ONES], &reasons);
}

#[test]
fn a_checkpoint_that_contradicts_itself_is_refused() {
    let records = find("checkpoint", |kind| kind == Kind::Record);
    check(
        CHANGE_FIELD,
        &records[..1],
        &[3],
        &[ALL_ONES],
        &["its place in the journal"],
    );
    let reasons = [
        "the vote",
        "the applied or commit index",
        "the first entry",
        "a term",
        "a segment",
    ];
    check(
        CHANGE_FIELD,
        &records[1..2],
        &Vec::from_iter(0..40),
        &[ALL_ONES],
        &reasons,
    );
}

#[test]
fn a_segment_that_claims_a_terabyte_gets_no_such_buffer() {
    let logs = find("checkpoint", |kind| kind == Kind::Record);
    check(
        CHANGE_FIELD,
        &logs[1..2],
        &Vec::from_iter(20..48),
        &[TERABYTE],
        &["a segment"],
    );
}

#[test]
fn a_frame_with_an_impossible_number_is_refused() {
    let frames = find("journal-", |kind| kind == Kind::Frame);
    check(
        SET_NUMBER,
        &frames,
        &[9, 17, 25],
        &[ZERO, ALL_ONES],
        &["an impossible index"],
    );
}

#[test]
fn a_header_or_a_manifest_with_an_impossible_count_is_refused() {
    let headers = find("journal-", |kind| kind == Kind::JournalHeader);
    check(
        SET_NUMBER,
        &headers[..1],
        &[12],
        &[ALL_ONES],
        &["its generation"],
    );
    let manifest = find("manifest", |kind| kind == Kind::Record);
    check(
        CHANGE_FIELD,
        &manifest[..1],
        &[3],
        &[ZERO],
        &["it names no layout"],
    );
}

#[test]
fn an_index_whose_points_do_not_fit_is_rebuilt() {
    let [file, piece] = find(".index", |kind| kind == Kind::Record)[0];
    for place in 8..24 {
        let errors = run(&[FORGED, CHANGE_FIELD, file, piece, place, 0, 64, 0xff]).unwrap();
        assert!(errors.is_empty(), "{errors:?}");
    }
}
