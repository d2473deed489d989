//! Getting a segment's index and chunks into the cache, when a reader needs them and before that.
//!
//! A store spends about as much on a request as on a MiB. So read-ahead waits until it is half
//! used up, and then asks for a run of chunks at once.

use std::ops::Range;
use std::rc::Rc;

use futures::FutureExt;
use millrace_proto::stored::remote::{Index, Segment};
use millrace_proto::{Offset, PartitionId};
use millrace_storage::remote::{Entry, PartitionFolder, RemoteError, open_index, unpack};

use super::cache::{Item, Key, Lack, Piece};
use crate::env::Env;
use crate::replicas::{PartitionError, Replicas};

/// Ahead of a reader that takes a whole chunk at a time.
const READ_AHEAD_CHUNKS: usize = 16;

/// A segment, and where it is.
#[derive(Clone)]
pub(super) struct Source {
    id: PartitionId,
    folder: PartitionFolder,
    pub segment: Segment,
}

impl Source {
    fn key(&self, chunk: Option<(Offset, Offset)>) -> Key {
        let (id, nonce) = (self.id, self.segment.nonce);
        Key { id, nonce, chunk }
    }

    fn offsets(&self, index: &Index, at: usize) -> (Offset, Offset) {
        let before = at.checked_sub(1).map(|at| index.chunks[at].next_offset);
        let start = before.unwrap_or(self.segment.base_offset);
        (Offset(start), Offset(index.chunks[at].next_offset))
    }

    fn chunk_key(&self, index: &Index, at: usize) -> Key {
        self.key(Some(self.offsets(index, at)))
    }
}

/// That of the first chunk that ends after `offset`.
pub(super) fn place_in(index: &Index, offset: Offset) -> usize {
    (index.chunks).partition_point(|chunk| chunk.next_offset <= offset.0)
}

impl<E: Env> Replicas<E> {
    /// The first segment from the one that holds `offset` on that is `wanted`, and not wholly local.
    pub(super) fn source(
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

    pub(super) fn index(&self, source: &Source, is_needed: bool) -> Result<Rc<Index>, Lack> {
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
                    let (index, _) = open_index(&name, &bytes, |it| *it == segment)?;
                    Ok(Item::Index(Rc::new(index)))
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

    pub(super) fn chunk(
        &self,
        source: &Source,
        (index, at): (&Index, usize),
        is_needed: bool,
    ) -> Result<Rc<Piece>, Lack> {
        let cached = self.cached_chunk(source.chunk_key(index, at), is_needed);
        cached.unwrap_or_else(|| Err(self.load_run(source, index, at..at + 1, is_needed)))
    }

    /// The chunks are of one part, and share a request. Returns what the last of them lacks.
    fn load_run(&self, source: &Source, index: &Index, run: Range<usize>, is_needed: bool) -> Lack {
        let chunks = &index.chunks[run.clone()];
        let (start, name) = (
            chunks[0].byte,
            source
                .folder
                .part(Entry::of(&source.segment), chunks[0].part),
        );
        let lengths = Vec::from_iter(chunks.iter().map(|chunk| chunk.bytes as usize));
        let (this, object) = (self.clone(), name.clone());
        let request = async move { this.bucket().get_run(&object, start, lengths).await };
        let (request, mut lack) = (request.boxed_local().shared(), Lack::Loading(None));
        for (place, chunk) in chunks.iter().cloned().enumerate() {
            let (start, end) = source.offsets(index, run.start + place);
            let (key, bytes) = (source.key(Some((start, end))), chunk.bytes as usize);
            let (request, name) = (request.clone(), name.clone());
            lack = self.load((key, bytes), is_needed, async move |this: &Self| {
                let read = request.await.map(|mut all| all.swap_remove(place));
                let batches = read.and_then(|read| unpack(&name, &chunk, read));
                let piece = |batches| Piece {
                    key,
                    batches,
                    aborted: chunk.aborts().collect(),
                };
                let item = batches.map(|batches| Item::Chunk(Rc::new(piece(batches))));
                this.conclude(key.id, start..end, item)
            });
        }
        lack
    }

    /// The chunk that holds `offset`, which is below the segment's end.
    pub(super) fn chunk_at(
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

    /// Starts loads from `offset` on, in the next segments too, for a reader of `step_bytes` at a time.
    pub(super) fn read_ahead(
        &self,
        id: PartitionId,
        mut offset: Offset,
        step_bytes: usize,
    ) -> Option<()> {
        let cache = &self.remote.cache;
        let chunk_bytes = self.shared.settings.storage.remote_chunk_bytes;
        let share_bytes = cache.share_bytes(id, self.env.now());
        let mut left_bytes = share_bytes.min(step_bytes.min(chunk_bytes) * READ_AHEAD_CHUNKS);
        let run_bytes = left_bytes / 2;
        while left_bytes >= chunk_bytes {
            let source = self.source(id, offset, |_| true).ok()??;
            let index = self.index(&source, false).ok()?;
            let (chunks, mut at) = (&index.chunks, place_in(&index, offset));
            let is_asked = |at| cache.get(source.chunk_key(&index, at), false).is_some();
            // Neither many small chunks nor one large batch may decide how far it goes.
            let weight =
                |at: usize| (chunks[at].bytes as usize).clamp(chunk_bytes / 2, chunk_bytes);
            while at < chunks.len() {
                let (is_new, mut end, mut run_weight) = (!is_asked(at), at + 1, weight(at));
                while is_new
                    && end < chunks.len()
                    && chunks[end - 1].is_followed_by(&chunks[end])
                    && run_weight + weight(end) <= run_bytes
                    && chunks[end].byte_range().end - chunks[at].byte <= run_bytes as u64
                    && !is_asked(end)
                {
                    (end, run_weight) = (end + 1, run_weight + weight(end));
                }
                left_bytes = left_bytes.checked_sub(run_weight)?;
                if is_new {
                    let bytes = chunks[at..end].iter().map(|chunk| chunk.bytes as usize);
                    cache.can_spare(bytes.sum(), end - at).then_some(())?;
                    self.load_run(&source, &index, at..end, false);
                }
                at = end;
            }
            offset = source.segment.offsets().end;
        }
        Some(())
    }
}
