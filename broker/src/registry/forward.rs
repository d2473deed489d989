//! Takes a request to the leader of `_schemas`, through elections if need be.

use std::net::SocketAddr;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use millrace_proto::peer::registry_call::Question;
use millrace_proto::peer::{RegistryAnswer, RegistryCall, RegistryRequest};
use millrace_proto::{NodeId, PartitionId};
use millrace_shard::env::{Env, timeout};
use prost::Message;

use super::fault::{Code, Fault};
use super::topic;
use crate::Broker;
use crate::cluster::{Desk, run_errand};
use crate::metadata::SCHEMAS_TOPIC;
use crate::security::Principal;

/// For a leader to be elected and to take the request.
const PATIENCE: Duration = Duration::from_secs(8);
/// A link that is made anew loses messages, and waiting for one takes all that patience.
const SECOND_CHANCE: Duration = Duration::from_secs(1);
const PAUSE: Duration = Duration::from_millis(20);

/// The status and the body. It creates the topic if there is none.
pub(super) async fn to_leader<E: Env>(
    home: &Rc<Broker<E>>,
    caller: (Principal, SocketAddr),
    request: RegistryRequest,
) -> Result<(u16, Bytes), Fault> {
    let (env, mut deadline) = (&home.env, home.env.now() + PATIENCE);
    // A second registration finds the first. A second deletion of `latest` would take another.
    let may_repeat = !matches!(request.method.as_str(), "PUT" | "DELETE");
    let mut doubt = None;
    while env.now() < deadline {
        timeout(env, deadline, topic::ensure(home))
            .await
            .transpose()?;
        let leader = topic::find(home)?.and_then(|id| Some((home.metadata.leader(id)?.node, id)));
        let had_doubt = doubt.is_some();
        if let Some((node, id)) = leader {
            let question = Question::Request(request.clone());
            match call(home, (node, id), caller.clone(), question).await {
                Ok(answer) if answer.status != 0 => return Ok((answer.status as u16, answer.body)),
                Ok(answer) if answer.may_have_written => {
                    doubt = Some(format!("node {node} stopped leading"));
                }
                Ok(_) => {}
                Err(cause) => doubt = Some(format!("node {node} {cause}")),
            }
        }
        if doubt.is_some() && !may_repeat {
            break;
        } else if doubt.is_some() && !had_doubt {
            deadline = deadline.max(env.now() + SECOND_CHANCE);
        }
        env.sleep_until(env.now() + PAUSE).await;
    }
    Err(match doubt {
        Some(cause) => Code::Forwarding.because(format_args!(
            "The leader of {SCHEMAS_TOPIC} gave no answer, as {cause}; a change may yet take effect"
        )),
        None => Code::NoLeader.because(format_args!(
            "The topic {SCHEMAS_TOPIC} has no leader that takes this node's requests; see /v1/health"
        )),
    })
}

/// An error is in words that follow the node's name.
pub(super) async fn call<E: Env>(
    home: &Rc<Broker<E>>,
    (node, id): (NodeId, PartitionId),
    caller: (Principal, SocketAddr),
    question: Question,
) -> Result<RegistryAnswer, String> {
    let call = RegistryCall {
        partition: Some(id.store()),
        question: Some(question),
    };
    let errand = run_errand(
        home,
        (node, Desk::Registry),
        caller,
        call.encode_to_vec().into(),
    );
    let answer = RegistryAnswer::decode(errand.await?);
    answer.map_err(|_| "gave an answer that cannot be read".to_owned())
}
