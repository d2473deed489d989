//! What a log may hold after a crash, worked out with no knowledge of how it is stored.
//!
//! Every change makes a new version of the log. The oldest version kept is the last that was
//! reported durable. Recovery may land on any kept version, or on the way to one.

use std::collections::VecDeque;

use millrace_proto::batch::STAMP_BYTES;
use millrace_proto::{Entry, Payload, ReplicaId};
use millrace_storage::Vote;

#[derive(Clone, Debug, Default)]
pub struct Version {
    /// None if there is no log. A log that is made again has a new one.
    pub replica: Option<ReplicaId>,
    pub vote: Vote,
    pub entries: Vec<Entry>,
}

#[derive(Clone, Default)]
struct Change {
    token: Option<u64>,
    /// How many entries of the version before are still in this one.
    kept: usize,
    version: Version,
}

#[derive(Clone)]
pub struct History {
    changes: VecDeque<Change>,
    /// How many entries have been committed.
    pub commit: usize,
}

impl History {
    pub fn new(durable: Version, commit: usize) -> Self {
        let change = Change {
            token: None,
            kept: durable.entries.len(),
            version: durable,
        };
        let changes = [change].into();
        Self { changes, commit }
    }

    pub fn latest(&self) -> &Version {
        &self.changes.back().unwrap().version
    }

    pub fn push(&mut self, token: Option<u64>, kept: usize, version: Version) {
        self.changes.push_back(Change {
            token,
            kept,
            version,
        });
    }

    pub fn reported_durable(&mut self, token: u64) {
        let replica = self.latest().replica;
        let mut own = self
            .changes
            .iter()
            .skip(1)
            .filter(|c| c.version.replica == replica);
        assert_eq!(
            own.find_map(|c| c.token),
            Some(token),
            "tokens come in order"
        );
        while self.changes[0].token != Some(token) {
            self.changes.pop_front();
        }
        self.changes[0].kept = self.changes[0].version.entries.len();
    }

    /// A clean stop makes removals and creations final.
    pub fn sealed(&mut self) {
        let replica = self.latest().replica;
        while self.changes[0].version.replica != replica {
            self.changes.pop_front();
        }
    }

    /// Whether the present log has no append in flight.
    pub fn is_settled(&self) -> bool {
        self.changes.len() == 1 || self.latest().replica.is_none()
    }

    /// How many of the latest entries have been reported durable.
    pub fn durable_count(&self) -> usize {
        self.changes.iter().map(|change| change.kept).min().unwrap()
    }

    pub fn allows(&self, found: &Version) -> bool {
        let same_log = |change: &&Change| change.version.replica == found.replica;
        let mut floor = usize::MAX;
        let entries_allowed = self.changes.iter().filter(same_log).any(|change| {
            floor = floor.min(change.kept);
            let written = &change.version.entries;
            (floor..=written.len()).contains(&found.entries.len())
                && found
                    .entries
                    .iter()
                    .zip(written)
                    .all(|(a, b)| same_entry(a, b))
        });
        let mut votes = self.changes.iter().filter(same_log).map(|c| c.version.vote);
        entries_allowed && votes.any(|vote| vote == found.vote)
    }

    pub fn describe(&self) -> Vec<String> {
        let line = |c: &Change| format!("keeps {}: {}", c.kept, c.version.describe());
        self.changes.iter().map(line).collect()
    }
}

impl Version {
    pub fn describe(&self) -> String {
        let terms: Vec<_> = self.entries.iter().map(|entry| entry.term.0).collect();
        format!("{:?}, {:?}, terms {terms:?}", self.replica, self.vote)
    }
}

/// Storage stamps a batch with its offset and epoch, which are checked apart.
pub fn content(payload: &Payload) -> (u8, &[u8]) {
    match payload {
        Payload::Data(batch) => (0, &batch.bytes()[STAMP_BYTES..]),
        Payload::Noop => (1, &[]),
        Payload::Membership(change) => (2, change),
        Payload::Command(command) => (3, command),
        Payload::Gap(_) => unreachable!("this workload compacts nothing"),
    }
}

fn same_entry(a: &Entry, b: &Entry) -> bool {
    (a.index, a.term, content(&a.payload)) == (b.index, b.term, content(&b.payload))
}
