//! Reading the offsets that only the store has.
//!
//! No fetch waits for the store: it starts a load, takes what else there is, and is woken as it is
//! by a commit. One read stays within one segment.

use std::time::Duration;

use millrace_proto::batch::Placed;
use millrace_proto::{Offset, PartitionId, Timestamp};

use super::cache::Lack;
use super::chunks::place_in;
use crate::env::{Env, timeout};
use crate::replicas::{Fetched, PartitionError, Reach, ReadLimit, Replicas};

/// For a lookup by time. Clients give up on a request after 30 s.
const PATIENCE: Duration = Duration::from_secs(20);
/// While the cache takes no more loads.
const RETRY_PAUSE: Duration = Duration::from_millis(100);

impl<E: Env> Replicas<E> {
    /// Whole batches from the one that holds `offset`, which is below the local start. It stops
    /// short of what is missing or damaged, and fails only if there is nothing before that.
    pub(in crate::replicas) fn fetch_remote(
        &self,
        id: PartitionId,
        offset: Offset,
        reach: Reach,
        limit: ReadLimit,
    ) -> Result<Fetched, Lack> {
        let source = self.source(id, offset, |_| true)?;
        let source = source.ok_or(PartitionError::Remote)?;
        let (mut fetched, mut bytes, mut next) = (Fetched::default(), 0, offset);
        let lack = 'chunks: loop {
            let is_first = fetched.batches.is_empty();
            if next >= source.segment.offsets().end.min(reach.end) {
                break None;
            }
            let piece = match self.chunk_at(&source, next, is_first) {
                Ok(piece) => piece,
                Err(lack) => break Some(lack).filter(|_| is_first),
            };
            let first = (piece.batches).partition_point(|placed| placed.next_offset() <= next);
            for (count, placed) in piece.batches[first..].iter().enumerate() {
                bytes += placed.batch.size();
                let is_owed = limit.at_least_one && fetched.batches.is_empty();
                if placed.offset >= reach.end || (bytes > limit.max_bytes && !is_owed) {
                    break 'chunks None;
                }
                if count == 0 {
                    // A chunk is held until something has been taken from it.
                    self.remote.cache.get(piece.key, true);
                    (fetched.aborted).extend(piece.aborted.iter().filter(|_| reach.lists_aborts));
                }
                next = placed.next_offset();
                fetched.batches.push(placed.clone());
            }
        };
        let chunk_bytes = self.shared.settings.storage.remote_chunk_bytes;
        self.read_ahead(id, next, limit.max_bytes);
        (fetched.aborted).retain(|one| one.marker >= offset && one.first < next);
        (fetched.aborted).sort_unstable_by_key(|one| (one.first, one.marker));
        fetched.aborted.dedup();
        lack.map_or(Ok(fetched.detached(chunk_bytes)), Err)
    }

    /// Asks until the store has answered.
    pub(in crate::replicas) async fn until_loaded<T>(
        &self,
        ask: impl Fn() -> Result<T, Lack>,
    ) -> Result<T, PartitionError> {
        let env = &self.env;
        let answer = async {
            loop {
                match ask() {
                    Ok(answer) => return Ok(answer),
                    Err(Lack::Failed(error)) => return Err(error),
                    Err(Lack::Loading(Some(loaded))) => _ = loaded.await,
                    Err(Lack::Loading(None)) => env.sleep_until(env.now() + RETRY_PAUSE).await,
                }
            }
        };
        let answer = timeout(env, env.now() + PATIENCE, answer).await;
        answer.unwrap_or(Err(PartitionError::Remote))
    }

    /// The first batch in the store's segments that ends after `from`, and has a record at or after `time`.
    pub(in crate::replicas) async fn find_time_remote(
        &self,
        id: PartitionId,
        time: Timestamp,
        mut from: Offset,
    ) -> Result<Option<Placed>, PartitionError> {
        while let Some(source) = self.source(id, from, |s| s.max_timestamp >= time.0)? {
            let index = self.until_loaded(|| self.index(&source, true)).await?;
            for (at, chunk) in index.chunks.iter().enumerate() {
                if chunk.next_offset > from.0 && chunk.max_timestamp >= time.0 {
                    let piece = self.until_loaded(|| self.chunk(&source, (&index, at), true));
                    let is_match = |placed: &&Placed| {
                        let batch = &placed.batch;
                        placed.next_offset() > from
                            && (batch.record_count() > 0 && batch.max_timestamp() >= time)
                    };
                    if let Some(found) = piece.await?.batches.iter().find(is_match) {
                        return Ok(Some(found.clone()));
                    }
                }
            }
            from = source.segment.offsets().end;
        }
        Ok(None)
    }

    /// The greatest timestamp in the store's chunks that lie wholly above the log start, and the
    /// batches of the one that holds it, of which that says nothing.
    pub(in crate::replicas) async fn latest_time_remote(
        &self,
        id: PartitionId,
    ) -> Result<(Timestamp, Vec<Placed>), PartitionError> {
        let start = self.committed(id)?.start;
        let Some(source) = self.source(id, start, |_| true)? else {
            return Ok((Timestamp::NONE, Vec::new()));
        };
        let index = self.until_loaded(|| self.index(&source, true)).await?;
        let at = place_in(&index, start);
        let edge = self
            .until_loaded(|| self.chunk(&source, (&index, at), true))
            .await?;
        let mut table = self.table.borrow_mut();
        let later = (table.slot(id)?.replica.state.tier).from(source.segment.offsets().end);
        let chunks = index.chunks[at + 1..]
            .iter()
            .map(|chunk| chunk.max_timestamp);
        let latest = chunks
            .chain(later.map(|segment| segment.max_timestamp))
            .max();
        Ok((
            latest.map_or(Timestamp::NONE, Timestamp),
            edge.batches.clone(),
        ))
    }
}
