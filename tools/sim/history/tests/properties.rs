//! Each case is one small edit to a sound history, which has a gap in its offsets, a resend that
//! was stored twice, a deposed leader's marks and a commit that took effect late.

use millrace_history::Property::{self, *};
use millrace_history::{check, read_lines, write_lines};

const SOUND: &str = include_str!("sound.jsonl");

/// Replaces `old` in the lines of the clients whose names start with `client`. With no `old`, it
/// drops those lines.
#[track_caller]
fn breaks(property: Property, client: &str, old: &str, new: &str) {
    let start = format!(r#"{{"client":"{client}"#);
    let lines = SOUND
        .lines()
        .filter_map(|line| match line.starts_with(&start) {
            true if old.is_empty() => None,
            true => Some(line.replace(old, new)),
            false => Some(line.to_owned()),
        });
    let text = Vec::from_iter(lines).join("\n");
    let violation = check(&read_lines(text.as_bytes()).unwrap()).unwrap_err();
    assert_eq!(violation.property, property, "{violation}");
}

#[test]
fn a_sound_history_passes_in_any_order() {
    let mut history = read_lines(SOUND.as_bytes()).unwrap();
    assert_eq!(check(&history), Ok(()));
    history.reverse();
    assert_eq!(check(&history), Ok(()));
}

#[test]
fn lines_are_written_as_they_are_read_and_a_bad_one_is_named() {
    let mut text = Vec::new();
    write_lines(&mut text, &read_lines(SOUND.as_bytes()).unwrap()).unwrap();
    assert_eq!(text, SOUND.as_bytes());
    let error = read_lines(SOUND.replace("\"trim\"", "\"cut\"").as_bytes()).unwrap_err();
    assert!(error.to_string().starts_with("line 9 "), "{error}");
}

#[test]
fn an_offset_has_one_value() {
    breaks(OneValuePerOffset, "reader", r#""value":3"#, r#""value":4"#);
    breaks(OneValuePerOffset, "plain", r#""offset":4"#, r#""offset":2"#);
    breaks(
        OneValuePerOffset,
        "plain",
        r#""offset":4"#,
        r#""offset":-1"#,
    );
}

#[test]
fn a_value_is_stored_no_more_often_than_it_may_be() {
    breaks(NoDuplicates, "plain", "false", "true");
    breaks(NoDuplicates, "plain", r#""sends":2"#, r#""sends":1"#);
}

#[test]
fn what_was_acknowledged_or_read_is_kept() {
    breaks(
        NothingLost,
        "final",
        r#",{"offset":7,"value":6,"epoch":2}"#,
        "",
    );
    breaks(
        NothingLost,
        "final",
        r#",{"offset":2,"value":3,"epoch":1}"#,
        "",
    );
    breaks(NothingLost, "trimmer", "done", "failed");
}

#[test]
fn no_failed_or_unwritten_value_is_read() {
    breaks(NothingInvented, "idem", "unknown", "failed");
    breaks(NothingInvented, "plain", "", "");
}

#[test]
fn writes_keep_their_order() {
    let (last, earlier) = (r#""began":20,"ended":25"#, r#""began":4,"ended":5"#);
    breaks(WritesKeepOrder, "plain", last, earlier);
    let history = SOUND
        .replace("[3]", "[0]")
        .replace(r#""value":3"#, r#""value":0"#);
    let violation = check(&read_lines(history.as_bytes()).unwrap()).unwrap_err();
    assert_eq!(violation.property, WritesKeepOrder);
}

#[test]
fn reads_neither_skip_nor_go_back() {
    let second = r#"{"offset":1,"value":2,"epoch":1},"#;
    breaks(ReadsKeepOrder, "reader", second, "");
    breaks(ReadsKeepOrder, "reader", second, &second.repeat(2));
    breaks(ReadsKeepOrder, "reader", r#""from":0"#, r#""from":1"#);
}

#[test]
fn marks_are_in_order_and_never_go_back() {
    breaks(MarksAdvance, "marks-1", r#"stable":3"#, r#"stable":4"#);
    breaks(MarksAdvance, "marks-1", r#"start":0"#, r#"start":2"#);
    breaks(MarksAdvance, "marks-2", r#"stable":5"#, r#"stable":2"#);
    breaks(MarksAdvance, "marks-1", r#"mark":3"#, r#"mark":6"#);
    breaks(MarksAdvance, "deposed", r#""epoch":1"#, r#""epoch":2"#);
    breaks(MarksAdvance, "trimmer", r#""before":1"#, r#""before":2"#);
}

#[test]
fn the_high_watermark_covers_what_its_leader_acknowledged() {
    breaks(MarksAdvance, "marks-1", ":3", ":1");
}

#[test]
fn epochs_have_one_leader_and_never_fall() {
    breaks(EpochsAdvance, "meta-2", r#"1,"epoch":2"#, r#"2,"epoch":1"#);
    breaks(EpochsAdvance, "meta-2", r#""epoch":2"#, r#""epoch":0"#);
    breaks(EpochsAdvance, "final", r#"6,"epoch":2"#, r#"6,"epoch":1"#);
    breaks(EpochsAdvance, "reader", r#"3,"epoch":1"#, r#"3,"epoch":2"#);
}

#[test]
fn acknowledged_commits_survive() {
    for offset in ["1", "8", "9", "null"] {
        let new = format!(r#""offset":{offset}"#);
        breaks(CommitsSurvive, "resume", r#""offset":2"#, &new);
    }
    breaks(CommitsSurvive, "commit-2", "unknown", "failed");
    breaks(
        CommitsSurvive,
        "last-fetch",
        r#""offset":8"#,
        r#""offset":2"#,
    );
}

#[test]
fn a_partition_has_one_owner() {
    breaks(OneOwner, "sync-2", r#"tion":2"#, r#"tion":1"#);
    breaks(OneOwner, "commit-4", r#"tion":2"#, r#"tion":1"#);
}

#[test]
fn replicas_agree() {
    breaks(
        ReplicasAgree,
        "final-2",
        r#",{"offset":3,"value":4,"epoch":2}"#,
        "",
    );
    breaks(ReplicasAgree, "final-2", r#"mark":8"#, r#"mark":9"#);
}

#[test]
fn there_is_progress_after_healing() {
    breaks(Progress, "faults", "", "");
    breaks(Progress, "last-write", r#""ended":102"#, r#""ended":151"#);
    breaks(Progress, "last-write", r#""began":101"#, r#""began":99"#);
    breaks(Progress, "commit-4", "done", "unknown");
    breaks(Progress, "admin", r#"ions":1"#, r#"ions":2"#);
    breaks(Progress, "final", "", "");
    breaks(Progress, "last-fetch", "", "");
}
