//! Making a topic again from what the store has of it.
//!
//! The topic keeps its id and its objects, and this cluster takes those over. It names itself as
//! their owner first, which stops the cluster that had them if that still runs. A restore that is
//! cut short after that can be made again.

use std::collections::BTreeMap;
use std::ops::Range;

use futures::{StreamExt, TryStreamExt};
use kafka_protocol::ResponseError::RequestTimedOut;
use kafka_protocol::protocol::StrBytes;
use millrace_proto::stored::remote::Description;
use millrace_proto::{ClusterId, Offset, Term, TopicId};
use millrace_shard::env::Env;
use millrace_shard::replicas::{Basis, Holdings, Origin};
use millrace_storage::remote::{Owner, RemoteError, TopicFolder};

use super::keeper::check_mark;
use crate::Broker;
use crate::config::is_tiered;
use crate::controller::{
    CreateTopic, CreatedTopic, Refusal, RestoreTopic, TopicLayout, check_topic_name, submit_one,
};

/// Partitions whose manifests are read at once.
const READS: usize = 16;
/// Topics of one name that are looked at.
const MAX_CANDIDATES: usize = 100;

pub struct Restore {
    pub name: String,
    /// Needed only where the store has several topics of that name.
    pub id: Option<TopicId>,
    /// By default the stored one, or as many nodes as there are.
    pub replication_factor: Option<i16>,
    /// In place of the stored settings of these names.
    pub configs: BTreeMap<String, String>,
    pub dry_run: bool,
}

pub struct Restored {
    pub id: TopicId,
    pub from_cluster: ClusterId,
    pub topic: CreatedTopic,
    pub partitions: Vec<Found>,
}

/// What the store has of a partition.
pub struct Found {
    pub origin: Origin,
    pub bytes: u64,
    pub basis: Basis,
    pub missing: Vec<Range<Offset>>,
}

