//! Produce validates each batch on the connection's shard, and appends it on the partition's.
//!
//! Batches are on their way to their shards before the connection's next request starts, so they
//! reach a partition in arrival order. Every `acks` waits for the commit: with 0 nothing is sent
//! back, and an error closes the connection. Version 13 names topics by id.

mod append;
mod refusals;
mod rework;

use std::rc::Rc;

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::produce_response::{
    BatchIndexAndErrorMessage, PartitionProduceResponse, TopicProduceResponse,
};
use kafka_protocol::messages::{ApiKey, ProduceRequest, ProduceResponse};
use kafka_protocol::protocol::StrBytes;
use millrace_proto::batch::{self, Batch, BatchError, Rules, Validator};
use millrace_proto::wire::{Response, TopicKey};
use millrace_proto::{PartitionId, Timestamp, TopicId};
use millrace_shard::env::Env;
use millrace_shard::replicas::{Append, Terms};

use super::partition::{Place, Scatter, find_allowed, find_partition};
use super::{Call, Incoming, Work};
use crate::config::{TimestampType, TopicConfig};
use crate::connection::{Client, Close};
use crate::coordination::Text;
use crate::latency::{Passage, Trace};
use crate::metadata::Topic;
use crate::quota::{Flow, Quota};
use crate::security::acl::Operation::Write;
use crate::security::acl::{Access, ResourceType};
use crate::transaction::{Claim, Writer};
use append::{FIRST_ADDING_VERSION, Outcome, Parcel, deliver};
pub(crate) use refusals::Refusals;
use rework::{Queued, Rework};

const FIRST_ZSTD_VERSION: i16 = 7;
const FIRST_TOPIC_ID_VERSION: i16 = 13;
const ACKS_ALL: i16 = -1;
/// A smaller batch is cheap to copy, and storage packs it with others.
const MIN_UNCOPIED_BATCH_BYTES: usize = 32 << 10;

pub(super) fn start<E: Env>(client: &Rc<Client<E>>, incoming: Incoming<ProduceRequest>) -> Work {
    let Incoming {
        correlation_id,
        call,
        request,
        lease,
    } = incoming;
    let (version, acks) = (call.version, request.acks);
    let (mut response, appends, queue) = sort_out(client, request, &call, lease.frame_bytes());
    let (arrived, env) = (call.arrived, &client.broker.env);
    let (checked, wall_clock) = (env.now(), env.wall_clock());
    let results = appends.send(&client.broker, deliver);
    let reworked = rework::start(client, queue);
    let quota = Quota::of(&client.broker, &call, Flow::Produce);
    let client = client.clone();
    Box::pin(async move {
        if let Some(quota) = quota {
            response.throttle_time_ms = quota.charge(&client, lease.frame_bytes()).await;
            (client.broker.metrics).count_throttle(ApiKey::Produce, response.throttle_time_ms);
        }
        let mut last: Option<Passage> = None;
        let mut fill = |place: Place, result: Result<Outcome, Refusal>| {
            let topic = &mut response.responses[place.topic];
            let partition = &mut topic.partition_responses[place.partition];
            match result {
                Ok(outcome) => {
                    last = (last.into_iter().chain(outcome.passage)).max_by_key(|p| p.answered);
                    outcome.report(partition, version);
                }
                Err(refusal) => refusal.fill(partition),
            }
        };
        for (place, outcome) in results.await {
            fill(place, Ok(outcome));
        }
        reworked.finish(fill).await;
        drop(lease);
        (client.broker).count_request(ApiKey::Produce as i16, arrived, &response);
        let trace = last.map(|passage| Trace {
            arrived,
            checked,
            wall_clock,
            passage,
        });
        if acks != 0 {
            client.traces.borrow_mut().extend(trace);
            return Ok(Some(Response::encode(correlation_id, version, &response)?));
        }
        if let Some(trace) = trace {
            let broker = &client.broker;
            (broker.clients.latencies.borrow_mut()).record(trace, broker.env.now());
        }
        let mut partitions = response
            .responses
            .iter()
            .flat_map(|t| &t.partition_responses);
        let error = partitions.find_map(|p| ResponseError::try_from_code(p.error_code));
        error.map_or(Ok(None), |error| Err(Close::Unacknowledged(error)))
    })
}

/// The response with its refusals filled in, the batches to append now, and those for later.
fn sort_out<E: Env>(
    client: &Client<E>,
    request: ProduceRequest,
    call: &Call,
    frame_bytes: usize,
) -> (ProduceResponse, Scatter<Parcel>, Vec<Queued>) {
    let (broker, version, access) = (&client.broker, call.version, &call.access);
    let verdict = check_transaction(&request, access);
    let image = broker.image();
    let mut refusals = client.refusals.borrow_mut();
    let mut checker = Checker {
        validator: &mut broker.clients.validator.borrow_mut(),
        now: broker.env.wall_clock(),
        acks: request.acks,
        transactional_id: request.transactional_id.map(|id| id.as_str().into()),
        version,
        frame_bytes,
    };
    let (mut appends, mut queue) = (Scatter::new(broker), Vec::new());
    let mut topics = Vec::with_capacity(request.topic_data.len());
    for data in request.topic_data {
        let key = match version {
            ..FIRST_TOPIC_ID_VERSION => TopicKey::Name(data.name.0.clone()),
            _ => TopicKey::Id(TopicId(data.topic_id)),
        };
        let topic = verdict.and_then(|()| find_allowed(&image, &key, access, Write));
        let mut partitions = Vec::with_capacity(data.partition_data.len());
        for data in data.partition_data {
            let place = Place {
                topic: topics.len(),
                partition: partitions.len(),
            };
            let mut partition = PartitionProduceResponse::default()
                .with_index(data.index)
                .with_base_offset(-1);
            let records = data.records.unwrap_or_default();
            match checker.check(topic, data.index, records.clone()) {
                Ok((id, mut parcel)) => {
                    let append = &mut parcel.append;
                    append.follows_refusal = refusals.holds_back(&key, data.index, &append.batch);
                    let rework = topic
                        .ok()
                        .and_then(|t| Rework::due(&append.batch, &t.config));
                    if rework.is_none() && queue.is_empty() {
                        appends.push(id, place, parcel);
                    } else {
                        queue.push(Queued {
                            id,
                            place,
                            parcel,
                            rework,
                        });
                    }
                }
                Err(refusal) => {
                    if refusal.code.is_retriable() {
                        refusals.remember(&key, data.index, records);
                    }
                    refusal.fill(&mut partition);
                }
            }
            partitions.push(partition);
        }
        let topic = TopicProduceResponse::default().with_name(data.name);
        topics.push(
            topic
                .with_topic_id(data.topic_id)
                .with_partition_responses(partitions),
        );
    }
    checker.validator.end_request();
    (
        ProduceResponse::default().with_responses(topics),
        appends,
        queue,
    )
}

