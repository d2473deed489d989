//! The partitions that one consumer fetches, as its connection remembers them.
//!
//! Every change to a cursor is also queued for the partition's shard, and goes out with the next
//! round. So a watch holds the same cursors as its session whenever it answers.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use kafka_protocol::ResponseError;
use kafka_protocol::messages::fetch_request::FetchPartition;
use kafka_protocol::messages::{FetchRequest, TopicName};
use millrace_proto::batch::Placed;
use millrace_proto::wire::{FetchedPartition, TopicKey};
use millrace_proto::{Offset, PartitionId, ShardId, TopicId};
use millrace_shard::budget::{Budget, Charge};
use millrace_shard::env::Env;
use millrace_shard::mesh::Mesh;
use millrace_shard::replicas::ReadLimit;
use slab::Slab;
use uuid::Uuid;

use super::gather::Standing;
use super::{Cursor, Nearby, News, WatchId};
use crate::Broker;
use crate::api::partition::{claimed_epoch, find_partition, find_topic, is_read_committed};
use crate::connection::Lease;
use crate::metadata::Image;
use crate::security::acl::Operation::Read;
use crate::security::acl::{Access, ResourceType};

/// What a partition takes here and in its watch, apart from its topic's name.
const ENTRY_BYTES: usize = 400;
/// The last eighth of the budget is for sessions of up to this size, which is 128 partitions.
const SMALL_SESSION_BYTES: usize = 64 << 10;

pub(crate) struct Session<E: Env> {
    pub(super) id: i32,
    pub(super) next_epoch: i32,
    /// Whether topics are named by id.
    pub(super) by_id: bool,
    /// For the request at hand.
    pub nearby: Nearby,
    read_committed: bool,
    entries: Slab<Entry>,
    slots: BTreeMap<TopicKey, BTreeMap<i32, usize>>,
    /// The slots of the partitions that do not exist, or that the client may not read.
    unknown: BTreeMap<usize, ResponseError>,
    /// During a full fetch, every slot in the request's order. Otherwise empty.
    listed: Vec<usize>,
    next_rank: u64,
    /// The image that the entries were looked up in.
    image: Weak<Image>,
    pub(super) owners: Vec<Owner>,
    watch: WatchId,
    mesh: Mesh<Broker<E>>,
    charge: Charge,
    budget: Budget,
    /// Whether the budget covers it.
    has_room: bool,
    /// Its charge after the last request.
    settled_bytes: usize,
}

struct Entry {
    topic: TopicKey,
    index: i32,
    id: Option<PartitionId>,
    cursor: Cursor,
    /// Set only while a full fetch is being applied.
    is_listed: bool,
}

/// A shard, as far as this session goes.
#[derive(Default)]
pub(super) struct Owner {
    pub partition_count: usize,
    pub standing: Option<Standing>,
    updates: Vec<(PartitionId, Option<Cursor>)>,
    has_watch: bool,
}

impl<E: Env> Session<E> {
    pub(super) fn new(broker: &Broker<E>, by_id: bool) -> Self {
        let budget = broker.clients.memory.sessions.clone();
        Self {
            id: 0,
            next_epoch: 0,
            by_id,
            nearby: Nearby::default(),
            read_committed: false,
            entries: Slab::new(),
            slots: BTreeMap::new(),
            unknown: BTreeMap::new(),
            listed: Vec::new(),
            next_rank: 0,
            image: Weak::new(),
            owners: broker.shards().map(|_| Owner::default()).collect(),
            watch: (broker.mesh.id(), broker.watches.next_number()),
            mesh: broker.mesh.clone(),
            charge: budget.force(0),
            budget,
            has_room: true,
            settled_bytes: 0,
        }
    }

    /// Applies a full fetch, after which the session has just the partitions that it lists.
    pub(super) fn replace(&mut self, image: &Arc<Image>, access: &Access, request: &FetchRequest) {
        self.follow(image, access);
        self.isolate(request);
        for topic in &request.topics {
            let key = self.key(&topic.topic, topic.topic_id);
            for partition in &topic.partitions {
                let slot = self.find_or_add(image, access, &key, partition.partition);
                let mut rank = None;
                if !std::mem::replace(&mut self.entries[slot].is_listed, true) {
                    rank = Some(self.listed.len() as u64);
                    self.listed.push(slot);
                }
                self.aim(slot, partition, rank);
            }
        }
        self.next_rank = self.listed.len() as u64;
        let unlisted = self
            .entries
            .iter_mut()
            .filter_map(|(slot, entry)| (!std::mem::take(&mut entry.is_listed)).then_some(slot));
        for slot in unlisted.collect::<Vec<_>>() {
            self.remove(slot);
        }
        self.close_unused_watches();
    }

