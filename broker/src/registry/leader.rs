//! Serves a request on the node that leads `_schemas`.

use std::future::ready;
use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use millrace_proto::batch::Batch;
use millrace_proto::peer::registry_call::Question;
use millrace_proto::peer::{RegistryAnswer, RegistryCall, RegistryRequest};
use millrace_proto::{LeaderEpoch, PartitionId};
use millrace_shard::env::{Env, timeout};
use millrace_shard::replicas::{Append, PartitionError, Standing, Terms};
use prost::Message;

use super::api::{Decided, Kind, Request, Rights};
use super::fault::{Code, Fault};
use super::follow::{self, View};
use super::threads::{briefly, in_spare_time};
use super::{forward, topic};
use crate::Broker;
use crate::controller::HOME;
use crate::metadata::SCHEMAS_TOPIC;
use crate::security::Principal;

/// Less than the node that sent the request waits.
const PATIENCE: Duration = Duration::from_secs(8);
/// A follower answers at once, unless the question or the answer is lost. The request is then sent again.
const CONFIRM_TIME: Duration = Duration::from_secs(1);
/// For another writer's records to commit, before a change is decided again.
const CONFLICT_PAUSE: Duration = Duration::from_millis(5);

/// Why a request has no answer here.
enum Miss {
    Fault(Fault),
    NotLeader,
    /// It stopped leading after it had proposed the change.
    Deposed,
}

impl From<Fault> for Miss {
    fn from(fault: Fault) -> Self {
        Self::Fault(fault)
    }
}

impl From<PartitionError> for Miss {
    fn from(error: PartitionError) -> Self {
        match error {
            PartitionError::Storage | PartitionError::DiskFull => {
                let message = format!("The registry cannot use the topic {SCHEMAS_TOPIC}: {error}");
                Self::Fault(Code::Store.because(message))
            }
            _ => Self::NotLeader,
        }
    }
}

/// Takes an errand, on any shard.
pub(crate) fn hear<E: Env>(
    broker: &Broker<E>,
    caller: (Principal, SocketAddr),
    call: Bytes,
) -> impl Future<Output = Result<Bytes, String>> + use<E> {
    broker.mesh.call(HOME, move |home| {
        let home = home.clone();
        async move {
            let call = RegistryCall::decode(call).unwrap_or_default();
            let id = call.partition.as_ref().and_then(PartitionId::load);
            let answer = match id.zip(call.question) {
                Some((id, Question::Request(request))) => answer(&home, id, caller, request).await,
                Some((id, Question::Epoch(epoch))) => follows(&home, id, LeaderEpoch(epoch)).await,
                None => return Err("cannot read the request".to_owned()),
            };
            Ok(answer.encode_to_vec().into())
        }
    })
}

async fn follows<E: Env>(home: &Broker<E>, id: PartitionId, epoch: LeaderEpoch) -> RegistryAnswer {
    let ask = move |owner: &Rc<Broker<E>>| ready(owner.replicas.position_here(id, Some(epoch)));
    let position = home.mesh.call(id.shard(home.mesh.count()), ask).await;
    RegistryAnswer {
        status: position.map_or(0, |_| 200),
        ..RegistryAnswer::default()
    }
}

async fn answer<E: Env>(
    home: &Rc<Broker<E>>,
    id: PartitionId,
    (principal, peer): (Principal, SocketAddr),
    request: RegistryRequest,
) -> RegistryAnswer {
    let Some(_place) = home.registry.running.try_acquire(1) else {
        return RegistryAnswer::default();
    };
    let served = async {
        let request = Request::new(&request.method, &request.target)?.with_body(request.body);
        let rights = Rights::new(home, (&principal, peer));
        serve(home, id, Arc::new((request, rights))).await
    };
    let outcome = timeout(&home.env, home.env.now() + PATIENCE, served).await;
    let late = || {
        let message =
            format!("There was no answer within {PATIENCE:?}; a change may yet take effect");
        Err(Miss::Fault(Code::Timeout.because(message)))
    };
    let (status, body, may_have_written) = match outcome.unwrap_or_else(late) {
        Ok(body) => (if body.is_empty() { 204 } else { 200 }, body, false),
        Err(Miss::Fault(fault)) => (fault.status(), fault.body(), false),
        Err(Miss::NotLeader) => (0, Vec::new(), false),
        Err(Miss::Deposed) => (0, Vec::new(), true),
    };
    RegistryAnswer {
        status: status.into(),
        body: body.into(),
        may_have_written,
    }
}

/// Appends what the state needs to outlast compaction. If that fails, it still needs it next time.
pub(super) async fn repair<E: Env>(home: &Rc<Broker<E>>, id: PartitionId) {
    let served = serve(home, id, Arc::new((Request::repair(), Rights::default())));
    timeout(&home.env, home.env.now() + PATIENCE, served).await;
}

