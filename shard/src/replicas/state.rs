//! What follows from a partition's committed entries. Only `apply` changes it, so every replica,
//! and every recovery, arrives at the same. But each forgets old producers in its own time.

use bytes::Bytes;
use millrace_consensus::Members;
use millrace_proto::batch::{Batch, Marker};
use millrace_proto::stored::replica::{self as pb, command::Kind};
use millrace_proto::{Entry, LogIndex, Offset, Payload, ProducerId, Timestamp};
use millrace_storage::Applied;
use prost::Message;

use super::producers::{Producers, Sequence};
use super::tier::{Origin, Tier};
use super::transactions::Transactions;

#[derive(Debug)]
pub(super) struct State {
    pub applied: LogIndex,
    pub members: Members,
    /// On a replica that has just been reset, it may be above the high watermark.
    pub log_start: Offset,
    pub high_watermark: Offset,
    pub max_timestamp: Timestamp,
    pub producers: Producers,
    pub transactions: Transactions,
    /// It may be ahead as the log start may.
    pub tier: Tier,
}

pub(super) fn command(kind: Kind) -> Payload {
    Payload::Command(pb::Command { kind: Some(kind) }.encode_to_vec().into())
}

impl State {
    pub fn new(members: Members) -> Self {
        Self {
            applied: LogIndex(0),
            members,
            log_start: Offset(0),
            high_watermark: Offset(0),
            max_timestamp: Timestamp::NONE,
            producers: Producers::default(),
            transactions: Transactions::default(),
            tier: Tier::default(),
        }
    }

    /// One entry that no replica has stands for all that the store had.
    pub fn restored(members: Members, origin: &Origin) -> Self {
        let mut state = Self::new(members);
        (state.applied, state.log_start) = (LogIndex(1), origin.offsets.start);
        (state.high_watermark, state.tier.local_start) = (origin.offsets.end, origin.offsets.end);
        state.tier.serial = origin.serial;
        state
    }

    pub fn apply(&mut self, entry: &Entry) {
        assert_eq!(
            entry.first_index(),
            self.applied + 1,
            "entries apply in order"
        );
        self.applied = entry.index;
        match &entry.payload {
            Payload::Data(batch) => {
                if let Some(producer) = batch.producer_id() {
                    self.apply_from(producer, batch);
                }
                self.high_watermark = self.high_watermark + batch.offset_count();
                self.max_timestamp = self.max_timestamp.max(batch.max_timestamp());
            }
            Payload::Noop => {}
            Payload::Gap(gap) => self.high_watermark = gap.end,
            Payload::Membership(members) => _ = self.members.update(members),
            Payload::Command(command) => {
                let kind = pb::Command::decode(&command[..]).ok().and_then(|c| c.kind);
                let kind = kind.expect("a leader proposes only what its followers' version knows");
                self.obey(kind, self.high_watermark);
                self.transactions.forget_aborted_below(self.local_start());
            }
        }
    }

    /// Takes a command that stands at `offset`. One that it has taken before changes nothing.
    pub fn obey(&mut self, command: Kind, offset: Offset) {
        match command {
            Kind::Trim(start) => self.log_start = self.log_start.max(Offset(start)),
            Kind::Tier(change) => self.tier.apply(change, &mut self.log_start, offset),
        }
        self.tier.forget_below(self.log_start);
    }

    /// The first offset that is read from the disk. The store has the aborted transactions below it.
    pub fn local_start(&self) -> Offset {
        self.tier.local_start.max(self.log_start)
    }

    /// What tells one manifest from the next, between uploads.
    pub fn manifest_marks(&self) -> (Offset, usize, Option<Offset>) {
        (self.log_start, self.tier.segments.len(), self.tier.end())
    }

    /// Whether it has yet to learn where in the store its first offsets are.
    pub fn is_restoring(&self) -> bool {
        self.tier.end().unwrap_or(self.log_start) < self.tier.local_start
    }

    fn apply_from(&mut self, producer: ProducerId, batch: &Batch) {
        let (offset, time) = (self.high_watermark, batch.max_timestamp());
        let marker = Marker::of(batch);
        match marker {
            Some(marker) => self.transactions.end(marker, offset),
            None if batch.is_transactional() => self.transactions.write(producer, offset),
            None => {}
        }
        match Sequence::of(batch) {
            Some(sequence) => self.producers.record(sequence, offset, time),
            None => self.producers.note(
                (producer, batch.producer_epoch()),
                (offset, time),
                marker.map(|marker| marker.coordinator_epoch),
            ),
        }
        self.producers.keep_to_limit(&self.transactions);
    }

    /// Every transaction that has a record below this has ended.
    pub fn settled_end(&self) -> Offset {
        (self.transactions.first_unstable()).unwrap_or(self.high_watermark)
    }

    /// Where a reader of committed transactions must stop.
    pub fn last_stable(&self) -> Offset {
        self.settled_end().max(self.log_start)
    }

    pub fn store(&self) -> Applied {
        Applied {
            index: self.applied,
            state: self.encode(self.high_watermark, self.max_timestamp),
        }
    }

    /// A state from which applying the entries at `offset` and after leads to this one. Members, the
    /// log start and the tier may be ahead, as they only ever move forward.
    pub fn before(&self, offset: Offset) -> Bytes {
        self.encode(offset, Timestamp::NONE)
    }

    fn encode(&self, end: Offset, max_timestamp: Timestamp) -> Bytes {
        let stored = pb::State {
            members: Some((&self.members).into()),
            log_start: self.log_start.0,
            high_watermark: end.0,
            max_timestamp: max_timestamp.0,
            producers: self.producers.store(end),
            transactions: self.transactions.store(end),
            tier: self.tier.store(),
        };
        stored.encode_to_vec().into()
    }

    pub fn load(applied: &Applied) -> Self {
        let stored = pb::State::decode(&applied.state[..]).expect("it passed its checksum");
        Self {
            applied: applied.index,
            members: stored.members.unwrap_or_default().into(),
            log_start: Offset(stored.log_start),
            high_watermark: Offset(stored.high_watermark),
            max_timestamp: Timestamp(stored.max_timestamp),
            producers: Producers::load(stored.producers),
            transactions: Transactions::load(stored.transactions.unwrap_or_default()),
            tier: Tier::load(stored.tier.unwrap_or_default()),
        }
    }
}
