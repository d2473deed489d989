//! A stopped node's directory, locked, with the names that its metadata gives.

use std::fs::{File, TryLockError};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use millrace_broker::metadata::{Catalog, Partition};
use millrace_broker::process::LOCK_FILE;
use millrace_proto::{NodeId, PartitionId, ReplicaId, ShardId, TopicId};
use millrace_shard::replicas::audit::founding_state;
use millrace_storage::StorageError;
use millrace_storage::offline::{Directory, Draft, Fault, Piece, Shard};

use super::disk::PlainDisk;
use super::plan::RESTORE;

/// Kafka's name for its own metadata log.
const METADATA_TOPIC: &str = "__cluster_metadata";

pub struct Node {
    pub root: PathBuf,
    pub directory: Directory<PlainDisk>,
    pub catalog: Catalog,
    topic: Option<TopicId>,
    partition: Option<i32>,
    _lock: Option<File>,
}

impl Node {
    /// The inner error is damage to the manifest.
    pub async fn open(root: &Path, may_write: bool) -> Result<Result<Self, Fault>> {
        ensure!(
            root.is_dir(),
            "there is no directory {root:?}; name the node's with --data-dir or --config"
        );
        let lock = lock(root, may_write)?;
        let directory = match Directory::open(PlainDisk { may_write }, root).await {
            Ok(Some(directory)) => directory,
            Ok(None) => bail!("no node has stored anything in {root:?}; give --data-dir another"),
            Err(StorageError::Foreign { path, .. }) => {
                bail!(
                    "{path:?} has no manifest; give --data-dir a node's directory, or if it is one, {RESTORE}"
                )
            }
            Err(error) => return Ok(Err(Fault::of(error)?)),
        };
        let mut node = Self {
            root: root.to_owned(),
            catalog: Catalog::new(directory.layout.identity()),
            directory,
            topic: None,
            partition: None,
            _lock: lock,
        };
        node.read_metadata().await?;
        Ok(Ok(node))
    }

    /// Where it is damaged, topics go by their ids.
    async fn read_metadata(&mut self) -> Result<()> {
        let Ok(shard) = self.shard(ShardId(0)).await? else {
            return Ok(());
        };
        let Some(draft) = shard.drafts.get(&PartitionId::METADATA) else {
            return Ok(());
        };
        for part in draft.parts() {
            let mut pieces = self.directory.pieces(draft, part).await?;
            while let Some(piece) = pieces.next().await? {
                if let Piece::Whole(stored, _) = piece
                    && let Some(placed) = stored.placed()
                {
                    self.catalog.replay(&placed.batch);
                }
            }
        }
        Ok(())
    }

    pub fn id(&self) -> NodeId {
        self.directory.layout.identity().node
    }

    pub fn select(&mut self, topic: Option<&str>, partition: Option<i32>) -> Result<()> {
        let Some(name) = topic else {
            return Ok(());
        };
        let image = self.catalog.image();
        let topic = match name {
            METADATA_TOPIC => Some(PartitionId::METADATA.topic),
            _ => (image.topic(name).map(|topic| topic.id)).or_else(|| name.parse().ok()),
        };
        let unknown =
            || format!("the node knows no topic {name:?}; `millrace inspect` lists its own");
        let topic = topic.with_context(unknown)?;
        if let (Some(known), Some(index)) = (image.topic_by_id(topic), partition) {
            let last = known.partitions.len().saturating_sub(1);
            let exists = known.partition_id(index).is_some();
            ensure!(
                exists,
                "{name:?} has no partition {index}, only 0 to {last}"
            );
        }
        (self.topic, self.partition) = (Some(topic), partition);
        Ok(())
    }

    pub fn is_selected(&self, id: PartitionId) -> bool {
        self.topic.is_none_or(|topic| topic == id.topic)
            && self.partition.is_none_or(|index| index == id.index)
    }

    pub fn topic_name(&self, id: PartitionId) -> String {
        match self.catalog.image().topic_by_id(id.topic) {
            Some(topic) => topic.name.to_string(),
            None if id == PartitionId::METADATA => METADATA_TOPIC.to_owned(),
            None => id.topic.to_string(),
        }
    }

    pub fn shard_ids(&self) -> impl Iterator<Item = ShardId> + use<> {
        (0..self.directory.layout.shard_count()).map(ShardId)
    }

    /// The inner error is damage that hides the whole shard.
    pub async fn shard(&self, id: ShardId) -> Result<Result<Shard, Fault>> {
        let mut shard = match self.directory.shard(id).await {
            Ok(shard) => shard,
            Err(error) => return Ok(Err(Fault::of(error)?)),
        };
        let metadata = shard.drafts.get(&PartitionId::METADATA);
        if metadata.is_some_and(Draft::is_nameless) && !self.directory.layout.identity().founder {
            // It has joined a cluster, and nothing is left to say whose peer it is.
            return Ok(Err(shard.breaks.swap_remove(0)));
        }
        for draft in shard
            .drafts
            .values_mut()
            .filter(|draft| draft.is_nameless())
        {
            let placement = self.placement(draft.log.id);
            let replica = placement.and_then(|placement| placement.replica_on(self.id()));
            draft.log.replica = replica.unwrap_or(ReplicaId::new(self.id(), 1));
            if draft.log.applied.state.is_empty() {
                let founders = placement.map(|placement| placement.founders.to_vec());
                draft.log.applied = founding_state(founders.unwrap_or(vec![draft.log.replica]));
            }
        }
        Ok(Ok(shard))
    }

    /// The shard's logs that were asked for, in the order of their names.
    pub fn selected<'a>(&self, shard: &'a Shard) -> Vec<&'a Draft> {
        let drafts = shard.drafts.values().filter(|d| self.is_selected(d.log.id));
        let mut drafts = Vec::from_iter(drafts);
        drafts.sort_by_cached_key(|draft| (self.topic_name(draft.log.id), draft.log.id.index));
        drafts
    }

    pub fn placement(&self, id: PartitionId) -> Option<&Partition> {
        self.catalog.image().partition(id)
    }
}

/// Keeps a node from starting meanwhile. A copy of a directory may lack the file.
fn lock(root: &Path, is_exclusive: bool) -> Result<Option<File>> {
    let path = root.join(LOCK_FILE);
    let file = match File::open(&path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        file => {
            file.with_context(|| format!("cannot open {path:?}; run this as the node's user"))?
        }
    };
    let locked = match is_exclusive {
        true => file.try_lock(),
        false => file.try_lock_shared(),
    };
    match locked {
        Ok(()) => Ok(Some(file)),
        Err(TryLockError::WouldBlock) => {
            bail!(
                "{root:?} is in use by a running node, or by another `millrace inspect`; stop that first"
            )
        }
        Err(TryLockError::Error(cause)) => Err(cause).context(format!("cannot lock {path:?}")),
    }
}
