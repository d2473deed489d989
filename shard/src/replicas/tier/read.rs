//! Reading the offsets that only the store has.
//!
//! No fetch waits for the store: it starts a load, takes what else there is, and is woken as it is
//! by a commit. One read stays within one segment.

use std::ops::Range;
use std::rc::Rc;
use std::time::Duration;

use millrace_proto::batch::Placed;
use millrace_proto::stored::remote::{Index, Segment};
use millrace_proto::{Offset, PartitionId, Timestamp};
use millrace_storage::remote::{Entry, PartitionFolder, RemoteError, checksum, open, unpack};

use super::cache::{Item, Key, Lack, Piece};
use crate::env::{Env, timeout};
use crate::replicas::{Fetched, PartitionError, Reach, ReadLimit, Replicas};

/// Chunks that start to load ahead of a reader that takes a whole one at a time.
const READ_AHEAD_CHUNKS: usize = 12;
/// For a lookup by time. Clients give up on a request after 30 s.
const PATIENCE: Duration = Duration::from_secs(20);
/// While the cache takes no more loads.
const RETRY_PAUSE: Duration = Duration::from_millis(100);

/// A segment, and where it is.
#[derive(Clone)]
struct Source {
    id: PartitionId,
    folder: PartitionFolder,
    segment: Segment,
}

impl Source {
    fn key(&self, chunk: Option<(Offset, Offset)>) -> Key {
        let (id, nonce) = (self.id, self.segment.nonce);
        Key { id, nonce, chunk }
    }
}

/// That of the first chunk that ends after `offset`.
fn place_in(index: &Index, offset: Offset) -> usize {
    (index.chunks).partition_point(|chunk| chunk.next_offset <= offset.0)
}

impl<E: Env> Replicas<E> {
    /// The first segment from the one that holds `offset` on that is `wanted`, and not wholly local.
    fn source(
        &self,
        id: PartitionId,
        offset: Offset,
        wanted: impl Fn(&Segment) -> bool,
    ) -> Result<Option<Source>, PartitionError> {
        let mut table = self.table.borrow_mut();
        let slot = table.slot(id)?;
        let state = &slot.replica.state;
        if offset >= state.local_start() {
            return Ok(None);
        }
        let tiering = slot.tiering.as_ref().filter(|_| !state.is_restoring());
        let folder = tiering
            .ok_or(PartitionError::Remote)?
            .folder
            .partition(id.index);
        let later = state.tier.from(offset);
        let mut remote = later.take_while(|s| s.offsets().start < state.local_start());
        Ok(remote
            .find(|segment| wanted(segment))
            .map(|segment| Source {
                id,
                folder,
                segment: segment.clone(),
            }))
    }

    /// What a load of `offsets` has come to, as readers are to hear it.
    fn conclude(
        &self,
        id: PartitionId,
        offsets: Range<Offset>,
        read: Result<Item, RemoteError>,
    ) -> Result<Item, PartitionError> {
        let Range { start, end } = offsets;
        let damage = match &read {
            Ok(_) => None,
            Err(RemoteError::Failed(_)) => return Err(PartitionError::Remote),
            // A follower may not have heard yet that the leader has deleted it.
            Err(RemoteError::Missing(_)) if self.position(id, None).is_err() => {
                return Err(PartitionError::NotLeader);
            }
            Err(_) if self.committed(id)?.start >= end => return Err(PartitionError::Remote),
            Err(error) => Some(format!(
                "offsets {start} to {} cannot be read: {error}",
                end - 1
            )),
        };
        self.remote.troubles.note_read(id, end, damage);
        read.map_err(|_| PartitionError::Remote)
    }

