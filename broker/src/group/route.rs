//! Takes a request from the shard of its connection to the shard of its group's coordinator.
//!
//! A request that names many groups sends one message to each shard concerned.

use std::collections::BTreeMap;
use std::future::ready;
use std::rc::Rc;
use std::time::Duration;

use futures::future::join_all;
use kafka_protocol::ResponseError;
use millrace_proto::{NodeId, PartitionId, ShardId};
use millrace_shard::env::{Env, timeout};

use super::messages::{Command, Description, Fetched, Identity, Outcome, Summary, Text, Wanted};
use crate::metadata::{Image, OFFSETS_TOPIC};
use crate::{Broker, controller};

/// How long a search for a coordinator waits for it to be elected and to load. A client that is told "loading"
/// backs off for 100 ms to 1 s, which is far longer than most loads take.
const LOAD_PATIENCE: Duration = Duration::from_secs(1);

/// Kafka's choice: the absolute value of Java's hash code, where that of the lowest int is 0.
pub(super) fn partition_for(group: &str, partition_count: usize) -> i32 {
    let step = |hash: i32, unit| hash.wrapping_mul(31).wrapping_add(i32::from(unit));
    let hash = group.encode_utf16().fold(0, step);
    hash.checked_abs().unwrap_or(0) % partition_count as i32
}

fn partition_of(image: &Image, group: &str) -> Result<PartitionId, ResponseError> {
    let topic = image.topic(OFFSETS_TOPIC);
    let topic = topic.ok_or(ResponseError::NotCoordinator)?;
    Ok(PartitionId {
        topic: topic.id,
        index: partition_for(group, topic.partitions.len()),
    })
}

/// For each group, the node that coordinates it. The first call creates the offsets topic.
pub(crate) async fn locate<E: Env>(broker: &Broker<E>, groups: Vec<Text>) -> Vec<Option<NodeId>> {
    if let Err(refusal) = controller::ensure_internal_topic(broker, OFFSETS_TOPIC).await {
        tracing::warn!(?refusal, "cannot create {OFFSETS_TOPIC}");
    }
    let deadline = broker.env.now() + LOAD_PATIENCE;
    let questions = groups.into_iter().map(|group| (group, ())).collect();
    let answers = ask_each(broker, questions, async move |broker, id, _, ()| {
        let settle = async {
            while broker.metadata.leader(id).is_none() {
                broker.metadata.changed().await;
            }
            broker.groups.until_loaded(id).await;
        };
        timeout(&broker.env, deadline, settle).await;
        let has_failed = matches!(
            broker.groups.host(id),
            Err(ResponseError::CoordinatorNotAvailable)
        );
        let leader = broker.metadata.leader(id).filter(|_| !has_failed);
        Ok(leader.map(|leader| leader.node))
    });
    let answers = answers.await.into_iter();
    answers.map(|answer| answer.ok().flatten()).collect()
}

/// The command is sent at the first poll, and takes effect even if the future is then dropped.
pub(crate) async fn submit<E: Env>(broker: &Broker<E>, group: Text, command: Command) -> Outcome {
    let id = partition_of(&broker.image(), &group)?;
    let (reply, outcome) = broker.mesh.reply();
    let shard = id.shard(broker.mesh.count());
    broker
        .mesh
        .send(shard, move |broker| match broker.groups.host(id) {
            Ok(host) => host.submit(broker, &group, command, reply),
            Err(error) => reply.send(Err(error)),
        });
    outcome.await.unwrap_or(Err(ResponseError::NotCoordinator))
}

pub(crate) async fn heartbeat<E: Env>(
    broker: &Broker<E>,
    group: Text,
    who: Identity,
    generation: i32,
) -> Result<(), ResponseError> {
    let id = partition_of(&broker.image(), &group)?;
    let call = move |broker: &Rc<Broker<E>>| {
        ready(broker.groups.host(id).and_then(|host| {
            host.update(broker, |c, now| {
                c.handle_heartbeat(now, &group, &who, generation)
            })
        }))
    };
    broker.mesh.call(id.shard(broker.mesh.count()), call).await
}

/// For each group the wanted offsets, or with `None` all that it has.
pub(crate) async fn fetch<E: Env>(
    broker: &Broker<E>,
    groups: Vec<(Text, Option<Wanted>)>,
) -> Vec<Result<Fetched, ResponseError>> {
    let answers = ask_each(broker, groups, async |broker, id, group, wanted| {
        let host = broker.groups.host(id)?;
        Ok(host.read(|coordinator| coordinator.fetch(&*broker.image(), &group, wanted)))
    });
    answers.await
}

/// `None` for a group that does not exist.
pub(crate) async fn describe<E: Env>(
    broker: &Broker<E>,
    groups: Vec<Text>,
) -> Vec<Result<Option<Description>, ResponseError>> {
    let questions = groups.into_iter().map(|group| (group, ())).collect();
    let answers = ask_each(broker, questions, async |broker, id, group, ()| {
        let host = broker.groups.host(id)?;
        Ok(host.read(|coordinator| coordinator.describe(&group)))
    });
    answers.await
}

/// Every group that this node coordinates.
pub(crate) async fn list<E: Env>(broker: &Broker<E>) -> Result<Vec<Summary>, ResponseError> {
    let ask = |shard| {
        broker
            .mesh
            .call(shard, |broker| ready(broker.groups.list()))
    };
    let mut groups = Vec::new();
    for list in join_all(broker.shards().map(ask)).await {
        groups.extend(list?);
    }
    Ok(groups)
}

/// Runs `ask` for each group on its coordinator's shard, and gives the answers in order.
async fn ask_each<E, Q, A>(
    broker: &Broker<E>,
    questions: Vec<(Text, Q)>,
    ask: impl AsyncFn(&Broker<E>, PartitionId, Text, Q) -> Result<A, ResponseError>
    + Copy
    + Send
    + 'static,
) -> Vec<Result<A, ResponseError>>
where
    E: Env,
    Q: Send + 'static,
    A: Send + 'static,
{
    let image = broker.image();
    let mut answers = Vec::with_capacity(questions.len());
    let mut by_shard = BTreeMap::<ShardId, Vec<_>>::new();
    for (place, (group, question)) in questions.into_iter().enumerate() {
        answers.push(Err(ResponseError::NotCoordinator));
        if let Ok(id) = partition_of(&image, &group) {
            let share = by_shard.entry(id.shard(broker.mesh.count())).or_default();
            share.push((place, id, group, question));
        }
    }
    let calls = by_shard.into_iter().map(|(shard, share)| {
        broker.mesh.call(shard, move |broker| {
            let broker = broker.clone();
            async move {
                let mut answers = Vec::with_capacity(share.len());
                for (place, id, group, question) in share {
                    answers.push((place, ask(&broker, id, group, question).await));
                    broker.env.yield_if_needed().await;
                }
                answers
            }
        })
    });
    for (place, answer) in join_all(calls).await.into_iter().flatten() {
        answers[place] = answer;
    }
    answers
}
