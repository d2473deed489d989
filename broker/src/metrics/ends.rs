//! Where the logs of some topics end, wherever in the cluster their replicas are.
//!
//! A group's coordinator may have no replica of what the group reads, so it asks every live node.
//! Each tells of all its replicas and the greatest end counts. That is the leader's, if there is one.

use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use millrace_proto::peer::{self, EndsWanted, message::Kind};
use millrace_proto::{IdMap, NodeId, Offset, PartitionId, TopicId};
use millrace_shard::env::{Env, timeout};
use uuid::Uuid;

use super::{Steps, in_background, on_every_shard};
use crate::Broker;
use crate::controller::HOME;
use crate::metadata::Image;

/// For other nodes' answers. A node that has died counts as live for about as long.
const PATIENCE: Duration = Duration::from_secs(1);
const UNKNOWN: i64 = -1;

pub(super) struct Ends {
    /// Each topic's place in the question.
    places: IdMap<TopicId, usize>,
    /// Where each topic's part of `ends` starts, by place, and then where the last stops.
    starts: Vec<usize>,
    ends: Vec<i64>,
}

impl Ends {
    /// None if no replica told of it.
    pub fn of(&self, id: PartitionId) -> Option<Offset> {
        let end = self.ends[self.slot(*self.places.get(&id.topic)?, id.index)?];
        (end != UNKNOWN).then_some(Offset(end))
    }

    fn slot(&self, place: usize, index: i32) -> Option<usize> {
        let slot = self.starts.get(place)? + usize::try_from(index).ok()?;
        (slot < *self.starts.get(place + 1)?).then_some(slot)
    }

    async fn hear<E: Env>(&mut self, answer: peer::Ends, steps: &mut Steps<'_, E>) {
        let partitions = answer.topics.into_iter().zip(answer.indexes);
        for ((place, index), end) in partitions.zip(answer.ends) {
            if let Some(slot) = self.slot(place as usize, index) {
                self.ends[slot] = self.ends[slot].max(end);
            }
            steps.take().await;
        }
    }
}

/// It runs on shard 0. A topic may be named more than once.
pub(super) async fn gather<E: Env>(
    home: &Broker<E>,
    image: &Image,
    topics: impl Iterator<Item = TopicId>,
) -> Option<Ends> {
    let mut steps = Steps::new(&home.env);
    let (mut places, mut starts, mut wanted) = (IdMap::default(), vec![0], Vec::new());
    let mut count = 0;
    for topic in topics.filter_map(|id| image.topic_by_id(id)) {
        places.entry(topic.id).or_insert_with(|| {
            wanted.extend_from_slice(topic.id.0.as_bytes());
            count += topic.partitions.len();
            starts.push(count);
            starts.len() - 2
        });
        steps.take().await;
    }
    let mut ends = Ends {
        places,
        starts,
        ends: vec![UNKNOWN; count],
    };
    if count == 0 {
        return Some(ends);
    }
    let (topics, deadline) = (Bytes::from(wanted), home.env.now() + PATIENCE);
    let ask = |node: NodeId| {
        let ticket = home.metrics.questions.open(&home.cluster);
        let (id, topics) = (ticket.id, topics.clone());
        let question = Kind::EndsWanted(EndsWanted { id, topics });
        home.replicas.links().send(node, question).then_some(ticket)
    };
    let is_asked = |&node: &NodeId| node != home.config.node_id && home.metadata.is_live(node);
    let nodes = image.nodes().map(|node| node.id);
    let tickets = Vec::from_iter(nodes.filter(is_asked).filter_map(ask));
    ends.hear(of_node(home, topics).await?, &mut steps).await;
    for mut ticket in tickets {
        if let Some(Ok(answer)) = timeout(&home.env, deadline, &mut ticket.answer).await {
            ends.hear(answer, &mut steps).await;
        }
    }
    Some(ends)
}

async fn of_node<E: Env>(broker: &Broker<E>, topics: Bytes) -> Option<peer::Ends> {
    let mut all = peer::Ends::default();
    for part in on_every_shard(broker, move |there| of_shard(there, topics)).await? {
        all.topics.extend(part.topics);
        all.indexes.extend(part.indexes);
        all.ends.extend(part.ends);
    }
    Some(all)
}

async fn of_shard<E: Env>(broker: Rc<Broker<E>>, topics: Bytes) -> peer::Ends {
    let (image, mut steps) = (broker.image(), Steps::new(&broker.env));
    let mut found = peer::Ends::default();
    for (place, id) in (0..).zip(topics.as_chunks::<16>().0) {
        let topic = image.topic_by_id(TopicId(Uuid::from_bytes(*id)));
        for (id, _) in topic.into_iter().flat_map(|topic| topic.partitions_by_id()) {
            if let Ok(offsets) = broker.replicas.committed(id) {
                found.topics.push(place);
                found.indexes.push(id.index);
                found.ends.push(offsets.end.0);
            }
            steps.take().await;
        }
    }
    found
}

/// Takes another node's question, on any shard.
pub(crate) fn hear_ends_wanted<E: Env>(broker: &Broker<E>, from: NodeId, question: EndsWanted) {
    let EndsWanted { id, topics } = question;
    let answer = move |here: Rc<Broker<E>>| async move {
        if let Some(ends) = of_node(&here, topics).await {
            let answer = Kind::Ends(peer::Ends { id, ..ends });
            here.replicas.links().send(from, answer);
        }
    };
    drop(in_background(broker, broker.mesh.id(), answer));
}

/// Takes another node's answer, on any shard.
pub(crate) fn hear_ends<E: Env>(broker: &Broker<E>, answer: peer::Ends) {
    broker.mesh.send(HOME, move |home| {
        home.metrics.questions.settle(answer.id, answer);
    });
}
