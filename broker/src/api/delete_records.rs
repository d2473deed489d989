//! DeleteRecords, v0-2: moves partitions' log starts up. Offset -1 is the high watermark.
//!
//! The reply comes once a majority of the replicas has the new start. Space comes back a whole
//! segment at a time. A partition that is listed twice takes the last of its offsets.

use std::rc::Rc;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::delete_records_response::{
    DeleteRecordsPartitionResult, DeleteRecordsTopicResult,
};
use kafka_protocol::messages::{DeleteRecordsRequest, DeleteRecordsResponse};
use millrace_proto::wire::TopicKey;
use millrace_proto::{Offset, PartitionId};
use millrace_shard::env::{Env, timeout};

use super::partition::{
    Place, Scatter, error_code, find_allowed, find_partition, keep_last_mentions, merge_topics,
};
use super::{Call, admin};
use crate::Broker;
use crate::metadata::Topic;
use crate::security::acl::Operation::Delete;

const HIGH_WATERMARK: i64 = -1;

pub(crate) async fn handle<E: Env>(
    broker: Rc<Broker<E>>,
    call: Call,
    mut request: DeleteRecordsRequest,
) -> DeleteRecordsResponse {
    merge_topics(&mut request.topics, |t| (&t.name, &mut t.partitions));
    let image = broker.image();
    let mut trims = Scatter::new(&broker);
    let mut topics = Vec::new();
    for mut asked in request.topics {
        keep_last_mentions(&mut asked.partitions, |p| p.partition_index);
        let key = TopicKey::Name(asked.name.0.clone());
        let topic = find_allowed(&image, &key, &call.access, Delete);
        let mut partitions = Vec::new();
        for partition in asked.partitions {
            let place = Place {
                topic: topics.len(),
                partition: partitions.len(),
            };
            let offset = (partition.offset != HIGH_WATERMARK).then_some(Offset(partition.offset));
            let sent =
                check(topic, partition.partition_index).map(|id| trims.push(id, place, offset));
            let result = DeleteRecordsPartitionResult::default()
                .with_partition_index(partition.partition_index)
                .with_low_watermark(-1)
                .with_error_code(sent.err().unwrap_or(ResponseError::RequestTimedOut).code());
            partitions.push(result);
        }
        let topic = DeleteRecordsTopicResult::default().with_name(asked.name);
        topics.push(topic.with_partitions(partitions));
    }
    let trimmed = trims.send(&broker, |broker, id, offset| {
        broker.replicas.trim(id, offset)
    });
    let deadline = admin::deadline(&broker, request.timeout_ms);
    for (place, start) in timeout(&broker.env, deadline, trimmed)
        .await
        .unwrap_or_default()
    {
        let result = &mut topics[place.topic].partitions[place.partition];
        (result.low_watermark, result.error_code) = match start {
            Ok(start) => (start.0, 0),
            Err(error) => (-1, error_code(error).code()),
        };
    }
    DeleteRecordsResponse::default().with_topics(topics)
}

fn check(topic: Result<&Topic, ResponseError>, index: i32) -> Result<PartitionId, ResponseError> {
    let (id, topic) = (find_partition(topic, index)?, topic?);
    match topic {
        _ if topic.internal => Err(ResponseError::InvalidTopicException),
        _ if !topic.config.may_delete => Err(ResponseError::PolicyViolation),
        _ => Ok(id),
    }
}
