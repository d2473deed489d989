//! The log as Raft sees it: every entry's term, and the entries that are not applied yet.
//!
//! Raft reads its log synchronously, so these stay in memory. They share their payloads with
//! storage. For an older entry it is told to wait, and the owner is asked to read it.

use std::cell::Cell;
use std::collections::VecDeque;

use millrace_proto::{Entry, LogIndex, ReplicaId, Term};
use raft::eraftpb::{self, Snapshot};
use raft::{Error, GetEntriesContext, RaftState, StorageError};

use crate::message::to_raft;

pub(crate) struct Window {
    /// What the group starts from.
    pub initial: Option<Box<RaftState>>,
    first_index: u64,
    /// Where each term starts, for the applied entries and the one before the first.
    terms: Vec<(u64, u64)>,
    applied_index: u64,
    entries: VecDeque<eraftpb::Entry>,
    /// Applied entries that the owner has read back, for the one send that wanted them.
    pub supplied: Vec<eraftpb::Entry>,
    /// Whether Raft has asked for applied entries that it was not given.
    pub missed: Cell<bool>,
}

impl Window {
    pub fn new(
        initial: RaftState,
        first_index: LogIndex,
        terms: &[(LogIndex, Term)],
        applied: LogIndex,
        entries: Vec<Entry>,
    ) -> Self {
        let terms = terms.iter().filter(|(index, _)| *index <= applied);
        Self {
            initial: Some(Box::new(initial)),
            first_index: first_index.0,
            terms: terms.map(|(index, term)| (index.0, term.0)).collect(),
            applied_index: applied.0,
            entries: entries.into_iter().map(to_raft).collect(),
            supplied: Vec::new(),
            missed: Cell::new(false),
        }
    }

    /// Adds an entry, in place of those from its index on.
    pub fn append(&mut self, entry: eraftpb::Entry) {
        self.entries.truncate(self.slot(entry.index));
        self.entries.push_back(entry);
    }

    pub fn forget_through(&mut self, index: LogIndex) {
        for entry in self.entries.drain(..=self.slot(index.0)) {
            note_term(&mut self.terms, entry.index, entry.term);
        }
        self.applied_index = index.0;
    }

    /// Goes on after these entries, which follow the applied ones, in place of any others.
    pub fn skip(&mut self, entries: &[Entry]) {
        self.entries.clear();
        for entry in entries {
            note_term(&mut self.terms, entry.first_index().0, entry.term.0);
            self.applied_index = entry.index.0;
        }
    }

    pub fn trim(&mut self, first_index: LogIndex) {
        self.first_index = first_index.0;
        let begun = self.terms.partition_point(|start| start.0 < first_index.0);
        self.terms.drain(..begun.saturating_sub(1));
    }

    /// Drops everything, and goes on after this entry.
    pub fn reset(&mut self, index: u64, term: u64) {
        (self.first_index, self.applied_index) = (index + 1, index);
        self.terms = vec![(index, term)];
        self.entries.clear();
    }

    pub fn shrink(&mut self) {
        self.entries.shrink_to_fit();
    }

    /// Whether a follower that needs `index` next must wait for the owner to read it.
    pub fn must_read(&self, index: u64) -> bool {
        (self.first_index..=self.applied_index).contains(&index)
    }

    fn slot(&self, index: u64) -> usize {
        assert!(index > self.applied_index, "an applied entry never changes");
        (index - self.applied_index - 1) as usize
    }
}

fn note_term(terms: &mut Vec<(u64, u64)>, index: u64, term: u64) {
    if terms.last().is_none_or(|last| last.1 < term) {
        terms.push((index, term));
    }
}

/// A follower, and the first of the applied entries that it needs.
pub type Read = (ReplicaId, LogIndex);

impl raft::Storage for Window {
    fn initial_state(&self) -> raft::Result<RaftState> {
        Ok(self.initial.as_deref().cloned().unwrap_or_default())
    }

    fn entries(
        &self,
        low: u64,
        high: u64,
        max_bytes: impl Into<Option<u64>>,
        context: GetEntriesContext,
    ) -> raft::Result<Vec<eraftpb::Entry>> {
        if low < self.first_index {
            return Err(Error::Store(StorageError::Compacted));
        }
        if low <= self.applied_index {
            assert!(context.can_async(), "only a send needs applied entries");
            if self.supplied.first().is_some_and(|e| e.index == low) {
                let wanted = self.supplied.iter().take_while(|e| e.index < high);
                return Ok(wanted.cloned().collect());
            }
            self.missed.set(true);
            return Err(Error::Store(StorageError::LogTemporarilyUnavailable));
        }
        let (max_bytes, mut bytes) = (max_bytes.into().unwrap_or(u64::MAX), 0);
        let has_room = |entry: &&eraftpb::Entry| {
            let before = bytes;
            bytes += entry.data.len() as u64;
            before < max_bytes.max(1)
        };
        let wanted = self.entries.range(self.slot(low)..self.slot(high));
        Ok(wanted.take_while(has_room).cloned().collect())
    }

    fn term(&self, index: u64) -> raft::Result<u64> {
        if index + 1 < self.first_index {
            return Err(Error::Store(StorageError::Compacted));
        }
        if index <= self.applied_index {
            let begun = &self.terms[..self.terms.partition_point(|start| start.0 <= index)];
            return Ok(begun.last().map_or(0, |start| start.1));
        }
        let entry = self.entries.get(self.slot(index));
        (entry.map(|entry| entry.term)).ok_or(Error::Store(StorageError::Unavailable))
    }

    fn first_index(&self) -> raft::Result<u64> {
        Ok(self.first_index)
    }

    fn last_index(&self) -> raft::Result<u64> {
        Ok(self.applied_index + self.entries.len() as u64)
    }

    /// Only where the log starts. The owner adds the replica's state as the message leaves.
    fn snapshot(&self, _: u64, _: u64) -> raft::Result<Snapshot> {
        let mut snapshot = Snapshot::default();
        let metadata = snapshot.mut_metadata();
        metadata.index = self.first_index - 1;
        metadata.term = self.term(metadata.index)?;
        Ok(snapshot)
    }
}
