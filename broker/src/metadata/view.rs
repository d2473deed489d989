//! A shard's own copy of the newest image, and of who leads each partition.
//!
//! Leaders are not in the metadata log. A partition's owner announces itself to every shard, and
//! the highest epoch wins. The table has rows only for topics that are in the image.

use std::cell::RefCell;
use std::sync::Arc;

use millrace_proto::{ClusterId, IdMap, LeaderEpoch, NodeId, PartitionId, TopicId};
use millrace_shard::sync::Notify;

use super::Image;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Leader {
    pub node: NodeId,
    pub epoch: LeaderEpoch,
}

pub struct View {
    image: RefCell<Arc<Image>>,
    leaders: RefCell<IdMap<TopicId, TopicLeaders>>,
    changed: Notify,
}

#[derive(Default)]
struct TopicLeaders {
    by_index: Vec<Option<Leader>>,
    known_count: usize,
}

impl View {
    pub fn new(cluster_id: ClusterId) -> Self {
        Self {
            image: RefCell::new(Arc::new(Image::empty(cluster_id))),
            leaders: RefCell::default(),
            changed: Notify::default(),
        }
    }

    pub fn image(&self) -> Arc<Image> {
        self.image.borrow().clone()
    }

    pub fn leader(&self, id: PartitionId) -> Option<Leader> {
        let leaders = self.leaders.borrow();
        *leaders.get(&id.topic)?.by_index.get(id.index as usize)?
    }

    /// Waits until each partition of a topic has a leader, or the topic is not in the image.
    pub async fn all_led(&self, topic: TopicId) {
        let lacks_leader = |row: &TopicLeaders| row.known_count < row.by_index.len();
        while self.leaders.borrow().get(&topic).is_some_and(lacks_leader) {
            self.changed.notified().await;
        }
    }

    /// Takes an image that differs from the last in the `changed` topics.
    pub fn install(&self, image: Arc<Image>, changed: &[TopicId]) {
        let mut leaders = self.leaders.borrow_mut();
        for &id in changed {
            match image.topic_by_id(id) {
                Some(topic) => leaders
                    .entry(id)
                    .or_default()
                    .by_index
                    .resize(topic.partitions.len(), None),
                None => _ = leaders.remove(&id),
            }
        }
        self.image.replace(image);
        self.changed.notify();
    }

    /// Takes an announcement. One for a topic that has since been deleted is dropped.
    pub fn learn(&self, announced: &[(PartitionId, Leader)]) {
        let mut leaders = self.leaders.borrow_mut();
        for &(id, leader) in announced {
            let Some(row) = leaders.get_mut(&id.topic) else {
                continue;
            };
            let known = &mut row.by_index[id.index as usize];
            row.known_count += usize::from(known.is_none());
            if known.is_none_or(|known| known.epoch < leader.epoch) {
                *known = Some(leader);
            }
        }
        self.changed.notify();
    }
}
