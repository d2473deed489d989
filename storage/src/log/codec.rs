//! Between a log's parts and their stored messages.

use bytes::Bytes;
use millrace_proto::stored::storage as pb;
use millrace_proto::{LogIndex, Offset, PartitionId, ReplicaId, Term, Timestamp};

use super::{Applied, Extent, Log, Passes, TermStart, Vote};
use crate::frame::{FrameError, Stored};
use crate::segment::{Point, Segment};

/// A record passed its checksum and still makes no sense.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Invalid {
    #[error("a record lacks its {0}")]
    Missing(&'static str),
    #[error("{0} does not fit the rest of its log")]
    Senseless(&'static str),
    #[error(transparent)]
    Frame(#[from] FrameError),
    #[error(transparent)]
    Message(#[from] prost::DecodeError),
}

impl Log {
    /// All that the journal has been told of the log, up to its record `sequence`.
    pub(crate) fn store(&self, sequence: u64) -> pb::Log {
        let mut tail = Vec::new();
        for stored in self.between(self.flushed(), self.journalled) {
            stored.encode(&mut tail);
        }
        let terms = self.terms.iter().filter(|t| t.index <= self.journalled);
        pb::Log {
            id: Some(self.id.store()),
            replica: self.replica.0,
            sequence,
            vote: Some(self.vote.into()),
            commit: self.storable_commit().0,
            applied_index: self.applied.index.0,
            applied_state: self.applied.state.clone(),
            first_index: self.first_index.0,
            start_offset: self.start_offset.0,
            terms: terms.map(Into::into).collect(),
            segments: self.segments.iter().map(Into::into).collect(),
            next_segment: self.next_segment,
            tail: tail.into(),
            passes: self.passes.store(),
        }
    }

    pub(crate) fn load(stored: pb::Log) -> Result<Self, Invalid> {
        let id = stored.id.as_ref().and_then(PartitionId::load);
        let id = id.ok_or(Invalid::Missing("partition"))?;
        let mut log = Self {
            vote: stored.vote.unwrap_or_default().into(),
            commit: LogIndex(stored.commit),
            applied: Applied {
                index: LogIndex(stored.applied_index),
                state: Bytes::copy_from_slice(&stored.applied_state),
            },
            first_index: LogIndex(stored.first_index),
            start_offset: Offset(stored.start_offset),
            terms: stored.terms.into_iter().map(Into::into).collect(),
            segments: stored.segments.into_iter().map(Into::into).collect(),
            next_segment: stored.next_segment,
            passes: Passes::load(&stored.passes),
            ..Self::new(id, ReplicaId(stored.replica), Bytes::new())
        };
        log.check_segments()?;
        log.last_index = log.flushed();
        log.next_offset = (log.segments.last()).map_or(log.start_offset, |s| s.next_offset);
        log.load_frames(stored.tail)?;
        log.check()?;
        Ok(log)
    }

    /// Appends entries that were read back from the journal or a checkpoint.
    pub(crate) fn load_frames(&mut self, mut frames: Bytes) -> Result<(), Invalid> {
        while !frames.is_empty() {
            let stored = Stored::decode(&mut frames)?;
            if !self.is_next(&stored) {
                return Err(FrameError::Sequence.into());
            }
            self.push(stored.detached());
        }
        self.journalled = self.last_index;
        Ok(())
    }
}

impl Extent {
    pub(crate) fn store(&self, commit: LogIndex) -> pb::Extent {
        pb::Extent {
            segment: Some((&self.segment).into()),
            terms: self.terms.iter().map(Into::into).collect(),
            commit: commit.0,
        }
    }

    pub(crate) fn load(stored: pb::Extent) -> Result<Self, Invalid> {
        Ok(Self {
            segment: stored.segment.ok_or(Invalid::Missing("segment"))?.into(),
            terms: stored.terms.into_iter().map(Into::into).collect(),
        })
    }
}

impl From<Vote> for pb::Vote {
    fn from(vote: Vote) -> Self {
        Self {
            term: vote.term.0,
            replica: vote.replica.map_or(0, |replica| replica.0),
        }
    }
}

impl From<pb::Vote> for Vote {
    fn from(vote: pb::Vote) -> Self {
        Self {
            term: Term(vote.term),
            replica: (vote.replica != 0).then_some(ReplicaId(vote.replica)),
        }
    }
}

impl From<&TermStart> for pb::TermStart {
    fn from(start: &TermStart) -> Self {
        Self {
            term: start.term.0,
            index: start.index.0,
            offset: start.offset.0,
        }
    }
}

impl From<pb::TermStart> for TermStart {
    fn from(start: pb::TermStart) -> Self {
        Self {
            term: Term(start.term),
            index: LogIndex(start.index),
            offset: Offset(start.offset),
        }
    }
}

impl From<&Segment> for pb::Segment {
    fn from(segment: &Segment) -> Self {
        let point = |point: &Point| pb::Point {
            byte: point.byte,
            index: point.index.0,
            offset: point.offset.0,
            max_timestamp_before: point.max_timestamp_before.0,
        };
        Self {
            number: segment.number,
            first_index: segment.first_index.0,
            base_offset: segment.base_offset.0,
            last_index: segment.last_index.0,
            next_offset: segment.next_offset.0,
            durable_bytes: segment.durable_bytes,
            max_timestamp: segment.max_timestamp.0,
            begun: segment.begun.0,
            written: segment.written.0,
            first_tombstone: segment.first_tombstone.map(|offset| offset.0),
            sealed: segment.sealed,
            points: segment.points.iter().map(point).collect(),
        }
    }
}

impl From<pb::Segment> for Segment {
    fn from(segment: pb::Segment) -> Self {
        let point = |point: pb::Point| Point {
            byte: point.byte,
            index: LogIndex(point.index),
            offset: Offset(point.offset),
            max_timestamp_before: Timestamp(point.max_timestamp_before),
        };
        Self {
            number: segment.number,
            first_index: LogIndex(segment.first_index),
            base_offset: Offset(segment.base_offset),
            last_index: LogIndex(segment.last_index),
            next_offset: Offset(segment.next_offset),
            durable_bytes: segment.durable_bytes,
            max_timestamp: Timestamp(segment.max_timestamp),
            begun: Timestamp(segment.begun),
            written: Timestamp(segment.written),
            first_tombstone: segment.first_tombstone.map(Offset),
            sealed: segment.sealed,
            points: segment.points.into_iter().map(point).collect(),
        }
    }
}
