//! The unit of a Raft log, as consensus and storage exchange it.

use bytes::Bytes;

use crate::batch::Batch;
use crate::{LogIndex, Offset, Term};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    /// A gap stands for several entries, and has the index of the last.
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
    /// Batches of one term that compaction has removed. So it is committed, with all before it.
    Gap(Gap),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Gap {
    /// At least one.
    pub entries: u64,
    /// The offset after the last of them.
    pub end: Offset,
}

impl Entry {
    pub fn first_index(&self) -> LogIndex {
        match self.payload {
            Payload::Gap(gap) => self.index - (gap.entries - 1),
            _ => self.index,
        }
    }

    pub fn is_gap(&self) -> bool {
        matches!(self.payload, Payload::Gap(_))
    }

    /// What there is of it after `index`.
    pub fn after(mut self, index: LogIndex) -> Option<Self> {
        let entries = self.index.0.checked_sub(index.0).filter(|&left| left > 0)?;
        if let Payload::Gap(gap) = &mut self.payload {
            gap.entries = gap.entries.min(entries);
        }
        Some(self)
    }
}

impl Payload {
    /// The offset after an entry that stands at `offset`.
    pub fn next_offset(&self, offset: Offset) -> Offset {
        match self {
            Self::Data(batch) => offset + batch.offset_count(),
            Self::Gap(gap) => gap.end,
            Self::Noop | Self::Membership(_) | Self::Command(_) => offset,
        }
    }

    pub fn bytes(&self) -> &[u8] {
        match self {
            Self::Data(batch) => batch.bytes(),
            Self::Noop | Self::Gap(_) => &[],
            Self::Membership(bytes) | Self::Command(bytes) => bytes,
        }
    }
}
