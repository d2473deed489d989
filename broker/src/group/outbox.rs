//! A coordinator's effects: replies to send now, and writes with what waits for their commit.
//!
//! A write is one batch, so it is atomic. Writes are proposed and committed in order.

use std::collections::VecDeque;

use super::messages::{Outcome, Text, Ticket};
use super::record::Record;

#[derive(Debug)]
pub struct Write {
    pub records: Vec<Record>,
    pub then: Vec<Then>,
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
}

#[derive(Debug, Default)]
pub struct Outbox {
    replies: VecDeque<(Ticket, Outcome)>,
    uncommitted: VecDeque<Write>,
    /// How many of the uncommitted writes the driver has taken.
    proposed: usize,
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

    pub fn write(&mut self, records: Vec<Record>, then: Option<Then>) {
        assert!(!records.is_empty(), "a batch holds a record");
        let then = Vec::from_iter(then);
        self.uncommitted.push_back(Write { records, then });
    }

    /// The oldest first.
    pub fn uncommitted(&self) -> impl Iterator<Item = &Record> {
        self.uncommitted.iter().flat_map(|write| &write.records)
    }

    pub fn poll_reply(&mut self) -> Option<(Ticket, Outcome)> {
        self.replies.pop_front()
    }

    pub fn poll_write(&mut self) -> Option<&[Record]> {
        let write = self.uncommitted.get(self.proposed)?;
        self.proposed += 1;
        Some(&write.records)
    }

    pub fn take_committed(&mut self) -> Write {
        self.proposed = self.proposed.checked_sub(1).expect("a write was proposed");
        self.uncommitted.pop_front().expect("a write was proposed")
    }
}
