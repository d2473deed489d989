//! The bytes are spelled out from Kafka's schemas, so that the encoder is not its own judge.

use super::*;
use crate::coordination::RecordError;

fn value(w: &World, key: &[u8]) -> Vec<u8> {
    let last = w.log.iter().rfind(|record| record.key() == key);
    last.expect("it has the key").value().unwrap()
}

#[test]
fn a_consumer_group_is_stored_as_kafka_stores_it() {
    let mut w = World::new();
    w.grow_topic("t", 2);
    let a = w.enter(Beat {
        pattern: Some("t.*".into()),
        assignor: Some("range".into()),
        ..joining_as("i", "a")
    });
    w.join(reading(&["t"]));
    w.beat(a.report()).unwrap();
    let (topic, now) = (*w.topics["t"].0.0.as_bytes(), START.0.to_be_bytes());

    let epoch = value(&w, b"\0\x03\0\x01g");
    assert_eq!(
        (&epoch[..9], epoch.len()),
        (&b"\0\0\0\0\0\x03\x01\0\x08"[..], 17)
    );
    let assigned = [&b"\0\0\0\0\0\x03\x01\0\x08"[..], &now];
    assert_eq!(value(&w, b"\0\x06\0\x01g"), assigned.concat());
    assert_eq!(
        value(&w, b"\0\x05\0\x01g\0\x01a"),
        b"\0\0\x02i\0\x07client\x0b/127.0.0.1\x02\x02t\x04t.*\0\0\xea\x60\x06range\0"
    );
    let target = [&b"\0\0\x02"[..], &topic, b"\x02\0\0\0\0\0\0"];
    assert_eq!(value(&w, b"\0\x07\0\x01g\0\x01a"), target.concat());
    let holding = [
        &b"\0\0\0\0\0\x02\0\0\0\x02\x01\x02"[..],
        &topic,
        b"\x02\0\0\0\0\x01\0\x05\x02\0\0\0\x02\x02",
        &topic,
        b"\x02\0\0\0\x01\x01\0\x05\x02\0\0\0\x02\0",
    ];
    assert_eq!(value(&w, b"\0\x08\0\x01g\0\x01a"), holding.concat());
    let matches = [&b"\0\0\x02\x02t"[..], &[0; 8], &now, b"\0"];
    assert_eq!(value(&w, b"\0\x10\0\x01g\0\x03t.*"), matches.concat());

    let classic = w.consumers().members[1].id.clone();
    let classic = value(&w, &[b"\0\x05\0\x01g\0\x2b", classic.as_bytes()].concat());
    let tag =
        b"\x01\0\x1c\x01\0\0\x27\x10\x02\x06range\x0e\0\0\0\0\0\x01\0\x01t\xff\xff\xff\xff\0\0";
    assert!(classic.ends_with(tag), "{classic:?}");
}

#[test]
fn a_consumer_groups_record_that_is_cut_short_or_from_the_future_is_an_error() {
    let mut w = World::new();
    w.enter(matching("a", "t"));
    w.join(reading(&["t"]));
    for record in &w.log {
        let (key, mut value) = (record.key(), record.value().unwrap());
        assert_eq!(Record::decode(&key, Some(&value)).as_ref(), Ok(record));
        for length in 0..value.len() {
            assert!(Record::decode(&key, Some(&value[..length])).is_err());
        }
        value[1] = 9;
        let error = RecordError::Unknown("value version", 9);
        assert_eq!(Record::decode(&key, Some(&value)), Err(error));
    }
}
