//! Loading from segments: open files, indexes and chunks, and the cache that holds them.
//!
//! Loads run in a background task, so a reader that gives up loses nothing: it finds the chunk in
//! the cache when it comes back. A load enters the cache when it is asked for, so readers share it.

use std::path::PathBuf;
use std::rc::Rc;

use futures::FutureExt;
use futures::channel::oneshot;
use futures::future::Shared;
use millrace_proto::{LogIndex, PartitionId};

use super::cache::Weighted;
use super::{CacheUsage, Lookups, Store, enqueue};
use crate::disk::{Disk, File, Open, whole_blocks};
use crate::error::{Doing, Result, StorageError};
use crate::frame::{FrameError, Stored};
use crate::index;
use crate::segment::{self, Frames, Point, Segment, Span, block_start};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct SegmentRef {
    pub id: PartitionId,
    pub incarnation: u64,
    pub number: u64,
}

/// The entries of a span, or those before the damage in it.
pub(super) struct Chunk {
    pub entries: Vec<Stored>,
    pub damage: Option<StorageError>,
}

type Loading<T> = Shared<oneshot::Receiver<Result<Rc<T>>>>;
type Loaded<T> = oneshot::Sender<Result<Rc<T>>>;

pub(super) enum Load {
    Chunk(SegmentRef, Span, Loaded<Chunk>),
    Index(SegmentRef, Segment, Loaded<Vec<Point>>),
}

pub(super) struct Chunks {
    chunks: Weighted<(SegmentRef, Span), Loading<Chunk>>,
    indexes: Weighted<SegmentRef, Loading<Vec<Point>>>,
    lookups: Lookups,
}

impl Chunks {
    pub fn new(limit_bytes: usize) -> Self {
        Self {
            chunks: Weighted::new(limit_bytes - limit_bytes / 8),
            indexes: Weighted::new(limit_bytes / 8),
            lookups: Lookups::default(),
        }
    }

    /// Counts a reader's need for a chunk.
    pub fn count_lookup(&mut self, segment: SegmentRef, span: Span) {
        self.lookups.count(self.chunks.contains(&(segment, span)));
    }

    pub fn usage(&self) -> CacheUsage {
        CacheUsage {
            bytes: self.chunks.weight() + self.indexes.weight(),
            lookups: self.lookups,
        }
    }
}

impl<D: Disk> Store<D> {
    pub(super) fn segment_path(&self, segment: SegmentRef) -> PathBuf {
        self.0.layout.segment_path(segment.id, segment.number)
    }

    pub(super) async fn open_segment(&self, segment: SegmentRef) -> Result<Rc<D::File>> {
        if let Some(file) = self.0.files.borrow_mut().get(&segment) {
            return Ok(file);
        }
        let path = self.segment_path(segment);
        let file = self.0.disk.open(&path, Open::Existing).await;
        let file = Rc::new(file.doing("open", &path)?);
        self.keep_open(segment, &file);
        Ok(file)
    }

    pub(super) fn keep_open(&self, segment: SegmentRef, file: &Rc<D::File>) {
        if self.is_current(segment) {
            self.0.files.borrow_mut().insert(segment, file.clone(), 1);
        }
    }

    /// Whether the segment is still a part of the partition's log.
    pub(super) fn is_owned(&self, at: SegmentRef) -> bool {
        let found = self.find_segment(at.id, |segment| segment.number == at.number);
        matches!(found, Ok(Some((owned, _))) if owned == at)
    }

    /// Whether the segment's log is still the partition's.
    pub(super) fn is_current(&self, segment: SegmentRef) -> bool {
        let state = self.0.state.borrow();
        (state.slot(segment.id)).is_ok_and(|slot| slot.incarnation == segment.incarnation)
    }

