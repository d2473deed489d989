//! Takes a request from the shard of its connection to the shard of its group's coordinator.
//!
//! A request that names many groups sends one message to each shard concerned.

use std::future::ready;
use std::rc::Rc;

use futures::future::join_all;
use kafka_protocol::ResponseError;
use millrace_proto::{NodeId, PartitionId};
use millrace_shard::env::Env;

use super::consumer;
use super::host::Host;
use super::messages::{
    Absent, Command, Description, Identity, Outcome, Query, Read, Summary, Text,
};
use crate::Broker;
use crate::coordination::{self, ask_each};
use crate::metadata::{Image, OFFSETS_TOPIC};

pub(crate) fn partition_of(image: &Image, group: &str) -> Result<PartitionId, ResponseError> {
    coordination::partition_of(image, OFFSETS_TOPIC, group)
}

/// For each group, the node that coordinates it. The first call creates the offsets topic.
pub(crate) async fn locate<E: Env>(broker: &Broker<E>, groups: Vec<Text>) -> Vec<Option<NodeId>> {
    coordination::locate::<Host, E>(broker, groups).await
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
                c.handle_heartbeat(now, &*broker.image(), &group, &who, generation)
            })
        }))
    };
    broker.mesh.call(id.shard(broker.mesh.count()), call).await
}

/// For each group the wanted offsets.
pub(crate) async fn fetch<E: Env>(
    broker: &Broker<E>,
    groups: Vec<(Text, Query)>,
    require_stable: bool,
) -> Vec<Result<Read, ResponseError>> {
    let answers = ask_each(
        broker,
        OFFSETS_TOPIC,
        groups,
        async move |broker, id, group, query: Query| {
            // From an offset that a newer coordinator has replaced, input would be processed twice.
            if require_stable {
                let confirmed = broker.groups.host(id)?.appends.confirm(broker);
                (confirmed.await.then_some(())).ok_or(ResponseError::NotCoordinator)?;
            }
            let host = broker.groups.host(id)?;
            host.read(|coordinator| {
                coordinator.allow_fetch(&group, query.member)?;
                let fetched = coordinator.fetch(&*broker.image(), &group, query.wanted);
                Ok(coordinator.withhold_unstable(&group, fetched, require_stable))
            })
        },
    );
    answers.await
}

/// Classic groups.
pub(crate) async fn describe<E: Env>(
    broker: &Broker<E>,
    groups: Vec<Text>,
) -> Vec<Result<Result<Description, Absent>, ResponseError>> {
    let questions = groups.into_iter().map(|group| (group, ())).collect();
    let answers = ask_each(
        broker,
        OFFSETS_TOPIC,
        questions,
        async |broker, id, group, ()| {
            let host = broker.groups.host(id)?;
            Ok(host.read(|coordinator| coordinator.describe(&group)))
        },
    );
    answers.await
}

/// Consumer groups.
pub(crate) async fn describe_consumers<E: Env>(
    broker: &Broker<E>,
    groups: Vec<Text>,
) -> Vec<Result<Result<consumer::messages::Description, Absent>, ResponseError>> {
    let questions = groups.into_iter().map(|group| (group, ())).collect();
    let answers = ask_each(
        broker,
        OFFSETS_TOPIC,
        questions,
        async |broker, id, group, ()| {
            let host = broker.groups.host(id)?;
            Ok(host.read(|coordinator| coordinator.describe_consumers(&group)))
        },
    );
    answers.await
}

/// Every group that this node coordinates.
pub(crate) async fn list<E: Env>(broker: &Broker<E>) -> Result<Vec<Summary>, ResponseError> {
    let ask = |shard| {
        broker
            .mesh
            .call(shard, |broker| ready(super::host::list(broker)))
    };
    let mut groups = Vec::new();
    for list in join_all(broker.shards().map(ask)).await {
        groups.extend(list?);
    }
    Ok(groups)
}
