//! Numbers and ids that must not be mixed up with each other.

use std::fmt;
use std::ops::{Add, Sub};
use std::str::FromStr;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use bytes::Bytes;
use uuid::Uuid;

use crate::stored::storage as pb;

macro_rules! number {
    ($(#[$doc:meta])* $name:ident($inner:ty)) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(pub $inner);

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    };
}

macro_rules! position {
    ($(#[$doc:meta])* $name:ident($inner:ty)) => {
        number!($(#[$doc])* $name($inner));

        impl Add<$inner> for $name {
            type Output = Self;
            fn add(self, count: $inner) -> Self {
                Self(self.0 + count)
            }
        }

        impl Sub<$inner> for $name {
            type Output = Self;
            fn sub(self, count: $inner) -> Self {
                Self(self.0 - count)
            }
        }
    };
}

macro_rules! uuid {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(pub Uuid);

        /// Kafka's spelling: 22 characters of URL-safe base64.
        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&URL_SAFE_NO_PAD.encode(self.0.as_bytes()))
            }
        }

        impl FromStr for $name {
            type Err = BadId;
            fn from_str(text: &str) -> Result<Self, BadId> {
                let bytes = URL_SAFE_NO_PAD.decode(text).map_err(|_| BadId)?;
                Uuid::from_slice(&bytes).map(Self).map_err(|_| BadId)
            }
        }
    };
}

#[derive(Debug, thiserror::Error)]
#[error("an id is 22 characters of URL-safe base64")]
pub struct BadId;

position! {
    /// A record's place in its partition, as Kafka clients see it.
    Offset(i64)
}
position! {
    /// An entry's place in a Raft log, from 1. One entry holds any number of offsets, or none.
    LogIndex(u64)
}
number! {
    /// A Raft term.
    Term(u64)
}
number! {
    /// The term in which a partition's leader was elected, as Kafka clients see it.
    LeaderEpoch(i32)
}
number! {
    /// A node, which Kafka calls a broker.
    NodeId(i32)
}
number! {
    /// A member of a Raft group. It is never zero, and a replica that is rebuilt gets a new one.
    ReplicaId(u64)
}
number! {
    /// A shard of this node. It appears in no peer message or cluster metadata.
    ShardId(usize)
}
number! {
    /// An idempotent producer.
    ProducerId(i64)
}
uuid! {
    /// A topic. One that is made again under the same name has a new id.
    TopicId
}
uuid! {
    /// A cluster.
    ClusterId
}

impl Offset {
    /// Beyond any real log, and low enough that adding a count cannot overflow.
    pub const MAX: Self = Self(1 << 62);

    pub fn is_in_range(self) -> bool {
        (0..=Self::MAX.0).contains(&self.0)
    }
}

impl LogIndex {
    /// As [`Offset::MAX`] is.
    pub const MAX: Self = Self(1 << 62);

    pub fn is_of_an_entry(self) -> bool {
        (1..=Self::MAX.0).contains(&self.0)
    }
}

impl Term {
    /// The last that is also a leader epoch.
    pub const MAX: Self = Self(i32::MAX as u64);
}

impl ReplicaId {
    /// `serial` is from 1. As the id names its node, a message finds its way with no metadata.
    pub fn new(node: NodeId, serial: u32) -> Self {
        Self(u64::from(serial) << 32 | u64::from(node.0.cast_unsigned()))
    }

    pub fn node(self) -> NodeId {
        NodeId(self.0 as i32)
    }
}

impl From<Term> for LeaderEpoch {
    fn from(term: Term) -> Self {
        Self(i32::try_from(term.0).expect("a partition has fewer than 2^31 elections"))
    }
}

/// A partition, and the Raft group that replicates it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PartitionId {
    pub topic: TopicId,
    pub index: i32,
}

impl PartitionId {
    /// The metadata group, under the topic id that Kafka reserves for its own.
    pub const METADATA: Self = Self {
        topic: TopicId(Uuid::from_u128(1)),
        index: 0,
    };

    pub fn store(self) -> pb::PartitionId {
        pb::PartitionId {
            topic: Bytes::copy_from_slice(self.topic.0.as_bytes()),
            index: self.index,
        }
    }

    pub fn load(stored: &pb::PartitionId) -> Option<Self> {
        Some(Self {
            topic: TopicId(Uuid::from_slice(&stored.topic).ok()?),
            index: stored.index,
        })
    }

    /// The shard that owns this partition's replica on a node with `shard_count` shards.
    ///
    /// A topic's partitions go round the shards, and the metadata group is on shard 0. Stored data
    /// depends on this function.
    pub fn shard(self, shard_count: usize) -> ShardId {
        let (high_bits, _) = self.topic.0.as_u64_pair();
        let first = high_bits % shard_count as u64;
        ShardId(((first + u64::from(self.index.unsigned_abs())) % shard_count as u64) as usize)
    }
}

impl fmt::Display for PartitionId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.topic, self.index)
    }
}
