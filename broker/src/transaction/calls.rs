//! Takes a step of a transaction to the leader of a partition, on this node or another, and brings
//! its answer back. A call may take effect even though it fails.

use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use futures::future::{Either, select};
use kafka_protocol::ResponseError;
use millrace_proto::batch::Marker;
use millrace_proto::peer::call::Step;
use millrace_proto::peer::{Answer, Call, message::Kind};
use millrace_proto::{LeaderEpoch, NodeId, PartitionId, ShardId};
use millrace_shard::env::{Env, Lane, timeout};
use millrace_shard::replicas::Stamp;

use super::rules::Writer;
use super::{gate, host, markers};
use crate::Broker;
use crate::cluster::Pending;

/// Longer than a coordinator keeps a request waiting.
const TIMEOUT: Duration = host::PATIENCE.saturating_mul(2);
const UNREACHABLE: ResponseError = ResponseError::NetworkException;

type Outcome = Result<Stamp, ResponseError>;

/// One shard's calls to other nodes.
pub(crate) type Calls = Pending<Outcome>;

pub(super) async fn call<E: Env>(
    broker: &Broker<E>,
    to: PartitionId,
    writer: Writer,
    step: Step,
) -> Outcome {
    let deadline = broker.env.now() + TIMEOUT;
    let outcome = timeout(&broker.env, deadline, call_leader(broker, to, writer, step));
    outcome.await.unwrap_or(Err(UNREACHABLE))
}

async fn call_leader<E: Env>(
    broker: &Broker<E>,
    to: PartitionId,
    writer: Writer,
    step: Step,
) -> Outcome {
    let leader = || broker.metadata.leader(to).map(|l| (l.node, l.epoch));
    let (node, epoch) = loop {
        match leader() {
            Some(known) => break known,
            None if broker.image().partition(to).is_none() => return Err(UNREACHABLE),
            None => broker.metadata.changed().await,
        }
    };
    let mut call = Call {
        partition: Some(to.store()),
        leader_epoch: epoch.0,
        producer: writer.producer.0,
        producer_epoch: writer.epoch.into(),
        step: Some(step),
        ..Call::default()
    };
    if node == broker.config.node_id {
        let serve = move |owner: &Rc<Broker<E>>| serve(owner.clone(), to, call);
        return broker.mesh.call(to.shard(broker.mesh.count()), serve).await;
    }
    let mut ticket = broker.calls.open(&broker.cluster);
    call.id = ticket.id;
    call.shard = broker.mesh.id().0 as u32;
    if !broker.replicas.links().send(node, Kind::Call(call)) {
        return Err(UNREACHABLE);
    }
    let deposed = async {
        while leader() == Some((node, epoch)) {
            broker.metadata.changed().await;
        }
    };
    match select(&mut ticket.answer, pin!(deposed)).await {
        Either::Left((Ok(outcome), _)) => outcome,
        _ => Err(UNREACHABLE),
    }
}

/// Runs on the partition's shard.
async fn serve<E: Env>(broker: Rc<Broker<E>>, id: PartitionId, call: Call) -> Outcome {
    let writer = Writer::new(call.producer, call.producer_epoch as i16);
    match call.step.ok_or(ResponseError::UnsupportedVersion)? {
        Step::Vouch(vouch) => gate::vouch(&broker, id, writer, vouch).await,
        Step::Mark(mark) => {
            let marker = Marker {
                producer: writer.producer,
                epoch: writer.epoch,
                commits: mark.commits,
                coordinator_epoch: mark.coordinator_epoch,
            };
            let place = (id, LeaderEpoch(call.leader_epoch));
            markers::write_marker(&broker, place, marker, Some(mark.serial)).await?;
            Ok(Stamp {
                coordinator_epoch: mark.coordinator_epoch,
                serial: mark.serial,
            })
        }
    }
}

/// Takes another node's call, on any shard.
pub(crate) fn hear_call<E: Env>(broker: &Broker<E>, from: NodeId, call: Call) {
    let Some(id) = call.partition.as_ref().and_then(PartitionId::load) else {
        return;
    };
    broker
        .mesh
        .send(id.shard(broker.mesh.count()), move |owner| {
            let this = owner.clone();
            owner.env.spawn(Lane::Client, async move {
                let mut answer = Answer {
                    id: call.id,
                    shard: call.shard,
                    ..Answer::default()
                };
                match serve(this.clone(), id, call).await {
                    Ok(stamp) => {
                        (answer.coordinator_epoch, answer.serial) =
                            (stamp.coordinator_epoch, stamp.serial)
                    }
                    Err(error) => answer.error = error.code().into(),
                }
                this.replicas.links().send(from, Kind::Answer(answer));
            });
        });
}

/// Takes another node's answer, on any shard.
pub(crate) fn hear_answer<E: Env>(broker: &Broker<E>, answer: Answer) {
    let stamp = Stamp {
        coordinator_epoch: answer.coordinator_epoch,
        serial: answer.serial,
    };
    let outcome = ResponseError::try_from_code(answer.error as i16).map_or(Ok(stamp), Err);
    let shard = ShardId(answer.shard as usize % broker.mesh.count());
    broker
        .mesh
        .send(shard, move |caller| caller.calls.settle(answer.id, outcome));
}
