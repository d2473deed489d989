//! A coordinator's effects: replies to send now, and writes with what waits for their commit.
//!
//! A write is one batch, so it is atomic. Writes are proposed and committed in order.

use std::collections::{BTreeMap, VecDeque};

use millrace_proto::batch::{Batch, BatchBuilder, Codec, Marker, NO_SEQUENCE};
use millrace_proto::{ProducerId, Timestamp};

use super::limits::MAX_WRITE_BYTES;
use super::messages::{Outcome, Text, Ticket};
use super::record::{FIXED_BYTES, Record};

#[derive(Debug)]
pub struct Write {
    pub entry: Entry,
    pub then: Vec<Then>,
}

/// One batch of the log.
#[derive(Clone, Debug)]
pub enum Entry {
    Records(Vec<Record>),
    /// Offsets that count only if the transaction of this producer and epoch commits.
    Staged(ProducerId, i16, Vec<Record>),
    Marker(Marker),
}

impl Entry {
    pub fn records(&self) -> &[Record] {
        match self {
            Self::Records(records) | Self::Staged(.., records) => records,
            Self::Marker(_) => &[],
        }
    }

    pub fn batch(&self, time: Timestamp) -> Batch {
        let mut batch = BatchBuilder::new(Codec::None);
        match *self {
            Self::Marker(marker) => return marker.batch(time),
            Self::Staged(id, epoch, _) => {
                _ = batch.producer(id, epoch, NO_SEQUENCE).transactional()
            }
            Self::Records(_) => {}
        }
        for record in self.records() {
            batch.push(time, Some(&record.key()), record.value().as_deref(), &[]);
        }
        batch.finish()
    }
}

/// What happens when a write commits.
#[derive(Debug)]
pub enum Then {
    Reply(Ticket, Outcome),
    /// The members of this generation may have their assignments.
    Stabilise {
        group: Text,
        generation: i32,
    },
    /// The sweep may take its next step.
    Sweep,
}

#[derive(Debug, Default)]
pub struct Outbox {
    replies: VecDeque<(Ticket, Outcome)>,
    uncommitted: VecDeque<Write>,
    /// How many of the uncommitted writes the driver has taken.
    proposed: usize,
    /// The groups that have uncommitted records, and how many each has.
    unsettled: BTreeMap<Text, usize>,
}

impl Outbox {
    pub fn reply(&mut self, ticket: Ticket, outcome: Outcome) {
        self.replies.push_back((ticket, outcome));
    }

    /// Replies once every write so far has committed.
    pub fn reply_when_durable(&mut self, ticket: Ticket, outcome: Outcome) {
        match self.uncommitted.back_mut() {
            Some(write) => write.then.push(Then::Reply(ticket, outcome)),
            None => self.reply(ticket, outcome),
        }
    }

    /// Replies once the group's own writes have committed, which is mostly at once.
    pub fn reply_when_settled(&mut self, group: &str, ticket: Ticket, outcome: Outcome) {
        match self.unsettled.contains_key(group) {
            true => self.reply_when_durable(ticket, outcome),
            false => self.reply(ticket, outcome),
        }
    }

    /// Has `then` follow every write so far. Returns false, and drops it, if all have committed.
    pub fn after_writes(&mut self, then: Then) -> bool {
        let last = self.uncommitted.back_mut();
        last.map(|write| write.then.push(then)).is_some()
    }

    pub fn write(&mut self, records: Vec<Record>, then: Option<Then>) {
        assert!(!records.is_empty(), "a batch holds a record");
        self.write_entry(Entry::Records(records), then);
    }

    pub fn write_entry(&mut self, entry: Entry, then: Option<Then>) {
        for (group, count) in runs(entry.records()) {
            *self.unsettled.entry(group.clone()).or_default() += count;
        }
        let then = Vec::from_iter(then);
        self.uncommitted.push_back(Write { entry, then });
    }

    /// Writes them in order, in as many batches as they need.
    pub fn write_tombstones(&mut self, tombstones: impl IntoIterator<Item = Record>) {
        let (mut records, mut write_bytes) = (Vec::new(), 0);
        for tombstone in tombstones {
            let bytes = match &tombstone {
                Record::Offset(key, _) => key.record_bytes(),
                Record::Group(id, _) => FIXED_BYTES + id.len(),
                Record::Consumer(..) => FIXED_BYTES + tombstone.key().len(),
            };
            if write_bytes + bytes > MAX_WRITE_BYTES {
                self.write(std::mem::take(&mut records), None);
                write_bytes = 0;
            }
            write_bytes += bytes;
            records.push(tombstone);
        }
        if !records.is_empty() {
            self.write(records, None);
        }
    }

    /// A group's uncommitted records, the oldest first.
    pub fn uncommitted(&self, group: &str) -> impl Iterator<Item = &Record> {
        let records = self
            .uncommitted
            .iter()
            .flat_map(|write| write.entry.records());
        let count = self.unsettled.get(group).copied().unwrap_or(0);
        records.filter(move |r| **r.group() == *group).take(count)
    }

    /// The uncommitted records that are part of a transaction.
    pub fn uncommitted_staged(&self) -> impl Iterator<Item = &Record> {
        let entries = self.uncommitted.iter().map(|write| &write.entry);
        (entries.filter(|entry| matches!(entry, Entry::Staged(..)))).flat_map(Entry::records)
    }

    /// For a group that is deleted or changes its protocol. A later one may have the same
    /// generation, and must not take these commits for its own.
    pub fn cancel_stabilising(&mut self, id: &Text) {
        if self.unsettled.contains_key(id) {
            for write in &mut self.uncommitted {
                (write.then).retain(|t| !matches!(t, Then::Stabilise { group, .. } if group == id));
            }
        }
    }

    pub fn poll_reply(&mut self) -> Option<(Ticket, Outcome)> {
        self.replies.pop_front()
    }

    pub fn poll_write(&mut self) -> Option<&Entry> {
        let write = self.uncommitted.get(self.proposed)?;
        self.proposed += 1;
        Some(&write.entry)
    }

    pub fn take_committed(&mut self) -> Write {
        self.proposed = self.proposed.checked_sub(1).expect("a write was proposed");
        let write = self.uncommitted.pop_front().expect("a write was proposed");
        for (group, count) in runs(write.entry.records()) {
            let left = self.unsettled.get_mut(group).expect("they were counted");
            *left -= count;
            if *left == 0 {
                self.unsettled.remove(group);
            }
        }
        write
    }
}

/// The group and the length of each run of one group's records.
fn runs(records: &[Record]) -> impl Iterator<Item = (&Text, usize)> {
    let runs = records.chunk_by(|a, b| a.group() == b.group());
    runs.map(|run| (run[0].group(), run.len()))
}
