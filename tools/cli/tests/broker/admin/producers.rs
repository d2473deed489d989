//! DescribeProducers.

use kafka_protocol::ResponseError::{self, *};
use kafka_protocol::messages::DescribeProducersRequest;
use kafka_protocol::messages::describe_producers_request::TopicRequest;
use millrace_proto::batch::{Batch, BatchBuilder, Codec};
use millrace_proto::{ProducerId, Timestamp};

use crate::harness::records::{batch, checked};
use crate::harness::{Broker, name};

/// Each producer's id, epoch, last sequence and last time.
pub type Producers = Result<Vec<(i64, i32, i32, i64)>, ResponseError>;

pub fn producers(broker: &Broker, topic: &str, indexes: &[i32]) -> Vec<Producers> {
    let topic = TopicRequest::default()
        .with_name(name(topic))
        .with_partition_indexes(indexes.to_vec());
    let reply = broker.call(
        0,
        &DescribeProducersRequest::default().with_topics(vec![topic]),
    );
    let partitions = reply.topics[0].partitions.iter().zip(indexes);
    let partitions = partitions.map(|(partition, &index)| {
        assert_eq!(partition.partition_index, index);
        let states = partition.active_producers.iter().map(|p| {
            assert_eq!((p.coordinator_epoch, p.current_txn_start_offset), (-1, -1));
            (
                p.producer_id.0,
                p.producer_epoch,
                p.last_sequence,
                p.last_timestamp,
            )
        });
        checked(partition.error_code, states.collect())
    });
    partitions.collect()
}

fn sent(id: i64, epoch: i16, sequence: i32, times: &[i64]) -> Batch {
    let mut builder = BatchBuilder::new(Codec::None);
    builder.producer(ProducerId(id), epoch, sequence);
    for &time in times {
        builder.push(Timestamp(time), None, None, &[]);
    }
    builder.finish()
}

#[test]
fn a_partition_gives_each_producers_last_batch_even_after_a_crash() {
    let mut broker = Broker::start();
    let topic = broker.topic("t", 2, &[]);
    for batch in [
        sent(7, 0, 0, &[10]),
        sent(8, 3, 0, &[20]),
        sent(7, 0, 1, &[40, 30]),
        batch("plain"),
    ] {
        topic.append(&mut broker.connect(), 0, &batch).unwrap();
    }
    broker.kill();
    broker.restart();
    topic.read(&mut broker.connect(), 0);
    let unknown = Err(UnknownTopicOrPartition);
    let expected = [
        Ok(vec![(7, 0, 2, 40), (8, 3, 0, 20)]),
        Ok(vec![]),
        unknown.clone(),
    ];
    assert_eq!(producers(&broker, "t", &[0, 1, 2]), expected);
    assert_eq!(producers(&broker, "none", &[0]), [unknown]);
    assert_eq!(
        producers(&broker, "no good", &[0]),
        [Err(InvalidTopicException)]
    );
}

#[test]
fn a_reply_ends_at_its_limit_of_producers_across_shards() {
    let broker = Broker::start();
    let (topic, mut connection) = (broker.topic("t", 2, &[]), broker.connect());
    for id in 0..100 {
        (topic.append(&mut connection, id as i32 % 2, &sent(id, 0, 0, &[1]))).unwrap();
    }
    let answers = producers(&broker, "t", &[0, 1].repeat(1500));
    assert_eq!(
        answers.iter().flatten().map(Vec::len).sum::<usize>(),
        100_000
    );
    assert_eq!(
        answers
            .iter()
            .filter(|a| **a == Err(PolicyViolation))
            .count(),
        1000
    );
}
