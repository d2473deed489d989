//! OffsetFetch: a group's committed offsets, with -1 where it has none.
//!
//! v2 adds "all topics" and an error for the whole group, v5 the leader epoch, and v8 many groups.
//! Without transactions every offset is stable, and classic groups ignore the member fields of v9.
//! A group or partition that is named twice is answered once, or a small request could ask for a
//! reply of any size.

use std::collections::BTreeSet;
use std::rc::Rc;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestGroup;
use kafka_protocol::messages::offset_fetch_response::{
    OffsetFetchResponseGroup, OffsetFetchResponsePartition, OffsetFetchResponsePartitions,
    OffsetFetchResponseTopic, OffsetFetchResponseTopics,
};
use kafka_protocol::messages::{OffsetFetchRequest, OffsetFetchResponse, TopicName};
use kafka_protocol::protocol::StrBytes;
use millrace_shard::env::Env;

use super::Call;
use crate::group::convert::{string, text};
use crate::group::messages::{Fetched, Position, Text, Wanted};
use crate::{Broker, group};

pub(crate) async fn handle<E: Env>(
    broker: Rc<Broker<E>>,
    call: Call,
    request: OffsetFetchRequest,
) -> OffsetFetchResponse {
    if call.version >= 8 {
        return many_groups(&broker, request.groups).await;
    }
    let topics = request.topics.as_deref();
    let wanted = topics.map(|t| distinct(t.iter().map(|t| (&t.name, &t.partition_indexes))));
    let question = (text(&request.group_id), wanted.clone());
    let response = OffsetFetchResponse::default();
    match group::fetch(&broker, vec![question]).await.remove(0) {
        Ok(fetched) => response.with_topics(old_topics(fetched, None)),
        Err(error) if call.version >= 2 => response.with_error_code(error.code()),
        Err(error) => {
            let nothing = |(topic, partitions): (Text, Vec<i32>)| {
                (topic, partitions.into_iter().map(|p| (p, None)).collect())
            };
            let fetched = wanted.into_iter().flatten().map(nothing).collect();
            response.with_topics(old_topics(fetched, Some(error)))
        }
    }
}

async fn many_groups<E: Env>(
    broker: &Broker<E>,
    mut groups: Vec<OffsetFetchRequestGroup>,
) -> OffsetFetchResponse {
    let mut seen = BTreeSet::new();
    groups.retain(|group| seen.insert(group.group_id.clone()));
    let questions = groups.iter().map(|group| {
        let topics = group.topics.as_deref();
        let wanted = topics.map(|t| distinct(t.iter().map(|t| (&t.name, &t.partition_indexes))));
        (text(&group.group_id), wanted)
    });
    let answers = group::fetch(broker, questions.collect()).await;
    let groups = groups.into_iter().zip(answers).map(|(group, answer)| {
        let response = OffsetFetchResponseGroup::default().with_group_id(group.group_id);
        match answer {
            Ok(fetched) => response.with_topics(topics(fetched)),
            Err(error) => response.with_error_code(error.code()),
        }
    });
    OffsetFetchResponse::default().with_groups(groups.collect())
}

fn distinct<'a>(topics: impl Iterator<Item = (&'a TopicName, &'a Vec<i32>)>) -> Wanted {
    let mut seen = BTreeSet::new();
    let topics = topics.map(|(name, partitions)| {
        let new = partitions
            .iter()
            .copied()
            .filter(|p| seen.insert((name, *p)));
        (text(name), new.collect())
    });
    topics.collect()
}

/// The offset, the leader epoch and the metadata.
fn fields(position: Option<Position>) -> (i64, i32, StrBytes) {
    position.map_or((-1, -1, StrBytes::default()), |p| {
        (p.offset.0, p.leader_epoch.0, string(&p.metadata))
    })
}

fn topics(fetched: Fetched) -> Vec<OffsetFetchResponseTopics> {
    let partition = |(index, position)| {
        let (offset, epoch, metadata) = fields(position);
        OffsetFetchResponsePartitions::default()
            .with_partition_index(index)
            .with_committed_offset(offset)
            .with_committed_leader_epoch(epoch)
            .with_metadata(Some(metadata))
    };
    let topics = fetched.into_iter().map(|(name, partitions)| {
        OffsetFetchResponseTopics::default()
            .with_name(TopicName(string(&name)))
            .with_partitions(partitions.into_iter().map(partition).collect())
    });
    topics.collect()
}

fn old_topics(fetched: Fetched, error: Option<ResponseError>) -> Vec<OffsetFetchResponseTopic> {
    let partition = |(index, position)| {
        let (offset, epoch, metadata) = fields(position);
        OffsetFetchResponsePartition::default()
            .with_partition_index(index)
            .with_committed_offset(offset)
            .with_committed_leader_epoch(epoch)
            .with_metadata(Some(metadata))
            .with_error_code(error.map_or(0, |error| error.code()))
    };
    let topics = fetched.into_iter().map(|(name, partitions)| {
        OffsetFetchResponseTopic::default()
            .with_name(TopicName(string(&name)))
            .with_partitions(partitions.into_iter().map(partition).collect())
    });
    topics.collect()
}
