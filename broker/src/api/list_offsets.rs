//! ListOffsets finds an offset by time, or by one of the negative marks.
//!
//! Version 4 adds leader epochs, 7 the latest timestamp, and 8 the first local offset and 9 the last
//! one in the remote store. A reader of committed transactions sees no offset past the last
//! stable one.

use std::rc::Rc;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::list_offsets_response::{
    ListOffsetsPartitionResponse, ListOffsetsTopicResponse,
};
use kafka_protocol::messages::{ListOffsetsRequest, ListOffsetsResponse};
use millrace_proto::wire::TopicKey;
use millrace_proto::{LeaderEpoch, PartitionId, Timestamp};
use millrace_shard::env::Env;
use millrace_shard::replicas::{Found, PartitionError};

use super::Call;
use super::partition::{
    Place, Scatter, claimed_epoch, error_code, find_allowed, find_partition, is_read_committed,
    keep_last_mentions, merge_topics,
};
use crate::Broker;
use crate::security::acl::Operation::Describe;

#[derive(Clone, Copy)]
enum Target {
    Time(Timestamp),
    End,
    Start,
    LocalStart,
    LatestTime,
    EndOfTiered,
}

impl Target {
    fn parse(timestamp: i64, version: i16) -> Result<Self, ResponseError> {
        match (timestamp, version) {
            (0.., _) => Ok(Self::Time(Timestamp(timestamp))),
            (-1, _) => Ok(Self::End),
            (-2, _) => Ok(Self::Start),
            (-4, 8..) => Ok(Self::LocalStart),
            (-3, 7..) => Ok(Self::LatestTime),
            (-5, 9..) => Ok(Self::EndOfTiered),
            _ => Err(ResponseError::UnsupportedVersion),
        }
    }
}

pub(crate) async fn handle<E: Env>(
    broker: Rc<Broker<E>>,
    call: Call,
    mut request: ListOffsetsRequest,
) -> ListOffsetsResponse {
    let image = broker.image();
    merge_topics(&mut request.topics, |t| (&t.name, &mut t.partitions));
    let read_committed = is_read_committed(request.isolation_level);
    let mut lookups = Scatter::new(&broker);
    let mut topics = Vec::new();
    for mut asked in request.topics {
        let repeated = keep_last_mentions(&mut asked.partitions, |p| p.partition_index);
        let key = TopicKey::Name(asked.name.0.clone());
        let topic = find_allowed(&image, &key, &call.access, Describe);
        let mut partitions = Vec::new();
        for partition in &asked.partitions {
            let index = partition.partition_index;
            let place = Place {
                topic: topics.len(),
                partition: partitions.len(),
            };
            let refusal = topic
                .err()
                .filter(|e| *e == ResponseError::TopicAuthorizationFailed);
            let lookup = match refusal.map_or(read_committed, Err) {
                Err(error) => Err(error),
                Ok(_) if repeated.contains(&index) => Err(ResponseError::InvalidRequest),
                Ok(_) => Target::parse(partition.timestamp, call.version)
                    .and_then(|target| Ok((find_partition(topic, index)?, target))),
            };
            let mut answer = ListOffsetsPartitionResponse::default().with_partition_index(index);
            match lookup {
                Ok((id, target)) => {
                    lookups.push(
                        id,
                        place,
                        (
                            target,
                            claimed_epoch(partition.current_leader_epoch),
                            read_committed == Ok(true),
                        ),
                    );
                }
                Err(error) => answer.error_code = error.code(),
            }
            partitions.push(answer);
        }
        let topic = ListOffsetsTopicResponse::default().with_name(asked.name);
        topics.push(topic.with_partitions(partitions));
    }
    let results = lookups.send(&broker, |broker, id, (target, epoch, read_committed)| {
        look_up(broker.clone(), id, target, epoch, read_committed)
    });
    for (place, result) in results.await {
        report(
            &mut topics[place.topic].partitions[place.partition],
            result,
            call.version,
        );
    }
    ListOffsetsResponse::default().with_topics(topics)
}

async fn look_up<E: Env>(
    broker: Rc<Broker<E>>,
    id: PartitionId,
    target: Target,
    epoch: Option<LeaderEpoch>,
    read_committed: bool,
) -> Result<Option<Found>, PartitionError> {
    broker.env.yield_if_needed().await;
    let replicas = &broker.replicas;
    let position = replicas.position(id, epoch)?;
    let is_visible = |found: &Found| !read_committed || found.offset < position.last_stable;
    let with_epoch = |offset| replicas.epoch_at(id, offset).map(|epoch| (offset, epoch));
    let (offset, epoch) = match target {
        Target::Time(time) => {
            return Ok(replicas.offset_for_time(id, time).await?.filter(is_visible));
        }
        Target::LatestTime => return Ok(replicas.offset_of_max_time(id).await?.filter(is_visible)),
        Target::EndOfTiered => match replicas.tier_marks(id)? {
            (_, Some(end)) => with_epoch(end - 1)?,
            (_, None) => return Ok(None),
        },
        Target::LocalStart => with_epoch(replicas.tier_marks(id)?.0)?,
        Target::End if read_committed => (position.last_stable, position.epoch),
        Target::End => (position.high_watermark, position.epoch),
        Target::Start => with_epoch(position.log_start)?,
    };
    Ok(Some(Found {
        offset,
        timestamp: Timestamp::NONE,
        epoch,
    }))
}

fn report(
    answer: &mut ListOffsetsPartitionResponse,
    result: Result<Option<Found>, PartitionError>,
    version: i16,
) {
    let error = match result {
        Ok(None) => return,
        Ok(Some(found)) => {
            (answer.offset, answer.timestamp) = (found.offset.0, found.timestamp.0);
            if version >= 4 {
                answer.leader_epoch = found.epoch.0;
            }
            return;
        }
        Err(PartitionError::NotReady) if version >= 5 => ResponseError::OffsetNotAvailable,
        Err(PartitionError::NotReady) => ResponseError::LeaderNotAvailable,
        Err(error) => error_code(error),
    };
    answer.error_code = error.code();
}
