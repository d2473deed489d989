//! From a frame to a request, with its lengths checked first, and from a reply to a frame.

use std::hint::black_box;

use bytes::Bytes;
use criterion::Criterion;
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::produce_response::{PartitionProduceResponse, TopicProduceResponse};
use kafka_protocol::messages::{ProduceRequest, ProduceResponse, TopicName};
use millrace_client::encode_request;
use millrace_proto::batch::{Codec, Placed};
use millrace_proto::wire::{self, FetchReply, FetchedPartition, Response, TopicKey};
use millrace_proto::{LeaderEpoch, Offset};

use crate::{SCATTER, batch};

const TOPIC: &str = "topic";
const PARTITION_COUNTS: [i32; 2] = [1, 100];
const PRODUCE_VERSION: i16 = 9;
const FETCH_VERSION: i16 = 12;

pub fn produce(criterion: &mut Criterion) {
    let records = batch(SCATTER, Codec::None).into_bytes();
    for count in PARTITION_COUNTS {
        let data = PartitionProduceData::default().with_records(Some(records.clone()));
        let topic = TopicProduceData::default()
            .with_name(TopicName(TOPIC.into()))
            .with_partition_data((0..count).map(|i| data.clone().with_index(i)).collect());
        let request = ProduceRequest::default().with_topic_data(vec![topic]);
        let mut frame = Vec::new();
        encode_request(&mut frame, 1, PRODUCE_VERSION, &request).expect("it fits its version");
        let frame = Bytes::from(frame).slice(4..);
        criterion.bench_function(&format!("decode_produce/{count}"), |bencher| {
            bencher.iter(|| wire::decode::<ProduceRequest>(frame.clone()).expect("it is valid"));
        });

        let results = (0..count).map(|i| PartitionProduceResponse::default().with_index(i));
        let topic = TopicProduceResponse::default()
            .with_name(TopicName(TOPIC.into()))
            .with_partition_responses(results.collect());
        let reply = ProduceResponse::default().with_responses(vec![topic]);
        criterion.bench_function(&format!("encode_produce_reply/{count}"), |bencher| {
            bencher.iter(|| Response::encode(1, PRODUCE_VERSION, &reply).expect("it fits"));
        });
    }
}

pub fn fetch(criterion: &mut Criterion) {
    let batch = batch(SCATTER, Codec::None);
    let partition = |index| FetchedPartition {
        topic: TopicKey::Name(TOPIC.into()),
        index,
        error: None,
        high_watermark: Offset(1),
        last_stable: Offset(1),
        aborted: Vec::new(),
        log_start: Offset(0),
        read_from: None,
        batches: vec![Placed {
            offset: Offset(0),
            epoch: LeaderEpoch(1),
            batch: batch.clone(),
        }],
    };
    for count in PARTITION_COUNTS {
        criterion.bench_function(&format!("encode_fetch_reply/{count}"), |bencher| {
            bencher.iter(|| {
                let reply = FetchReply {
                    error: None,
                    throttle_ms: 0,
                    session_id: 1,
                    read_committed: false,
                    partitions: (0..count).map(partition).collect(),
                };
                let response = reply.encode(1, FETCH_VERSION).expect("it fits");
                response.into_chunks(|chunk| drop(black_box(chunk)));
            });
        });
    }
}
