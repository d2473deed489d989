//! Writes one record, with `acks=all`.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use hyper::StatusCode;
use kafka_protocol::messages::ProduceRequest;
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use millrace_proto::batch::{BatchBuilder, Codec};
use millrace_proto::partitioner::partition_of;
use millrace_proto::{NodeId, Timestamp};
use millrace_shard::env::Env;
use serde::{Deserialize, Deserializer};
use serde_json::json;

use super::find_partition;
use super::show::MAX_HEADERS;
use crate::http::call::Call;
use crate::http::kafka::{CLIENT_ID, TIMEOUT_MS, check, only, throttled};
use crate::http::reply::{Answer, Failure, Reply};
use crate::quota::Flow;
use crate::security::acl::Operation::Write;

/// Room for a record of the default `max.message.bytes`, in base64.
const MAX_BODY_BYTES: usize = 2 << 20;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct NewRecord {
    partition: Option<i32>,
    timestamp_ms: Option<i64>,
    key: Option<String>,
    key_base64: Option<String>,
    /// A null deletes its key from a compacted topic, so it has to be asked for.
    #[serde(default, deserialize_with = "given")]
    value: Option<Option<String>>,
    value_base64: Option<String>,
    #[serde(default)]
    headers: Vec<Header>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Header {
    key: String,
    value: Option<String>,
    value_base64: Option<String>,
}

fn given<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Option<String>>, D::Error> {
    Option::deserialize(from).map(Some)
}

pub(in crate::http) async fn write<E: Env>(call: &Call<E>) -> Answer {
    let (env, image) = (&call.broker.env, call.broker.image());
    let topic = call.topic::<ProduceRequest>(&image, Write)?;
    let _place = call.reserve_for_write().await;
    let new: NewRecord = call.json_within(MAX_BODY_BYTES).await?;
    env.yield_if_needed().await;
    let fault = match &new {
        NewRecord {
            value: None,
            value_base64: None,
            ..
        } => Some("give value or value_base64; a value may be null".to_owned()),
        NewRecord {
            timestamp_ms: Some(..0),
            ..
        } => Some("timestamp_ms cannot be negative".to_owned()),
        _ if new.headers.len() > MAX_HEADERS => Some(format!("give at most {MAX_HEADERS} headers")),
        _ => None,
    };
    if let Some(fault) = fault {
        return Err(Failure::bad_request(fault));
    }
    let key = bytes("key", new.key, new.key_base64)?;
    let value = bytes("value", new.value.flatten(), new.value_base64)?;
    let header = |one: Header| {
        Ok((
            one.key,
            bytes("a header's value", one.value, one.value_base64)?,
        ))
    };
    let headers: Vec<_> = (new.headers.into_iter().map(header)).collect::<Result<_, Failure>>()?;
    let headers = Vec::from_iter(headers.iter().map(|(k, v)| (k.as_bytes(), v.as_deref())));
    let count = topic.partitions.len();
    let index = (new.partition)
        .or_else(|| Some(partition_of(key.as_ref()?, count)))
        .unwrap_or_else(|| (env.random() % count as u64) as i32);
    let node = call.leader(find_partition(topic, index)?).await?;
    check_quota(call, node).await?;

    let time = new.timestamp_ms.map_or(env.wall_clock(), Timestamp);
    let batch = BatchBuilder::new(Codec::None)
        .push(time, key.as_deref(), value.as_deref(), &headers)
        .finish();
    let partition = PartitionProduceData::default()
        .with_index(index)
        .with_records(Some(batch.into_bytes()));
    let data = TopicProduceData::default()
        .with_name(topic.name.clone())
        .with_partition_data(vec![partition]);
    let written = async {
        let response = call.ask(node, 12, &produce(vec![data])).await?;
        let written = only(only(response.responses)?.partition_responses)?;
        check(written.error_code, written.error_message.as_ref()).map(|()| written)
    };
    let written = written.await.map_err(|mut failure| {
        if failure.status == StatusCode::SERVICE_UNAVAILABLE {
            failure.message += "; the record may have been written";
        }
        failure
    })?;
    let appended = Some(written.log_append_time_ms).filter(|ms| *ms >= 0);
    let reply = Reply::json(&json!({
        "partition": index,
        "offset": written.base_offset,
        "timestamp_ms": appended.unwrap_or(time.0),
    }));
    Ok(reply.with_status(StatusCode::CREATED))
}

fn produce(topics: Vec<TopicProduceData>) -> ProduceRequest {
    ProduceRequest::default()
        .with_acks(-1)
        .with_timeout_ms(TIMEOUT_MS)
        .with_topic_data(topics)
}

/// A quota works by muting a connection, and this caller has none. So it is asked about first.
async fn check_quota<E: Env>(call: &Call<E>, node: NodeId) -> Result<(), Failure> {
    let (image, user) = (call.broker.image(), call.caller.0.name());
    if image.quotas.find(user, &CLIENT_ID, Flow::Produce).is_none() {
        return Ok(());
    }
    match call
        .ask(node, 12, &produce(Vec::new()))
        .await?
        .throttle_time_ms
    {
        0 => Ok(()),
        wait_ms => Err(throttled(wait_ms)),
    }
}

fn bytes(
    name: &str,
    text: Option<String>,
    base64: Option<String>,
) -> Result<Option<Vec<u8>>, Failure> {
    match (text, base64) {
        (Some(_), Some(_)) => Err(Failure::bad_request(format!(
            "give {name} as text or as base64, not both"
        ))),
        (None, Some(mut base64)) => {
            // The base64 command breaks its lines.
            base64.retain(|c| !c.is_ascii_whitespace());
            let bad = |cause| Failure::bad_request(format!("{name} is not base64: {cause}"));
            BASE64_STANDARD.decode(base64).map(Some).map_err(bad)
        }
        (text, None) => Ok(text.map(String::into_bytes)),
    }
}
