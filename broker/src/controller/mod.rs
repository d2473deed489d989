//! The one writer of the metadata log, on the shard that holds the metadata group.
//!
//! Commands are decided and proposed in arrival order, without waiting for each other. No answer,
//! not even a refusal, leaves before every proposal that it saw has committed and is in the image
//! of every shard.

mod command;
mod machine;
mod names;
mod placement;
mod producer_ids;
#[cfg(test)]
mod tests;
mod topics;

use std::cell::RefCell;
use std::rc::Rc;

use futures::FutureExt;
use futures::future::{LocalBoxFuture, Shared, join_all, ready};
use kafka_protocol::ResponseError;
use kafka_protocol::protocol::StrBytes;
use millrace_proto::stored::metadata::record::Change;
use millrace_proto::{Offset, PartitionId, ShardId, TopicId};
use millrace_shard::env::{Env, Lane};
use millrace_shard::replicas::{Append, PartitionError};

pub(crate) use command::{
    CreateTopic, CreatedTopic, DeleteTopic, GrowTopic, Refusal, RegisterNode, TopicLayout,
};
pub(crate) use machine::Command;
pub(crate) use names::{check_topic_name, random_id};
pub(crate) use producer_ids::{ProducerIds, new_producer_id};

use crate::Broker;
use crate::metadata::{self, OFFSETS_TOPIC};
use machine::Machine;

/// Where `PartitionId::METADATA` is, whatever the shard count.
pub(crate) const HOME: ShardId = ShardId(0);

/// Resolves, once a proposal has committed, to the offset after it.
type Commit = Shared<LocalBoxFuture<'static, Result<Offset, PartitionError>>>;

/// Empty on every shard that does not lead the metadata group.
#[derive(Default)]
pub(crate) struct Controller(RefCell<Option<Leadership>>);

struct Leadership {
    machine: Machine,
    last_proposal: Commit,
}

/// Starts to take commands. The shard leads the metadata group, and `image` is its whole log.
pub(crate) fn lead<E: Env>(broker: &Broker<E>, image: metadata::Image) {
    broker.controller.0.replace(Some(Leadership {
        machine: Machine::new(broker.config.clone(), image),
        last_proposal: ready(Ok(Offset(0))).boxed_local().shared(),
    }));
}

/// Runs commands in order, from any shard, and gives each one's outcome. Dropping the future does
/// not cancel them.
pub(crate) async fn submit<E: Env, C: Command>(
    broker: &Broker<E>,
    commands: Vec<C>,
) -> Vec<Result<C::Reply, Refusal>> {
    let (reply, outcomes) = broker.mesh.reply();
    broker.mesh.send(HOME, move |home| {
        let run = run(home.clone(), commands);
        home.env
            .spawn(Lane::Client, run.map(|outcomes| reply.send(outcomes)));
    });
    match outcomes.await {
        Some(outcomes) => outcomes,
        // The home shard has stopped, and this one is about to.
        None => std::future::pending().await,
    }
}

pub(crate) async fn submit_one<E: Env, C: Command>(
    broker: &Broker<E>,
    command: C,
) -> Result<C::Reply, Refusal> {
    submit(broker, vec![command])
        .await
        .pop()
        .expect("a command has an outcome")
}

/// Waits until every shard knows a leader for each partition of these topics.
pub(crate) async fn until_serving<E: Env>(broker: &Broker<E>, topics: Vec<TopicId>) {
    let calls = broker.shards().map(|shard| {
        let topics = topics.clone();
        broker.mesh.call(shard, move |broker| {
            let broker = broker.clone();
            async move {
                for topic in topics {
                    broker.metadata.all_led(topic).await;
                }
            }
        })
    });
    join_all(calls).await;
}

/// How a topic is made when nobody has asked for a particular form.
pub(crate) fn default_topic<E: Env>(broker: &Broker<E>, name: StrBytes) -> CreateTopic {
    let (mut partitions, mut replication_factor, mut configs) = (None, None, Vec::new());
    if name.as_str() == OFFSETS_TOPIC {
        let node_count = i16::try_from(broker.image().nodes().len()).unwrap_or(i16::MAX);
        partitions = Some(broker.config.offsets_topic_num_partitions);
        replication_factor = Some(
            broker
                .config
                .offsets_topic_replication_factor
                .min(node_count),
        );
        let kafkas = [
            ("cleanup.policy", "compact"),
            ("compression.type", "producer"),
            ("segment.bytes", "104857600"),
        ];
        configs.extend(kafkas.map(|(name, value)| (name.into(), Some(value.into()))));
    }
    CreateTopic {
        name,
        layout: TopicLayout::Counts {
            partitions,
            replication_factor,
        },
        configs,
        validate_only: false,
    }
}

/// Creates an internal topic unless it exists. After that it is in this shard's image, though its
/// partitions may not serve yet.
pub(crate) async fn ensure_internal_topic<E: Env>(
    broker: &Broker<E>,
    name: &'static str,
) -> Result<(), Refusal> {
    if broker.image().topic(name).is_some() {
        return Ok(());
    }
    match submit_one(broker, default_topic(broker, name.into())).await {
        Err(refusal) if refusal.error != ResponseError::TopicAlreadyExists => Err(refusal),
        _ => Ok(()),
    }
}

async fn run<E: Env, C: Command>(
    home: Rc<Broker<E>>,
    commands: Vec<C>,
) -> Vec<Result<C::Reply, Refusal>> {
    let mut proposed = Vec::with_capacity(commands.len());
    for command in commands {
        proposed.push(propose(&home, command));
        home.env.yield_if_needed().await;
    }
    let mut outcomes = Vec::with_capacity(proposed.len());
    for proposal in proposed {
        outcomes.push(match proposal {
            Some((outcome, commit)) => settle(&home, commit).await.and(outcome),
            None => Err(not_controller("this node does not lead the metadata group")),
        });
    }
    outcomes
}

/// The command's outcome, which holds only if the commit succeeds. `None` if this does not lead.
fn propose<E: Env, C: Command>(
    home: &Broker<E>,
    command: C,
) -> Option<(Result<C::Reply, Refusal>, Commit)> {
    let mut leadership = home.controller.0.borrow_mut();
    let leadership = leadership.as_mut()?;
    let decision = leadership
        .machine
        .propose(command, &mut || home.env.random());
    let outcome = decision.map(|(changes, reply)| {
        if !changes.is_empty() {
            leadership.last_proposal = append(home, changes);
        }
        reply
    });
    Some((outcome, leadership.last_proposal.clone()))
}

fn append<E: Env>(home: &Broker<E>, changes: Vec<Change>) -> Commit {
    let batch = metadata::encode(changes, home.env.wall_clock());
    let offset_count = batch.offset_count();
    let appended = home.replicas.append(
        PartitionId::METADATA,
        Append {
            batch,
            shares_buffer: false,
        },
    );
    async move { Ok(appended.await?.offset + offset_count) }
        .boxed_local()
        .shared()
}

async fn settle<E: Env>(home: &Broker<E>, commit: Commit) -> Result<(), Refusal> {
    match commit.await {
        Ok(end) => {
            home.follower.published(end).await;
            Ok(())
        }
        Err(error) => {
            // The machine has replayed a record that the log may not have.
            home.controller.0.take();
            Err(not_controller(&format!("its write failed ({error:?})")))
        }
    }
}

fn not_controller(cause: &str) -> Refusal {
    Refusal::new(
        ResponseError::NotController,
        format!("The controller is not available: {cause}."),
    )
}