    /// Applies an incremental fetch.
    pub(super) fn amend(&mut self, image: &Arc<Image>, access: &Access, request: &FetchRequest) {
        self.follow(image, access);
        self.isolate(request);
        for topic in &request.topics {
            let key = self.key(&topic.topic, topic.topic_id);
            for partition in &topic.partitions {
                let slot = self.find_or_add(image, access, &key, partition.partition);
                self.aim(slot, partition, None);
            }
        }
        for topic in &request.forgotten_topics_data {
            let key = self.key(&topic.topic, topic.topic_id);
            for &index in &topic.partitions {
                if let Some(slot) = self.find(&key, index) {
                    self.remove(slot);
                }
            }
        }
        self.close_unused_watches();
    }

    pub fn has_seen(&self, image: &Arc<Image>) -> bool {
        self.image.as_ptr() == Arc::as_ptr(image)
    }

    /// Refuses what a newer image no longer lets the client read, with the news of it.
    pub fn revoke(&mut self, image: &Image, access: &Access, news: &mut Vec<News>) {
        let slots = self.entries.iter().map(|(slot, _)| slot);
        for slot in Vec::from_iter(slots.filter(|&slot| !self.may_read(image, access, slot))) {
            (self.unknown).insert(slot, ResponseError::TopicAuthorizationFailed);
            self.set_id(slot, None);
        }
        news.retain(|news| !self.unknown.contains_key(&news.slot));
    }

    /// The partitions of the response, within `limit`. The client is taken to have been told.
    pub fn answer(&mut self, mut news: Vec<News>, mut limit: ReadLimit) -> Vec<FetchedPartition> {
        news.sort_unstable_by_key(|news| news.rank);
        let mut partitions = Vec::with_capacity(news.len().max(self.listed.len()));
        let is_full = self.is_full();
        self.listed.retain(|slot| !self.unknown.contains_key(slot));
        let mut listed = std::mem::take(&mut self.listed).into_iter();
        for mut news in news {
            let quiet = listed.by_ref().take_while(|&slot| slot != news.slot);
            partitions.extend(quiet.map(|slot| self.entries[slot].describe()));
            let mut cursor = self.entries[news.slot].cursor;
            trim(&mut news.batches, cursor.max_bytes, &mut limit);
            let is_new =
                news.marks.is_err() || news.read_from.is_some() || news.marks.ok() != cursor.told;
            cursor.told = news.marks.ok();
            // A full fetch gives its own order, which the session keeps, as in Kafka.
            if !news.batches.is_empty() && !is_full {
                cursor.rank = self.last_rank();
            }
            self.set_cursor(news.slot, cursor);
            if is_full || is_new || !news.batches.is_empty() {
                partitions.push(FetchedPartition {
                    error: news.marks.err(),
                    read_from: news.read_from,
                    batches: news.batches,
                    aborted: news.aborted,
                    ..self.entries[news.slot].describe()
                });
            }
        }
        partitions.extend(listed.map(|slot| self.entries[slot].describe()));
        self.answer_unknown(is_full, &mut partitions);
        partitions
    }

    /// As in Kafka, partitions that do not exist come last, and unknown ids first among them. After
    /// a full fetch they keep those places in the session.
    fn answer_unknown(&mut self, is_full: bool, partitions: &mut Vec<FetchedPartition>) {
        let mut unknown = Vec::from_iter(self.unknown.iter().map(|(&slot, &error)| (slot, error)));
        unknown.sort_unstable_by_key(|&(slot, error)| {
            let is_known_topic_id = error != ResponseError::UnknownTopicId;
            (is_known_topic_id, self.entries[slot].cursor.rank)
        });
        for (slot, error) in unknown {
            if is_full {
                self.entries[slot].cursor.rank = self.last_rank();
            }
            partitions.push(FetchedPartition {
                error: Some(error),
                ..self.entries[slot].describe()
            });
        }
    }

    /// The shards that own its partitions.
    pub(super) fn take_updates(&mut self, shard: ShardId) -> Vec<(PartitionId, Option<Cursor>)> {
        let owner = &mut self.owners[shard.0];
        owner.has_watch = true;
        std::mem::take(&mut owner.updates)
    }

    pub(super) fn watch(&self) -> WatchId {
        self.watch
    }

