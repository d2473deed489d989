//! Writing and reading through the rdkafka crate.

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::message::{Header, Headers, OwnedHeaders};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use rdkafka::{Message, Offset, Timestamp, TopicPartitionList};

use crate::harness::records::*;
use crate::harness::{Broker, PATIENCE, eventually};

#[test]
fn librdkafka_writes_and_reads_every_codec_with_keys_headers_and_nulls() {
    let mut broker = Broker::start();
    let topic = broker.topic("a", 5, &[]);
    let key = |number: i64| (number % 2 == 0).then(|| format!("key {number}"));
    let value = |number: i64| (number % 3 != 2).then(|| format!("value {number}").repeat(50));
    let settings = [
        ("none", "0"),
        ("gzip", "1"),
        ("snappy", "all"),
        ("lz4", "all"),
        ("zstd", "all"),
    ];
    for (index, (codec, acks)) in (0..).zip(settings) {
        let producer: BaseProducer = broker.rdkafka(&[
            ("compression.codec", codec),
            ("acks", acks),
            ("enable.idempotence", &(acks == "all").to_string()),
        ]);
        // An idempotent producer that knows no broker yet waits half a second to ask for its id.
        producer
            .client()
            .fetch_metadata(Some("a"), PATIENCE)
            .unwrap();
        for number in 0..100 {
            let (key, value) = (key(number), value(number));
            let header = Header {
                key: "h",
                value: key.as_ref(),
            };
            let mut record = BaseRecord::to("a")
                .partition(index)
                .timestamp(1000 + 10 * number)
                .headers(OwnedHeaders::new().insert(header));
            (record.key, record.payload) = (key.as_ref(), value.as_ref());
            producer.send(record).unwrap();
        }
        producer.flush(PATIENCE).unwrap();
        let stored = eventually("the records", || {
            let stored = topic.read(&mut broker.connect(), index);
            (stored.iter().map(|batch| batch.record_count()).sum::<i32>() == 100).then_some(stored)
        });
        // librdkafka leaves a batch plain if compression would not shrink it.
        assert!(
            stored
                .iter()
                .any(|batch| batch.codec() == Ok(CODECS[index as usize]))
        );
        assert_eq!(stored[0].producer_id().is_some(), acks == "all");
    }
    broker.kill();
    broker.restart();

    let consumer: BaseConsumer = broker.rdkafka(&[
        ("group.id", "unused"),
        ("enable.auto.commit", "false"),
        ("check.crcs", "true"),
    ]);
    let mut times = TopicPartitionList::new();
    for index in 0..5 {
        times
            .add_partition_offset("a", index, Offset::Offset(1005))
            .unwrap();
        assert_eq!(
            consumer.fetch_watermarks("a", index, PATIENCE),
            Ok((0, 100))
        );
    }
    consumer
        .assign(&consumer.offsets_for_times(times, PATIENCE).unwrap())
        .unwrap();
    let mut next = [1; 5];
    while next != [100; 5] {
        let message = consumer.poll(PATIENCE).unwrap().unwrap();
        let number = &mut next[message.partition() as usize];
        let (key, value) = (key(*number), value(*number));
        assert_eq!(message.offset(), *number);
        assert_eq!(
            message.timestamp(),
            Timestamp::CreateTime(1000 + 10 * *number)
        );
        assert_eq!(message.key(), key.as_deref().map(str::as_bytes));
        assert_eq!(message.payload(), value.as_deref().map(str::as_bytes));
        assert_eq!(message.headers().unwrap().get(0).value, message.key());
        *number += 1;
    }
}