    fn index(&self, source: &Source, is_needed: bool) -> Result<Rc<Index>, Lack> {
        let key = source.key(None);
        match self.remote.cache.get(key, is_needed).transpose()? {
            Some(Item::Index(index)) => return Ok(index),
            Some(Item::Chunk(_)) => unreachable!("the key is an index's"),
            None => {}
        }
        // A chunk's entry is about three times as large in memory, and a transaction's eight at most.
        let (source, bytes) = (source.clone(), 8 * source.segment.index_bytes as usize);
        Err(
            self.load((key, bytes), is_needed, async move |this: &Self| {
                let Source {
                    id,
                    folder,
                    segment,
                } = source;
                let name = folder.record(Entry::of(&segment));
                let read = this.bucket().get(&name, None).await.and_then(|bytes| {
                    let index: Index = open(&name, &bytes)?;
                    let end = index.chunks.last().map(|last| last.next_offset);
                    let crc = checksum(&bytes[..bytes.len() - 4]);
                    match (end, crc) == (Some(segment.next_offset), segment.index_crc) {
                        true => Ok(Item::Index(Rc::new(index))),
                        false => Err(RemoteError::damaged(&name, "it is another segment's")),
                    }
                });
                this.conclude(id, segment.offsets(), read)
            }),
        )
    }

    fn cached_chunk(&self, key: Key, is_needed: bool) -> Option<Result<Rc<Piece>, Lack>> {
        Some(
            self.remote
                .cache
                .get(key, is_needed)?
                .map(|item| match item {
                    Item::Chunk(piece) => piece,
                    Item::Index(_) => unreachable!("the key is a chunk's"),
                }),
        )
    }

    fn chunk(
        &self,
        source: &Source,
        (index, at): (&Index, usize),
        is_needed: bool,
    ) -> Result<Rc<Piece>, Lack> {
        let (chunk, segment) = (&index.chunks[at], &source.segment);
        let start =
            (at.checked_sub(1)).map_or(segment.base_offset, |at| index.chunks[at].next_offset);
        let (start, end) = (Offset(start), Offset(chunk.next_offset));
        let key = source.key(Some((start, end)));
        if let Some(cached) = self.cached_chunk(key, is_needed) {
            return cached;
        }
        let (chunk, name) = (
            chunk.clone(),
            source.folder.part(Entry::of(segment), chunk.part),
        );
        Err(self.load(
            (key, chunk.bytes as usize),
            is_needed,
            async move |this: &Self| {
                let read = this.bucket().get(&name, Some(chunk.byte_range())).await;
                let batches = read.and_then(|bytes| unpack(&name, &chunk, bytes));
                let aborted = chunk.aborts().collect();
                let read = batches.map(|batches| {
                    Item::Chunk(Rc::new(Piece {
                        key,
                        batches,
                        aborted,
                    }))
                });
                this.conclude(key.id, start..end, read)
            },
        ))
    }

    /// The chunk that holds `offset`, which is below the segment's end.
    fn chunk_at(
        &self,
        source: &Source,
        offset: Offset,
        is_needed: bool,
    ) -> Result<Rc<Piece>, Lack> {
        let loading = self.remote.cache.chunk_at(source.key(None), offset);
        if let Some(cached) = loading.and_then(|key| self.cached_chunk(key, is_needed)) {
            return cached;
        }
        let index = self.index(source, is_needed)?;
        self.chunk(source, (&index, place_in(&index, offset)), is_needed)
    }

    /// Starts to load `count` chunks from `offset` on, in the next segments too, as far as there is room.
    fn read_ahead(&self, id: PartitionId, mut offset: Offset, mut count: usize) -> Option<()> {
        while count > 0 {
            let source = self.source(id, offset, |_| true).ok()??;
            let index = self.index(&source, false).ok()?;
            for at in (place_in(&index, offset)..index.chunks.len()).take(count) {
                if let Err(Lack::Loading(None) | Lack::Failed(_)) =
                    self.chunk(&source, (&index, at), false)
                {
                    return None;
                }
                count -= 1;
            }
            offset = source.segment.offsets().end;
        }
        Some(())
    }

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
        let share_bytes = self.remote.cache.share_bytes(id, self.env.now());
        let ahead_bytes = share_bytes.min(limit.max_bytes.min(chunk_bytes) * READ_AHEAD_CHUNKS);
        self.read_ahead(id, next, ahead_bytes / chunk_bytes);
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
