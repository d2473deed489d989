//! Fetches that no client sends on purpose, and what Kafka answers to them.

use kafka_protocol::ResponseError::*;
use kafka_protocol::messages::FetchRequest;

use super::summary;
use crate::harness::Broker;
use crate::harness::records::*;

#[test]
fn partitions_that_do_not_exist_come_last_with_an_empty_list_of_aborted_transactions() {
    let broker = Broker::start();
    let mut request = broker.topic("a", 2, &[]).fetch(&[(7, 0), (1, 9), (0, 0)]);
    for isolation in [0, 1] {
        let reply = broker.call(12, &request.clone().with_isolation_level(isolation));
        let (out_of_range, unknown) = (Err(OffsetOutOfRange), Err(UnknownTopicOrPartition));
        assert_eq!(
            summary(&reply),
            [(1, out_of_range), (0, Ok(vec![])), (7, unknown)]
        );
        let partitions = reply.responses[0].partitions.iter();
        let has_list = Vec::from_iter(partitions.map(|one| one.aborted_transactions.is_some()));
        assert_eq!(has_list, [false, isolation == 1, true]);
    }
    request.topics[0].partitions.truncate(1);
    request
        .topics
        .extend(Topic::missing().fetch(&[(0, 0)]).topics);
    let wanted = [(0, Err(UnknownTopicId)), (7, Err(UnknownTopicOrPartition))];
    assert_eq!(summary(&broker.call(13, &request)), wanted);
}

#[test]
fn any_negative_leader_epoch_is_none() {
    let broker = Broker::start();
    let mut request = broker.topic("a", 1, &[]).fetch(&[(0, 0)]);
    request.topics[0].partitions[0].current_leader_epoch = -2;
    assert_eq!(summary(&broker.call(12, &request)), [(0, Ok(vec![]))]);
}

#[test]
fn an_isolation_level_that_does_not_exist_is_refused() {
    let broker = Broker::start();
    let topic = broker.topic("a", 1, &[]);
    let request = topic.fetch(&[(0, 0)]).with_isolation_level(2);
    assert_eq!(
        summary(&broker.call(6, &request)),
        [(0, Err(InvalidRequest))]
    );
    assert_eq!(broker.call(7, &request).error_code, InvalidRequest.code());

    let reply = broker.call(7, &topic.list_offsets(&[(0, -1)]).with_isolation_level(2));
    assert_eq!(
        reply.topics[0].partitions[0].error_code,
        InvalidRequest.code()
    );
}

#[test]
fn a_session_may_begin_with_no_partitions() {
    let broker = Broker::start();
    let (topic, mut connection) = (broker.topic("a", 1, &[]), broker.connect());
    let opening = FetchRequest::default().with_session_epoch(0);
    let id = connection.call(&opening).unwrap().session_id;
    assert_ne!(id, 0);
    let next = topic
        .fetch(&[(0, 0)])
        .with_session_id(id)
        .with_session_epoch(1);
    let reply = connection.call(&next).unwrap();
    assert_eq!(
        (reply.session_id, summary(&reply)),
        (id, vec![(0, Ok(vec![]))])
    );
}

#[test]
fn a_session_keeps_the_order_of_the_fetch_that_opened_it() {
    let broker = Broker::start();
    let (topic, mut connection) = (broker.topic("a", 2, &[]), broker.connect());
    for index in [0, 1] {
        topic.append(&mut connection, index, &batch("v")).unwrap();
    }
    let opening = topic.fetch(&[(0, 0), (1, 0)]).with_session_epoch(0);
    let id = connection
        .call(&opening.with_max_bytes(1))
        .unwrap()
        .session_id;
    for (epoch, index) in [(1, 0), (2, 1)] {
        let next = FetchRequest::default()
            .with_session_id(id)
            .with_session_epoch(epoch)
            .with_max_bytes(1);
        assert_eq!(
            summary(&connection.call(&next).unwrap()),
            [(index, Ok(vec![0]))]
        );
    }
}

#[test]
fn a_partition_that_did_not_exist_when_its_session_opened_stays_last() {
    let broker = Broker::start();
    let (topic, mut connection) = (broker.topic("a", 2, &[]), broker.connect());
    let mut opening = Topic::missing().fetch(&[(0, 0)]).with_session_epoch(0);
    opening.topics.extend(topic.fetch(&[(1, 0)]).topics);
    let id = connection.call_at(12, &opening).unwrap().session_id;
    broker.topic("missing", 1, &[]);
    topic.append(&mut connection, 1, &batch("v")).unwrap();
    let next = FetchRequest::default()
        .with_session_id(id)
        .with_session_epoch(1);
    let reply = connection.call_at(12, &next).unwrap();
    assert_eq!(summary(&reply), [(1, Ok(vec![0])), (0, Ok(vec![]))]);
}