/// As in Kafka, a refused transactional id fails the whole request, if any batch goes by it.
fn check_transaction(request: &ProduceRequest, access: &Access) -> Result<(), ResponseError> {
    let kind = ResourceType::TransactionalId;
    let id = request.transactional_id.as_ref();
    let Some(id) = id.filter(|id| !access.allows(Write, kind, id)) else {
        return Ok(());
    };
    let partitions = request.topic_data.iter().flat_map(|t| &t.partition_data);
    let mut batches = partitions.flat_map(|p| batch::split(p.records.clone().unwrap_or_default()));
    if batches.any(|batch| batch.is_ok_and(|batch| batch.is_transactional())) {
        access.check(Write, kind, id)?;
    }
    Ok(())
}

struct Checker<'a> {
    validator: &'a mut Validator,
    now: Timestamp,
    acks: i16,
    transactional_id: Option<Text>,
    version: i16,
    frame_bytes: usize,
}

impl Checker<'_> {
    fn check(
        &mut self,
        topic: Result<&Topic, ResponseError>,
        index: i32,
        records: Bytes,
    ) -> Result<(PartitionId, Parcel), Refusal> {
        let (id, topic) = (find_partition(topic, index)?, topic?);
        if !(ACKS_ALL..=1).contains(&self.acks) {
            return Err(ResponseError::InvalidRequiredAcks.into());
        }
        if topic.internal {
            let reason = "clients may not write to an internal topic";
            return Err(Refusal::new(ResponseError::InvalidTopicException, reason));
        }
        let batch = self
            .validator
            .validate(records, &self.rules(&topic.config))?;
        let claim = batch.is_transactional().then(|| self.claim(&batch));
        // Keeping the batch by reference keeps its whole frame.
        let fills_frame = batch.size() >= self.frame_bytes / 8 * 7;
        let shares_buffer = batch.size() < MIN_UNCOPIED_BATCH_BYTES || !fills_frame;
        let append = Append {
            batch,
            shares_buffer,
            follows_refusal: false,
            terms: Terms::Client {
                acks_all: self.acks == ACKS_ALL,
            },
        };
        let claim = claim.transpose()?;
        Ok((id, Parcel { append, claim }))
    }

    fn claim(&self, batch: &Batch) -> Result<Claim, Refusal> {
        let reason = "a transactional batch needs a transactional id in its request";
        let error = ResponseError::TransactionalIdAuthorizationFailed;
        Ok(Claim {
            id: (self.transactional_id.clone()).ok_or_else(|| Refusal::new(error, reason))?,
            writer: Writer {
                producer: batch.producer_id().expect("it was validated"),
                epoch: batch.producer_epoch(),
            },
            adds: self.version >= FIRST_ADDING_VERSION,
        })
    }

    fn rules(&self, config: &TopicConfig) -> Rules {
        let earliest = self.now.0.saturating_sub(config.timestamp_before_max_ms);
        let latest = self.now.0.saturating_add(config.timestamp_after_max_ms);
        Rules {
            max_batch_bytes: config.max_message_bytes,
            zstd_allowed: self.version >= FIRST_ZSTD_VERSION,
            keys_required: config.keys_required,
            append_time: (config.timestamp_type == TimestampType::LogAppendTime)
                .then_some(self.now),
            create_times: Timestamp(earliest)..=Timestamp(latest),
        }
    }
}

struct Refusal {
    code: ResponseError,
    reason: Option<StrBytes>,
    /// The position of the record that is to blame.
    record: Option<i32>,
}

impl Refusal {
    fn new(code: ResponseError, reason: impl Into<StrBytes>) -> Self {
        Self {
            reason: Some(reason.into()),
            ..code.into()
        }
    }

    fn fill(self, partition: &mut PartitionProduceResponse) {
        partition.error_code = self.code.code();
        partition.record_errors.extend(self.record.map(|index| {
            BatchIndexAndErrorMessage::default()
                .with_batch_index(index)
                .with_batch_index_error_message(self.reason.clone())
        }));
        partition.error_message = self.reason;
    }
}

impl From<ResponseError> for Refusal {
    fn from(code: ResponseError) -> Self {
        Self {
            code,
            reason: None,
            record: None,
        }
    }
}

impl From<BatchError> for Refusal {
    fn from(error: BatchError) -> Self {
        Self {
            code: error.code(),
            reason: Some(error.to_string().into()),
            record: error.record(),
        }
    }
}
