//! The part of a log that Raft can see: the entries that are not applied yet.
//!
//! Raft reads its log synchronously, so these stay in memory. They share their payloads with storage.

use std::collections::VecDeque;

use bytes::Bytes;
use millrace_proto::batch::Batch;
use millrace_proto::{Entry, LogIndex, Payload, Term};
use raft::eraftpb::{self, EntryType, Snapshot};
use raft::{Error, GetEntriesContext, RaftState, StorageError};

pub(crate) struct Window {
    /// What the group starts from.
    initial: RaftState,
    applied_index: u64,
    applied_term: u64,
    entries: VecDeque<eraftpb::Entry>,
}

impl Window {
    pub fn new(initial: RaftState, applied: (LogIndex, Term), entries: Vec<Entry>) -> Self {
        Self {
            initial,
            applied_index: applied.0.0,
            applied_term: applied.1.0,
            entries: entries.into_iter().map(to_raft).collect(),
        }
    }

    /// Adds an entry, in place of those from its index on.
    pub fn append(&mut self, entry: eraftpb::Entry) {
        self.entries.truncate(self.slot(entry.index));
        self.entries.push_back(entry);
    }

    pub fn forget_through(&mut self, index: LogIndex, term: Term) {
        self.entries.drain(..=self.slot(index.0));
        (self.applied_index, self.applied_term) = (index.0, term.0);
    }

    fn slot(&self, index: u64) -> usize {
        assert!(index > self.applied_index, "an applied entry never changes");
        (index - self.applied_index - 1) as usize
    }
}

impl raft::Storage for Window {
    fn initial_state(&self) -> raft::Result<RaftState> {
        Ok(self.initial.clone())
    }

    fn entries(
        &self,
        low: u64,
        high: u64,
        max_bytes: impl Into<Option<u64>>,
        _: GetEntriesContext,
    ) -> raft::Result<Vec<eraftpb::Entry>> {
        if low <= self.applied_index {
            return Err(Error::Store(StorageError::Compacted));
        }
        let wanted = self.entries.range(self.slot(low)..self.slot(high));
        let mut entries = wanted.cloned().collect();
        raft::util::limit_size(&mut entries, max_bytes.into());
        Ok(entries)
    }

    fn term(&self, index: u64) -> raft::Result<u64> {
        match index.cmp(&self.applied_index) {
            std::cmp::Ordering::Less => Err(Error::Store(StorageError::Compacted)),
            std::cmp::Ordering::Equal => Ok(self.applied_term),
            std::cmp::Ordering::Greater => (self.entries.get(self.slot(index)))
                .map(|entry| entry.term)
                .ok_or(Error::Store(StorageError::Unavailable)),
        }
    }

    fn first_index(&self) -> raft::Result<u64> {
        Ok(self.applied_index + 1)
    }

    fn last_index(&self) -> raft::Result<u64> {
        Ok(self.applied_index + self.entries.len() as u64)
    }

    /// A replica's state never travels inside Raft.
    fn snapshot(&self, _: u64, _: u64) -> raft::Result<Snapshot> {
        Err(Error::Store(StorageError::SnapshotTemporarilyUnavailable))
    }
}

fn to_raft(entry: Entry) -> eraftpb::Entry {
    let (entry_type, data) = match entry.payload {
        Payload::Data(batch) => (EntryType::EntryNormal, batch.into_bytes()),
        Payload::Noop => (EntryType::EntryNormal, Bytes::new()),
        Payload::Membership(change) => (EntryType::EntryConfChangeV2, change),
    };
    eraftpb::Entry {
        entry_type,
        term: entry.term.0,
        index: entry.index.0,
        data,
        ..Default::default()
    }
}

pub(crate) fn from_raft(entry: eraftpb::Entry) -> Entry {
    let payload = match entry.entry_type {
        EntryType::EntryNormal if entry.data.is_empty() => Payload::Noop,
        EntryType::EntryNormal => {
            Payload::Data(Batch::new(entry.data).expect("only batches are proposed"))
        }
        EntryType::EntryConfChange | EntryType::EntryConfChangeV2 => {
            Payload::Membership(entry.data)
        }
    };
    Entry {
        index: LogIndex(entry.index),
        term: Term(entry.term),
        payload,
    }
}
