//! Damage to segments.

use std::io::Write;

use kafka_protocol::ResponseError;
use rustix::process::Resource;
use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};

use super::*;
use crate::cluster::Cluster;
use crate::harness::confine::limit;
use crate::harness::{Outcome, eventually};

/// Five records to a segment, and a few in none.
fn stopped() -> (Broker, Topic) {
    let mut node = start();
    let topic = node.topic(
        "a",
        1,
        &[("segment.bytes", "1048576"), ("retention.ms", "-1")],
    );
    topic.fill(&node, 0..17, LARGE);
    topic.fill(&node, 17..20, 10);
    node.stop();
    (node, topic)
}

#[test]
fn all_that_is_whole_is_kept_around_flipped_bits_a_missing_file_and_a_short_one() {
    let (mut node, topic) = stopped();
    let record = node.find(".segment", "<0001>");
    // The frame's own header is before that of the batch.
    let (first, header) = node.find(".segment", "<0003>");
    let (missing, _) = node.find(".segment", "<0005>");
    let (short, cut) = node.find(".segment", "<0016>");
    flip(record);
    edit(&first, |content| content[header - 110..header].fill(0));
    fs::remove_file(missing).unwrap();
    edit(&short, |content| content.truncate(cut));
    let wanted = [1, 3, 5, 6, 7, 8, 9, 16];
    assert_eq!(lost(about(&node.inspect_json("", DAMAGED)[0], "a")), wanted);
    assert!(
        node.inspect("")
            .1
            .contains("lost: offsets 1, 3, 5 to 9, 16\n")
    );

    node.restart();
    let reply = node.call(12, &topic.fetch(&[(0, 1)]));
    assert_eq!(
        reply.responses[0].partitions[0].error_code,
        ResponseError::KafkaStorageError.code()
    );
    assert!(node.process.log().contains("`millrace inspect`"));
    node.stop();

    let damaged = fs::read(&first).unwrap();
    Outcome::run(node.inspection("salvage"), b"y\n").assert_fails(&["--yes"]);
    let report = node.salvage();
    assert_eq!(lost(about(&report, "a")), wanted);
    node.restart();
    topic.fill(&node, 20..22, LARGE);
    assert_eq!(node.offsets("a"), without(0..22, &wanted));
    node.kill();
    node.inspect_json("", WHOLE);
    let aside = Path::new(report["kept_in"].as_str().unwrap());
    let kept = aside.join(first.strip_prefix(node.data_dir()).unwrap());
    assert!(fs::read(kept).unwrap() == damaged);
}

#[test]
fn a_reader_gets_past_lost_records_at_the_end_and_their_offsets_are_not_used_again() {
    let mut node = start();
    let topic = node.topic("a", 1, &[]);
    topic.fill(&node, 0..3, LARGE);
    node.kill();
    flip(node.find(".segment", "<0002>"));
    assert_eq!(lost(about(&node.salvage(), "a")), [2]);
    node.restart();
    assert_eq!(node.offsets("a"), [0, 1]);
    topic.fill(&node, [3], 10);
}

#[test]
fn what_the_journal_still_has_is_not_lost_with_its_segment() {
    let mut node = start();
    let topic = node.topic("a", 1, &[]);
    topic.fill(&node, 0..3, 10);
    topic.fill(&node, [3], LARGE);
    node.kill();
    flip(node.find(".segment", "<0001>"));
    assert!(lost(about(&node.salvage(), "a")).is_empty());
    node.restart();
    assert_eq!(node.offsets("a"), [0, 1, 2, 3]);
}

#[test]
fn a_salvage_that_is_declined_or_killed_can_be_run_again() {
    let (mut node, _) = stopped();
    flip(node.find(".segment", "<0006>"));
    let before = node.inspect("salvage --dry-run");

    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let mut keyboard = fs::File::from(openpt(flags).unwrap());
    unlockpt(&keyboard).unwrap();
    let mut answer = |text: &str| {
        let mut command = node.inspection("salvage");
        command.stdin(ioctl_tiocgptpeer(&keyboard, flags).unwrap());
        command.stderr(ioctl_tiocgptpeer(&keyboard, flags).unwrap());
        writeln!(keyboard, "{text}").unwrap();
        command.output().unwrap().status.code()
    };
    assert_eq!(answer("n"), Some(1));
    // The kernel kills it in the middle of the new segment.
    let mut command = node.inspection("salvage --yes");
    limit(&mut command, Resource::Fsize, 300_000);
    limit(&mut command, Resource::Core, 0);
    assert!(!command.output().unwrap().status.success());
    assert_eq!(node.inspect("salvage --dry-run"), before);
    assert_eq!(answer("y"), WHOLE);
    node.restart();
    assert_eq!(node.offsets("a"), without(0..20, &[6]));
}

#[test]
fn a_replica_that_has_peers_is_refused() {
    let mut cluster = Cluster::start();
    cluster[1].run("topic create a", b"").text();
    cluster[1]
        .run("topic produce a", value(0, LARGE).as_bytes())
        .text();
    eventually("its copy", || {
        (cluster[1].stored_bytes("partitions") > LARGE as u64).then_some(())
    });
    let node = &mut cluster[1];
    node.stop();
    flip(node.find(".segment", "<0000>"));
    let before = node.files();
    let (code, output) = node.inspect("salvage --yes");
    assert!(
        code == DAMAGED && output.contains("a-0 has peers (nodes 2, 3)"),
        "{output}"
    );
    assert!(node.files() == before);
}
