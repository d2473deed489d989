//! Retention and compaction, with replicas that are away, new or wiped.

use millrace_proto::ProducerId;
use millrace_proto::batch::Codec;

use super::Cluster;
use super::requests::*;
use crate::cleanup::{EAGER, OFTEN, keyed, now_ms, row};
use crate::harness::eventually;

#[test]
fn a_tombstone_waits_for_an_absent_replica_which_then_catches_up() {
    let mut cluster = Cluster::with(&OFTEN);
    let settings = [EAGER[0], EAGER[1], ("delete.retention.ms", "0")];
    let topic = cluster.topic_on("t", &[&[1, 2, 3]], &settings);
    let leader = &mut cluster[1].connect();
    let mut write = |key, value| {
        let batch = keyed(Codec::Snappy, now_ms(), &[(key, value)]).finish();
        topic.append(leader, 0, &batch).unwrap();
    };
    write("deleted", Some("v"));
    topic.until_rows(&cluster[3], &[row(0, "deleted", Some("v"))]);
    cluster.kill(3);
    write("deleted", None);
    // Each is a later pass, which would have dropped the tombstone on a lone node.
    for offset in 2..8 {
        write("k", Some("v"));
        let rows = [row(1, "deleted", None), row(offset, "k", Some("v"))];
        (1..=2).for_each(|id| topic.until_rows(&cluster[id], &rows));
    }
    cluster.restart(&[3]);
    (1..=3).for_each(|id| topic.until_rows(&cluster[id], &[row(7, "k", Some("v"))]));
}

#[test]
fn a_new_replica_of_a_compacted_log_leads_with_its_records_and_its_producers() {
    let mut cluster = Cluster::with(&OFTEN);
    let topic = cluster.topic_on("t", &[&[1]], &EAGER);
    let value = "v".repeat(20_000);
    let sent = |sequence: i32, key: &str| {
        let mut builder = keyed(Codec::None, now_ms(), &[(key, Some(&value))]);
        builder.producer(ProducerId(9), 0, sequence).finish()
    };
    // Every third key is its own, so what is left takes several messages.
    let (leader, mut rows) = (&mut cluster[1].connect(), Vec::new());
    for sequence in 0..300 {
        let key = if sequence % 3 == 0 {
            sequence.to_string()
        } else {
            "hot".to_owned()
        };
        topic.append(leader, 0, &sent(sequence, &key)).unwrap();
        if sequence % 3 == 0 || sequence == 299 {
            rows.push(row(sequence.into(), &key, Some(&value)));
        }
    }
    topic.until_rows(&cluster[1], &rows);

    assert_eq!(
        reassign(&cluster[1], 0, &reassignment("t", 0, Some(&[2]))),
        Ok(())
    );
    cluster.until_each("t", "the move", |p| p.leader == 2 && p.replicas == [2]);
    cluster.kill(2);
    cluster.restart(&[2]);
    topic.until_rows(&cluster[2], &rows);
    let resend = |sequence| topic.append(&mut cluster[2].connect(), 0, &sent(sequence, "hot"));
    assert_eq!([resend(295), resend(300)], [Ok(295), Ok(300)]);
}

#[test]
fn every_replica_gives_back_what_expires_even_one_that_was_away() {
    let mut cluster = Cluster::with(&OFTEN);
    let settings = [
        ("retention.bytes", "1048576"),
        ("segment.bytes", "1048576"),
        ("retention.ms", "-1"),
    ];
    let topic = cluster.topic_on("t", &[&[1, 2, 3]], &settings);
    let values = numbered(41, 260_000);
    cluster.write(&topic, 0, &values[..3]);
    cluster.kill(3);
    cluster.write(&topic, 0, &values[3..]);
    topic.until_start(&cluster[1], 36);
    cluster.restart(&[3]);
    cluster.until_held((&topic, 0), 36, &values[36..]);
    for node in cluster.running() {
        eventually("the files to go", || {
            (node.stored_bytes("partitions") < 3 << 20).then_some(())
        });
    }
}
