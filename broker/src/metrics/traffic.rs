//! Records and bytes, for the whole shard and for each topic that has series of its own.
//!
//! Those are the first by name, so every node picks the same and sums over nodes are whole. Their
//! counters are made when the image changes, so that no request has to.

use std::collections::BTreeMap;

use kafka_protocol::protocol::StrBytes;
use millrace_proto::wire::{FetchReply, TopicKey};
use millrace_proto::{IdMap, TopicId};

use super::Metrics;
use crate::config::Config;
use crate::metadata::Image;

#[derive(Clone, Copy, Default)]
pub(super) struct Traffic {
    pub produced_records: u64,
    pub produced_bytes: u64,
    pub fetched_bytes: u64,
}

impl Traffic {
    pub fn add(&mut self, other: Self) {
        self.produced_records += other.produced_records;
        self.produced_bytes += other.produced_bytes;
        self.fetched_bytes += other.fetched_bytes;
    }
}

#[derive(Default)]
pub(super) struct TopicTraffic {
    by_id: IdMap<TopicId, Traffic>,
    ids: BTreeMap<StrBytes, TopicId>,
}

impl TopicTraffic {
    pub fn of(&self, topic: TopicId) -> Traffic {
        self.by_id.get(&topic).copied().unwrap_or_default()
    }

    fn find(&mut self, key: &TopicKey) -> Option<&mut Traffic> {
        match key {
            TopicKey::Id(id) => self.by_id.get_mut(id),
            TopicKey::Name(name) => self.by_id.get_mut(self.ids.get::<StrBytes>(name)?),
        }
    }
}

impl Metrics {
    /// Call it as soon as the shard has the image.
    pub fn image_changed(&self, image: &Image, config: &Config) {
        let TopicTraffic { by_id, ids } = &mut *self.topics.borrow_mut();
        let named = || image.topics().take(config.metrics_topics);
        let last = named().last().map(|topic| &topic.name.0);
        ids.retain(|name, id| {
            let stays = Some(name) <= last && image.topic_by_id(*id).is_some();
            if !stays {
                by_id.remove(id);
            }
            stays
        });
        for topic in named() {
            by_id.entry(topic.id).or_insert_with(|| {
                ids.insert(topic.name.0.clone(), topic.id);
                Traffic::default()
            });
        }
    }

    /// Counts a batch that has been stored.
    #[inline]
    pub fn count_produced(&self, topic: TopicId, records: i32, bytes: usize) {
        let batch = Traffic {
            produced_records: records as u64,
            produced_bytes: bytes as u64,
            fetched_bytes: 0,
        };
        self.tally.borrow_mut().traffic.add(batch);
        if let Some(traffic) = self.topics.borrow_mut().by_id.get_mut(&topic) {
            traffic.add(batch);
        }
    }

    pub fn count_fetched(&self, reply: &FetchReply) {
        let (mut tally, mut topics) = (self.tally.borrow_mut(), self.topics.borrow_mut());
        for partition in reply.partitions.iter().filter(|p| !p.batches.is_empty()) {
            let sizes = partition.batches.iter().map(|placed| placed.batch.size());
            let bytes = sizes.sum::<usize>() as u64;
            tally.traffic.fetched_bytes += bytes;
            if let Some(traffic) = topics.find(&partition.topic) {
                traffic.fetched_bytes += bytes;
            }
        }
    }
}
