//! What the log holds of a consumer group: Kafka's six kinds of record, each in its version 0.
//!
//! No record's meaning depends on another's, or on where it stands among them. So a load gives the
//! same group whatever compaction has removed.

mod codec;
mod fields;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use millrace_proto::{PartitionId, Timestamp, TopicId};

use crate::group::messages::{Protocol, Text};

/// A key, apart from the group's id, with its value. `None` deletes the key.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Part {
    Epoch(Option<Epoch>),
    TargetEpoch(Option<TargetEpoch>),
    /// By member id, as are the next two.
    Profile(Text, Option<Arc<Profile>>),
    Target(Text, Option<Arc<Partitions>>),
    Holding(Text, Option<Arc<Holding>>),
    /// By regular expression.
    Matches(Text, Option<Arc<Matches>>),
}

pub type Partitions = BTreeSet<PartitionId>;

/// Partitions, each with the member epoch in which it was given.
pub type Grants = BTreeMap<PartitionId, i32>;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Epoch {
    pub number: i32,
    /// Of the topics that the last target assignment was worked out for.
    pub topics_hash: i64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct TargetEpoch {
    pub number: i32,
    /// `None` if no assignor has run yet.
    pub assigned_at: Option<Timestamp>,
}

/// What a member has said of itself.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Profile {
    pub instance_id: Option<Text>,
    pub rack_id: Option<Text>,
    pub client_id: Text,
    pub client_host: Text,
    pub subscription: Arc<Subscription>,
    pub rebalance_timeout: Duration,
    pub assignor: Option<Text>,
    /// Only if it speaks the classic protocol.
    pub classic: Option<Classic>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Subscription {
    /// A regular expression, or empty.
    pub pattern: Text,
    pub topics: BTreeSet<Text>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Classic {
    pub session_timeout: Duration,
    /// The most wanted first. There is at least one.
    pub protocols: Vec<Protocol>,
}

/// How far a member has come towards its target.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Holding {
    pub epoch: i32,
    pub previous_epoch: i32,
    pub progress: Progress,
    pub assigned: Grants,
    /// It has been told to give these up, and has not said that it has.
    pub revoking: Grants,
}

/// The numbers are Kafka's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Progress {
    /// It has the whole target of its epoch.
    #[default]
    Stable = 0,
    Revoking = 1,
    /// Others still hold some of its target.
    Waiting = 2,
}

/// The topics that a regular expression matched.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Matches {
    pub topics: BTreeSet<Text>,
    pub found_at: Timestamp,
}

impl Holding {
    /// The partitions that no other member may have.
    pub fn held(&self) -> impl Iterator<Item = &PartitionId> {
        self.assigned.keys().chain(self.revoking.keys())
    }
}

/// Groups sorted partitions by their topic.
pub fn by_topic<'a>(
    partitions: impl IntoIterator<Item = &'a PartitionId>,
) -> Vec<(TopicId, Vec<i32>)> {
    let mut topics: Vec<(_, Vec<i32>)> = Vec::new();
    for partition in partitions {
        match topics.last_mut() {
            Some((topic, indexes)) if *topic == partition.topic => indexes.push(partition.index),
            _ => topics.push((partition.topic, vec![partition.index])),
        }
    }
    topics
}
