//! Which producers a leader lets write transactionally, and which markers it takes.
//!
//! A write is let in only while its transaction is sure to get a marker here. So the coordinator
//! vouches for it first, with the transaction's [`Stamp`], and markers carry that stamp too. A
//! voucher that a marker has overtaken is void, and so is a marker that a later transaction has.
//!
//! Stamps are kept in memory only. That is enough because a voucher counts only in the [`Round`] in
//! which it was asked for, a marker only in the leader epoch that it was sent to, and neither if a
//! later coordinator has written a marker for the producer.

use std::collections::BTreeMap;

use millrace_proto::batch::Marker;
use millrace_proto::{LeaderEpoch, Offset, PartitionId, ProducerId, Term};

use super::producers::NO_COORDINATOR;
use super::state::State;
use super::{Append, PartitionError, Replicas};
use crate::env::{Env, PlantedBug};

/// Below this many, no producer's standing is forgotten.
const MIN_KEPT: usize = 1024;

/// Orders the transactions of one transactional id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Stamp {
    pub coordinator_epoch: i32,
    pub serial: u64,
}

/// A time in which a leader has forgotten no stamp.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Round(Term, u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Admission {
    Admitted,
    /// Ask the coordinator, and come back with this and its stamp.
    Unverified(Round),
    /// The transaction that was vouched for has had its marker here.
    Ended,
}

/// Where a producer stands, with the leader's proposals.
#[derive(Clone, Copy, Debug)]
struct Standing {
    epoch: i16,
    is_open: bool,
    /// Of the open transaction, or else of the last. The serial is 0 if it is not known.
    stamp: Stamp,
    /// The committed state says the same once it has got past this.
    changed_at: Offset,
}

pub(super) struct Admissions {
    round: Round,
    standings: BTreeMap<ProducerId, Standing>,
    forget_at: usize,
}

impl Admissions {
    pub fn new(term: Term) -> Self {
        Self {
            round: Round(term, 0),
            standings: BTreeMap::new(),
            forget_at: MIN_KEPT,
        }
    }

    fn standing(&self, state: &State, producer: ProducerId) -> Standing {
        let (epoch, coordinator_epoch) =
            (state.producers.epochs(producer)).unwrap_or((-1, NO_COORDINATOR));
        match self.standings.get(&producer) {
            Some(&own) => Standing {
                epoch: own.epoch.max(epoch),
                ..own
            },
            None => Standing {
                epoch,
                is_open: state.transactions.first_offset(producer).is_some(),
                stamp: Stamp {
                    coordinator_epoch,
                    serial: 0,
                },
                changed_at: Offset(0),
            },
        }
    }

    fn set(&mut self, state: &State, producer: ProducerId, standing: Standing) {
        self.standings.insert(producer, standing);
        if self.standings.len() > self.forget_at {
            (self.standings).retain(|_, s| s.is_open || s.changed_at >= state.high_watermark);
            self.forget_at = MIN_KEPT.max(2 * self.standings.len());
            self.round.1 += 1;
        }
    }

    /// Whether a client's batch may be proposed.
    pub fn check(
        &self,
        state: &State,
        (producer, epoch): (ProducerId, i16),
        is_transactional: bool,
    ) -> Result<(), PartitionError> {
        if !is_transactional && self.standings.is_empty() && state.transactions.open_count() == 0 {
            return Ok(());
        }
        let standing = self.standing(state, producer);
        match (is_transactional, standing.is_open) {
            _ if epoch < standing.epoch => Err(PartitionError::StaleProducerEpoch),
            (true, true) if epoch == standing.epoch => Ok(()),
            (true, _) => Err(PartitionError::NoTransaction),
            (false, true) => Err(PartitionError::InTransaction),
            (false, false) => Ok(()),
        }
    }

