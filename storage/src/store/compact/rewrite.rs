//! The second half of a pass: what stays of each batch, and which segments are joined.

use std::ops::Range;

use millrace_proto::batch::{Batch, Codec, Keyed, Sieve};
use millrace_proto::stored::storage::change::Kind;
use millrace_proto::{Offset, Payload};

use super::keys::Keys;
use super::output::Output;
use super::{Job, Pace, Stop};
use crate::disk::Disk;
use crate::frame::Stored;
use crate::segment::Segment;

impl<D: Disk, P: Pace> Job<'_, D, P> {
    /// `keys` are those of the `dirty` offsets.
    pub(super) async fn rewrite(
        &self,
        mut segments: &[Segment],
        keys: &Keys,
        dirty: Range<Offset>,
    ) -> Result<(), Stop> {
        if dirty.is_empty() {
            let unchanged = segments
                .iter()
                .take_while(|s| !self.pass.need.frees_tombstone(s));
            segments = &segments[unchanged.count()..];
        }
        while let Some(first) = segments.first() {
            let at = self.place(self.with_slot(|slot| slot.log.take_number())?);
            let mut output = Output::new(at, first, self.store.0.limits.index_interval_bytes);
            match self.replace(segments, &mut output, keys, dirty.end).await {
                Ok(count) => segments = &segments[count..],
                Err(stop) => {
                    // Otherwise the file goes with its directory, or at the next start.
                    let first_index = self.with_slot(|slot| slot.log.first_index)?;
                    (self.store).discard_segment(self.id, self.incarnation, at.number);
                    // If retention has taken its first segments, the keys still serve for the rest.
                    match segments.partition_point(|s| s.last_index < first_index) {
                        0 => return Err(stop),
                        gone => segments = &segments[gone..],
                    }
                }
            }
        }
        Ok(())
    }

    /// Replaces the first segments, as many as fit in one, and returns how many that is.
    async fn replace(
        &self,
        segments: &[Segment],
        output: &mut Output<D::File>,
        keys: &Keys,
        end: Offset,
    ) -> Result<usize, Stop> {
        let max_bytes = self.with_slot(|slot| slot.rolling.bytes)?;
        let (mut sieve, mut count) = (Sieve::default(), 0);
        for segment in segments {
            if count > 0 && !self.may_join(&output.segment, segment, max_bytes) {
                break;
            }
            for span in self.spans(segment).await? {
                for stored in self.read(span).await? {
                    self.pass_on(&mut sieve, (segment, stored), output, (keys, end))
                        .await?;
                    self.spill(output).await?;
                }
            }
            count += 1;
        }
        self.finish(output).await?;
        self.swap(&segments[..count], output.segment.without_points())
            .await?;
        Ok(count)
    }

    fn may_join(&self, output: &Segment, next: &Segment, max_bytes: u64) -> bool {
        let would_linger =
            output.begun.is_set() && next.latest().ms_since(output.begun) > self.pass.join_ms;
        let is_empty = !output.begun.is_set() && output.durable_bytes <= max_bytes / 2;
        (is_empty || output.durable_bytes + next.durable_bytes <= max_bytes) && !would_linger
    }

    /// Gives the output what stays of one entry. A record with no key always does.
    async fn pass_on(
        &self,
        sieve: &mut Sieve,
        (segment, mut stored): (&Segment, Stored),
        output: &mut Output<D::File>,
        (keys, end): (&Keys, Offset),
    ) -> Result<(), Stop> {
        let (first_tombstone, mut dropped) = (&mut output.segment.first_tombstone, 0);
        let is_passed = stored.offset < end;
        let is_aborted = is_passed && self.is_aborted(&stored);
        let keep = |offset, record: Keyed<'_>| {
            if is_aborted {
                return false;
            }
            let Some(key) = record.key.filter(|_| offset < end) else {
                return true;
            };
            if keys.replaces(key, offset) {
                return false;
            }
            if record.is_tombstone && offset < self.pass.need.horizon {
                dropped += 1;
                return false;
            }
            if record.is_tombstone {
                first_tombstone.get_or_insert(offset);
            }
            true
        };
        let is_batch = self.sift(sieve, segment, &stored, keep).await?;
        self.store.0.state.borrow_mut().stats.tombstones_dropped += dropped;

        let mut is_gone = stored.entry.is_gap();
        if let Payload::Data(batch) = &mut stored.entry.payload {
            let pins = &self.pass.pinned;
            let pin = pins.get(pins.partition_point(|&pin| pin < stored.offset));
            let is_pinned = pin.is_some_and(|&pin| pin < stored.offset + batch.offset_count());
            if is_batch {
                if let Some(rest) = sieve.finish() {
                    let codec = batch.codec().expect("it was read");
                    *batch = self.compress(rest, codec).await;
                }
                is_gone = batch.record_count() == 0 && !is_pinned;
                if is_passed && !is_gone && batch.is_transactional() {
                    *batch = batch.settled();
                }
            } else if is_passed && !is_pinned {
                is_gone = stored.offset < self.pass.need.horizon;
                if !is_gone {
                    (output.segment.first_tombstone).get_or_insert(stored.offset);
                }
            }
        }
        match is_gone {
            true => output.skip(&stored),
            false => output.keep(&stored, segment),
        }
        Ok(())
    }

    async fn compress(&self, plain: Batch, codec: Codec) -> Batch {
        if codec == Codec::None || plain.record_count() == 0 {
            return plain;
        }
        let packed =
            plain.recompressed(codec.into(), usize::MAX, async || self.pace.breathe().await);
        packed.await.expect("it is plain, and may have any size")
    }

    async fn swap(&self, old: &[Segment], new: Segment) -> Result<(), Stop> {
        // A write that follows the newest segment makes that one's index file.
        self.wait_for(|slot, is_writing| !is_writing || slot.log.flushed() > new.last_index)
            .await?;
        if !self.store.is_owned(self.place(old[0].number)) {
            return Err(Stop::Overtaken);
        }
        let state = &mut *self.store.0.state.borrow_mut();
        let slot = state.logs.get_mut(&self.id).expect("it was just seen");
        self.store
            .0
            .journal
            .record_change(self.id, Kind::Swap((&new).into()));
        state.tail_cache.forget(slot, new.last_index);
        for number in slot.log.swap(new) {
            self.store
                .discard_segment(self.id, self.incarnation, number);
        }
        Ok(())
    }
}
