//! What a replica tells its readers. They see committed records only.

use std::ops::Range;

use millrace_proto::batch::{BatchError, Placed};
use millrace_proto::{LeaderEpoch, Offset, PartitionId, Timestamp};
use millrace_storage::{Log, StorageError};

use super::replica::Replica;
use super::state::State;
use super::{ActiveProducer, PartitionError, ReadLimit, Replicas};
use crate::env::Env;

const SCAN: ReadLimit = ReadLimit {
    max_bytes: 256 << 10,
    at_least_one: true,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Position {
    pub epoch: LeaderEpoch,
    pub log_start: Offset,
    pub last_stable: Offset,
    pub high_watermark: Offset,
}

/// A record that a lookup by time found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Found {
    pub offset: Offset,
    pub timestamp: Timestamp,
    pub epoch: LeaderEpoch,
}

/// The store has logged what it could not read.
impl From<StorageError> for PartitionError {
    fn from(error: StorageError) -> Self {
        match error {
            StorageError::NoLog(_) => Self::Unknown,
            _ => Self::Storage,
        }
    }
}

fn unreadable(id: PartitionId, placed: &Placed, error: BatchError) -> PartitionError {
    tracing::error!(partition = %id, offset = %placed.offset, "cannot read a batch: {error}");
    PartitionError::Storage
}

fn position(
    epoch: LeaderEpoch,
    believed: Option<LeaderEpoch>,
    state: &State,
) -> Result<Position, PartitionError> {
    match believed {
        Some(believed) if believed < epoch => Err(PartitionError::FencedEpoch),
        Some(believed) if believed > epoch => Err(PartitionError::UnknownEpoch),
        _ => Ok(Position {
            epoch,
            log_start: state.log_start,
            last_stable: state.last_stable(),
            high_watermark: state.high_watermark,
        }),
    }
}

impl<E: Env> Replicas<E> {
    /// Where the log stands, for a caller who believes the leader's epoch to be `current_epoch`.
    pub fn position(
        &self,
        id: PartitionId,
        current_epoch: Option<LeaderEpoch>,
    ) -> Result<Position, PartitionError> {
        let mut table = self.table.borrow_mut();
        let replica = &table.slot(id)?.replica;
        position(replica.epoch()?, current_epoch, &replica.state)
    }

    /// Like [`Self::position`], but a follower that knows its leader answers too, with what it has.
    pub fn position_here(
        &self,
        id: PartitionId,
        current_epoch: Option<LeaderEpoch>,
    ) -> Result<Position, PartitionError> {
        let mut table = self.table.borrow_mut();
        let Replica { group, state, .. } = &table.slot(id)?.replica;
        match group.leader() {
            Some((leader, term)) if leader != group.replica() => {
                let is_whole = state.local_start() <= state.high_watermark;
                let epoch = is_whole.then_some(term.into());
                position(
                    epoch.ok_or(PartitionError::NotLeader)?,
                    current_epoch,
                    state,
                )
            }
            _ => {
                drop(table);
                self.position(id, current_epoch)
            }
        }
    }

    /// Whether another replica may have served records up to `offset` already. Only a leader can rule
    /// that out, and even it may commit later than its followers, as it waits for its own disk.
    pub fn may_reach(&self, id: PartitionId, offset: Offset) -> bool {
        self.position(id, None).is_err()
            || (self.store.with_log(id, |log| log.next_offset)) >= Some(offset)
    }

    /// The offsets that can be read here, whoever leads.
    pub fn committed(&self, id: PartitionId) -> Result<Range<Offset>, PartitionError> {
        let mut table = self.table.borrow_mut();
        let state = &table.slot(id)?.replica.state;
        Ok(state.log_start..state.high_watermark)
    }

    /// The producers that the replica here remembers, whoever leads.
    pub fn producers(&self, id: PartitionId) -> Result<Vec<ActiveProducer>, PartitionError> {
        let mut table = self.table.borrow_mut();
        let state = &table.slot(id)?.replica.state;
        Ok(state.producers.active(&state.transactions).collect())
    }

    /// The size of the replica's segments, and of what is on its way to them.
    pub fn size_bytes(&self, id: PartitionId) -> Option<u64> {
        self.store.with_log(id, |log| log.size_bytes())
    }

    /// The first record at or after `time`.
    pub async fn offset_for_time(
        &self,
        id: PartitionId,
        time: Timestamp,
    ) -> Result<Option<Found>, PartitionError> {
        let position = self.position(id, None)?;
        let mut within = position.log_start..position.high_watermark;
        while let Some(placed) = self.find_time(id, time, within.clone()).await? {
            let record = (placed.batch).first_at_or_after(time, within.start.0 - placed.offset.0);
            let record = record.map_err(|error| unreadable(id, &placed, error))?;
            if let Some((offset_delta, timestamp)) = record {
                return Ok(Some(Found {
                    offset: placed.offset + i64::from(offset_delta),
                    timestamp,
                    epoch: placed.epoch,
                }));
            }
            // The batch's late records are below the log start.
            within.start = placed.next_offset();
        }
        Ok(None)
    }

