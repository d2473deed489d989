//! Sequence numbers, epochs and resends.

use kafka_protocol::ResponseError::{self, *};
use millrace_proto::batch::{Batch, BatchBuilder, Codec};
use millrace_proto::{ProducerId, Timestamp};

use crate::harness::Broker;
use crate::harness::records::*;

const OUT_OF_ORDER: Result<i64, ResponseError> = Err(OutOfOrderSequenceNumber);

/// Two records, so that it takes two sequence numbers and two offsets.
fn pair(producer: i64, epoch: i16, sequence: i32) -> Batch {
    BatchBuilder::new(Codec::None)
        .producer(ProducerId(producer), epoch, sequence)
        .push(Timestamp(1), None, Some(b"one"), &[])
        .push(Timestamp(1), None, Some(b"two"), &[])
        .finish()
}

#[test]
fn sequences_and_epochs_are_checked() {
    let broker = Broker::start();
    let (topic, connection) = (broker.topic("a", 1, &[]), &mut broker.connect());
    for (what, (producer, epoch, sequence), wanted) in [
        ("a late start in a new log", (1, 0, 2), OUT_OF_ORDER),
        ("the start", (1, 0, 0), Ok(0)),
        ("a resend", (1, 0, 0), Ok(0)),
        ("a gap", (1, 0, 3), OUT_OF_ORDER),
        ("an overlap", (1, 0, 1), OUT_OF_ORDER),
        ("the next", (1, 0, 2), Ok(2)),
        ("a new epoch that goes on", (1, 1, 4), OUT_OF_ORDER),
        ("a new epoch from 0", (1, 1, 0), Ok(4)),
        ("the old epoch", (1, 0, 4), Err(InvalidProducerEpoch)),
        ("its resend", (1, 0, 2), Err(InvalidProducerEpoch)),
        ("a stranger's late start", (2, 3, i32::MAX), Ok(6)),
        ("the wrap", (2, 3, 1), Ok(8)),
    ] {
        let batch = pair(producer, epoch, sequence);
        assert_eq!(topic.append(connection, 0, &batch), wanted, "{what}");
    }
    assert_eq!(topic.read(connection, 0).len(), 5);
}

#[test]
fn the_last_five_batches_are_known_in_flight_and_after_restarts() {
    let mut broker = Broker::start();
    let (topic, connection) = (broker.topic("a", 1, &[]), &mut broker.connect());
    let sent = [0, 0, 2, 4, 2, 6, 8, 10, 8].map(|sequence| {
        let request = topic.produce(&[(0, &pair(1, 0, sequence))]);
        (sequence, connection.send(9, &request).unwrap())
    });
    for (sequence, sent) in sent {
        assert_eq!(
            outcomes(&connection.receive(sent).unwrap()),
            [Ok(sequence.into())]
        );
    }
    // The state comes from the journal after the first, and from a checkpoint after the second.
    for (stop, oldest) in [
        (Broker::kill as fn(&mut _), 2),
        (Broker::stop, 4),
        (Broker::kill, 6),
    ] {
        stop(&mut broker);
        broker.restart();
        let connection = &mut broker.connect();
        let mut append = |sequence| topic.append(connection, 0, &pair(1, 0, sequence));
        assert_eq!(append(oldest - 2), OUT_OF_ORDER);
        for sequence in (oldest..=oldest + 10).step_by(2) {
            assert_eq!(append(sequence), Ok(sequence.into()));
        }
    }
    assert_eq!(topic.read(&mut broker.connect(), 0).len(), 9);
}

#[test]
fn no_batch_gets_in_ahead_of_one_that_must_be_sent_again() {
    let broker = Broker::start();
    let connection = &mut broker.connect();
    let first = pair(1, 0, 0);
    let early = connection.call_at(9, &Topic::missing().produce(&[(0, &first)]));
    assert_eq!(outcomes(&early.unwrap()), [Err(UnknownTopicOrPartition)]);

    // With a record in it, the partition would take a stranger at any sequence.
    let topic = broker.topic("missing", 1, &[]);
    topic.append(connection, 0, &batch("other")).unwrap();
    let mut append = |batch| {
        outcomes(
            &connection
                .call_at(9, &topic.produce(&[(0, batch)]))
                .unwrap(),
        )[0]
    };
    let second = pair(1, 0, 2);
    assert_eq!(append(&second), OUT_OF_ORDER);
    assert_eq!([append(&first), append(&second)], [Ok(1), Ok(3)]);

    let mut damaged = pair(2, 0, 0).bytes().to_vec();
    *damaged.last_mut().unwrap() ^= 1;
    let (damaged, next) = (Batch::new(damaged.into()).unwrap(), pair(2, 0, 2));
    assert_eq!(
        [append(&damaged), append(&next)],
        [Err(CorruptMessage), OUT_OF_ORDER]
    );
}

#[test]
fn a_producer_that_is_out_of_step_is_told_the_log_start() {
    let broker = Broker::start();
    let topic = broker.topic("a", 1, &[]);
    let batches = [pair(1, 1, 0), pair(1, 1, 5), pair(1, 0, 2)];
    let reply = broker.call(
        9,
        &topic.produce(&batches.each_ref().map(|batch| (0, batch))),
    );
    assert_eq!(
        outcomes(&reply),
        [Ok(0), OUT_OF_ORDER, Err(InvalidProducerEpoch)]
    );
    let partitions = &reply.responses[0].partition_responses;
    assert!(partitions.iter().all(|one| one.log_start_offset == 0));
}
