//! The metadata leader's chores: it describes each tiered topic in the store, and removes deleted ones.
//!
//! The cluster marks its store when it first needs one. Nothing is done to a store without the mark,
//! such as the empty directory under one that is not mounted.
//!
//! A topic is removed only on the metadata's word that it was deleted, and never because the
//! metadata lacks it: that may be an old backup's.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join3;
use millrace_proto::stored::remote::Description;
use millrace_proto::{Instant, PartitionId, TopicId};
use millrace_shard::env::{Env, PlantedBug, timeout};
use millrace_storage::remote::{Owner, RemoteError, TopicFolder, mark_name};

use crate::Broker;
use crate::controller::{MarkStore, Purge, submit_one};
use crate::metadata::{Image, Topic};

/// A description is read again after this many intervals, in case the store has lost it.
const INTERVALS_BETWEEN_CHECKS: u32 = 20;
/// A deleted topic's folder is emptied for this many, as a leader may have had a request under way.
const INTERVALS_OF_GRACE: u32 = 4;
/// A burst of changes to the metadata shares one look at it.
const PAUSE: Duration = Duration::from_millis(50);

/// Used only on shard 0.
#[derive(Default)]
pub(crate) struct Keeper {
    /// Why the last probe failed, the last round of describing, and that of purging.
    troubles: RefCell<[Option<String>; 3]>,
}

impl Keeper {
    pub fn trouble(&self) -> Option<String> {
        self.troubles.borrow().iter().flatten().next().cloned()
    }
}

pub(crate) async fn keep<E: Env>(home: Rc<Broker<E>>) {
    let (home, env) = (&*home, &home.env);
    let interval = || home.replicas.upkeep().tier_interval.max(PAUSE);
    let note = |place: usize, failure: Option<RemoteError>| {
        home.keeper.troubles.borrow_mut()[place] = failure.map(|error| error.to_string());
    };
    let probe = async {
        loop {
            match home.image().has_marked_store {
                true => note(0, check_mark(home).await.err()),
                false => home.replicas.bucket().probe().await,
            }
            env.sleep_until(env.now() + interval()).await;
        }
    };
    let describe = async {
        let (mut described, mut seen) = (BTreeMap::new(), None);
        loop {
            let image = next_image(home, seen.as_deref(), interval()).await;
            let mut failure = None;
            described.retain(|id, _| image.as_ref().is_some_and(|i| i.topic_by_id(*id).is_some()));
            for topic in image.iter().flat_map(|image| image.topics()) {
                env.yield_if_needed().await;
                let Some(wanted) = topic.was_tiered.then(|| description(topic)) else {
                    continue;
                };
                let is_done = |(last, until): &(_, Instant)| *last == wanted && env.now() < *until;
                if !described.get(&topic.id).is_some_and(is_done) {
                    match describe(home, topic, &wanted).await {
                        Ok(()) => {
                            let until =
                                env.now() + interval().saturating_mul(INTERVALS_BETWEEN_CHECKS);
                            described.insert(topic.id, (wanted, until));
                        }
                        Err(error) => failure = Some(error),
                    }
                }
            }
            note(1, failure);
            seen = image;
        }
    };
    let purge = async {
        let (mut emptied_at, mut seen) = (BTreeMap::new(), None);
        loop {
            let image = next_image(home, seen.as_deref(), interval()).await;
            let (due, mut failure) = (image.as_ref().map(|image| &image.discarded), None);
            emptied_at.retain(|id, _| due.is_some_and(|due| due.contains_key(id)));
            for (&id, name) in due.into_iter().flat_map(|due| due.iter()) {
                let grace = interval().saturating_mul(INTERVALS_OF_GRACE);
                let is_last = emptied_at.get(&id).map(|&at| env.now().since(at) >= grace);
                if is_last == Some(false) {
                    continue;
                }
                match purge(home, id, name).await {
                    Ok(()) if is_last.is_some() => _ = submit_one(home, Purge(id)).await,
                    Ok(()) => _ = emptied_at.insert(id, env.now()),
                    Err(error) => failure = Some(error),
                }
            }
            note(2, failure);
            seen = image;
        }
    };
    let ((), (), ()) = join3(probe, describe, purge).await;
}