    /// The first batch with offsets `within` that has a record at or after `time`, in either tier.
    async fn find_time(
        &self,
        id: PartitionId,
        time: Timestamp,
        within: Range<Offset>,
    ) -> Result<Option<Placed>, PartitionError> {
        let local_start = || self.tier_marks(id).map(|(start, _)| start);
        loop {
            let start = local_start()?;
            let found = match self.find_time_remote(id, time, within.start).await? {
                Some(placed) => Ok(Some(placed).filter(|placed| placed.offset < within.end)),
                None => {
                    self.store
                        .find_time(id, time, within.start.max(start)..within.end)
                        .await
                }
            };
            // Otherwise records may have left the disk after the store was searched.
            if local_start()? == start {
                return Ok(found?);
            }
        }
    }

    /// The first record with the partition's greatest timestamp.
    pub async fn offset_of_max_time(
        &self,
        id: PartitionId,
    ) -> Result<Option<Found>, PartitionError> {
        // A replica that began at a local start never saw the records below it.
        let latest = |state: &State| {
            let remote = state
                .tier
                .segments
                .iter()
                .map(|s| Timestamp(s.max_timestamp));
            remote.fold(state.max_timestamp, Timestamp::max)
        };
        let time = latest(&self.table.borrow_mut().slot(id)?.replica.state);
        if let Some(found) = self.offset_for_time(id, time).await? {
            return Ok(Some(found));
        }
        // The record that had that time has been trimmed or compacted away.
        let ((local_start, _), kept) = (self.tier_marks(id)?, self.committed(id)?);
        let known = self.store.latest_time(id, local_start..kept.end);
        let (mut time, edges) = known.ok_or(PartitionError::Unknown)?;
        for edge in edges {
            time = self.read_latest_time(id, time, edge).await?;
        }
        let (remote_time, edge) = self.latest_time_remote(id).await?;
        for placed in edge
            .iter()
            .filter(|placed| placed.next_offset() > kept.start)
        {
            let latest = placed.batch.latest_from(kept.start.0 - placed.offset.0);
            time = time.max(latest.map_err(|error| unreadable(id, placed, error))?);
            self.env.yield_if_needed().await;
        }
        let time = time.max(remote_time);
        self.offset_for_time(id, time).await
    }

    /// The greatest of `latest` and the timestamps `within`.
    async fn read_latest_time(
        &self,
        id: PartitionId,
        mut latest: Timestamp,
        mut within: Range<Offset>,
    ) -> Result<Timestamp, PartitionError> {
        let later = |time: Timestamp| Timestamp(time.0.saturating_add(1));
        while !within.is_empty()
            && let Some(first) = (self.store.find_time(id, later(latest), within.clone())).await?
        {
            let from_delta = within.start.0 - first.offset.0;
            let time = first.batch.latest_from(from_delta);
            latest = latest.max(time.map_err(|error| unreadable(id, &first, error))?);
            within.start = first.next_offset();
            // Where times rise, a search for each batch would be slow.
            for placed in (self.store.read(id, within.start, within.end, SCAN)).await? {
                if placed.batch.record_count() > 0 {
                    latest = latest.max(placed.batch.max_timestamp());
                }
                within.start = placed.next_offset();
            }
            self.env.yield_if_needed().await;
        }
        Ok(latest)
    }

    /// Gives `look` where each epoch starts. The disk knows those since the local start.
    fn with_epochs<T>(
        &self,
        id: PartitionId,
        look: impl FnOnce(Position, &[(LeaderEpoch, Offset)]) -> T,
    ) -> Result<T, PartitionError> {
        let position = self.position(id, None)?;
        let local = |log: &Log| Vec::from_iter(log.terms.iter().map(|t| (t.term.into(), t.offset)));
        let local: Vec<(LeaderEpoch, _)> = self
            .store
            .with_log(id, local)
            .ok_or(PartitionError::Unknown)?;
        let mut starts = self
            .table
            .borrow_mut()
            .slot(id)?
            .replica
            .state
            .tier
            .epochs();
        // Of the oldest, a replica that began in its middle does not know the start.
        starts.retain(|&(epoch, _)| local.first().is_none_or(|oldest| epoch <= oldest.0));
        starts.extend(local);
        starts.dedup_by_key(|(epoch, _)| *epoch);
        Ok(look(position, &starts))
    }

    /// The epoch in which the record at `offset` was written, or would be now.
    pub fn epoch_at(&self, id: PartitionId, offset: Offset) -> Result<LeaderEpoch, PartitionError> {
        self.with_epochs(id, |position, starts| {
            let begun = &starts[..starts.partition_point(|start| start.1 <= offset)];
            begun.last().map_or(position.epoch, |start| start.0)
        })
    }

    /// The newest epoch up to `epoch` that the log has, and the offset at which that one ends.
    /// `None` for an epoch that has not begun.
    pub fn epoch_end(
        &self,
        id: PartitionId,
        epoch: LeaderEpoch,
    ) -> Result<Option<(LeaderEpoch, Offset)>, PartitionError> {
        self.with_epochs(id, |position, starts| {
            if epoch == position.epoch {
                return Some((epoch, position.high_watermark));
            }
            let later = starts.partition_point(|start| start.0 <= epoch);
            let known = starts[..later].last().map_or(epoch, |start| start.0);
            let end = starts.get(later).filter(|_| epoch >= LeaderEpoch(0))?;
            Some((known, end.1))
        })
    }
}