    /// Starts to load a chunk, unless it is loaded or loading. The future need not be awaited.
    pub(super) fn chunk(
        &self,
        segment: SegmentRef,
        span: Span,
    ) -> impl Future<Output = Result<Rc<Chunk>>> {
        let chunks = &mut self.0.chunks.borrow_mut().chunks;
        let loading = chunks.get(&(segment, span)).unwrap_or_else(|| {
            let (loaded, loading) = oneshot::channel();
            enqueue(&self.0.queues.loads, Load::Chunk(segment, span, loaded));
            let bytes = whole_blocks((span.end_byte - block_start(span.start_byte)) as usize);
            let loading = loading.shared();
            let weight = bytes + span.most_entries() * size_of::<Stored>();
            chunks.insert((segment, span), loading.clone(), weight);
            loading
        });
        self.loaded(loading)
    }

    /// The points of a closed segment.
    pub(super) fn index(
        &self,
        at: SegmentRef,
        segment: &Segment,
    ) -> impl Future<Output = Result<Rc<Vec<Point>>>> + use<'_, D> {
        let indexes = &mut self.0.chunks.borrow_mut().indexes;
        let loading = indexes.get(&at).unwrap_or_else(|| {
            let (loaded, loading) = oneshot::channel();
            enqueue(
                &self.0.queues.loads,
                Load::Index(at, segment.clone(), loaded),
            );
            let points = segment.durable_bytes as usize / self.0.limits.index_interval_bytes + 8;
            let loading = loading.shared();
            indexes.insert(at, loading.clone(), points * size_of::<Point>());
            loading
        });
        self.loaded(loading)
    }

    async fn loaded<T>(&self, loading: Loading<T>) -> Result<Rc<T>> {
        match loading.await {
            Ok(result) => result,
            // The loading task ends only with the store.
            Err(oneshot::Canceled) => Err(self.failed().await),
        }
    }

    /// Takes note of a failed read, unless the segment has left the log meanwhile.
    pub(super) fn report(&self, at: SegmentRef, error: &StorageError) {
        if self.is_owned(at) {
            tracing::error!(partition = %at.id, "{error}");
            // No other release has written a segment of a log that this one could recover.
            if error.is_damage() || matches!(error, StorageError::Version { .. }) {
                self.0.state.borrow_mut().damaged.insert(at.id);
            }
        }
    }

    /// Damage stays cached, so that it is logged once. An I/O error does not, as it may pass.
    pub(super) async fn load(&self, load: Load) {
        let is_passing = |at, error: Option<&StorageError>| {
            let Some(error) = error else { return false };
            self.report(at, error);
            matches!(error, StorageError::Io { .. })
        };
        match load {
            Load::Chunk(at, span, loaded) if !loaded.is_canceled() => {
                let chunk = self.read_chunk(at, span).await;
                let error = chunk.as_ref().map_or_else(Some, |c| c.damage.as_ref());
                if is_passing(at, error) {
                    self.0.chunks.borrow_mut().chunks.remove(&(at, span));
                }
                loaded.send(chunk.map(Rc::new)).ok();
            }
            Load::Index(at, segment, loaded) if !loaded.is_canceled() => {
                let points = self.read_index(at, segment).await;
                if is_passing(at, points.as_ref().err()) {
                    self.0.chunks.borrow_mut().indexes.remove(&at);
                }
                loaded.send(points.map(Rc::new)).ok();
            }
            Load::Chunk(..) | Load::Index(..) => {}
        }
    }

    pub(super) async fn read_chunk(&self, at: SegmentRef, span: Span) -> Result<Chunk> {
        let path = self.segment_path(at);
        let start = block_start(span.start_byte);
        let file = self.open_segment(at).await?;
        let blocks = file.read(start, whole_blocks((span.end_byte - start) as usize));
        let blocks = blocks.await.doing("read", &path)?;
        if start == 0 {
            segment::check_header(&blocks, at.id, at.number, &path)?;
        }
        let mut state = self.0.state.borrow_mut();
        state.stats.chunks_read += 1;
        let log = &state.slot(at.id)?.log;

        let mut frames = Frames::new(span.start_byte, span.first_index, span.base_offset);
        frames.feed(&blocks);
        let mut entries = Vec::with_capacity(span.most_entries());
        // Entries that were truncated during the read are no longer the log's.
        while frames.index <= span.last_index.min(log.flushed()) {
            let (byte, offset) = (frames.byte, frames.offset);
            let why = match frames.next() {
                Ok((_, s)) if log.term_at(s.entry.index) == Some(s.entry.term) => {
                    entries.push(s);
                    continue;
                }
                Ok(_) => FrameError::Sequence,
                Err(why) => why,
            };
            let last = span.next_offset - 1;
            let detail =
                format!("at byte {byte}, {why}; offsets {offset} to {last} cannot be read");
            let damage = Some(StorageError::damaged(&path, detail));
            return Ok(Chunk { entries, damage });
        }
        Ok(Chunk {
            entries,
            damage: None,
        })
    }

    async fn read_index(&self, at: SegmentRef, mut segment: Segment) -> Result<Vec<Point>> {
        let (disk, layout) = (&self.0.disk, &self.0.layout);
        match index::read(disk, layout, at.id, &segment).await {
            Ok(points) => return Ok(points),
            Err(error) if self.is_owned(at) => tracing::warn!("{error}; rebuilding it"),
            Err(_) => return Err(StorageError::NoLog(at.id)),
        }
        let (file, path) = (self.open_segment(at).await?, self.segment_path(at));
        let interval_bytes = self.0.limits.index_interval_bytes;
        segment.points = index::rebuild(&*file, &path, &segment, interval_bytes).await?;
        self.0.state.borrow_mut().stats.indexes_rebuilt += 1;
        if self.is_owned(at)
            && let Err(error) = index::write(disk, layout, at.id, &segment).await
        {
            tracing::warn!("{error}; the index will be rebuilt again");
        }
        Ok(segment.points)
    }

    /// The flushed entries after `after` and up to `through`, read before any task runs.
    pub(super) async fn read_at_open(
        &self,
        id: PartitionId,
        mut after: LogIndex,
        through: LogIndex,
    ) -> Result<Vec<Stored>> {
        let mut entries = Vec::new();
        while after < through {
            let wanted = after + 1;
            let found = self.find_segment(id, |segment| segment.last_index >= wanted)?;
            let (at, mut segment) = found.expect("flushed entries are in a segment");
            segment.points = self.points_in_memory(at, <[Point]>::to_vec)?;
            if segment.points.is_empty() {
                segment.points = self.read_index(at, segment.clone()).await?;
            }
            let first = segment.points.partition_point(|p| p.index <= wanted) - 1;
            for span in (first..).map_while(|point| segment.chunk(&segment.points, point)) {
                let chunk = self.read_chunk(at, span).await?;
                if let Some(damage) = chunk.damage {
                    return Err(damage);
                }
                let new = chunk
                    .entries
                    .into_iter()
                    .filter(|s| s.entry.index >= wanted);
                entries.extend(new.map(Stored::detached));
            }
            after = segment.last_index;
        }
        Ok(entries)
    }

    /// The first segment that is `wanted`, without its points.
    pub(super) fn find_segment(
        &self,
        id: PartitionId,
        wanted: impl Fn(&Segment) -> bool,
    ) -> Result<Option<(SegmentRef, Segment)>> {
        let state = self.0.state.borrow();
        let slot = state.slot(id)?;
        let segment = slot.log.segments.iter().find(|segment| wanted(segment));
        Ok(segment.map(|segment| {
            let at = SegmentRef {
                id,
                incarnation: slot.incarnation,
                number: segment.number,
            };
            (at, segment.without_points())
        }))
    }

    /// Looks at the segment's points. There are none here unless it is the newest.
    pub(super) fn points_in_memory<T>(
        &self,
        at: SegmentRef,
        look: impl FnOnce(&[Point]) -> T,
    ) -> Result<T> {
        let state = self.0.state.borrow();
        let newest = state.slot(at.id)?.log.segments.last();
        let segment = newest.filter(|segment| segment.number == at.number);
        Ok(look(segment.map_or(&[], |segment| &segment.points)))
    }
}
