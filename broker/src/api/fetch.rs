//! Fetch reads committed batches, and waits for them if there are too few.
//!
//! Version 7 adds sessions, 11 the client's rack, and 13 names topics by id. Every fetcher is taken for a consumer, as
//! replicas do not use this API. The `fetch` module has the model.

use std::rc::Rc;
use std::time::Duration;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{ApiKey, FetchRequest};
use millrace_proto::Offset;
use millrace_proto::wire::{FetchReply, FetchedPartition, TopicKey};
use millrace_shard::env::{Env, timeout};

use super::partition::is_read_committed;
use super::{Api, Incoming, Work};
use crate::connection::Client;
use crate::fetch::{Nearby, Session, Wait, gather};
use crate::quota::{Flow, Quota};
use crate::security::acl::Access;

/// A client may ask to wait for weeks, and would hold its connection that long after it had gone.
const MAX_WAIT: Duration = Duration::from_secs(300);
/// For a fetch whose partitions there is no room to remember. It is most clients' default.
const MAX_WAIT_WITHOUT_ROOM: Duration = Duration::from_millis(500);
const FIRST_TOP_LEVEL_ERROR_VERSION: i16 = 7;

pub(super) fn start<E: Env>(client: &Rc<Client<E>>, incoming: Incoming<FetchRequest>) -> Work {
    let Incoming {
        correlation_id,
        call,
        request,
        mut lease,
    } = incoming;
    let broker = &client.broker;
    let read_committed = match is_read_committed(request.isolation_level) {
        Ok(read_committed) => read_committed,
        Err(error) => {
            let reply = refusal_of_each(&request, call.version, error);
            broker.count_request(call.api.key, call.arrived, &reply);
            return Box::pin(async move { Ok(Some(reply.encode(correlation_id, call.version)?)) });
        }
    };
    let session = client
        .sessions
        .borrow_mut()
        .open(broker, &request, &call, &mut lease);
    let has_room = session.as_ref().is_ok_and(|session| session.has_room());
    let lease = (!has_room).then_some(lease);
    let max_wait =
        Duration::from_millis(request.max_wait_ms.try_into().unwrap_or(0)).min(if has_room {
            MAX_WAIT
        } else {
            MAX_WAIT_WITHOUT_ROOM
        });
    let max_bytes = usize::try_from(request.max_bytes).unwrap_or(0);
    let wait = Wait {
        min_bytes: request.min_bytes.try_into().unwrap_or(0),
        max_bytes: max_bytes.min(broker.config.fetch_max_bytes),
        deadline: broker.env.now() + max_wait,
    };
    let nearby = Nearby::new(broker, &request.rack_id);
    let quota = Quota::of(broker, &call, Flow::Fetch);
    let is_incremental = request.session_epoch > 0;
    let (client, version, api) = (client.clone(), call.version, call.api);
    let arrived = call.arrived;
    Box::pin(async move {
        let reply = match session {
            Ok(mut session) => {
                session.nearby = nearby;
                let reply = match quota {
                    None => fetch(&client, api, session, wait).await,
                    Some(quota) => {
                        Box::pin(metered(
                            &client,
                            api,
                            quota,
                            (session, is_incremental),
                            wait,
                        ))
                        .await
                    }
                };
                FetchReply {
                    read_committed,
                    ..reply
                }
            }
            Err(error) => refusal(error),
        };
        drop(lease);
        let broker = &client.broker;
        broker.count_request(api.key, arrived, &reply);
        broker.metrics.count_fetched(&reply);
        (broker.metrics).count_throttle(ApiKey::Fetch, reply.throttle_ms);
        Ok(Some(reply.encode(correlation_id, version)?))
    })
}

/// A client that is over its quota already gets no records, so a new connection gains it nothing.
async fn metered<E: Env>(
    client: &Client<E>,
    api: &'static Api,
    quota: Quota,
    (mut session, is_incremental): (Session<E>, bool),
    wait: Wait,
) -> FetchReply {
    let throttle_ms = quota.charge(client, 0).await;
    if throttle_ms > 0 {
        // The shards still learn of the cursors that moved, which would pile up otherwise.
        let nothing = Wait {
            min_bytes: 0,
            max_bytes: 0,
            ..wait
        };
        gather(client, &mut session, nothing).await;
        // A client takes an empty reply to a full fetch to mean that it has no session.
        let session_id = is_incremental.then(|| client.sessions.borrow_mut().keep(session));
        return FetchReply {
            throttle_ms,
            session_id: session_id.unwrap_or(0),
            ..FetchReply::default()
        };
    }
    let max_bytes = wait.max_bytes.min(quota.burst_bytes(&client.broker));
    let mut reply = fetch(client, api, session, Wait { max_bytes, ..wait }).await;
    let batches = reply
        .partitions
        .iter()
        .flat_map(|partition| &partition.batches);
    let bytes = batches.map(|placed| placed.batch.size()).sum();
    if bytes > 0 {
        reply.throttle_ms = quota.charge(client, bytes).await;
    }
    reply
}

async fn fetch<E: Env>(
    client: &Client<E>,
    api: &'static Api,
    mut session: Session<E>,
    wait: Wait,
) -> FetchReply {
    let memory = &client.broker.clients.memory;
    let max_bytes = memory.allow_reply(wait.max_bytes).max_bytes;
    // With no room for its partitions it waits after its answer, when it holds nothing.
    let min_bytes = if session.has_room() {
        wait.min_bytes
    } else {
        0
    };
    let allowed = Wait {
        min_bytes,
        max_bytes,
        ..wait
    };
    let mut news = gather(client, &mut session, allowed).await;
    // An ACL may have gone during the wait.
    let broker = &client.broker;
    if broker.config.access.is_enforced && !session.has_seen(&broker.image()) {
        let who = (&client.login.principal(), client.peer);
        let access = Access::new(broker, who, api, broker.env.now());
        session.revoke(&broker.image(), &access, &mut news);
    }
    let had_batches = news.iter().any(|news| !news.batches.is_empty());
    // Memory may have run short during the wait.
    let partitions = session.answer(news, memory.allow_reply(wait.max_bytes));
    let is_empty = partitions.iter().all(|one| one.batches.is_empty());
    if is_empty && min_bytes < wait.min_bytes {
        client.mute(wait.deadline);
    } else if is_empty && had_batches && session.has_room() {
        timeout(&client.broker.env, wait.deadline, memory.room_for_replies()).await;
    }
    FetchReply {
        session_id: client.sessions.borrow_mut().keep(session),
        partitions,
        ..FetchReply::default()
    }
}

/// Old versions have no place for an error but their partitions.
fn refusal_of_each(request: &FetchRequest, version: i16, error: ResponseError) -> FetchReply {
    let topics = request.topics.iter();
    let topics = topics.filter(|_| version < FIRST_TOP_LEVEL_ERROR_VERSION);
    let partitions = topics.flat_map(|topic| {
        topic.partitions.iter().map(|asked| FetchedPartition {
            topic: TopicKey::Name(topic.topic.0.clone()),
            index: asked.partition,
            error: Some(error),
            high_watermark: Offset(-1),
            last_stable: Offset(-1),
            log_start: Offset(-1),
            read_from: None,
            batches: Vec::new(),
            aborted: Vec::new(),
        })
    });
    FetchReply {
        partitions: partitions.collect(),
        ..refusal(error)
    }
}

fn refusal(error: ResponseError) -> FetchReply {
    FetchReply {
        error: Some(error),
        ..FetchReply::default()
    }
}
