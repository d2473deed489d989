//! What producers and consumers see, under both protocols.

use kafka_protocol::ResponseError::{self, *};
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestTopic;
use kafka_protocol::messages::write_txn_markers_request::{
    WritableTxnMarker, WritableTxnMarkerTopic,
};
use kafka_protocol::messages::{GroupId, OffsetFetchRequest, WriteTxnMarkersRequest};

use super::Protocol::{Bumping, Explicit};
use super::producer::patiently;
use super::{Producer, SMALL};
use crate::harness::records::{Topic, batch, batches, checked, outcomes};
use crate::harness::{Broker, name, text};

fn start() -> (Broker, Topic) {
    let broker = Broker::with(&SMALL);
    let topic = broker.topic("t", 1, &[]);
    (broker, topic)
}

pub fn offset(broker: &Broker, topic: &Topic, require_stable: bool) -> Result<i64, ResponseError> {
    let topic = OffsetFetchRequestTopic::default().with_name(topic.name.clone());
    let request = OffsetFetchRequest::default()
        .with_group_id(GroupId(text("g")))
        .with_topics(Some(vec![topic.with_partition_indexes(vec![0])]))
        .with_require_stable(require_stable);
    let reply = broker.call(7, &request);
    checked(reply.error_code, ())?;
    let partition = &reply.topics[0].partitions[0];
    checked(partition.error_code, partition.committed_offset)
}

#[test]
fn a_reader_of_committed_records_stops_at_an_open_transaction_and_skips_an_aborted_one() {
    for protocol in [Explicit, Bumping] {
        let (broker, topic) = start();
        let [mut a, mut b] = ["a", "b"].map(|id| Producer::start(&broker, id, protocol));
        topic
            .append(&mut broker.connect(), 0, &batch("plain"))
            .unwrap();
        assert_eq!(a.write(&broker, &topic, "aborted"), Ok(1));
        assert_eq!(b.write(&broker, &topic, "b"), Ok(2));
        assert_eq!(
            topic.committed(&broker, 0),
            Ok((vec!["plain".into()], [1, 3]))
        );
        let ends = [0, 1].map(|level| {
            let request = topic.list_offsets(&[(0, -1)]).with_isolation_level(level);
            broker.call(7, &request).topics[0].partitions[0].offset
        });
        assert_eq!(ends, [3, 1]);

        a.end(&broker, false).unwrap();
        assert_eq!(a.write(&broker, &topic, "a"), Ok(4));
        a.end(&broker, true).unwrap();
        b.end(&broker, true).unwrap();
        topic.assert_settles(&broker, 0, 7, &["plain", "b", "a"]);
    }
}

#[test]
fn a_marker_ends_the_wait_of_a_fetch_that_wants_more_bytes_than_it_has() {
    let (broker, topic) = start();
    let mut producer = Producer::start(&broker, "p", Bumping);
    producer.write(&broker, &topic, &"v".repeat(5000)).unwrap();
    let request = topic.fetch(&[(0, 0)]).with_isolation_level(1);
    let mut connection = broker.connect();
    let sent = connection.send(12, &request.with_min_bytes(4000).with_max_wait_ms(200_000));
    producer.write(&broker, &topic, "w").unwrap();
    producer.end(&broker, true).unwrap();
    let reply = connection.receive(sent.unwrap()).unwrap();
    assert_eq!(batches(&reply.responses[0].partitions[0]).len(), 3);
}

#[test]
fn pipelined_writes_keep_their_order_behind_the_one_that_is_verified() {
    let (broker, topic) = start();
    let mut producer = Producer::start(&broker, "p", Bumping);
    let mut connection = broker.connect();
    let requests = ["1", "2", "3", "4", "5"].map(|value| producer.request(&topic, value));
    let sent = requests.map(|request| connection.send(12, &request).unwrap());
    let offsets = sent.map(|sent| outcomes(&connection.receive(sent).unwrap())[0]);
    assert_eq!(offsets, [0, 1, 2, 3, 4].map(Ok));
}

