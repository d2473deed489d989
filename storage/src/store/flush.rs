//! Writing a log's next entries to its segment, for a large append or in the background.
//!
//! A log has one such write in flight. It counts for nothing until it is durable, directory entry
//! included, and only then does the journal get its extent. So what a crash leaves beyond a
//! segment's known length was never acknowledged, and may be written over.

use std::rc::Rc;

use bytes::BufMut;
use millrace_proto::stored::storage::change::Kind;
use millrace_proto::{PartitionId, Timestamp};

use super::chunks::SegmentRef;
use super::{Slot, Store};
use crate::disk::{Disk, File, Open};
use crate::error::{Doing, Result};
use crate::frame::Stored;
use crate::layout::create_dir;
use crate::log::Extent;
use crate::segment::{self, Segment};
use crate::{Limits, index};

/// Of the rolls by time among a log's unflushed entries, only the last few are made. A file for each
/// batch would hold up a checkpoint, and so every partition of the shard.
const MAX_ROLLS: usize = 4;

/// A log that has gathered this many flushes' worth shows that flushing cannot afford its pauses.
const BEHIND: usize = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Reason {
    /// A large append is waiting. It takes the log's earlier unflushed entries with it.
    Direct,
    /// The log has gathered enough committed entries.
    Flush,
    /// A checkpoint would rather not carry the log's committed entries.
    Checkpoint,
}

/// One write, worked out in full before any I/O.
struct Plan {
    target: SegmentRef,
    cuts: u64,
    position: u64,
    entries: Vec<Stored>,
    extent: Extent,
    /// The segment before, if this write starts a new one and that has no index file yet.
    closes: Option<Segment>,
}

impl Plan {
    fn new(slot: &mut Slot, reason: Reason, limits: &Limits, now: Timestamp) -> Option<Self> {
        let (log, rolling) = (&mut slot.log, slot.rolling);
        let through = match reason {
            Reason::Direct => log.last_index,
            Reason::Flush | Reason::Checkpoint => log.storable_commit(),
        };
        let first = log.between(log.flushed(), through).next()?.clone();
        let goes_on = |s: &Segment| rolling.admits(s, s.durable_bytes, &first, now);
        let mut segment = match log.segments.last().filter(|s| goes_on(s)) {
            Some(active) => active.without_points(),
            None => Segment::empty(log.take_number(), first.entry.first_index(), first.offset),
        };
        let newest = log.segments.last();
        let active = newest.filter(|newest| newest.number == segment.number);

        let position = segment.durable_bytes;
        let interval = limits.index_interval_bytes;
        let last_point = active.and_then(|active| active.points.last());
        let mut point_due = last_point.map_or(0, |point| point.byte + interval as u64);
        let mut byte = position.max(segment::HEADER_BYTES as u64);
        let mut entries = Vec::new();
        let pending = log.between(log.flushed(), through);
        let rolls = Vec::from_iter(rolling.rolls(segment.begun, pending.clone(), now));
        let next_roll = rolls.get(rolls.len().saturating_sub(MAX_ROLLS)).copied();
        for stored in pending {
            let write_bytes = (byte - position) as usize + stored.frame_bytes();
            let has_room = write_bytes <= limits.segment_write_bytes
                && rolling.fits(byte, stored)
                && Some(stored.entry.index) != next_roll;
            if !has_room && !entries.is_empty() {
                break;
            }
            segment.add_frame(stored, byte, &mut point_due, interval);
            segment.add_time(stored, now);
            byte += stored.frame_bytes() as u64;
            entries.push(stored.clone());
        }

        let written = first.entry.first_index()..=segment.last_index;
        let terms = log.terms.iter().filter(|t| written.contains(&t.index));
        Some(Self {
            target: SegmentRef {
                id: log.id,
                incarnation: slot.incarnation,
                number: segment.number,
            },
            cuts: slot.cuts,
            position,
            entries,
            closes: (newest.filter(|s| active.is_none() && !s.points.is_empty())).cloned(),
            extent: Extent {
                terms: terms.copied().collect(),
                segment,
            },
        })
    }

    fn bytes(&self) -> usize {
        (self.extent.segment.durable_bytes - self.position) as usize
    }

    fn fill(&self, mut buffer: &mut [u8]) {
        if self.position == 0 {
            buffer.put_slice(&segment::header(self.target.id, self.target.number));
        }
        for stored in &self.entries {
            stored.encode(&mut buffer);
        }
        buffer.fill(0);
    }
}