impl From<Holdings> for Found {
    fn from(holdings: Holdings) -> Self {
        let manifest = holdings.manifest;
        Self {
            origin: Origin {
                offsets: manifest.offsets(),
                serial: manifest.serial,
                term: holdings.term.max(Term(1)),
            },
            bytes: manifest.segments.iter().map(|segment| segment.bytes).sum(),
            basis: holdings.basis,
            missing: holdings.missing,
        }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum RestoreError {
    #[error("the remote store has no tiered topic {0}")]
    NotFound(String),
    #[error("the remote store has several topics of that name; choose one by its id: {0}")]
    Several(String),
    #[error("another cluster is restoring the topic just now")]
    Contested,
    #[error(transparent)]
    Store(#[from] RemoteError),
    #[error(transparent)]
    Refused(#[from] Refusal),
}

pub async fn restore<E: Env>(home: &Broker<E>, asked: Restore) -> Result<Restored, RestoreError> {
    check_topic_name(&asked.name)?;
    let (id, (last, mut description)) = find(home, &asked).await?;
    let (bucket, folder) = (home.replicas.bucket(), TopicFolder::new(&asked.name, id));
    description.partitions = partition_count(home, &folder, description.partitions).await?;
    description.revision = 0;
    let mut configs = description.configs.clone();
    configs.extend(asked.configs);
    let node_count = home.image().usable_nodes().count() as u32;
    let usual_factor = description.replication_factor.min(node_count) as i16;
    let text = |text: String| StrBytes::from(text);
    let mut command = RestoreTopic {
        create: CreateTopic {
            name: text(asked.name),
            layout: TopicLayout::Counts {
                partitions: Some(description.partitions as i32),
                replication_factor: asked.replication_factor.or(Some(usual_factor)),
            },
            configs: Vec::from_iter(configs.into_iter().map(|(k, v)| (text(k), Some(text(v))))),
            suggest: true,
            validate_only: true,
        },
        id,
        origins: Vec::new(),
    };
    let mut topic = submit_one(home, command.clone()).await?;
    // Also before the take-over, so that damage is found while nothing has changed.
    let mut partitions = survey(home, &folder, topic.partitions).await?;
    if !asked.dry_run {
        check_mark(home).await?;
        let owner = Owner {
            generation: last.generation + 1,
            cluster: home.image().cluster_id,
        };
        let take_over = async {
            bucket
                .put_record(&folder.description(owner), &description)
                .await?;
            if bucket.owners(&folder).await?.pop() != Some(owner) {
                return Err(RestoreError::Contested);
            }
            let partitions = survey(home, &folder, topic.partitions).await?;
            command.create.validate_only = false;
            command.origins = Vec::from_iter(partitions.iter().map(|found| found.origin.clone()));
            Ok((submit_one(home, command).await?, partitions))
        };
        let outcome = take_over.await;
        let may_have_worked = match &outcome {
            Err(RestoreError::Refused(refusal)) if refusal.error == RequestTimedOut => true,
            // Another request may have restored it meanwhile.
            _ => outcome.is_ok() || home.image().topic_by_id(id).is_some(),
        };
        if !may_have_worked {
            _ = bucket.remove(&folder.owner(owner)).await;
        }
        (topic, partitions) = outcome?;
    }
    Ok(Restored {
        id,
        from_cluster: last.cluster,
        topic,
        partitions,
    })
}

async fn find<E: Env>(
    home: &Broker<E>,
    asked: &Restore,
) -> Result<(TopicId, (Owner, Description)), RestoreError> {
    let (bucket, name) = (home.replicas.bucket(), &asked.name);
    let ids = match asked.id {
        Some(id) => vec![id],
        None => Vec::from_iter(
            (bucket.folders(name).await?.iter()).filter_map(|f| TopicFolder::id_in(f)),
        ),
    };
    if ids.len() > MAX_CANDIDATES {
        return Err(RestoreError::Several(format!("there are {}", ids.len())));
    }
    let mut found = Vec::new();
    for id in ids {
        let described = described(home, &TopicFolder::new(name, id)).await?;
        found.extend(
            described
                .filter(|(_, one)| is_tiered(&one.configs))
                .map(|one| (id, one)),
        );
    }
    found.sort_by_key(|(id, _)| *id);
    if found.len() > 1 {
        let describe = |(id, (owner, _)): &(TopicId, (Owner, _))| {
            format!("{id} (of cluster {})", owner.cluster)
        };
        return Err(RestoreError::Several(
            Vec::from_iter(found.iter().map(describe)).join(", "),
        ));
    }
    let with_id = asked
        .id
        .map(|id| format!(" with the id {id}"))
        .unwrap_or_default();
    (found.pop()).ok_or_else(|| RestoreError::NotFound(format!("{name:?}{with_id}")))
}

/// The topic's owner, and the newest description that was written whole.
async fn described<E: Env>(
    home: &Broker<E>,
    topic: &TopicFolder,
) -> Result<Option<(Owner, Description)>, RemoteError> {
    let bucket = home.replicas.bucket();
    let owners = bucket.owners(topic).await?;
    for &owner in owners.iter().rev() {
        if let Some(description) = bucket.record(&topic.description(owner)).await? {
            return Ok(Some((owners[owners.len() - 1], description)));
        }
    }
    Ok(None)
}

/// The leader of a new partition may have been quicker than the description.
async fn partition_count<E: Env>(
    home: &Broker<E>,
    topic: &TopicFolder,
    mut count: u32,
) -> Result<u32, RemoteError> {
    let bucket = home.replicas.bucket();
    for name in bucket.folders(topic.path()).await? {
        if let Ok(index) = name.parse::<i32>()
            && (i64::from(count)..i64::from(i32::MAX)).contains(&index.into())
            && !bucket.entries(&topic.partition(index)).await?.is_empty()
        {
            count = index as u32 + 1;
        }
    }
    Ok(count)
}

async fn survey<E: Env>(
    home: &Broker<E>,
    topic: &TopicFolder,
    count: i32,
) -> Result<Vec<Found>, RemoteError> {
    let look = async |index| {
        let folder = topic.partition(index);
        Ok(home.replicas.bucket().holdings(&folder).await?.into())
    };
    let looks = futures::stream::iter(0..count).map(&look);
    looks.buffered(READS).try_collect().await
}