#[test]
fn a_write_outside_its_transaction_is_refused_and_leaves_nothing_open() {
    for (protocol, late) in [
        (Explicit, TransactionAbortable),
        (Bumping, InvalidProducerEpoch),
    ] {
        let (broker, topic) = start();
        let mut producer = Producer::start(&broker, "p", protocol);
        producer.write(&broker, &topic, "in time").unwrap();
        let mut delayed = producer.clone();
        producer.end(&broker, true).unwrap();
        topic.assert_settles(&broker, 0, 2, &["in time"]);
        assert_eq!(delayed.send(&broker, &topic, "late"), Err(late));

        let nameless = producer
            .request(&topic, "nameless")
            .with_transactional_id(None);
        assert_eq!(
            outcomes(&broker.call(9, &nameless)),
            [Err(TransactionalIdAuthorizationFailed)]
        );
        producer.producer.0 += 1;
        assert_eq!(
            producer.send(&broker, &topic, "forged"),
            Err(InvalidProducerIdMapping)
        );
        topic.assert_settles(&broker, 0, 2, &["in time"]);
    }
}

#[test]
fn a_successor_or_a_timeout_aborts_a_transaction_and_fences_its_producer() {
    for protocol in [Explicit, Bumping] {
        let (broker, topic) = start();
        let mut old = Producer::start(&broker, "p", protocol);
        old.write(&broker, &topic, "old").unwrap();
        let mut new = Producer::with_timeout(&broker, "p", protocol, 1);
        topic.assert_settles(&broker, 0, 2, &[]);
        assert_eq!(
            old.send(&broker, &topic, "zombie"),
            Err(InvalidProducerEpoch)
        );
        assert_eq!(old.end(&broker, true), Err(ProducerFenced));

        // The timeout may beat the write, but either way the partition gets a marker.
        let written = new.write(&broker, &topic, "slow").is_ok();
        topic.assert_settles(&broker, 0, 3 + i64::from(written), &[]);
        assert_eq!(new.end(&broker, true), Err(ProducerFenced));
    }
}

#[test]
fn offsets_count_only_once_their_transaction_commits_also_after_a_crash() {
    for protocol in [Explicit, Bumping] {
        let (mut broker, topic) = start();
        let mut producer = Producer::start(&broker, "p", protocol);
        for (commits, expected) in [(false, -1), (true, 7)] {
            producer.stage(&broker, &topic, 7).unwrap();
            broker.kill();
            broker.restart();
            assert_eq!(patiently(|| offset(&broker, &topic, false)), Ok(-1));
            assert_eq!(offset(&broker, &topic, true), Err(UnstableOffsetCommit));
            producer.end(&broker, commits).unwrap();
            assert_eq!(patiently(|| offset(&broker, &topic, true)), Ok(expected));
        }
    }
}

#[test]
fn an_operator_may_abort_in_a_partition_but_not_commit() {
    let (broker, topic) = start();
    let mut producer = Producer::start(&broker, "p", Explicit);
    producer.write(&broker, &topic, "stuck").unwrap();
    let mark = |commits| {
        let topic = WritableTxnMarkerTopic::default().with_name(topic.name.clone());
        let marker = WritableTxnMarker::default()
            .with_producer_id(producer.producer)
            .with_transaction_result(commits)
            .with_topics(vec![topic.with_partition_indexes(vec![0])]);
        let request = WriteTxnMarkersRequest::default().with_markers(vec![marker]);
        checked(
            broker.call(1, &request).markers[0].topics[0].partitions[0].error_code,
            (),
        )
    };
    assert_eq!([mark(true), mark(false)], [Err(InvalidRequest), Ok(())]);
    assert_eq!(
        producer.send(&broker, &topic, "more"),
        Err(TransactionAbortable)
    );
    topic.assert_settles(&broker, 0, 2, &[]);
}

#[test]
fn the_state_log_cannot_be_part_of_a_transaction() {
    let (broker, topic) = start();
    let producer = Producer::start(&broker, "p", Explicit);
    let name = name("__transaction_state");
    assert_eq!(
        producer.add(&broker, &Topic { name, ..topic }),
        Err(TopicAuthorizationFailed)
    );
}
