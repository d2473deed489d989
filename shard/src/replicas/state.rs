//! What follows from a partition's committed entries. Only `apply` changes it, so every replica,
//! and every recovery, arrives at the same.

use millrace_proto::stored::replica as pb;
use millrace_proto::{Entry, LogIndex, Offset, Payload, ReplicaId, Timestamp};
use millrace_storage::Applied;
use prost::Message;

use super::producers::{Producers, Sequence};

#[derive(Debug)]
pub(super) struct State {
    pub applied: LogIndex,
    pub voters: Vec<ReplicaId>,
    pub high_watermark: Offset,
    pub max_timestamp: Timestamp,
    pub producers: Producers,
}

impl State {
    pub fn new(voters: Vec<ReplicaId>) -> Self {
        Self {
            applied: LogIndex(0),
            voters,
            high_watermark: Offset(0),
            max_timestamp: Timestamp::NONE,
            producers: Producers::default(),
        }
    }

    pub fn apply(&mut self, entry: &Entry) {
        assert_eq!(entry.index, self.applied + 1, "entries apply in order");
        self.applied = entry.index;
        if let Payload::Data(batch) = &entry.payload {
            if let Some(sequence) = Sequence::of(batch) {
                (self.producers).record(sequence, self.high_watermark, batch.max_timestamp());
            }
            self.high_watermark = self.high_watermark + batch.offset_count();
            self.max_timestamp = self.max_timestamp.max(batch.max_timestamp());
        }
    }

    pub fn store(&self) -> Applied {
        let stored = pb::State {
            voters: self.voters.iter().map(|voter| voter.0).collect(),
            high_watermark: self.high_watermark.0,
            max_timestamp: self.max_timestamp.0,
            producers: self.producers.store(),
        };
        Applied {
            index: self.applied,
            state: stored.encode_to_vec().into(),
        }
    }

    pub fn load(applied: &Applied) -> Self {
        let stored = pb::State::decode(&applied.state[..]).expect("it passed its checksum");
        Self {
            applied: applied.index,
            voters: stored.voters.into_iter().map(ReplicaId).collect(),
            high_watermark: Offset(stored.high_watermark),
            max_timestamp: Timestamp(stored.max_timestamp),
            producers: Producers::load(stored.producers),
        }
    }
}
