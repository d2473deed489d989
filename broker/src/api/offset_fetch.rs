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
use crate::security::acl::Operation::Describe;
use crate::security::acl::{Access, ResourceType};
use crate::{Broker, group};

pub(crate) async fn handle<E: Env>(
    broker: Rc<Broker<E>>,
    call: Call,
    request: OffsetFetchRequest,
) -> OffsetFetchResponse {
    if call.version >= 8 {
        return many_groups(
            &broker,
            &call.access,
            request.groups,
            request.require_stable,
        )
        .await;
    }
    let topics = request.topics.as_deref();
    let wanted = topics.map(|t| distinct(t.iter().map(|t| (&t.name, &t.partition_indexes))));
    let query = Query {
        wanted: wanted.clone(),
        member: None,
    };
    let question = (text(&request.group_id), query);
    let response = OffsetFetchResponse::default();
    match fetch(
        &broker,
        &call.access,
        vec![question],
        request.require_stable,
    )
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
    access: &Access,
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
    let answers = fetch(broker, access, questions.collect(), require_stable).await;
    let groups = groups.into_iter().zip(answers).map(|(group, answer)| {
        let response = OffsetFetchResponseGroup::default().with_group_id(group.group_id);
        match answer {
            Ok(fetched) => response.with_topics(topics(fetched)),
            Err(error) => response.with_error_code(error.code()),
        }
    });
    OffsetFetchResponse::default().with_groups(groups.collect())
}

/// Asks the coordinators about the groups that the caller may describe.
async fn fetch<E: Env>(
    broker: &Broker<E>,
    access: &Access,
    questions: Vec<(Text, Query)>,
    require_stable: bool,
) -> Vec<Result<Read, ResponseError>> {
    let (mut verdicts, mut allowed) = (Vec::new(), Vec::new());
    for (group, query) in questions {
        let verdict = access.check(Describe, ResourceType::Group, &group);
        verdicts.push(verdict.map(|()| query.wanted.is_some()));
        allowed.extend(verdict.is_ok().then_some((group, query)));
    }
    let mut answers = group::fetch(broker, allowed, require_stable)
        .await
        .into_iter();
    let answers = verdicts.into_iter().map(|verdict| {
        let names_topics = verdict?;
        let fetched = answers.next().expect("a question has an answer")?;
        Ok(censor(access, fetched, names_topics))
    });
    answers.collect()
}

/// A topic that the caller may not describe is refused if the request names it, or else left out.
fn censor(access: &Access, mut fetched: Read, names_topics: bool) -> Read {
    fetched.retain_mut(|(topic, partitions)| {
        if !names_topics {
            return access.allows(Describe, ResourceType::Topic, topic);
        }
        if let Err(denied) = access.check(Describe, ResourceType::Topic, topic) {
            (partitions.iter_mut()).for_each(|(_, position)| *position = Err(denied.error()));
        }
        true
    });
    fetched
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
