//! OffsetDelete, v0: removes some of a group's offsets, and answers when that is on disk.
//!
//! The group must be empty, or be one of consumers that do not subscribe to the topic. An error of
//! the whole group comes with no topics. A topic is answered once, with all its partitions.

use std::collections::BTreeMap;
use std::iter::repeat;
use std::rc::Rc;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::offset_delete_response::{
    OffsetDeleteResponsePartition, OffsetDeleteResponseTopic,
};
use kafka_protocol::messages::{OffsetDeleteRequest, OffsetDeleteResponse, TopicName};
use millrace_shard::env::Env;

use super::Call;
use super::guard::sift;
use crate::group::convert::{each, error_code, text};
use crate::group::messages::Command;
use crate::security::acl::Operation::{Delete, Read};
use crate::security::acl::ResourceType;
use crate::{Broker, group};

pub(crate) async fn handle<E: Env>(
    broker: Rc<Broker<E>>,
    call: Call,
    request: OffsetDeleteRequest,
) -> OffsetDeleteResponse {
    let access = &call.access;
    if let Err(denied) = access.check(Delete, ResourceType::Group, &request.group_id) {
        return OffsetDeleteResponse::default().with_error_code(denied.code());
    }
    let mut asked = BTreeMap::<TopicName, Vec<i32>>::new();
    for topic in request.topics {
        let indexes = topic.partitions.iter().map(|p| p.partition_index);
        asked.entry(topic.name).or_default().extend(indexes);
    }
    let mut asked = Vec::from_iter(asked);
    let refused = sift(&mut asked, |(name, _)| {
        access.check(Read, ResourceType::Topic, name)
    });
    // As in Kafka, a topic with no partitions is answered only if it does not exist.
    let image = broker.image();
    asked.retain(|(name, indexes)| !indexes.is_empty() || image.topic(name).is_none());

    let wanted = asked.iter().map(|(name, p)| (text(name), p.clone()));
    let command = Command::DeleteOffsets(wanted.collect());
    let mut results = match each(group::submit(&broker, text(&request.group_id), command).await) {
        Ok(results) => results.into_iter(),
        Err(error) => return OffsetDeleteResponse::default().with_error_code(error.code()),
    };
    let refused = refused
        .into_iter()
        .map(|(topic, denied)| answer(topic, repeat(Err(denied.error()))));
    let topics = asked.into_iter().map(|topic| answer(topic, &mut results));
    OffsetDeleteResponse::default().with_topics(refused.chain(topics).collect())
}

/// Takes a result for each partition.
fn answer(
    (name, indexes): (TopicName, Vec<i32>),
    results: impl Iterator<Item = Result<(), ResponseError>>,
) -> OffsetDeleteResponseTopic {
    let partitions = indexes.into_iter().zip(results).map(|(index, result)| {
        OffsetDeleteResponsePartition::default()
            .with_partition_index(index)
            .with_error_code(error_code(result))
    });
    OffsetDeleteResponseTopic::default()
        .with_name(name)
        .with_partitions(partitions.collect())
}
