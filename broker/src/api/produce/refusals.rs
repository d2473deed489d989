//! The idempotent batches that one connection was told to send again.
//!
//! A partition lets a producer that it does not know start at any sequence, and it never saw a
//! batch that was refused on the way to it. So the producer's later batches, which are in flight
//! already, are marked here until the refused one returns. That may be to another node, so the mark
//! counts only while the partition does not know the producer.

use std::collections::BTreeMap;

use bytes::Bytes;
use millrace_proto::ProducerId;
use millrace_proto::batch::{self, Batch};
use millrace_proto::wire::TopicKey;

/// With the longest names, this is about 400 KiB. One more takes the place of another.
const MAX_REFUSALS: usize = 1024;
/// No topic can come to have a longer name.
const MAX_TOPIC_NAME_BYTES: usize = 249;

#[derive(Default)]
pub(crate) struct Refusals(BTreeMap<(ProducerId, i32, TopicKey), Refused>);

#[derive(Clone, Copy)]
struct Refused {
    epoch: i16,
    sequence: i32,
}

impl Refused {
    /// Sequences wrap at 2^31, so "after" is within the next half of them.
    fn is_before(self, batch: &Batch) -> bool {
        let distance = batch.base_sequence().wrapping_sub(self.sequence) & i32::MAX;
        self.epoch == batch.producer_epoch() && (1..1 << 30).contains(&distance)
    }
}

impl Refusals {
    pub(super) fn remember(&mut self, topic: &TopicKey, index: i32, records: Bytes) {
        let Some(Ok(batch)) = batch::split(records).next() else {
            return;
        };
        let Some(producer) = batch.producer_id() else {
            return;
        };
        if matches!(topic, TopicKey::Name(name) if name.len() > MAX_TOPIC_NAME_BYTES) {
            return;
        }
        let key = (producer, index, topic.detached());
        match self.0.get(&key) {
            Some(earlier) if earlier.is_before(&batch) => return,
            None if self.0.len() == MAX_REFUSALS => drop(self.0.pop_first()),
            _ => {}
        }
        let (epoch, sequence) = (batch.producer_epoch(), batch.base_sequence());
        self.0.insert(key, Refused { epoch, sequence });
    }

    /// Whether the batch comes after one that was refused.
    pub(super) fn holds_back(&mut self, topic: &TopicKey, index: i32, batch: &Batch) -> bool {
        let Some(producer) = batch.producer_id().filter(|_| !self.0.is_empty()) else {
            return false;
        };
        let key = (producer, index, topic.clone());
        if self
            .0
            .get(&key)
            .is_some_and(|refused| refused.is_before(batch))
        {
            return true;
        }
        // The partition is about to know this producer, and keeps its order from here on.
        self.0.remove(&key);
        false
    }
}