async fn serve<E: Env>(
    home: &Rc<Broker<E>>,
    id: PartitionId,
    asked: Arc<(Request, Rights)>,
) -> Result<Vec<u8>, Miss> {
    let (env, registry, kind) = (&home.env, &home.registry, asked.0.kind);
    let epoch = confirm(home, id).await?;
    let current = async || match follow::catch_up(home, id).await? {
        view if (view.id, view.epoch) == (id, epoch) => Ok(view),
        _ => Err(Miss::NotLeader),
    };
    // A serializer that starts must not wait behind comparisons, for a schema that is there.
    if asked.0.may_be_known() {
        let (state, asked) = (current().await?.state, asked.clone());
        if let Some(body) = briefly(move || asked.0.recall(&state, &asked.1)).await {
            return Ok(body);
        }
    }
    let _turn = match kind {
        Kind::Read => None,
        Kind::LongRead => Some(registry.long_read_turn.acquire(1).await),
        Kind::Write => Some(registry.write_turn.acquire(1).await),
    };
    loop {
        let view = current().await?;
        let (next, Decided { body, batch }) = (view.next, decide(home, view, asked.clone()).await?);
        let Some(batch) = batch else {
            return Ok(body);
        };
        let image = home.image();
        topic::check_policy(image.topic_by_id(id.topic).ok_or(Miss::NotLeader)?)?;
        if home.cluster.roster.trouble() == Some(Standing::Full) {
            return Err(PartitionError::DiskFull.into());
        }
        if append(home, id, batch, Terms::At(next)).await.is_ok() {
            return Ok(body);
        }
        // A leader that goes on leading has refused the batch, as the log had grown.
        if !follow::position(home, id)
            .await
            .is_ok_and(|now| now.epoch == epoch)
        {
            return Err(Miss::Deposed);
        }
        env.sleep_until(env.now() + CONFLICT_PAUSE).await;
    }
}

async fn decide<E: Env>(
    home: &Broker<E>,
    view: View,
    asked: Arc<(Request, Rights)>,
) -> Result<Decided, Fault> {
    let (max_bytes, now) = (home.config.memory.registry_bytes(), home.env.wall_clock());
    if view.is_too_large {
        return Err(Code::Store.because(format_args!(
            "The topic {SCHEMAS_TOPIC} is too large for the registry's {max_bytes} bytes: give the nodes more --memory"
        )));
    }
    let kind = asked.0.kind;
    let work = move |is_abandoned: &dyn Fn() -> bool| {
        let (request, rights) = &*asked;
        request.decide((&view.state, rights), (max_bytes, now), is_abandoned)
    };
    match kind {
        Kind::Read => briefly(move || work(&|| false)).await,
        Kind::LongRead | Kind::Write => in_spare_time(&home.env, work).await,
    }
}

async fn append<E: Env>(
    home: &Broker<E>,
    id: PartitionId,
    batch: Batch,
    terms: Terms,
) -> Result<(), PartitionError> {
    let append = Append {
        batch,
        shares_buffer: false,
        follows_refusal: false,
        terms,
    };
    let send = move |owner: &Rc<Broker<E>>| owner.replicas.append(id, append);
    home.mesh
        .call(id.shard(home.mesh.count()), send)
        .await
        .map(drop)
}

/// The epoch in which this node leads, once it has shown that no later one had begun at the call.
/// A leader that was paused or cut off would otherwise answer from before its successor's writes.
async fn confirm<E: Env>(home: &Rc<Broker<E>>, id: PartitionId) -> Result<LeaderEpoch, Miss> {
    let (epoch, image) = (follow::position(home, id).await?.epoch, home.image());
    let topic = image.topic(SCHEMAS_TOPIC).filter(|it| it.id == id.topic);
    let partition = topic.and(image.partition(id)).ok_or(Miss::NotLeader)?;
    if partition.moving.is_some() {
        // Only Raft knows who votes just now.
        let empty = Batch::empty(home.env.wall_clock());
        append(home, id, empty, Terms::InEpoch(epoch)).await?;
        return Ok(epoch);
    }
    let caller = (Principal::anonymous(), SocketAddr::from(([0; 4], 0)));
    let others = partition
        .nodes()
        .filter(|node| *node != home.config.node_id);
    let ask = |node| forward::call(home, (node, id), caller.clone(), Question::Epoch(epoch.0));
    let mut answers = FuturesUnordered::from_iter(others.map(ask));
    let mut needed = partition.replicas.len() / 2;
    let deadline = home.env.now() + CONFIRM_TIME;
    while needed > 0 {
        let answer = timeout(&home.env, deadline, answers.next()).await;
        let answer = answer.flatten().ok_or(Miss::NotLeader)?;
        needed -= usize::from(answer.is_ok_and(|answer| answer.status == 200));
    }
    Ok(epoch)
}
