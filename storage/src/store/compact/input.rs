//! Reading a pass's segments, record by record.

use std::ops::Range;

use millrace_proto::batch::{BatchError, Keyed, Sieve};
use millrace_proto::{Offset, Payload};

use super::keys::Keys;
use super::{Job, Pace, Stop};
use crate::disk::Disk;
use crate::error::StorageError;
use crate::frame::Stored;
use crate::segment::{Segment, Span};
use crate::store::chunks::SegmentRef;

/// Looking up this many keys takes a few microseconds.
const RECORDS_PER_TURN: usize = 32;

impl<D: Disk, P: Pace> Job<'_, D, P> {
    /// The keys of the dirty records, and the offset up to which they fitted.
    pub(super) async fn read_keys(
        &self,
        segments: &[Segment],
        dirty: Range<Offset>,
    ) -> Result<(Keys, Offset), Stop> {
        let most_keys = (dirty.end.0 - dirty.start.0) as usize;
        let mut keys = Keys::new(most_keys, self.pass.key_bytes, self.pass.seed, self.pace).await;
        let is_dirty = |start: Offset, end: Offset| start.max(dirty.start) < end.min(dirty.end);
        let (mut sieve, mut unfitted) = (Sieve::default(), None);
        for segment in segments
            .iter()
            .filter(|s| is_dirty(s.base_offset, s.next_offset))
        {
            let spans = self.spans(segment).await?.into_iter();
            for span in spans.filter(|span| is_dirty(span.base_offset, span.next_offset)) {
                for stored in self.read(span).await? {
                    if self.is_aborted(&stored) {
                        continue;
                    }
                    let note = |offset, record: Keyed<'_>| {
                        if let Some(key) = record.key.filter(|_| dirty.contains(&offset))
                            && unfitted.is_none()
                            && !keys.insert(key, offset)
                        {
                            unfitted = Some(offset);
                        }
                        false
                    };
                    self.sift(&mut sieve, segment, &stored, note).await?;
                    if let Some(end) = unfitted {
                        return Ok((keys, end));
                    }
                }
            }
        }
        Ok((keys, dirty.end))
    }

    pub(super) fn is_aborted(&self, stored: &Stored) -> bool {
        let producer = match &stored.entry.payload {
            Payload::Data(batch) if batch.is_transactional() => batch.producer_id(),
            _ => return false,
        };
        let (all, at) = (&self.pass.aborted, (producer, stored.offset));
        let begun = all.partition_point(|a| (Some(a.producer), a.first) <= at);
        (all[..begun].last()).is_some_and(|a| Some(a.producer) == producer && a.marker > at.1)
    }

    /// Shows each of the entry's records to `keep`. Returns false if it is no batch of clients' records.
    pub(super) async fn sift(
        &self,
        sieve: &mut Sieve,
        segment: &Segment,
        stored: &Stored,
        mut keep: impl FnMut(Offset, Keyed<'_>) -> bool,
    ) -> Result<bool, Stop> {
        let batch = match &stored.entry.payload {
            Payload::Data(batch) if !batch.is_control() => batch,
            _ => return Ok(false),
        };
        let unreadable = |error: BatchError| {
            let path = self.store.segment_path(self.place(segment.number));
            StorageError::damaged(&path, format!("at offset {}, {error}", stored.offset))
        };
        sieve.begin(batch).map_err(unreadable)?;
        let mut keep =
            |record: Keyed<'_>| keep(stored.offset + i64::from(record.offset_delta), record);
        for count in 0.. {
            if count % RECORDS_PER_TURN == 0 {
                self.pace.breathe().await;
            }
            if !sieve.step(&mut keep).map_err(unreadable)? {
                break;
            }
        }
        Ok(true)
    }

    pub(super) fn place(&self, number: u64) -> SegmentRef {
        SegmentRef {
            id: self.id,
            incarnation: self.incarnation,
            number,
        }
    }

    pub(super) async fn spans(&self, segment: &Segment) -> Result<Vec<Span>, Stop> {
        let at = self.place(segment.number);
        let index;
        let points = match &segment.points[..] {
            [] => {
                index = self.store.index(at, segment).await;
                &index.as_ref().map_err(|error| self.stop_at(at, error))?[..]
            }
            points => points,
        };
        Ok((0..).map_while(|at| segment.chunk(points, at)).collect())
    }

    /// It goes past the cache, which is for consumers.
    pub(super) async fn read(&self, span: Span) -> Result<Vec<Stored>, Stop> {
        let at = self.place(span.segment);
        self.with_slot(|_| ())?;
        let chunk = self.store.read_chunk(at, span).await;
        let entries = chunk.and_then(|chunk| chunk.damage.map_or(Ok(chunk.entries), Err));
        let entries = entries.map_err(|error| {
            self.store.report(at, &error);
            self.stop_at(at, &error)
        })?;
        self.rest((span.end_byte - span.start_byte) as usize)
            .await?;
        Ok(entries)
    }

    pub(super) async fn rest(&self, bytes: usize) -> Result<(), Stop> {
        let goes_on = self.pace.rest(bytes).await;
        goes_on.then_some(()).ok_or(Stop::Overtaken)
    }

    fn stop_at(&self, at: SegmentRef, error: &StorageError) -> Stop {
        match self.store.is_owned(at) {
            true => Stop::Failed(error.clone()),
            false => Stop::Overtaken,
        }
    }
}
