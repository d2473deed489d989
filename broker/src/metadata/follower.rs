//! Turns the committed metadata log into images, and gives each to every shard.
//!
//! It reads the log as any replica could, whoever wrote it, and start-up is just its first round.
//! A round reads to the end of the log before it publishes, so a shard never reconciles against
//! half a log, and changes that arrive during a round share the next image.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::rc::Rc;
use std::sync::Arc;

use futures::future::join_all;
use millrace_proto::batch::{Batch, BatchBuilder, Codec};
use millrace_proto::stored::metadata::{Record, record::Change};
use millrace_proto::{Offset, PartitionId, ReplicaId, Timestamp, TopicId};
use millrace_shard::env::{Env, Lane};
use millrace_shard::replicas::{PartitionError, ReadLimit, ReplicaSpec, Watcher};
use millrace_shard::sync::Notify;
use prost::Message;

use super::{Image, reconcile};
use crate::Broker;

/// Enough to replay thousands of topics in a read.
const READ_LIMIT: ReadLimit = ReadLimit {
    max_bytes: 1 << 20,
    at_least_one: true,
};
const SEGMENT_BYTES: u64 = 64 << 20;
const SOLE_VOTER: ReplicaId = ReplicaId(1);

#[derive(Debug, thiserror::Error)]
pub enum MetadataError {
    #[error("the metadata log cannot be read ({0:?}); restore the data directory from a backup")]
    Unreadable(PartitionError),
    #[error(
        "the metadata batch at offset {0} is not one that this version knows; run the version that wrote it"
    )]
    UnknownRecord(Offset),
}

/// Used only on the shard that holds the metadata group.
#[derive(Default)]
pub(crate) struct Follower {
    /// Every shard's image has the records below this.
    published: Cell<Offset>,
    advanced: Notify,
}

struct Commits(Notify);

impl Watcher for Commits {
    fn changed(&self, _: PartitionId, _: usize) {
        self.0.notify();
    }
}

impl Follower {
    /// Waits until every shard's image has the records below `end`.
    pub async fn published(&self, end: Offset) {
        while self.published.get() < end {
            self.advanced.notified().await;
        }
    }
}

pub(crate) fn encode(changes: Vec<Change>, now: Timestamp) -> Batch {
    let mut batch = BatchBuilder::new(Codec::None);
    for change in changes {
        let record = Record {
            change: Some(change),
        };
        batch.push(now, None, Some(&record.encode_to_vec()), &[]);
    }
    batch.finish()
}

/// Replays the whole log, and waits until the node's replicas match it and their leaders are known.
pub(crate) async fn catch_up<E: Env>(home: &Rc<Broker<E>>) -> Result<(), MetadataError> {
    home.replicas.ensure(ReplicaSpec {
        id: PartitionId::METADATA,
        replica: SOLE_VOTER,
        voters: vec![SOLE_VOTER],
        segment_bytes: SEGMENT_BYTES,
    });
    home.replicas
        .serving(PartitionId::METADATA)
        .await
        .map_err(MetadataError::Unreadable)?;
    let round = read_round(home).await?;
    let calls = home.shards().map(|shard| {
        home.mesh.call(shard, {
            let image = round.image.clone();
            move |broker| reconcile::remove_strays(broker.clone(), image)
        })
    });
    join_all(calls).await;
    publish(home, round).await.await;
    Ok(())
}

/// Publishes each later commit. It ends only if the log cannot be read.
pub(crate) async fn follow<E: Env>(home: &Rc<Broker<E>>) -> MetadataError {
    let commits = Rc::new(Commits(Notify::new()));
    let _watch = home.replicas.watch(PartitionId::METADATA, commits.clone());
    loop {
        match read_round(home).await {
            Err(error) => return error,
            Ok(round) if round.end == home.follower.published.get() => {}
            Ok(round) => home.env.spawn(Lane::Client, publish(home, round).await),
        }
        commits.0.notified().await;
    }
}

struct Round {
    image: Arc<Image>,
    changed: BTreeSet<TopicId>,
    end: Offset,
}

async fn read_round<E: Env>(home: &Broker<E>) -> Result<Round, MetadataError> {
    let mut round = Round {
        image: home.image(),
        changed: BTreeSet::new(),
        end: home.follower.published.get(),
    };
    loop {
        let read = home
            .replicas
            .read(PartitionId::METADATA, round.end, READ_LIMIT);
        let batches = read.await.map_err(MetadataError::Unreadable)?;
        if batches.is_empty() {
            return Ok(round);
        }
        for placed in batches {
            let changes = decode(&placed.batch).ok_or(MetadataError::UnknownRecord(round.end))?;
            let image = Arc::make_mut(&mut round.image);
            round.changed.extend(
                changes
                    .iter()
                    .filter_map(|change| image.replay(change, &home.config)),
            );
            round.end = placed.next_offset();
            home.env.yield_if_needed().await;
        }
    }
}

fn decode(batch: &Batch) -> Option<Vec<Change>> {
    let records = batch.records().ok()?;
    records
        .map(|record| Record::decode(record.ok()?.value?).ok()?.change)
        .collect()
}

/// Installs an image on every shard. The future that it gives announces the new replicas' leaders,
/// which must wait until then, as a shard drops news of a topic that it does not know.
async fn publish<E: Env>(home: &Rc<Broker<E>>, round: Round) -> impl Future<Output = ()> + use<E> {
    let changed: Arc<[TopicId]> = round.changed.into_iter().collect();
    let installs = home.shards().map(|shard| {
        let (image, changed) = (round.image.clone(), changed.clone());
        home.mesh.call(shard, move |broker| {
            reconcile::install(broker.clone(), image, changed)
        })
    });
    let added = join_all(installs).await;
    home.follower.published.set(round.end);
    home.follower.advanced.notify();
    let announcements = home.shards().zip(added).filter(|(_, ids)| !ids.is_empty());
    let calls = join_all(announcements.map(|(shard, ids)| {
        home.mesh.call(shard, move |broker| {
            reconcile::announce(broker.clone(), ids)
        })
    }));
    async move { _ = calls.await }
}
