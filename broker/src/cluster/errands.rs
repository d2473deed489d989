//! Runs a request for a caller of the admin API or the registry, on this node or another, and brings
//! its response back. It may take effect even though it fails.
//!
//! A node that does not know these messages passes them over, and so gives no answer.

use std::net::SocketAddr;
use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use futures::channel::oneshot;
use futures::future::{Either, select};
use millrace_proto::peer::{Desk, Errand, Report, message::Kind, report};
use millrace_proto::wire::Response;
use millrace_proto::{NodeId, ShardId};
use millrace_shard::budget::Budget;
use millrace_shard::env::{Env, Lane, timeout};

use super::Pending;
use super::backlog::Backlog;
use crate::security::Principal;
use crate::{Broker, connection, registry};

/// Longer than the timeout that any of the requests carries.
const PATIENCE: Duration = Duration::from_secs(10);
/// On one shard, for all nodes together.
const MAX_RUNNING: usize = 64;
/// A link's queue has room for this at the least memory.
const MAX_RESPONSE_BYTES: usize = 8 << 20;
/// Between looks for room in a link.
const PAUSE: Duration = Duration::from_millis(2);

/// A response frame, or why there is none, in words that follow the node's name.
type Outcome = Result<Bytes, String>;

pub(crate) struct Errands {
    sent: Pending<Outcome>,
    running: Budget,
    backlog: Backlog,
}

impl Default for Errands {
    fn default() -> Self {
        Self {
            sent: Pending::default(),
            running: Budget::new(MAX_RUNNING),
            backlog: Backlog::default(),
        }
    }
}

pub(crate) async fn run_errand<E: Env>(
    broker: &Rc<Broker<E>>,
    (node, desk): (NodeId, Desk),
    caller: (Principal, SocketAddr),
    request: Bytes,
) -> Outcome {
    let outcome = async {
        if node != broker.config.node_id {
            return send(broker, (node, desk), caller, request).await;
        }
        let (sender, outcome) = oneshot::channel();
        start(broker, caller, (desk, request), |outcome| {
            _ = sender.send(outcome)
        });
        outcome.await.unwrap_or(Err("is stopping".to_owned()))
    };
    let outcome = timeout(&broker.env, broker.env.now() + PATIENCE, outcome).await;
    outcome.unwrap_or_else(|| Err(format!("did not answer within {PATIENCE:?}")))
}

async fn send<E: Env>(
    broker: &Broker<E>,
    (node, desk): (NodeId, Desk),
    (principal, address): (Principal, SocketAddr),
    mut request: Bytes,
) -> Outcome {
    if desk == Desk::Registry {
        request = loop {
            match broker.cluster.errands.backlog.admit(node, &request) {
                Some(counted) => break counted,
                None => broker.env.sleep_until(broker.env.now() + PAUSE).await,
            }
        };
    }
    let mut ticket = broker.cluster.errands.sent.open(&broker.cluster);
    let errand = Errand {
        id: ticket.id,
        shard: broker.mesh.id().0 as u32,
        user: principal.name().to_string(),
        address: address.to_string(),
        request,
        desk: desk.into(),
    };
    let is_sent = broker.replicas.links().send(node, Kind::Errand(errand));
    let lost = async {
        while is_sent && broker.metadata.is_live(node) {
            broker.metadata.changed().await;
        }
    };
    match select(&mut ticket.answer, pin!(lost)).await {
        Either::Left((Ok(outcome), _)) => outcome,
        _ => Err("cannot be reached".to_owned()),
    }
}

/// A handler is never cut short, so it gets a task of its own.
fn start<E: Env>(
    broker: &Rc<Broker<E>>,
    caller: (Principal, SocketAddr),
    (desk, request): (Desk, Bytes),
    finish: impl FnOnce(Outcome) + 'static,
) {
    if desk == Desk::Registry {
        let outcome = registry::hear(broker, caller, request);
        return (broker.env).spawn(Lane::Client, async move { finish(outcome.await) });
    }
    let Some(place) = broker.cluster.errands.running.try_acquire(1) else {
        return finish(Err("is busy with other admin requests".to_owned()));
    };
    let this = broker.clone();
    broker.env.spawn(Lane::Client, async move {
        finish(match connection::serve_one(this, caller, request).await {
            Ok(Some(response)) => flatten(response),
            Ok(None) => Err("gave no response".to_owned()),
            Err(cause) => Err(format!("refused the request: {cause}")),
        });
        drop(place);
    });
}

fn flatten(response: Response) -> Outcome {
    let size = response.size();
    if size > MAX_RESPONSE_BYTES {
        return Err(format!(
            "has an answer of {size} bytes, and the admin API carries at most {MAX_RESPONSE_BYTES}; use a Kafka client"
        ));
    }
    let mut bytes = Vec::with_capacity(size);
    response.into_chunks(|chunk| bytes.extend_from_slice(&chunk));
    Ok(bytes.into())
}

/// Takes another node's errand, on any shard.
pub(super) fn hear_errand<E: Env>(broker: &Rc<Broker<E>>, from: NodeId, errand: Errand) {
    let (this, id, shard, desk) = (broker.clone(), errand.id, errand.shard, errand.desk());
    let finish = move |outcome: Outcome| {
        // An answer that waited would keep its memory, so the other node asks again.
        let outcome = outcome.and_then(|bytes| match desk {
            Desk::Registry => (this.cluster.errands.backlog.admit(from, &bytes))
                .ok_or_else(|| "is busy sending large answers".to_owned()),
            _ => Ok(bytes),
        });
        let outcome =
            Some(outcome.map_or_else(report::Outcome::Failure, report::Outcome::Response));
        this.replicas
            .links()
            .send(from, Kind::Report(Report { id, shard, outcome }));
    };
    match errand.address.parse() {
        Ok(address) => {
            let caller = (Principal::user(&errand.user), address);
            start(broker, caller, (desk, errand.request), finish);
        }
        Err(_) => finish(Err("cannot read the caller's address".to_owned())),
    }
}

/// Takes another node's report, on any shard.
pub(super) fn hear_report<E: Env>(broker: &Broker<E>, report: Report) {
    let outcome = match report.outcome {
        Some(report::Outcome::Response(frame)) => Ok(frame),
        Some(report::Outcome::Failure(cause)) => Err(cause),
        None => Err("gave an answer that this node cannot read".to_owned()),
    };
    let shard = ShardId(report.shard as usize % broker.mesh.count());
    broker.mesh.send(shard, move |caller| {
        caller.cluster.errands.sent.settle(report.id, outcome);
    });
}
