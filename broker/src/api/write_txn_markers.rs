//! WriteTxnMarkers, v1: an operator's abort of a transaction in single partitions.
//!
//! Coordinators do not use it, so a commit is refused: it could show part of a transaction.

use std::rc::Rc;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::write_txn_markers_request::WritableTxnMarker;
use kafka_protocol::messages::write_txn_markers_response::{
    WritableTxnMarkerPartitionResult, WritableTxnMarkerResult, WritableTxnMarkerTopicResult,
};
use kafka_protocol::messages::{WriteTxnMarkersRequest, WriteTxnMarkersResponse};
use millrace_proto::batch::Marker;
use millrace_proto::wire::TopicKey;
use millrace_proto::{PartitionId, ProducerId};
use millrace_shard::env::Env;

use super::Call;
use super::partition::{
    Place, Scatter, error_code, find_partition, find_topic, keep_last_mentions, merge_topics,
};
use crate::metadata::TRANSACTIONS_TOPIC;
use crate::security::acl::Operation::{Alter, ClusterAction};
use crate::{Broker, transaction};

pub(crate) async fn handle<E: Env>(
    broker: Rc<Broker<E>>,
    call: Call,
    request: WriteTxnMarkersRequest,
) -> WriteTxnMarkersResponse {
    let verdict = match call.access.allows_cluster(ClusterAction) {
        true => Ok(()),
        false => call
            .access
            .check_cluster(Alter)
            .map_err(ResponseError::from),
    };
    let mut results = Vec::new();
    for asked in request.markers {
        results.push(write_all(&broker, verdict, asked).await);
        broker.env.yield_if_needed().await;
    }
    WriteTxnMarkersResponse::default().with_markers(results)
}

async fn write_all<E: Env>(
    broker: &Broker<E>,
    verdict: Result<(), ResponseError>,
    mut asked: WritableTxnMarker,
) -> WritableTxnMarkerResult {
    let marker = Marker {
        producer: ProducerId(asked.producer_id.0),
        epoch: asked.producer_epoch,
        commits: asked.transaction_result,
        coordinator_epoch: asked.coordinator_epoch,
    };
    let is_valid = !marker.commits && marker.producer.0 >= 0 && marker.epoch >= 0;
    merge_topics(&mut asked.topics, |t| (&t.name, &mut t.partition_indexes));
    let (image, mut writes, mut topics) = (broker.image(), Scatter::new(broker), Vec::new());
    for mut topic in asked.topics {
        keep_last_mentions(&mut topic.partition_indexes, |&index| index);
        let key = TopicKey::Name(topic.name.0.clone());
        let found = verdict.and_then(|()| find_topic(&image, &key));
        let mut partitions = Vec::new();
        for index in topic.partition_indexes {
            let place = Place {
                topic: topics.len(),
                partition: partitions.len(),
            };
            let mut result =
                WritableTxnMarkerPartitionResult::default().with_partition_index(index);
            match find_partition(found, index) {
                Ok(_) if !is_valid || topic.name.as_str() == TRANSACTIONS_TOPIC => {
                    result.error_code = ResponseError::InvalidRequest.code();
                }
                Ok(id) => writes.push(id, place, marker),
                Err(error) => result.error_code = error.code(),
            }
            partitions.push(result);
        }
        let result = WritableTxnMarkerTopicResult::default().with_name(topic.name);
        topics.push(result.with_partitions(partitions));
    }
    let written = writes.send(broker, |owner, id, marker| write(owner.clone(), id, marker));
    for (place, result) in written.await {
        let partition = &mut topics[place.topic].partitions[place.partition];
        partition.error_code = result.err().map_or(0, |error| error.code());
    }
    WritableTxnMarkerResult::default()
        .with_producer_id(asked.producer_id)
        .with_topics(topics)
}

async fn write<E: Env>(
    broker: Rc<Broker<E>>,
    id: PartitionId,
    marker: Marker,
) -> Result<(), ResponseError> {
    let position = broker.replicas.position(id, None).map_err(error_code)?;
    transaction::write_marker(&broker, (id, position.epoch), marker, None).await?;
    tracing::info!(partition = %id, producer = %marker.producer, "wrote a client's abort marker");
    Ok(())
}
