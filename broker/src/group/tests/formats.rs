//! The bytes are spelled out from Kafka's schemas, so that the encoder is not its own judge.

use super::*;
use crate::coordination::partition_for;
use crate::group::record::RecordError;

#[test]
fn groups_go_to_the_partitions_that_kafka_picks() {
    // Java's hash codes: 97, 3556498, 1772899 (two UTF-16 units) and the lowest int.
    for (group, partition) in [
        ("a", 47),
        ("test", 48),
        ("😀", 49),
        ("polygenelubricants", 0),
    ] {
        assert_eq!(partition_for(group, 50), partition, "{group}");
    }
    // -1906497762, whose absolute value and whose low 31 bits give different partitions.
    assert_eq!(partition_for("my-group", 50), 12);
}

#[test]
fn an_offset_is_stored_as_kafka_stores_it() {
    let mut w = World::new();
    let mut offset = at("t", 2, 5);
    offset.position.metadata = "m".into();
    w.simple_commit(vec![offset]);
    assert_eq!(w.log[0].key(), b"\0\x01\0\x01g\0\x01t\0\0\0\x02");
    let value = [
        &b"\0\x04\0\0\0\0\0\0\0\x05\xff\xff\xff\xff\x02m"[..],
        &w.now.wall.0.to_be_bytes(),
        b"\x01\0\x10",
        w.topics["t"].0.0.as_bytes(),
    ];
    assert_eq!(w.log[0].value(), Some(value.concat()));
}

#[test]
fn an_offsets_own_expiry_is_a_second_tagged_field() {
    let mut w = World::new();
    w.commit_for(at("t", 0, 1), 5);
    let tags = [
        &b"\x02\0\x10"[..],
        w.topics["t"].0.0.as_bytes(),
        b"\x64\x08",
        &(START.0 + 5).to_be_bytes(),
    ];
    assert!(w.log[0].value().unwrap().ends_with(&tags.concat()));
}

#[test]
fn a_group_is_stored_as_kafka_stores_it() {
    let (w, [a]) = World::stable([instance("i")]);
    let id = a.member_id.as_bytes();
    assert_eq!(w.log[0].key(), b"\0\x02\0\x01g");
    let value = [
        &b"\0\x03\0\x08consumer\0\0\0\x01\0\x05range\0\x26"[..],
        id,
        &w.now.wall.0.to_be_bytes(),
        b"\0\0\0\x01\0\x26",
        id,
        b"\0\x01i\0\x06client\0\x0a/127.0.0.1\0\0\xea\x60\0\0\x27\x10\0\0\0\x06topics\0\0\0\x26",
        id,
    ];
    assert_eq!(w.log[0].value(), Some(value.concat()));
}

#[test]
fn a_record_that_is_cut_short_or_from_the_future_is_an_error() {
    let (mut w, [a]) = World::stable([dynamic()]);
    w.commit(&a, 1, vec![at("t", 0, 1)]);
    w.leave(&[a]);
    w.commit_for(at("t", 0, 1), 5);
    for record in &w.log {
        let (key, mut value) = (record.key(), record.value().unwrap());
        for length in 0..value.len() {
            assert!(Record::decode(&key, Some(&value[..length])).is_err());
        }
        value[1] = 9;
        let error = RecordError::Unknown("value version", 9);
        assert_eq!(Record::decode(&key, Some(&value)), Err(error));
    }
    let error = RecordError::Unknown("key type", 4);
    assert_eq!(Record::decode(b"\0\x04", None), Err(error));
}