/// The image, if this node leads the metadata, once that is not as `seen` or the interval is over.
async fn next_image<E: Env>(
    home: &Broker<E>,
    seen: Option<&Image>,
    interval: Duration,
) -> Option<Arc<Image>> {
    let (env, deadline) = (&home.env, home.env.now() + interval);
    let led = || {
        let leads = home.replicas.position(PartitionId::METADATA, None).is_ok();
        (leads && home.follower.is_reconciled()).then(|| home.image())
    };
    let changed = async {
        while led().map(|image| image.offset) == seen.map(|image| image.offset) {
            home.metadata.changed().await;
        }
    };
    timeout(env, deadline, changed).await;
    env.sleep_until(env.now() + PAUSE).await;
    led()
}

/// It has the retention that is in force, as a new cluster's default would delete what this one keeps.
fn description(topic: &Topic) -> Description {
    let (mut configs, cleanup) = (topic.overrides.clone(), topic.config.cleanup);
    let retention_bytes = cleanup.retention_bytes.map(|bytes| bytes as i64);
    for (name, limit) in [
        ("retention.ms", cleanup.retention_ms),
        ("retention.bytes", retention_bytes),
    ] {
        configs.insert(name.to_owned(), limit.unwrap_or(-1).to_string());
    }
    Description {
        partitions: topic.partitions.len() as u32,
        replication_factor: topic
            .partitions
            .first()
            .map_or(1, |one| one.replicas.len() as u32),
        configs,
        revision: topic.revision,
    }
}

/// Makes the mark if the cluster has yet to.
pub(super) async fn check_mark<E: Env>(home: &Broker<E>) -> Result<(), RemoteError> {
    let (bucket, image) = (home.replicas.bucket(), home.image());
    let name = mark_name(image.cluster_id);
    if !image.has_marked_store {
        bucket
            .put(&name, vec![format!("{}\n", image.cluster_id).into()])
            .await?;
        let marked = submit_one(home, MarkStore).await;
        return marked.map_err(|refusal| RemoteError::Failed(refusal.message));
    }
    match bucket.get(&name, None).await {
        Err(RemoteError::Missing(_)) => Err(RemoteError::Failed(format!(
            "it has no {name:?}, so it is not the store that this cluster uses; check --remote-store, and that it is mounted. To move to this store for good, make that object"
        ))),
        read => read.map(drop),
    }
}

async fn describe<E: Env>(
    home: &Broker<E>,
    topic: &Topic,
    wanted: &Description,
) -> Result<(), RemoteError> {
    let (bucket, folder) = (
        home.replicas.bucket(),
        TopicFolder::new(&topic.name, topic.id),
    );
    let (cluster, generation) = (home.image().cluster_id, 0);
    let owner = bucket.owners(&folder).await?.pop();
    let owner = owner.unwrap_or(Owner {
        generation,
        cluster,
    });
    let name = folder.description(owner);
    if owner.cluster != cluster {
        return Ok(());
    }
    let stored = match bucket.record::<Description>(&name).await {
        Err(RemoteError::Damaged { .. }) => None,
        read => read?,
    };
    if stored.as_ref() == Some(wanted) {
        return Ok(());
    }
    if stored.is_some_and(|it| it.revision > wanted.revision || it.partitions > wanted.partitions) {
        return Err(RemoteError::Failed(format!(
            "{name:?} is newer than the metadata, as after a start from a backup; restore the topic in a new cluster, or delete that object to give up its later settings"
        )));
    }
    check_mark(home).await?;
    // The topic may have been deleted while the store was asked.
    match home.image().topic_by_id(topic.id) {
        Some(_) => bucket.put_record(&name, wanted).await,
        None => Ok(()),
    }
}

/// The owners go first. Without one no leader uploads, and no cluster restores.
async fn purge<E: Env>(home: &Broker<E>, id: TopicId, name: &str) -> Result<(), RemoteError> {
    let (bucket, folder) = (home.replicas.bucket(), TopicFolder::new(name, id));
    check_mark(home).await?;
    let owner = bucket.owners(&folder).await?.pop();
    let is_anothers = owner.is_some_and(|owner| owner.cluster != home.image().cluster_id);
    if is_anothers || home.env.has_bug(PlantedBug::KeepDeletedTopics) {
        return Ok(());
    }
    bucket.remove(&folder.owners()).await?;
    // A segment at a time, so that no request is long enough to pass for one that is stuck.
    for index in bucket.folders(folder.path()).await? {
        let Ok(partition) = index.parse().map(|index| folder.partition(index)) else {
            continue;
        };
        for entry in bucket.entries(&partition).await? {
            bucket.remove(&partition.folder(entry)).await?;
        }
    }
    bucket.remove(folder.path()).await
}
