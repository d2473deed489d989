//! How far the groups that a shard coordinates are behind the ends of their partitions.
//!
//! It walks over their committed offsets twice: for the topics whose ends it needs, and then for
//! the lag. So it never holds more than the pairs of a group and a topic that get series.

use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap};
use std::rc::Rc;
use std::sync::Arc;

use millrace_proto::TopicId;
use millrace_shard::env::Env;

use super::STEP;
use super::ends::Ends;
use crate::Broker;
use crate::coordination::Text;
use crate::group::{self, Committed};
use crate::metadata::Image;

/// One group in one topic. Those that are furthest behind sort first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Lag {
    pub records: Reverse<u64>,
    pub group: Text,
    pub topic: Text,
    /// The sum of its committed offsets.
    pub committed: u64,
    pub members: usize,
}

#[derive(Default)]
pub(super) struct Lags {
    pub worst: BinaryHeap<Lag>,
    /// Of all pairs, and not only the worst.
    pub pairs: usize,
    pub records: u64,
    /// Offsets in partitions whose ends are not known.
    pub unknown: usize,
    pub groups: usize,
}

impl Lags {
    pub fn add(&mut self, lag: Lag, limit: usize) {
        self.pairs += 1;
        self.records = self.records.saturating_add(lag.records.0);
        self.worst.push(lag);
        if self.worst.len() > limit {
            self.worst.pop();
        }
    }
}

/// The topics in which its groups have committed offsets.
pub(super) async fn topics_read<E: Env>(broker: Rc<Broker<E>>) -> BTreeSet<TopicId> {
    let mut topics = BTreeSet::new();
    group::each_offset(&broker, STEP, |at| _ = topics.insert(at.partition.topic)).await;
    topics
}

pub(super) async fn lags<E: Env>(
    broker: Rc<Broker<E>>,
    image: Arc<Image>,
    ends: Arc<Ends>,
) -> Lags {
    let (mut lags, limit) = (Lags::default(), broker.config.metrics_groups);
    let mut current: Option<Lag> = None;
    let add = |at: Committed<'_>| {
        // A deleted topic's offsets may stay for a while, and a negative one means none.
        let Ok(offset) = u64::try_from(at.offset.0) else {
            return;
        };
        if image.partition(at.partition).is_none() {
            return;
        }
        let is_other = |lag: &mut Lag| lag.group != *at.group || lag.topic != *at.topic;
        if let Some(whole) = current.take_if(is_other) {
            lags.add(whole, limit);
        }
        let lag = current.get_or_insert_with(|| Lag {
            records: Reverse(0),
            group: at.group.clone(),
            topic: at.topic.clone(),
            committed: 0,
            members: at.members,
        });
        lag.committed = lag.committed.saturating_add(offset);
        match ends.of(at.partition) {
            Some(end) => lag.records.0 += (end.0 as u64).saturating_sub(offset),
            None => lags.unknown += 1,
        }
    };
    let groups = group::each_offset(&broker, STEP, add).await;
    if let Some(last) = current {
        lags.add(last, limit);
    }
    Lags { groups, ..lags }
}
