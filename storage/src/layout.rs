//! The data directory: whose it is, where each file goes, and the change of shard count.
//!
//! Segments lie under their partition's name and never move. Only the journals and checkpoints
//! belong to a shard, under a layout directory. The manifest names the current layout, and
//! replacing the manifest is the one step that switches to another.

use std::path::{Path, PathBuf};

use bytes::Bytes;
use millrace_proto::stored::storage::Manifest;
use millrace_proto::{ClusterId, NodeId, PartitionId, ShardId};
use uuid::Uuid;

use crate::disk::Disk;
use crate::error::{Doing, Result, StorageError};
use crate::log::Log;
use crate::record_file::{self, Magic};
use crate::{MAX_COUNT, Recovered, checkpoint, recovery};

const MAGIC: &Magic = b"MILLMANI";
const MANIFEST: &str = "manifest";
const PARTITIONS: &str = "partitions";
const LAYOUT_PREFIX: &str = "layout-";
const REBUILT_PREFIX: &str = "rebuilt-";
/// What a directory may hold and still be new: the lock, spare space, what a file system of its own comes with,
/// and what a first start that was cut short leaves.
const NO_DATA: [&str; 5] = ["lock", "spare", "lost+found", "layout-1", "manifest.tmp"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Identity {
    pub cluster: ClusterId,
    pub node: NodeId,
    /// Tells this directory from any other that the node has had.
    pub incarnation: u64,
    /// Whether the cluster began here.
    pub founder: bool,
}

/// Where in its data directory a node lives: the directory itself, unless that was damaged.
///
/// A node with peers then starts again in a new subdirectory. What it leaves is never deleted, as
/// it may hold the only copy of a partition.
#[derive(Clone, Debug)]
pub struct Home {
    pub path: PathBuf,
    /// Whether it has no manifest yet.
    pub is_new: bool,
    /// How many times the node has started again.
    pub rebuilds: u32,
}

impl Home {
    pub async fn find<D: Disk>(disk: &D, root: &Path) -> Result<Self> {
        // A killed process may have made an entry and not synced that.
        disk.sync_dir(root).await.doing("sync", root)?;
        let names = disk.list(root).await.doing("list", root)?;
        let number = |name: &String| name.strip_prefix(REBUILT_PREFIX)?.parse::<u32>().ok();
        let rebuilds = names.iter().filter_map(number).max().unwrap_or(0);
        let path = match rebuilds {
            0 => root.to_owned(),
            _ => root.join(format!("{REBUILT_PREFIX}{rebuilds}")),
        };
        let names = disk.list(&path).await.doing("list", &path)?;
        Ok(Self {
            is_new: is_new(&path, &names)?,
            path,
            rebuilds,
        })
    }

    /// Leaves this home for a new, empty one.
    pub async fn abandon<D: Disk>(self, disk: &D, root: &Path) -> Result<Self> {
        let name = format!("{REBUILT_PREFIX}{}", self.rebuilds + 1);
        create_dir(disk, &root.join(name)).await?;
        Self::find(disk, root).await
    }
}

fn is_new(dir: &Path, names: &[String]) -> Result<bool> {
    if names.iter().any(|name| name == MANIFEST) {
        return Ok(false);
    }
    match names.iter().find(|n| !NO_DATA.contains(&n.as_str())) {
        None => Ok(true),
        Some(example) => Err(StorageError::Foreign {
            path: dir.to_owned(),
            example: example.clone(),
        }),
    }
}

/// A data directory that is ready for its shards to open.
#[derive(Clone, Debug)]
pub struct Layout {
    root: PathBuf,
    identity: Identity,
    number: u64,
    shard_count: usize,
}

impl Layout {
    pub fn identity(&self) -> Identity {
        self.identity
    }

    pub fn shard_count(&self) -> usize {
        self.shard_count
    }

    /// The layout that the manifest in `root` names, whichever node's it is.
    pub(crate) async fn read<D: Disk>(disk: &D, root: &Path) -> Result<Self> {
        let manifest: Manifest = record_file::read_one(disk, &root.join(MANIFEST), MAGIC).await?;
        read_manifest(disk, root, NodeId(manifest.node_id)).await
    }

    /// Reads a shard's checkpoint and journal, and changes no file.
    pub async fn recover<D: Disk>(&self, disk: &D, shard: ShardId) -> Result<Recovered> {
        recovery::recover(disk, &self.shard_dir(shard)).await
    }

    fn name(&self) -> String {
        format!("{LAYOUT_PREFIX}{}", self.number)
    }

    pub(crate) fn shard_dir(&self, shard: ShardId) -> PathBuf {
        self.root.join(self.name()).join(format!("shard-{shard}"))
    }

    pub(crate) fn partitions_dir(&self) -> PathBuf {
        self.root.join(PARTITIONS)
    }

    /// The topic id is in hexadecimal, as a name must not start with a hyphen or depend on case.
    pub(crate) fn partition_dir(&self, id: PartitionId) -> PathBuf {
        let name = format!("{}-{}", id.topic.0.simple(), id.index);
        self.partitions_dir().join(name)
    }

    pub(crate) fn partition_of_dir(name: &str) -> Option<PartitionId> {
        let (topic, index) = name.split_once('-')?;
        Some(PartitionId {
            topic: millrace_proto::TopicId(Uuid::try_parse(topic).ok()?),
            index: index.parse().ok()?,
        })
    }

    pub(crate) fn segment_path(&self, id: PartitionId, number: u64) -> PathBuf {
        self.partition_dir(id).join(format!("{number:010}.segment"))
    }

    pub(crate) fn index_path(&self, id: PartitionId, number: u64) -> PathBuf {
        self.segment_path(id, number).with_extension("index")
    }

    /// The segment that a file in a partition's directory belongs to.
    pub(crate) fn segment_of_file(name: &str) -> Option<u64> {
        name.split_once('.')?.0.parse().ok()
    }
}

/// Makes the existing directory `root` ready for `shard_count` shards. The caller holds its lock.
///
/// A new directory takes `identity`. One that is in use keeps its cluster, and must be that node's.
pub async fn prepare<D: Disk>(
    disk: &D,
    root: &Path,
    identity: Identity,
    shard_count: usize,
) -> Result<Layout> {
    // A killed process may have replaced the manifest and not synced that.
    disk.sync_dir(root).await.doing("sync", root)?;
    let names = disk.list(root).await.doing("list", root)?;
    let layout = if !is_new(root, &names)? {
        let current = read_manifest(disk, root, identity.node).await?;
        change_shard_count(disk, current, shard_count).await?
    } else {
        let first = Layout {
            root: root.to_owned(),
            identity,
            number: 1,
            shard_count,
        };
        switch_to(disk, &first, &[]).await?;
        first
    };
    // This comes after the manifest, so that a directory which lost its manifest is never new.
    if !names.iter().any(|name| name == PARTITIONS) {
        create_dir(disk, &layout.partitions_dir()).await?;
    }
    let is_stale = |name: &&String| name.starts_with(LAYOUT_PREFIX) && **name != layout.name();
    for stale in names.iter().filter(is_stale).map(|name| root.join(name)) {
        disk.remove_dir(&stale).await.doing("remove", &stale)?;
    }
    Ok(layout)
}

async fn read_manifest<D: Disk>(disk: &D, root: &Path, node: NodeId) -> Result<Layout> {
    let path = root.join(MANIFEST);
    let manifest: Manifest = record_file::read_one(disk, &path, MAGIC).await?;
    if manifest.node_id != node.0 {
        return Err(StorageError::OtherNode {
            path: root.to_owned(),
            owner: NodeId(manifest.node_id),
            node,
        });
    }
    let cluster = Uuid::from_slice(&manifest.cluster_id).map(ClusterId);
    let cluster = cluster.map_err(|_| StorageError::damaged(&path, "it names no cluster"))?;
    // With no shards there would be no logs, and every partition's files would be swept away.
    if manifest.shard_count == 0 || manifest.layout > MAX_COUNT {
        return Err(StorageError::damaged(&path, "it names no layout"));
    }
    Ok(Layout {
        root: root.to_owned(),
        identity: Identity {
            cluster,
            node,
            incarnation: manifest.incarnation,
            founder: manifest.founder,
        },
        number: manifest.layout,
        shard_count: manifest.shard_count as usize,
    })
}

async fn change_shard_count<D: Disk>(disk: &D, old: Layout, shard_count: usize) -> Result<Layout> {
    if old.shard_count == shard_count {
        return Ok(old);
    }
    tracing::info!(
        from = old.shard_count,
        to = shard_count,
        "changing the number of shards"
    );
    let mut logs = Vec::new();
    for shard in (0..old.shard_count).map(ShardId) {
        logs.extend(old.recover(disk, shard).await?.logs);
    }
    let new = Layout {
        number: old.number + 1,
        shard_count,
        ..old
    };
    switch_to(disk, &new, &logs).await?;
    Ok(new)
}

/// Gives each shard of `layout` a sealed checkpoint with its logs, and makes it the current one.
async fn switch_to<D: Disk>(disk: &D, layout: &Layout, logs: &[Log]) -> Result<()> {
    let dir = layout.root.join(layout.name());
    disk.remove_dir(&dir).await.doing("remove", &dir)?;
    create_dir(disk, &dir).await?;
    for shard in (0..layout.shard_count).map(ShardId) {
        let shard_dir = layout.shard_dir(shard);
        create_dir(disk, &shard_dir).await?;
        let own = (logs.iter()).filter(|log| log.id.shard(layout.shard_count) == shard);
        checkpoint::write(disk, &shard_dir, None, own).await?;
    }
    let manifest = Manifest {
        cluster_id: Bytes::copy_from_slice(layout.identity.cluster.0.as_bytes()),
        node_id: layout.identity.node.0,
        incarnation: layout.identity.incarnation,
        founder: layout.identity.founder,
        layout: layout.number,
        shard_count: layout.shard_count as u32,
    };
    record_file::write_one(disk, &layout.root.join(MANIFEST), MAGIC, &manifest).await
}

/// Makes a directory, durably.
pub(crate) async fn create_dir<D: Disk>(disk: &D, dir: &Path) -> Result<()> {
    disk.create_dir(dir).await.doing("create", dir)?;
    let parent = dir.parent().expect("it is inside the data directory");
    disk.sync_dir(parent).await.doing("sync", parent)
}
