//! The offsets that open transactions have written.
//!
//! Of two writes to a key the later in the log wins, whichever commits first. Compaction picks the
//! same one, so a load gives the same offsets before and after it.

use std::collections::{BTreeMap, BTreeSet};

use millrace_proto::ProducerId;

use super::messages::Text;
use super::record::{OffsetKey, OffsetValue};
use super::stored::offset_bytes;

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Staged {
    /// In the log's order, and one for a producer at most.
    by_key: BTreeMap<OffsetKey, Vec<Stage>>,
    by_producer: BTreeMap<ProducerId, BTreeSet<OffsetKey>>,
    bytes: usize,
}

#[derive(Debug, PartialEq, Eq)]
struct Stage {
    producer: ProducerId,
    value: OffsetValue,
    /// A later write to the key has taken effect.
    is_overtaken: bool,
}

impl Staged {
    pub fn add(&mut self, producer: ProducerId, key: OffsetKey, value: OffsetValue) {
        self.take(producer, &key, false);
        self.bytes += offset_bytes(&key, &value.position);
        (self.by_producer.entry(producer).or_default()).insert(key.clone());
        self.by_key.entry(key).or_default().push(Stage {
            producer,
            value,
            is_overtaken: false,
        });
    }

    /// The key has been written outside any transaction.
    pub fn overtake(&mut self, key: &OffsetKey) {
        let stages = self.by_key.get_mut(key).into_iter().flatten();
        stages.for_each(|stage| stage.is_overtaken = true);
    }

    /// The key has been deleted.
    pub fn forget(&mut self, key: &OffsetKey) {
        for stage in self.by_key.remove(key).into_iter().flatten() {
            self.bytes -= offset_bytes(key, &stage.value.position);
            let keys = self.by_producer.get_mut(&stage.producer);
            if keys.is_some_and(|keys| keys.remove(key) && keys.is_empty()) {
                self.by_producer.remove(&stage.producer);
            }
        }
    }

    /// Ends a transaction, and gives the offsets that take effect.
    pub fn end(&mut self, producer: ProducerId, commits: bool) -> Vec<(OffsetKey, OffsetValue)> {
        let keys = self.by_producer.remove(&producer).into_iter().flatten();
        let settled = keys.filter_map(|key| {
            let stage = self.take(producer, &key, commits)?;
            (commits && !stage.is_overtaken).then_some((key, stage.value))
        });
        settled.collect()
    }

    fn take(&mut self, producer: ProducerId, key: &OffsetKey, overtakes: bool) -> Option<Stage> {
        let stages = self.by_key.get_mut(key)?;
        let at = stages.iter().position(|stage| stage.producer == producer)?;
        let stage = stages.remove(at);
        (stages[..at].iter_mut()).for_each(|earlier| earlier.is_overtaken |= overtakes);
        if stages.is_empty() {
            self.by_key.remove(key);
        }
        self.bytes -= offset_bytes(key, &stage.value.position);
        Some(stage)
    }

    pub fn keys(&self) -> impl Iterator<Item = &OffsetKey> {
        self.by_key.keys()
    }

    pub fn keys_of<'a>(&'a self, group: &'a Text) -> impl Iterator<Item = &'a OffsetKey> {
        let first = OffsetKey::new(group, &Text::default(), 0);
        let keys = self.by_key.range(first..).map(|(key, _)| key);
        keys.take_while(move |key| key.group == *group)
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }
}
