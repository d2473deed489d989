//! What clients leave behind: producer ids, groups, offsets, members and transactional ids.

use bytes::Bytes;
use kafka_protocol::ResponseError::{self, *};
use kafka_protocol::messages::{DeleteGroupsRequest, InitProducerIdRequest, TransactionalId};
use millrace_proto::batch::{Batch, BatchBuilder, Codec};
use millrace_proto::{ProducerId, Timestamp};

use super::smallest;
use crate::cleanup::now_ms;
use crate::groups::requests::{Member, commit, error, id};
use crate::harness::records::*;
use crate::harness::{Broker, eventually, text};
use crate::transactions::producer::{Producer, Protocol, patiently};

const FEW_COORDINATORS: [(&str, &str); 3] = [
    ("offsets.topic.num.partitions", "3"),
    ("transaction.state.log.num.partitions", "3"),
    ("group.initial.rebalance.delay.ms", "0"),
];

fn from(producer: i64, sequence: i32) -> Batch {
    BatchBuilder::new(Codec::None)
        .producer(ProducerId(producer), 0, sequence)
        .push(Timestamp(now_ms()), None, Some(b""), &[])
        .finish()
}

/// Has new producers write to all 100 partitions until one is refused, and returns its id.
fn fill_with_producers(broker: &Broker, topic: &Topic) -> i64 {
    let mut connection = broker.connect();
    let mut is_refused = |producer| {
        let first = from(producer, 0);
        let request = topic.produce(&Vec::from_iter((0..100).map(|index| (index, &first))));
        outcomes(&connection.call(&request).unwrap()) == [Err(PolicyViolation); 100]
    };
    (0..1000).find(|&producer| is_refused(producer)).unwrap()
}

#[test]
fn a_shard_full_of_producers_refuses_new_ones_and_still_knows_the_old() {
    let mut broker = smallest(&[]);
    let (topic, other) = (broker.topic("a", 100, &[]), broker.topic("b", 1, &[]));
    // 4 MiB holds 10,485.
    assert_eq!(fill_with_producers(&broker, &topic), 105);
    broker.kill();
    broker.restart();
    let connection = &mut broker.connect();
    let reply = connection
        .call(&other.produce(&[(0, &from(777, 0))]))
        .unwrap();
    let message = reply.responses[0].partition_responses[0]
        .error_message
        .clone();
    assert!(message.unwrap().contains("--memory"));
    assert_eq!(topic.append(connection, 0, &from(0, 0)), Ok(0));
    assert_eq!(topic.append(connection, 0, &from(0, 1)), Ok(105));
    assert_eq!(other.append(connection, 0, &batch("plain")), Ok(0));

    broker.client().delete_topic("a").unwrap();
    eventually("room", || other.append(connection, 0, &from(777, 0)).ok());
}

#[test]
fn quiet_producers_make_room_long_before_they_expire() {
    let broker = smallest(&[("producer.id.eviction.ms", "2500")]);
    let topic = broker.topic("a", 100, &[]);
    let (refused, connection) = (fill_with_producers(&broker, &topic), &mut broker.connect());
    eventually("room", || {
        topic.append(connection, 0, &from(refused, 0)).ok()
    });
    eventually("a warning", || {
        broker
            .process
            .log()
            .contains("forgot the idempotent")
            .then_some(())
    });
}

#[test]
fn groups_and_offsets_of_all_coordinators_share_one_limit() {
    let broker = smallest(&FEW_COORDINATORS);
    broker.topic("t", 101, &[]);
    // Between them, these are on every coordinator.
    let [outsider, ..] = ["a", "b", "c"].map(|group| Member::outside(&broker, group));
    let offsets = Vec::from_iter((0..100).map(|index| ("t", index, 1)));
    let store = |group: &str, offsets: &[_]| {
        commit(&broker, 8, &outsider.with_group(group).commit(offsets))[0]
    };
    let refusal = |number: usize| Some((number, store(&number.to_string(), &offsets)?));
    let (count, why) = (0..1000).find_map(refusal).unwrap();
    assert!((200..300).contains(&count), "{count}");
    assert_eq!(why, PolicyViolation);
    assert!(broker.process.log().contains("more --memory"));

    let grow = |number: usize| store(&number.to_string(), &[("t", 100, 1)]);
    assert_eq!((0..count).find_map(grow), Some(InvalidCommitOffsetSize));
    assert_eq!(store("0", &[("t", 0, 2)]), None);
    Member::stable(&broker, "1", None);

    let delete = DeleteGroupsRequest::default().with_groups_names(vec![id("0"), id("2")]);
    broker.call(2, &delete);
    assert_eq!(store("new", &offsets), None);
}

#[test]
fn members_of_all_coordinators_share_one_limit() {
    let broker = smallest(&FEW_COORDINATORS);
    let join = |member: &mut Member| {
        let mut request = member.join();
        request.protocols[0].metadata = Bytes::from(vec![0; 900_000]);
        let joined = broker.call(3, &request);
        member.id = joined.member_id;
        error(joined.error_code)
    };
    let mut members = ["a", "b", "c"].map(|group| Member::outside(&broker, group));
    assert_eq!(
        members.each_mut().map(join),
        [None, None, Some(GroupMaxSizeReached)]
    );
    assert_eq!(members[0].leave(&broker, 2), None);
    assert_eq!(join(&mut members[2]), None);
}

#[test]
fn transactional_ids_of_all_coordinators_share_one_limit() {
    let broker = smallest(&FEW_COORDINATORS);
    let topic = broker.topic("a", 1, &[]);
    let mut old = Producer::start(&broker, "old", Protocol::Bumping);
    let init = |number: usize| -> Result<(), ResponseError> {
        let request = InitProducerIdRequest::default()
            .with_transactional_id(Some(TransactionalId(text(&format!("{number:030000}")))))
            .with_transaction_timeout_ms(1000);
        patiently(|| checked(broker.call(4, &request).error_code, ()))
    };
    let refusal = (0..200).find_map(|number| Some((number, init(number).err()?)));
    // 3 MiB, at 30,400 bytes each.
    assert_eq!(refusal, Some((103, PolicyViolation)));
    assert_eq!(init(0), Ok(()));
    old.write(&broker, &topic, "value").unwrap();
    old.end(&broker, true).unwrap();
}
