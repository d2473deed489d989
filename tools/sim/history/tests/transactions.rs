//! Each case is a small edit to a sound history of a group of KIP-848 that transforms `in` to
//! `out`, and also writes to the compacted `side`. Transaction 1 commits, 2 is a zombie's, 3 is in
//! doubt and has committed, and 4 commits after healing. Transaction N writes the values N1 and N2.

use millrace_history::Property::{self, *};
use millrace_history::{check, read_lines, write_lines};

const SOUND: &str = include_str!("transactions.jsonl");

/// In the lines that contain the first text, the second is replaced with the third.
type Edit<'a> = (&'a str, &'a str, &'a str);

#[track_caller]
fn verdict(edits: &[Edit]) -> Option<Property> {
    let mut lines = Vec::from_iter(SOUND.lines().map(str::to_owned));
    for (mark, old, new) in edits {
        let before = lines.clone();
        for line in lines.iter_mut().filter(|line| line.contains(mark)) {
            *line = line.replace(old, new);
        }
        assert_ne!(lines, before, "no line has {mark} and {old}");
    }
    let history = read_lines(lines.join("\n").as_bytes()).unwrap();
    check(&history).err().map(|violation| violation.property)
}

fn record(offset: i64, value: u64) -> String {
    format!(r#",{{"offset":{offset},"value":{value},"epoch":1}}"#)
}

/// Makes the last OffsetFetch give what transaction 3 committed.
const WITHOUT_LAST_OFFSET: Edit = (
    "last-fetch",
    r#"3,"generation":null,"transaction":4"#,
    r#"2,"generation":null,"transaction":3"#,
);

#[test]
fn a_sound_history_passes_in_any_order_and_is_written_as_it_was_read() {
    let (mut history, mut text) = (read_lines(SOUND.as_bytes()).unwrap(), Vec::new());
    assert_eq!(check(&history), Ok(()));
    write_lines(&mut text, &history).unwrap();
    assert_eq!(text, SOUND.as_bytes());
    history.reverse();
    assert_eq!(check(&history), Ok(()));
}

#[test]
fn a_transaction_shows_in_all_its_partitions_or_in_none() {
    for lost in [record(4, 32), record(6, 42)] {
        assert_eq!(verdict(&[("final-side", &lost, "")]), Some(AllOrNothing));
    }
}

#[test]
fn a_transaction_shows_with_its_offsets() {
    assert_eq!(verdict(&[WITHOUT_LAST_OFFSET]), Some(AllOrNothing));
    let nothing = (
        "resume",
        r#"1,"generation":3,"transaction":1"#,
        r#"null,"generation":3"#,
    );
    assert_eq!(verdict(&[nothing]), Some(AllOrNothing));
}

#[test]
fn nothing_aborted_is_read_as_committed() {
    let (next, with_aborted) = (record(4, 31), record(2, 21) + &record(4, 31));
    for reader in ["clean", "final-out"] {
        let edit = (reader, &*next, &*with_aborted);
        assert_eq!(verdict(&[edit]), Some(NoAbortedReads));
    }
    let staged = ("resume", r#""transaction":1"#, r#""transaction":2"#);
    assert_eq!(verdict(&[staged]), Some(NoAbortedReads));
}

#[test]
fn nothing_open_is_read_as_committed() {
    let early = ("clean", r#"50,"ended":51"#, r#"44,"ended":45"#);
    assert_eq!(verdict(&[early]), Some(NoAbortedReads));
}

#[test]
fn an_acknowledged_commit_is_never_lost() {
    let (output, side) = (record(6, 41), record(6, 42));
    let mut edits = vec![
        ("final-out", &*output, ""),
        ("final-side", &*side, ""),
        WITHOUT_LAST_OFFSET,
    ];
    assert_eq!(verdict(&edits), Some(TransactionsSurvive));
    // One in doubt may be, but then the group has committed nothing since healing.
    edits.push((r#""number":4"#, "done", "unknown"));
    assert_eq!(verdict(&edits), Some(Progress));
}

#[test]
fn a_zombie_cannot_commit() {
    let commits = (r#""number":2"#, "failed", "done");
    assert_eq!(verdict(&[commits]), Some(ZombiesAreFenced));
}

#[test]
fn each_input_is_transformed_exactly_once() {
    let source = |offset| {
        format!(r#","sources":[{{"partition":{{"topic":"in","index":0}},"offset":{offset}}}]"#)
    };
    let twice = ("[41]", &*source(2), &*source(1));
    let never = ("[31]", &*source(1), "");
    let ahead = ("[42]", r#"tion":4"#, &*format!(r#"tion":4{}"#, source(3)));
    let extra = ("[42]", r#"tion":4"#, &*format!(r#"tion":4{}"#, source(0)));
    for edit in [twice, never, ahead, extra] {
        assert_eq!(verdict(&[edit]), Some(ExactlyOnce), "{edit:?}");
    }
    let keys = [1, 2, 2].map(|key| format!(r#"{{"key":{key},"is_tombstone":false}}"#));
    let keyed = format!(r#""offset":0,"keys":[{}]"#, keys.join(","));
    let replaced = ("[1,2,3]", r#""offset":0"#, &*keyed);
    assert_eq!(verdict(&[never, replaced]), None);
}

#[test]
fn no_transaction_hangs() {
    let stuck = ("final-in", r#"stable":4"#, r#"stable":3"#);
    assert_eq!(verdict(&[stuck]), Some(NoTransactionHangs));
}

#[test]
fn only_read_committed_skips_aborted_records_and_it_skips_no_others() {
    let (aborted, last) = (record(2, 21), record(4, 31));
    assert_eq!(verdict(&[("dirty", &aborted, "")]), Some(ReadsKeepOrder));
    assert_eq!(verdict(&[("clean", &last, "")]), Some(ReadsKeepOrder));
}

#[test]
fn an_aborted_record_replaces_no_value_of_its_key() {
    let first = r#"{"offset":0,"value":12,"epoch":1},"#;
    assert_eq!(verdict(&[("compacted", first, "")]), Some(ReadsKeepOrder));
    assert_eq!(verdict(&[("final-side", first, "")]), Some(AllOrNothing));
}

#[test]
fn a_member_may_commit_in_its_epoch_until_its_partition_has_a_later_one() {
    let early = ("sync-b", r#"34,"ended":35"#, r#"18,"ended":19"#);
    assert_eq!(verdict(&[early]), Some(OneOwner));
    let shared = ("sync-b", r#"tion":3"#, r#"tion":1"#);
    assert_eq!(verdict(&[shared]), Some(OneOwner));
    let classic = ("sync-", r#","protocol":"incremental""#, "");
    assert_eq!(verdict(&[classic]), Some(OneOwner));
}

#[test]
fn a_mixed_group_may_count_again_but_a_replaced_owner_cannot_commit() {
    let mixed = ("sync-", "incremental", "mixed");
    let counts_again = ("sync-b", r#"tion":3"#, r#"tion":1"#);
    let names = [("sync-a", "sync-a", "old"), ("sync-b", "sync-b", "new")];
    let early = ("sync-b", r#"34,"ended":35"#, r#"18,"ended":19"#);
    let named = |edits: &[Edit]| verdict(&[&[mixed], edits, &names].concat());
    assert_eq!(named(&[counts_again]), None);
    assert_eq!(named(&[early]), Some(OneOwner));
    assert_eq!(named(&[early, counts_again]), Some(OneOwner));
}
