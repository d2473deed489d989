//! What every command does alike: prompts, suggestions, terminals, pipes and completions.

use std::process::Command;

use super::values;
use crate::harness::{Broker, Outcome, millrace, on_terminal};

#[test]
fn a_deletion_needs_a_yes_from_a_terminal_or_the_flag() {
    let broker = Broker::start();
    broker.run("topic produce t", b"a\nb\n").text();
    broker
        .run("topic delete t", b"y\n")
        .assert_fails(&["delete topic \"t\"", "--yes"]);
    for typed in ["\n", "n\n", "yesterday\n", "\x04"] {
        let (code, screen) = on_terminal(broker.tool("topic delete t"), typed);
        assert!(code == 1 && screen.contains("[y/N]"), "{screen}");
        assert!(screen.ends_with("nothing has changed\n"), "{screen}");
    }
    let (code, screen) = on_terminal(broker.tool("topic trim t --to 1"), " YES\n");
    let (plan, question) = (screen.find("NEW-START"), screen.find("up to 1 record of"));
    assert!(code == 0 && plan.is_some() && plan < question, "{screen}");
    assert_eq!(values(&broker, "t"), "b");
    assert_eq!(on_terminal(broker.tool("topic delete t"), "y\n").0, 0);
    assert!(broker.client().topics().unwrap().is_empty());
}

#[test]
fn a_mistyped_name_is_answered_with_the_nearest() {
    let broker = Broker::with(&[("offsets.topic.num.partitions", "1")]);
    broker.create_topic("orders", 1, &[]);
    broker
        .run("group seek billing --create --topic orders --to end", b"")
        .text();
    for line in [
        "topic describe odrers",
        "topic delete odrers",
        "topic consume odrers",
        "topic trim odrers --to end",
        "topic config show odrers",
        "topic add-partitions odrers -n 1",
        "txn describe --topic odrers",
        "group seek billing --topic odrers --to end",
        "cluster move start odrers --to 1",
    ] {
        broker
            .run(line, b"")
            .assert_fails(&[r#"did you mean "orders"?"#]);
    }
    for line in ["describe biling", "delete biling", "seek biling --to end"] {
        (broker.run(&format!("group {line}"), b"")).assert_fails(&[r#"did you mean "billing"?"#]);
    }
    let warning = broker.run("topic produce odrers", b"v").stderr;
    assert_eq!(
        warning,
        "warning: topic \"odrers\" is new (did you mean \"orders\"?)\n"
    );
}

#[test]
fn names_and_records_cannot_drive_a_terminal_and_reach_a_pipe_whole() {
    let broker = Broker::with(&[("offsets.topic.num.partitions", "1")]);
    let nasty = "\x1b]0;x\x07\u{9b}2J\r\u{202e}";
    let value = [nasty.as_bytes(), b"\xff\n"].concat();
    broker
        .run(
            &format!("topic produce t --key {nasty} -H {nasty}={nasty}"),
            &value,
        )
        .text();
    broker
        .run(
            &format!("group seek {nasty} --create --topic t --to start"),
            b"",
        )
        .text();
    assert_eq!(broker.run("topic consume t", b"").bytes(), value);
    for line in [
        "topic consume t --show all".to_owned(),
        "topic consume t --format json".to_owned(),
        "group list".to_owned(),
        "group list --format json".to_owned(),
        format!("group describe {nasty}"),
        format!("group describe {nasty}x"),
        format!("group delete {nasty}"),
        format!("topic config set t {nasty}=1"),
    ] {
        let (_, screen) = on_terminal(broker.tool(&line), "n\n");
        let is_raw = screen.contains(['\x1b', '\x07', '\u{9b}', '\r', '\u{202e}']);
        assert!(!is_raw && screen.contains("2J"), "{line:?}: {screen:?}");
    }
}

#[test]
fn a_reader_that_has_left_changes_no_exit_status() {
    let broker = Broker::with(&[("offsets.topic.num.partitions", "1")]);
    broker.run("topic produce t", b"v").text();
    let admin = |line: &str| millrace(&format!("cluster {line} --admin {}", broker.http));
    for (mut command, code) in [
        (broker.tool("topic list"), 0),
        (broker.tool("topic consume t --format json"), 0),
        (broker.tool("topic add-partitions t -n 1"), 0),
        (broker.tool("group seek g --create --topic t --to end"), 0),
        (broker.tool("group describe g"), 0),
        (broker.tool("topic describe missing"), 1),
        (admin("status"), 0),
        (admin("config show"), 0),
        (millrace("completions bash"), 0),
        (millrace("topic --help"), 0),
    ] {
        let (_, writer) = std::io::pipe().unwrap();
        command.stdout(writer.try_clone().unwrap()).stderr(writer);
        assert_eq!(command.status().unwrap().code(), Some(code), "{command:?}");
    }
}

#[test]
fn bash_completes_commands_and_flags() {
    let script = Outcome::run(millrace("completions bash"), b"").text();
    let ask = "ask() { COMP_WORDS=(millrace \"$@\"); COMP_CWORD=$#; \
               _millrace millrace \"${COMP_WORDS[-1]}\" \"${COMP_WORDS[-2]}\"; echo \"${COMPREPLY[@]}\"; }";
    let input = format!(
        "{script}\n{ask}\nask cluster mai\nask group seek --dr\nask topic add-partitions --to\n"
    );
    let bash = Command::new("bash");
    assert_eq!(
        Outcome::run(bash, input.as_bytes()).text(),
        "maintenance\n--dry-run\n--total\n"
    );
    for shell in ["zsh", "fish"] {
        let script = Outcome::run(millrace(&format!("completions {shell}")), b"").text();
        assert!(script.contains("add-partitions"), "{shell}");
    }
}
