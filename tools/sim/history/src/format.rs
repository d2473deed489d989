//! The history, which in a file is one JSON object on each line.

use std::ops::Not;
use std::{fmt, io};

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Operation {
    /// An idempotent producer that gives up a write takes a new name for its later ones.
    pub client: String,
    /// In microseconds, before the first try.
    pub began: u64,
    /// In microseconds, after the last.
    pub ended: u64,
    #[serde(flatten)]
    pub event: Event,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "op", rename_all = "snake_case")]
pub enum Event {
    /// The topic is known to exist.
    Created {
        topic: String,
        partitions: i32,
    },
    Write(Write),
    Read(Read),
    Marks(Marks),
    /// What one node's Metadata says.
    Leader {
        partition: Partition,
        leader: i32,
        epoch: i32,
        told_by: i32,
    },
    /// DeleteRecords.
    Trim {
        partition: Partition,
        before: i64,
        outcome: Outcome,
    },
    /// Retention may move the partition's start at any time.
    Expires {
        partition: Partition,
    },
    /// What SyncGroup or ConsumerGroupHeartbeat gave a member.
    Assigned {
        group: String,
        /// Or the member's epoch.
        generation: i32,
        member: String,
        partitions: Vec<Partition>,
        #[serde(default, skip_serializing_if = "Protocol::is_classic")]
        protocol: Protocol,
    },
    Commit(Commit),
    /// What OffsetFetch gave. A deposed coordinator may be behind, so a member that gives its
    /// generation is owed only the commits of earlier ones. Where transactions commit offsets, it
    /// must have asked for stable ones.
    Committed {
        group: String,
        partition: Partition,
        offset: Option<i64>,
        generation: Option<i32>,
        /// The one that committed it, as the offset's metadata says.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        transaction: Option<u64>,
    },
    /// InitProducerId gave the client this id.
    Initialized {
        transactional_id: String,
    },
    Transaction(Transaction),
    /// The faults are over. Within `bound` microseconds, every partition must take a new write
    /// and every group a new commit.
    Healed {
        bound: u64,
    },
    Final(FinalLog),
}

/// What the members of a group speak, through the whole history.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Protocol {
    #[default]
    Classic,
    /// KIP-848.
    Incremental,
    /// Either, so the group may migrate.
    Mixed,
}

/// A timeout, a lost connection and a not-leader error are all `Unknown`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Done,
    /// No try had any effect.
    Failed,
    /// It may take effect at any later time.
    Unknown,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Partition {
    pub topic: String,
    pub index: i32,
}

/// One batch.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Write {
    pub partition: Partition,
    /// No two writes share one, and a client's rise in the order that it sends them.
    pub values: Vec<u64>,
    pub idempotent: bool,
    /// How often it was sent, if the client knows.
    pub sends: Option<u32>,
    pub outcome: Outcome,
    /// The first value's, if it is done.
    pub offset: Option<i64>,
    /// One for each value, if the partition is compacted.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub keys: Vec<Key>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub transaction: Option<u64>,
    /// One for each value, if they are a transformation's outputs.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub sources: Vec<Source>,
}

/// The record that an output was made from.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Source {
    pub partition: Partition,
    pub offset: i64,
}

/// A transaction's end. It begins when its client first asks for a commit, if it ever does.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Transaction {
    /// No two share one.
    pub number: u64,
    pub transactional_id: String,
    /// Of the commit, so one that was aborted has failed.
    pub outcome: Outcome,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Key {
    pub key: u64,
    pub is_tombstone: bool,
}

/// What a consumer at the position `from` was given.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Read {
    pub partition: Partition,
    pub from: i64,
    pub records: Vec<Record>,
    /// Its position afterwards, if the client knows.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub next: Option<i64>,
    /// `read_committed`.
    #[serde(default, skip_serializing_if = "Not::not")]
    pub committed_only: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Record {
    pub offset: i64,
    pub value: u64,
    /// Its batch's leader epoch.
    pub epoch: Option<i32>,
}

/// Whichever marks a Fetch or a ListOffsets gave.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Marks {
    pub partition: Partition,
    /// The epoch of the leader that answered. A follower or a deposed leader may be behind, so
    /// marks are held only to those of the same or an earlier epoch, and without one to none.
    pub epoch: Option<i32>,
    pub log_start: Option<i64>,
    pub last_stable: Option<i64>,
    pub high_watermark: Option<i64>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Commit {
    pub group: String,
    pub partition: Partition,
    pub offset: i64,
    /// None from outside the group.
    pub generation: Option<i32>,
    /// In a transaction, done means staged.
    pub outcome: Outcome,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub transaction: Option<u64>,
}

/// All that one replica gives to `read_committed`, after every write and every other read has ended.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FinalLog {
    pub partition: Partition,
    pub node: i32,
    pub log_start: i64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_stable: Option<i64>,
    pub high_watermark: i64,
    pub records: Vec<Record>,
}

impl Protocol {
    pub(crate) fn is_classic(&self) -> bool {
        *self == Self::Classic
    }
}

impl Event {
    pub(crate) fn partition(&self) -> Option<&Partition> {
        match self {
            Self::Write(Write { partition, .. })
            | Self::Read(Read { partition, .. })
            | Self::Marks(Marks { partition, .. })
            | Self::Leader { partition, .. }
            | Self::Trim { partition, .. }
            | Self::Expires { partition }
            | Self::Commit(Commit { partition, .. })
            | Self::Committed { partition, .. }
            | Self::Final(FinalLog { partition, .. }) => Some(partition),
            Self::Created { .. }
            | Self::Assigned { .. }
            | Self::Initialized { .. }
            | Self::Transaction(_)
            | Self::Healed { .. } => None,
        }
    }
}

impl fmt::Display for Partition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.topic, self.index)
    }
}

/// Who and when, which finds it in a history or a log.
impl fmt::Display for Operation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} at {:.6} s", self.client, self.ended as f64 / 1e6)
    }
}

/// An error names its line.
pub fn read_lines(input: impl io::BufRead) -> io::Result<Vec<Operation>> {
    let parse = |(line, number): (io::Result<String>, u64)| {
        serde_json::from_str(&line?).map_err(|cause| {
            let message = format!("line {number} is not an operation: {cause}");
            io::Error::new(io::ErrorKind::InvalidData, message)
        })
    };
    input.lines().zip(1..).map(parse).collect()
}

pub fn write_lines(mut output: impl io::Write, history: &[Operation]) -> io::Result<()> {
    for operation in history {
        serde_json::to_writer(&mut output, operation)?;
        output.write_all(b"\n")?;
    }
    output.flush()
}
