//! Finds a name's coordinator, and takes questions to its shard.

use std::collections::BTreeMap;
use std::time::Duration;

use futures::future::join_all;
use kafka_protocol::ResponseError;
use millrace_proto::{NodeId, PartitionId, ShardId};
use millrace_shard::env::{Env, timeout};

use super::{Hosted, Text};
use crate::metadata::Image;
use crate::{Broker, controller};

/// How long a search for a coordinator waits for it to be elected and to load. A client that is
/// told "loading" backs off for 100 ms to 1 s, which is far longer than most loads take.
const LOAD_PATIENCE: Duration = Duration::from_secs(1);

/// Kafka's choice: the absolute value of Java's hash code, where that of the lowest int is 0.
pub(crate) fn partition_for(name: &str, partition_count: usize) -> i32 {
    let step = |hash: i32, unit| hash.wrapping_mul(31).wrapping_add(i32::from(unit));
    let hash = name.encode_utf16().fold(0, step);
    hash.checked_abs().unwrap_or(0) % partition_count as i32
}

pub(crate) fn partition_of(
    image: &Image,
    topic: &str,
    name: &str,
) -> Result<PartitionId, ResponseError> {
    let topic = image.topic(topic).ok_or(ResponseError::NotCoordinator)?;
    Ok(PartitionId {
        topic: topic.id,
        index: partition_for(name, topic.partitions.len()),
    })
}

/// For each name, the node that coordinates it. The first call creates the topic.
pub(crate) async fn locate<H: Hosted, E: Env>(
    broker: &Broker<E>,
    names: Vec<Text>,
) -> Vec<Option<NodeId>> {
    if let Err(refusal) = controller::ensure_internal_topic(broker, H::TOPIC).await {
        tracing::warn!(?refusal, "cannot create {}", H::TOPIC);
    }
    let deadline = broker.env.now() + LOAD_PATIENCE;
    let questions = names.into_iter().map(|name| (name, ())).collect();
    let answers = ask_each(
        broker,
        H::TOPIC,
        questions,
        async move |broker, id, _, ()| {
            let settle = async {
                while broker.metadata.leader(id).is_none() {
                    broker.metadata.changed().await;
                }
                H::tenures(broker).until_loaded(id).await;
            };
            timeout(&broker.env, deadline, settle).await;
            let has_failed = matches!(
                H::tenures(broker).host(id),
                Err(ResponseError::CoordinatorNotAvailable)
            );
            let leader = broker.metadata.leader(id).filter(|_| !has_failed);
            Ok(leader.map(|leader| leader.node))
        },
    );
    let answers = answers.await.into_iter();
    answers.map(|answer| answer.ok().flatten()).collect()
}

/// Runs `ask` for each name on its coordinator's shard, and gives the answers in order.
pub(crate) async fn ask_each<E, Q, A>(
    broker: &Broker<E>,
    topic: &str,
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
    for (place, (name, question)) in questions.into_iter().enumerate() {
        answers.push(Err(ResponseError::NotCoordinator));
        if let Ok(id) = partition_of(&image, topic, &name) {
            let share = by_shard.entry(id.shard(broker.mesh.count())).or_default();
            share.push((place, id, name, question));
        }
    }
    let calls = by_shard.into_iter().map(|(shard, share)| {
        broker.mesh.call(shard, move |broker| {
            let broker = broker.clone();
            async move {
                let mut answers = Vec::with_capacity(share.len());
                for (place, id, name, question) in share {
                    answers.push((place, ask(&broker, id, name, question).await));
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
