//! The unit of a Raft log, as consensus and storage exchange it.

use bytes::Bytes;

use crate::batch::Batch;
use crate::{LogIndex, Term};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    pub index: LogIndex,
    pub term: Term,
    pub payload: Payload,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Payload {
    /// Records. Their offsets follow from the entries before, and their leader epoch is the term.
    Data(Batch),
    /// What a new leader commits to open its term, and any leader to end a change of members.
    Noop,
    /// A change to the group's members, encoded by consensus.
    Membership(Bytes),
    /// An order to the replicas that is not a record, such as to trim the log.
    Command(Bytes),
}

impl Payload {
    /// How many Kafka offsets the entry uses up.
    pub fn offset_count(&self) -> i64 {
        match self {
            Self::Data(batch) => batch.offset_count(),
            Self::Noop | Self::Membership(_) | Self::Command(_) => 0,
        }
    }

    pub fn bytes(&self) -> &[u8] {
        match self {
            Self::Data(batch) => batch.bytes(),
            Self::Noop => &[],
            Self::Membership(bytes) | Self::Command(bytes) => bytes,
        }
    }
}
