//! The batches that need more than validation: another codec, or a look at their records' sizes.
//!
//! That can take seconds, so it runs in the background lane and in pieces, one batch at a time on
//! a shard. The rest of the request queues behind the first such batch, and the connection starts
//! no other request until all have been sent on. So a connection's batches keep their order.

use std::rc::Rc;

use futures::channel::oneshot;
use futures::future::pending;
use kafka_protocol::ResponseError;
use millrace_proto::PartitionId;
use millrace_proto::batch::{Batch, Codec, Compression, MAX_INFLATED_BATCH_BYTES, RecompressError};
use millrace_shard::budget::Charge;
use millrace_shard::env::{Env, Lane};
use millrace_shard::replicas::Append;

use super::{MIN_UNCOPIED_BATCH_BYTES, Outcome, Parcel, Refusal, deliver};
use crate::Broker;
use crate::api::partition::{Place, Scatter};
use crate::config::TopicConfig;
use crate::connection::Client;

#[derive(Clone, Copy)]
pub(super) struct Rework {
    compression: Option<Compression>,
    max_batch_bytes: usize,
    max_record_bytes: Option<usize>,
}

/// A valid batch that waits for its own rework, or for that of one before it.
pub(super) struct Queued {
    pub id: PartitionId,
    pub place: Place,
    pub parcel: Parcel,
    pub rework: Option<Rework>,
}

type Report = oneshot::Receiver<Result<Outcome, Refusal>>;

pub(super) struct Started(Vec<(Place, Report)>);

impl Rework {
    /// As in Kafka, a batch that has the topic's codec stays as it is, whatever its level.
    pub fn due(batch: &Batch, config: &TopicConfig) -> Option<Self> {
        let compression = (config.compression).filter(|how| Ok(how.codec) != batch.codec());
        let max_record_bytes = Some(config.max_decompressed_record_bytes)
            .filter(|&max| max < MAX_INFLATED_BATCH_BYTES && batch.codec() != Ok(Codec::None));
        (compression.is_some() || max_record_bytes.is_some()).then_some(Self {
            compression,
            max_batch_bytes: config.max_message_bytes,
            max_record_bytes,
        })
    }

    /// The charge is for the batch that it made, if it made one.
    async fn apply<E: Env>(
        self,
        broker: &Broker<E>,
        append: &mut Append,
    ) -> Result<Option<Charge>, Refusal> {
        let memory = &broker.clients.memory;
        let _turn = memory.rework_turn.acquire(1).await;
        if let Some(limit) = self.max_record_bytes {
            let size = append.batch.largest_record_bytes()?;
            if size > limit {
                let reason = format!(
                    "a record decompresses to {size} bytes, and max.decompressed.message.bytes is {limit}"
                );
                return Err(Refusal::new(ResponseError::InvalidRecord, reason));
            }
        }
        let Some(how) = self.compression else {
            return Ok(None);
        };
        drop(memory.recompressed.acquire(1).await);
        let pause = async || broker.env.yield_if_needed().await;
        let made = append.batch.recompressed(how, self.max_batch_bytes, pause);
        append.batch = made.await.map_err(|error| match error {
            RecompressError::Batch(error) => error.into(),
            RecompressError::TooLarge(_) => {
                Refusal::new(ResponseError::MessageTooLarge, error.to_string())
            }
        })?;
        append.shares_buffer = append.batch.size() < MIN_UNCOPIED_BATCH_BYTES;
        Ok(Some(memory.recompressed.force(append.batch.size())))
    }
}

/// Holds the connection until every batch has been refused or sent to its partition.
pub(super) fn start<E: Env>(client: &Client<E>, queue: Vec<Queued>) -> Started {
    if queue.is_empty() {
        return Started(Vec::new());
    }
    let channels = queue.iter().map(|queued| {
        let (sender, report) = oneshot::channel();
        (sender, (queued.place, report))
    });
    let (senders, reports): (Vec<_>, _) = channels.unzip();
    let (broker, hold) = (client.broker.clone(), client.hold());
    client.broker.env.spawn(Lane::Background, async move {
        for (queued, sender) in queue.into_iter().zip(senders) {
            broker.env.yield_if_needed().await;
            pass_on(&broker, queued, sender).await;
        }
        drop(hold);
    });
    Started(reports)
}

async fn pass_on<E: Env>(
    broker: &Rc<Broker<E>>,
    mut queued: Queued,
    sender: oneshot::Sender<Result<Outcome, Refusal>>,
) {
    let charge = match queued.rework {
        Some(rework) => rework.apply(broker, &mut queued.parcel.append).await,
        None => Ok(None),
    };
    let charge = match charge {
        Ok(charge) => charge,
        Err(refusal) => return drop(sender.send(Err(refusal))),
    };
    let mut alone = Scatter::new(broker);
    alone.push(queued.id, queued.place, queued.parcel);
    let results = alone.send(broker, deliver);
    // A connection polls only its oldest request, and the memory must not wait for that.
    broker.env.spawn(Lane::Client, async move {
        let (_, outcome) = results.await.pop().expect("an append has an outcome");
        drop(charge);
        _ = sender.send(Ok(outcome));
    });
}

impl Started {
    pub async fn finish(self, mut each: impl FnMut(Place, Result<Outcome, Refusal>)) {
        for (place, report) in self.0 {
            match report.await {
                Ok(result) => each(place, result),
                // The shard is stopping.
                Err(oneshot::Canceled) => pending().await,
            }
        }
    }
}
