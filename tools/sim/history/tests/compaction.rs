//! A compacted partition, in which key 1 is written twice and key 2 is written and then deleted.

use millrace_history::Property::{self, *};
use millrace_history::{
    Event, FinalLog, Key, Operation, Outcome, Partition, Read, Record, Write, check,
};

/// Each offset's key, and whether it is a tombstone. Its value is its offset.
const WRITTEN: [(u64, bool); 5] = [(1, false), (2, false), (1, false), (2, true), (3, false)];

/// What the checker says of a consumer and two replicas that had these offsets.
fn verdict(read: &[i64], replicas: [&[i64]; 2]) -> Option<Property> {
    let partition = || Partition {
        topic: "t".into(),
        index: 0,
    };
    let records = |offsets: &[i64]| {
        let record = |&offset: &i64| Record {
            offset,
            value: offset as u64,
            epoch: Some(1),
        };
        offsets.iter().map(record).collect()
    };
    let write = Write {
        partition: partition(),
        values: (0..5).collect(),
        idempotent: true,
        sends: Some(1),
        outcome: Outcome::Done,
        offset: Some(0),
        keys: Vec::from(WRITTEN.map(|(key, is_tombstone)| Key { key, is_tombstone })),
        transaction: None,
        sources: Vec::new(),
    };
    let read = Read {
        partition: partition(),
        from: 0,
        records: records(read),
        next: None,
        committed_only: false,
    };
    let finals = (1..).zip(replicas).map(|(node, offsets)| {
        Event::Final(FinalLog {
            partition: partition(),
            node,
            log_start: 0,
            last_stable: None,
            high_watermark: 5,
            records: records(offsets),
        })
    });
    let events = [
        Event::Healed { bound: 9 },
        Event::Write(write),
        Event::Read(read),
    ];
    let history = (0..)
        .zip(events.into_iter().chain(finals))
        .map(|(time, event)| Operation {
            client: "client".into(),
            began: time,
            ended: time,
            event,
        });
    check(&Vec::from_iter(history))
        .err()
        .map(|violation| violation.property)
}

#[test]
fn replicas_may_be_at_any_stage_of_compaction() {
    assert_eq!(verdict(&[1, 2, 4], [&[0, 1, 2, 3, 4], &[2, 4]]), None);
    assert_eq!(verdict(&[2], [&[2, 3, 4], &[0, 2, 4]]), None);
}

#[test]
fn a_keys_last_value_stays_and_is_never_skipped() {
    assert_eq!(verdict(&[], [&[4], &[4]]), Some(NothingLost));
    assert_eq!(verdict(&[], [&[2, 4], &[4]]), Some(ReplicasAgree));
    assert_eq!(verdict(&[0, 4], [&[2, 4], &[2, 4]]), Some(ReadsKeepOrder));
}

#[test]
fn an_older_value_never_comes_back() {
    assert_eq!(
        verdict(&[], [&[2, 4], &[1, 2, 4]]),
        Some(DeletedStaysDeleted)
    );
    assert_eq!(verdict(&[], [&[0, 4], &[0, 4]]), Some(DeletedStaysDeleted));
}
