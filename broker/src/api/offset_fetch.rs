//! OffsetFetch: a group's committed offsets, with -1 where it has none.
//!
//! v2 adds "all topics" and an error for the whole group, v5 the leader epoch, and v8 many groups.
//! v7 may ask for stable offsets only. In v9 a consumer group checks the member that asks.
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
use crate::group::convert::{error_code, string, text};
use crate::group::messages::{Position, Query, Read, Text, Wanted};
use crate::{Broker, group};

pub(crate) async fn handle<E: Env>(
    broker: Rc<Broker<E>>,
    call: Call,
    request: OffsetFetchRequest,
) -> OffsetFetchResponse {
    if call.version >= 8 {
        return many_groups(&broker, request.groups, request.require_stable).await;
    }
    let topics = request.topics.as_deref();
    let wanted = topics.map(|t| distinct(t.iter().map(|t| (&t.name, &t.partition_indexes))));
    let query = Query {
        wanted: wanted.clone(),
        member: None,
    };
    let question = (text(&request.group_id), query);
    let response = OffsetFetchResponse::default();
    match group::fetch(&broker, vec![question], request.require_stable)
        .await
        .remove(0)
    {
        Ok(fetched) => response.with_topics(old_topics(fetched)),
        Err(error) if call.version >= 2 => response.with_error_code(error.code()),
        Err(error) => {
            let nothing = |(topic, partitions): (Text, Vec<i32>)| {
                (
                    topic,
                    partitions.into_iter().map(|p| (p, Err(error))).collect(),
                )
            };
            let fetched = wanted.into_iter().flatten().map(nothing).collect();
            response.with_topics(old_topics(fetched))
        }
    }
}

async fn many_groups<E: Env>(
    broker: &Broker<E>,
    mut groups: Vec<OffsetFetchRequestGroup>,
    require_stable: bool,
) -> OffsetFetchResponse {
    let mut seen = BTreeSet::new();
    groups.retain(|group| seen.insert(group.group_id.clone()));
    let questions = groups.iter().map(|group| {
        let topics = group.topics.as_deref();
        let wanted = topics.map(|t| distinct(t.iter().map(|t| (&t.name, &t.partition_indexes))));
        let is_member = group.member_id.is_some() || group.member_epoch >= 0;
        let member_id = group.member_id.as_ref().map(text).unwrap_or_default();
        let member = is_member.then_some((member_id, group.member_epoch));
        (text(&group.group_id), Query { wanted, member })
    });
    let answers = group::fetch(broker, questions.collect(), require_stable).await;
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

/// The offset, the leader epoch, the metadata and the error code.
fn fields(position: Result<Option<Position>, ResponseError>) -> (i64, i32, StrBytes, i16) {
    match position {
        Ok(Some(p)) => (p.offset.0, p.leader_epoch.0, string(&p.metadata), 0),
        none => (-1, -1, StrBytes::default(), error_code(none.map(drop))),
    }
}

fn topics(fetched: Read) -> Vec<OffsetFetchResponseTopics> {
    let partition = |(index, position)| {
        let (offset, epoch, metadata, error) = fields(position);
        OffsetFetchResponsePartitions::default()
            .with_partition_index(index)
            .with_committed_offset(offset)
            .with_committed_leader_epoch(epoch)
            .with_metadata(Some(metadata))
            .with_error_code(error)
    };
    let topics = fetched.into_iter().map(|(name, partitions)| {
        OffsetFetchResponseTopics::default()
            .with_name(TopicName(string(&name)))
            .with_partitions(partitions.into_iter().map(partition).collect())
    });
    topics.collect()
}

fn old_topics(fetched: Read) -> Vec<OffsetFetchResponseTopic> {
    let partition = |(index, position)| {
        let (offset, epoch, metadata, error) = fields(position);
        OffsetFetchResponsePartition::default()
            .with_partition_index(index)
            .with_committed_offset(offset)
            .with_committed_leader_epoch(epoch)
            .with_metadata(Some(metadata))
            .with_error_code(error)
    };
    let topics = fetched.into_iter().map(|(name, partitions)| {
        OffsetFetchResponseTopic::default()
            .with_name(TopicName(string(&name)))
            .with_partitions(partitions.into_iter().map(partition).collect())
    });
    topics.collect()
}
