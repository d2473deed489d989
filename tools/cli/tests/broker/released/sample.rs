//! Makes the archive of this build's format.

use millrace_proto::batch::Codec;
use millrace_storage::FORMAT_VERSION;

use super::*;
use crate::cleanup::{EAGER, OFTEN, keyed, now_ms, row};
use crate::harness::eventually;
use crate::harness::records::CODECS;
use crate::tiering::LOCAL_START;

const QUESTIONS: [&str; 12] = [
    "topic consume plain --partition 0",
    "topic consume plain --partition 1",
    "topic consume compacted",
    "topic consume payments",
    "topic consume payments --read-committed",
    READ_TIERED,
    "topic consume tiered --from 2 --count 1",
    "group describe reports",
    "user list",
    "acl list",
    "quota list",
    "schema export",
];
const COMMANDS: [(&str, &str); 7] = [
    ("topic produce plain --partition 1", "gone\nkept\n"),
    ("topic trim plain --partition 1 --to 1 --yes", ""),
    ("group seek reports --topic plain --to end --create", ""),
    (
        "acl create --user billing --topic plain --operation write",
        "",
    ),
    ("quota set --user billing --producer-byte-rate 10MiB", ""),
    (
        "schema create plain-value - --type avro",
        r#"{"type":"array","items":"int"}"#,
    ),
    ("schema compatibility plain-value --set FULL", ""),
];

/// Three transactions, of which the second aborts.
fn transact(node: &Broker, id: &str, protocol: Protocol, topic: &Topic) {
    let mut producer = Producer::start(node, id, protocol);
    for (value, commits) in [("first", true), ("aborted", false), ("last", true)] {
        producer.write(node, topic, value).unwrap();
        producer.end(node, commits).unwrap();
    }
    eventually("the markers", || {
        (topic.committed(node, 0).ok()).filter(|(_, ends)| *ends == [6, 6])
    });
}

#[test]
#[ignore = "it writes a file, once for each format"]
fn write_the_archive() {
    let dir = scratch();
    fs::create_dir(dir.path().join("store")).unwrap();
    let launch = (on_data(dir.path()).set_all(&OFTEN))
        .set("offsets.topic.num.partitions", "2")
        .set("transaction.state.log.num.partitions", "2");
    let mut node = launch.start();

    let plain = node.topic("plain", 2, &[("segment.bytes", "1048576")]);
    for letter in 'a'..='g' {
        let large = batch(letter.to_string().repeat(200_000));
        plain.append(&mut node.connect(), 0, &large).unwrap();
    }
    let compacted = node.topic("compacted", 1, &EAGER);
    let records = [("a", Some("old")), ("b", Some("kept")), ("a", Some("new"))];
    let records = keyed(Codec::Lz4, now_ms() - 1000, &records).finish();
    compacted.append(&mut node.connect(), 0, &records).unwrap();
    compacted.until_rows(
        &node,
        &[row(1, "b", Some("kept")), row(2, "a", Some("new"))],
    );
    let tiering = [
        ("remote.storage.enable", "true"),
        ("local.retention.bytes", "0"),
    ];
    let tiered = node.topic("tiered", 1, &tiering);
    transact(&node, "archivist", Protocol::Bumping, &tiered);
    tiered.until_mark(&node, LOCAL_START, 6);
    node.add_user("billing");

    // What follows is in the journals alone.
    node.stop();
    node.restart();
    for codec in CODECS {
        let small = keyed(codec, now_ms(), &[("key", Some("small"))]).finish();
        eventually("a write", || {
            plain.append(&mut node.connect(), 0, &small).ok()
        });
    }
    transact(
        &node,
        "payer",
        Protocol::Explicit,
        &node.topic("payments", 1, &[]),
    );
    for (line, input) in COMMANDS {
        run(&node, line, input).bytes();
    }
    let answers = QUESTIONS.map(|line| (line, ask(&node, line)));
    node.kill();

    fs::write(
        dir.path().join(ANSWERS),
        serde_json::to_vec(&answers).unwrap(),
    )
    .unwrap();
    let archive = Path::new(ARCHIVES).join(format!("format-{FORMAT_VERSION}.tar.gz"));
    assert!(!archive.exists(), "{archive:?} may have been released");
    let words = "--exclude spare --numeric-owner --owner 0 --group 0 -czf";
    tar(words, &archive, dir.path(), &["data", "store", ANSWERS]);
}