impl<D: Disk> Store<D> {
    /// Logs that fill evenly come due together, and would hold the disk for all their flushes.
    pub(super) async fn flush(&self, id: PartitionId) -> Result<()> {
        let bytes = self.with_log(id, |log| log.unflushed_bytes).unwrap_or(0);
        let is_awaited =
            (self.0.state.borrow().slot(id)).is_ok_and(|s| s.log.flushed() < s.flush_to);
        self.write_segment(id, Reason::Flush).await?;
        let is_behind = bytes >= BEHIND * self.0.limits.flush_bytes;
        self.0.pauses.take_unless(is_behind || is_awaited).await;
        Ok(())
    }

    /// Makes one write, unless the log has one in flight or nothing to write.
    pub(super) async fn write_segment(&self, id: PartitionId, reason: Reason) -> Result<()> {
        let Some(plan) = self.begin_write(id, reason) else {
            return Ok(());
        };
        let write = async || self.carry_out(&plan).await;
        let written = self.0.space.until_room(write).await?;
        self.end_write(plan, reason, written);
        Ok(())
    }

    /// Returns false if the write has nowhere to go.
    async fn carry_out(&self, plan: &Plan) -> Result<bool> {
        // Removing the log may be what makes room, and that waits for this write.
        if !self.is_current(plan.target) {
            return Ok(false);
        }
        let Some(file) = self.file_to_write(plan).await? else {
            return Ok(false);
        };
        let mut buffer = file.buffer(plan.bytes());
        plan.fill(buffer.as_mut());
        let written = file.write(plan.position, buffer).await;
        written.doing("write", &self.segment_path(plan.target))?;
        Ok(true)
    }

    fn begin_write(&self, id: PartitionId, reason: Reason) -> Option<Plan> {
        let mut state = self.0.state.borrow_mut();
        if !state.is_open() {
            return None;
        }
        let is_blocked = state.is_blocked(id);
        let slot = state.logs.get_mut(&id)?;
        let wanted = match reason {
            Reason::Direct => slot.direct,
            Reason::Flush => std::mem::take(&mut slot.flush_queued) && !slot.direct,
            Reason::Checkpoint => !slot.direct,
        };
        let plan = (wanted && !is_blocked)
            .then(|| Plan::new(slot, reason, &self.0.limits, self.now()))
            .flatten();
        if plan.is_some() {
            state.writing.insert(id);
        } else if reason == Reason::Direct {
            slot.direct = false;
            self.advance(&mut state, id);
            self.0.unblocked.raise();
        }
        plan
    }

    /// The plan's file, or `None` if someone has deleted it.
    async fn file_to_write(&self, plan: &Plan) -> Result<Option<Rc<D::File>>> {
        if plan.position > 0 {
            return match self.open_segment(plan.target).await {
                Err(error) if error.is_not_found() => {
                    tracing::error!("{error}; the partition goes on in a new segment");
                    Ok(None)
                }
                opened => opened.map(Some),
            };
        }
        let (disk, id) = (&self.0.disk, plan.target.id);
        let dir = self.0.layout.partition_dir(id);
        create_dir(disk, &dir).await?;
        if let Some(closed) = &plan.closes {
            index::write(disk, &self.0.layout, id, closed).await?;
        }
        let path = self.segment_path(plan.target);
        let file = disk.open(&path, Open::Create).await;
        let file = Rc::new(file.doing("create", &path)?);
        disk.sync_dir(&dir).await.doing("sync", &dir)?;
        self.keep_open(plan.target, &file);
        self.0.state.borrow_mut().stats.segments_created += 1;
        Ok(Some(file))
    }

    fn end_write(&self, plan: Plan, reason: Reason, written: bool) {
        let mut guard = self.0.state.borrow_mut();
        let state = &mut *guard;
        let (id, bytes) = (plan.target.id, plan.bytes());
        state.writing.remove(&id);
        let slot = state.logs.get_mut(&id);
        if let Some(slot) = slot.filter(|slot| slot.incarnation == plan.target.incarnation) {
            slot.direct &= reason != Reason::Direct;
            let log = &mut slot.log;
            if !written {
                log.segments.iter_mut().for_each(|s| s.sealed = true);
            } else if slot.cuts == plan.cuts {
                log.extend(plan.extent.clone());
                let extent = plan.extent.store(log.storable_commit());
                self.0.journal.record_change(id, Kind::Extent(extent));
            } else if plan.position == 0 {
                self.discard_segment(id, slot.incarnation, plan.target.number);
            }
        }
        if reason == Reason::Direct {
            state.stats.direct_writes += 1;
            state.direct_bytes_since_checkpoint += bytes;
            if state.direct_bytes_since_checkpoint >= self.0.limits.checkpoint_direct_bytes {
                self.0.journal.files.changed.raise();
            }
        } else {
            state.stats.flushes += 1;
        }
        self.advance(state, id);
        self.0.unblocked.raise();
    }
}