    /// Whether the reply to the request at hand lists every partition.
    pub(super) fn is_full(&self) -> bool {
        !self.listed.is_empty()
    }

    pub(super) fn has_unknown(&self) -> bool {
        !self.unknown.is_empty()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    /// Whether the shard's memory for sessions covers this one.
    pub fn has_room(&self) -> bool {
        self.has_room
    }

    /// Call it once a request has been applied. A session that does not fit lasts for that request
    /// only, so `lease` pays for it, and the sessions that did fit are not disturbed.
    pub(super) fn settle(&mut self, lease: &mut Lease) {
        let (bytes, free_bytes) = (self.charge.bytes(), self.budget.free_bytes());
        let paid_bytes = std::mem::replace(&mut self.settled_bytes, bytes);
        self.has_room = match bytes {
            _ if bytes <= paid_bytes => true,
            ..=SMALL_SESSION_BYTES => free_bytes > 0,
            _ => free_bytes > self.budget.used_bytes() / 7,
        };
        if !self.has_room {
            lease.add_bytes(bytes);
            self.charge.resize(0);
        }
    }

    fn key(&self, name: &TopicName, id: Uuid) -> TopicKey {
        match self.by_id {
            true => TopicKey::Id(TopicId(id)),
            false => TopicKey::Name(name.0.clone()),
        }
    }

    fn find(&self, topic: &TopicKey, index: i32) -> Option<usize> {
        self.slots.get(topic)?.get(&index).copied()
    }

    fn find_or_add(
        &mut self,
        image: &Image,
        access: &Access,
        topic: &TopicKey,
        index: i32,
    ) -> usize {
        if let Some(slot) = self.find(topic, index) {
            return slot;
        }
        let known = self.slots.get_key_value(topic);
        let topic = known.map_or_else(|| topic.detached(), |(known, _)| known.clone());
        if known.is_none() {
            self.charge
                .resize(self.charge.bytes() + topic_bytes(&topic));
        }
        let slot = self.entries.vacant_key();
        self.slots
            .entry(topic.clone())
            .or_default()
            .insert(index, slot);
        let cursor = Cursor {
            slot,
            rank: self.last_rank(),
            offset: Offset(0),
            max_bytes: 0,
            epoch: None,
            read_committed: self.read_committed,
            told: None,
        };
        // The slab never shrinks, so a slot is paid for once and for good.
        let capacity = self.entries.capacity();
        self.entries.insert(Entry {
            topic,
            index,
            id: None,
            cursor,
            is_listed: false,
        });
        let grown_bytes = (self.entries.capacity() - capacity) * ENTRY_BYTES;
        self.charge.resize(self.charge.bytes() + grown_bytes);
        self.look_up(image, access, slot);
        slot
    }

    fn remove(&mut self, slot: usize) {
        self.set_id(slot, None);
        self.unknown.remove(&slot);
        let entry = self.entries.remove(slot);
        let indexes = self
            .slots
            .get_mut(&entry.topic)
            .expect("an entry has a slot");
        indexes.remove(&entry.index);
        if indexes.is_empty() {
            self.slots.remove(&entry.topic);
            self.charge
                .resize(self.charge.bytes() - topic_bytes(&entry.topic));
        }
    }

    fn last_rank(&mut self) -> u64 {
        self.next_rank += 1;
        self.next_rank
    }

    fn aim(&mut self, slot: usize, asked: &FetchPartition, rank: Option<u64>) {
        let old = self.entries[slot].cursor;
        let cursor = Cursor {
            rank: rank.unwrap_or(old.rank),
            offset: Offset(asked.fetch_offset),
            max_bytes: asked.partition_max_bytes.try_into().unwrap_or(0),
            // Unlike the other APIs, Kafka's Fetch takes any negative epoch for none.
            epoch: claimed_epoch(asked.current_leader_epoch.max(-1)),
            ..old
        };
        self.set_cursor(slot, cursor);
    }

    fn set_cursor(&mut self, slot: usize, cursor: Cursor) {
        let entry = &mut self.entries[slot];
        if std::mem::replace(&mut entry.cursor, cursor) != cursor
            && let Some(id) = entry.id
        {
            self.owner(id).updates.push((id, Some(cursor)));
        }
    }

    /// Each request gives the isolation level anew.
    fn isolate(&mut self, request: &FetchRequest) {
        let read_committed = is_read_committed(request.isolation_level) == Ok(true);
        if std::mem::replace(&mut self.read_committed, read_committed) != read_committed {
            for cursor in Vec::from_iter(self.entries.iter().map(|(_, entry)| entry.cursor)) {
                self.set_cursor(
                    cursor.slot,
                    Cursor {
                        read_committed,
                        ..cursor
                    },
                );
            }
        }
    }

    /// Topics may have come, gone, or come again under the same name, and ACLs may have changed.
    /// So while the image stays, a partition costs no check.
    fn follow(&mut self, image: &Arc<Image>, access: &Access) {
        if !self.has_seen(image) {
            self.image = Arc::downgrade(image);
            for slot in self
                .entries
                .iter()
                .map(|(slot, _)| slot)
                .collect::<Vec<_>>()
            {
                self.look_up(image, access, slot);
            }
        }
    }

    fn may_read(&self, image: &Image, access: &Access, slot: usize) -> bool {
        let entry = &self.entries[slot];
        let name = match &entry.topic {
            TopicKey::Name(name) => Some(name),
            TopicKey::Id(id) => image.topic_by_id(*id).map(|topic| &topic.name.0),
        };
        let Some(name) = name.filter(|name| !access.allows(Read, ResourceType::Topic, name)) else {
            return true;
        };
        // The log gets a line for the topic, and not for each of its partitions.
        let is_first = self.slots[&entry.topic].values().next() == Some(&slot);
        is_first && access.check(Read, ResourceType::Topic, name).is_ok()
    }

    fn look_up(&mut self, image: &Image, access: &Access, slot: usize) {
        let entry = &self.entries[slot];
        let found = match self.may_read(image, access, slot) {
            true => find_partition(find_topic(image, &entry.topic), entry.index),
            false => Err(ResponseError::TopicAuthorizationFailed),
        };
        match found {
            Ok(_) => self.unknown.remove(&slot),
            Err(error) => self.unknown.insert(slot, error),
        };
        self.set_id(slot, found.ok());
    }

    fn set_id(&mut self, slot: usize, id: Option<PartitionId>) {
        let entry = &mut self.entries[slot];
        let old = std::mem::replace(&mut entry.id, id);
        if old == id {
            return;
        }
        entry.cursor.told = None;
        let cursor = entry.cursor;
        if let Some(old) = old {
            self.owner(old).partition_count -= 1;
            self.owner(old).updates.push((old, None));
        }
        if let Some(id) = id {
            self.owner(id).partition_count += 1;
            self.owner(id).updates.push((id, Some(cursor)));
        }
    }

    fn owner(&mut self, id: PartitionId) -> &mut Owner {
        let shard = id.shard(self.owners.len());
        &mut self.owners[shard.0]
    }

    fn close_unused_watches(&mut self) {
        let watch = self.watch;
        for (shard, owner) in self.owners.iter_mut().enumerate() {
            if owner.partition_count == 0 && std::mem::take(owner).has_watch {
                self.mesh
                    .send(ShardId(shard), move |owner| owner.watches.close(watch));
            }
        }
    }
}

impl<E: Env> Drop for Session<E> {
    fn drop(&mut self) {
        self.owners
            .iter_mut()
            .for_each(|owner| owner.partition_count = 0);
        self.close_unused_watches();
    }
}

impl Entry {
    /// The partition with no records, as the client was last told of it.
    fn describe(&self) -> FetchedPartition {
        let told = self.cursor.told;
        FetchedPartition {
            topic: self.topic.clone(),
            index: self.index,
            error: None,
            high_watermark: told.map_or(Offset(-1), |marks| marks.high_watermark),
            last_stable: told.map_or(Offset(-1), |marks| marks.last_stable),
            log_start: told.map_or(Offset(-1), |marks| marks.log_start),
            read_from: None,
            batches: Vec::new(),
            aborted: Vec::new(),
        }
    }
}

fn topic_bytes(topic: &TopicKey) -> usize {
    match topic {
        TopicKey::Name(name) => ENTRY_BYTES + name.len(),
        TopicKey::Id(_) => ENTRY_BYTES,
    }
}

/// Keeps the batches that fit both the partition's limit and the response's, and uses that up.
fn trim(batches: &mut Vec<Placed>, mut partition_bytes: usize, limit: &mut ReadLimit) {
    let fitting = batches.iter().take_while(|placed| {
        let size = placed.batch.size();
        let fits =
            std::mem::take(&mut limit.at_least_one) || size <= partition_bytes.min(limit.max_bytes);
        if fits {
            partition_bytes = partition_bytes.saturating_sub(size);
            limit.max_bytes = limit.max_bytes.saturating_sub(size);
        }
        fits
    });
    let count = fitting.count();
    batches.truncate(count);
}
