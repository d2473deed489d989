//! Replays a partition of `__consumer_offsets` from its start.

use millrace_proto::batch::{BatchError, Placed};
use millrace_proto::{Offset, PartitionId};
use millrace_shard::env::Env;
use millrace_shard::replicas::{PartitionError, ReadLimit};

use super::record::{Record, RecordError};
use super::stored::Stored;
use crate::Broker;

/// A shard loads all its partitions at once, 50 at most by default, so each takes little at a time.
const READ_LIMIT: ReadLimit = ReadLimit {
    max_bytes: 256 << 10,
    at_least_one: true,
};

#[derive(Debug, thiserror::Error)]
pub enum LoadError {
    #[error("the partition cannot be read ({0:?})")]
    Partition(PartitionError),
    #[error("the batch at offset {0} cannot be read: {1}")]
    Batch(Offset, BatchError),
    #[error("the batch at offset {0} cannot be read: {1}")]
    Record(Offset, RecordError),
}

/// Only the coordinator writes to the partition, so its end stands still meanwhile.
pub async fn load<E: Env>(broker: &Broker<E>, id: PartitionId) -> Result<Stored, LoadError> {
    let replicas = &broker.replicas;
    let position = replicas.position(id, None).map_err(LoadError::Partition)?;
    let mut stored = Stored::default();
    let mut next = position.log_start;
    while next < position.high_watermark {
        let read = replicas.read(id, next, READ_LIMIT).await;
        for placed in read.map_err(LoadError::Partition)? {
            replay(&broker.env, &mut stored, &placed).await?;
            next = placed.next_offset();
        }
        broker.env.yield_if_needed().await;
    }
    Ok(stored)
}

async fn replay(env: &impl Env, stored: &mut Stored, placed: &Placed) -> Result<(), LoadError> {
    let bad_batch = |error| LoadError::Batch(placed.offset, error);
    for record in placed.batch.records().map_err(bad_batch)? {
        let record = record.map_err(bad_batch)?;
        let key = record.key.unwrap_or_default();
        let record = Record::decode(&key, record.value.as_deref());
        stored.replay(record.map_err(|error| LoadError::Record(placed.offset, error))?);
        env.yield_if_needed().await;
    }
    Ok(())
}