    pub fn admit(
        &mut self,
        state: &State,
        (producer, epoch): (ProducerId, i16),
        voucher: Option<(Round, Stamp)>,
    ) -> Result<Admission, PartitionError> {
        match self.check(state, (producer, epoch), true) {
            Err(PartitionError::NoTransaction) => {}
            other => return other.map(|()| Admission::Admitted),
        }
        if state.transactions.is_full() {
            return Err(PartitionError::TooManyTransactions);
        }
        let standing = self.standing(state, producer);
        match voucher {
            Some((round, stamp)) if round == self.round && stamp > standing.stamp => {
                let opened = Standing {
                    epoch,
                    is_open: true,
                    stamp,
                    ..standing
                };
                self.set(state, producer, opened);
                Ok(Admission::Admitted)
            }
            Some((_, stamp)) if stamp == standing.stamp => Ok(Admission::Ended),
            _ => Ok(Admission::Unverified(self.round)),
        }
    }

    /// Gives the marker to propose at `offset`, unless a later transaction has begun, which shows
    /// that this one has had its marker. One with no serial is an operator's.
    pub fn close(
        &mut self,
        (state, offset): (&State, Offset),
        mut marker: Marker,
        serial: Option<u64>,
    ) -> Result<Option<Marker>, PartitionError> {
        let standing = self.standing(state, marker.producer);
        let stamp = serial.map(|serial| Stamp {
            coordinator_epoch: marker.coordinator_epoch,
            serial,
        });
        let (_, logged) = (state.producers.epochs(marker.producer)).unwrap_or((-1, NO_COORDINATOR));
        let is_behind = marker.epoch < standing.epoch;
        match stamp {
            Some(_) if marker.coordinator_epoch < standing.stamp.coordinator_epoch => {
                return Err(PartitionError::StaleCoordinatorEpoch);
            }
            Some(stamp) if stamp < standing.stamp || (is_behind && standing.is_open) => {
                return Ok(None);
            }
            Some(_) => marker.epoch = marker.epoch.max(standing.epoch),
            None if is_behind => return Err(PartitionError::StaleProducerEpoch),
            None if marker.coordinator_epoch < logged => {
                return Err(PartitionError::StaleCoordinatorEpoch);
            }
            // No epoch that an operator gives may shut the real coordinator out.
            None => marker.coordinator_epoch = standing.stamp.coordinator_epoch,
        }
        let closed = Standing {
            epoch: marker.epoch,
            is_open: false,
            stamp: stamp.unwrap_or(standing.stamp),
            changed_at: offset,
        };
        self.set(state, marker.producer, closed);
        Ok(Some(marker))
    }
}

impl<E: Env> Replicas<E> {
    /// Whether the producer may write transactionally in this epoch. If so, a batch that is appended
    /// before the next pause is taken as part of its transaction.
    pub fn admit(
        &self,
        id: PartitionId,
        writer: (ProducerId, i16),
        voucher: Option<(Round, Stamp)>,
    ) -> Result<Admission, PartitionError> {
        let mut table = self.table.borrow_mut();
        let room = self.check_aborted(table.footprint, table.slot(id)?.footprint);
        let (leader, state) = table.slot(id)?.replica.serving()?;
        if room.is_err()
            && leader.admissions.check(state, writer, true) == Err(PartitionError::NoTransaction)
        {
            room?;
        }
        if self.env.has_bug(PlantedBug::SkipVerification) {
            let admissions = &mut leader.admissions;
            let opened = Standing {
                epoch: writer.1,
                is_open: true,
                ..admissions.standing(state, writer.0)
            };
            admissions.set(state, writer.0, opened);
        }
        leader.admissions.admit(state, writer, voucher)
    }

    /// Gives the marker to append before the next pause, or none if it is a late copy.
    pub fn accept_marker(
        &self,
        (id, epoch): (PartitionId, LeaderEpoch),
        marker: Marker,
        serial: Option<u64>,
    ) -> Result<Option<Marker>, PartitionError> {
        let mut table = self.table.borrow_mut();
        let (leader, state) = table.slot(id)?.replica.serving()?;
        if epoch != leader.term.into() {
            return Err(PartitionError::NotLeader);
        }
        (leader.admissions).close((state, leader.next_offset), marker, serial)
    }

    /// Takes note of a batch that was not admitted, and that its producer may send again.
    pub fn turn_away(&self, id: PartitionId, append: &Append) {
        if let Ok(slot) = self.table.borrow_mut().slot(id) {
            slot.replica.note_refusal(append);
        }
    }
}

#[cfg(test)]
mod tests;
