//! Producing, with `acks=all`. A batch that carries a producer's id and sequence is stored once
//! however often it is retried.

use std::collections::BTreeMap;

use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::{InitProducerIdRequest, ProduceRequest};
use millrace_proto::batch::Batch;
use millrace_proto::{Offset, ProducerId};

use crate::metadata::partition_subject;
use crate::{Client, Error, Result, topic_name};

/// The last version of Produce that takes a topic's name.
const PRODUCE_BY_NAME_VERSION: i16 = 12;

/// The identity of an idempotent producer.
#[derive(Clone, Copy, Debug)]
pub struct Producer {
    pub id: ProducerId,
    pub epoch: i16,
}

impl Client {
    pub fn new_producer(&mut self) -> Result<Producer> {
        let request = InitProducerIdRequest::default()
            .with_transactional_id(None)
            .with_transaction_timeout_ms(i32::MAX);
        self.retry(|client| {
            let reply = client.call_any(i16::MAX, &request)?;
            Error::check(reply.error_code, None, || "a new producer".to_owned())?;
            Ok(Producer {
                id: ProducerId(reply.producer_id.0),
                epoch: reply.producer_epoch,
            })
        })
    }

    /// Appends each batch to the partition that is its key, and returns their first offsets.
    ///
    /// After an error, any of the batches may have been stored.
    pub fn produce(
        &mut self,
        topic: &str,
        mut batches: BTreeMap<i32, Batch>,
    ) -> Result<BTreeMap<i32, Offset>> {
        let mut offsets = BTreeMap::new();
        self.retry(|client| {
            for (address, led) in client.route(topic, batches.clone())? {
                let request = request(topic, led).with_timeout_ms(client.timeout_ms());
                let reply = client.call(&address, PRODUCE_BY_NAME_VERSION, &request)?;
                for result in reply.responses.iter().flat_map(|t| &t.partition_responses) {
                    let subject = || partition_subject(topic, result.index);
                    Error::check(result.error_code, result.error_message.as_deref(), subject)?;
                    batches.remove(&result.index);
                    offsets.insert(result.index, Offset(result.base_offset));
                }
            }
            Ok(())
        })?;
        match batches.keys().next() {
            None => Ok(offsets),
            Some(&index) => Err(Error::Unanswered(partition_subject(topic, index))),
        }
    }
}

fn request(topic: &str, batches: Vec<(i32, Batch)>) -> ProduceRequest {
    let partitions = batches.into_iter().map(|(index, batch)| {
        PartitionProduceData::default()
            .with_index(index)
            .with_records(Some(batch.into_bytes()))
    });
    let topic = TopicProduceData::default()
        .with_name(topic_name(topic))
        .with_partition_data(partitions.collect());
    ProduceRequest::default()
        .with_acks(-1)
        .with_topic_data(vec![topic])
}
