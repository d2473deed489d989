//! Whether the remote store can stand in for a damaged disk.
//!
//! A rescue also takes whole records off the disk, so all that it relies on is read and checked first.

use anyhow::{Context, Result, anyhow, ensure};
use millrace_objects::{Location, RemoteStore};
use millrace_proto::PartitionId;
use millrace_proto::stored::remote::{Manifest, Segment};
use millrace_storage::remote::{
    Entry, Objects, PartitionFolder, TopicFolder, open, open_index, unpack,
};

use super::node::Node;
use crate::progress::Progress;

/// Fails unless the store has the segments whole, and could restore them.
pub async fn check(
    (store, node): (&RemoteStore, &Node),
    id: PartitionId,
    segments: &[Segment],
) -> Result<()> {
    let topic = node.catalog.image().topic_by_id(id.topic);
    let topic = topic.filter(|topic| topic.config.tiering.is_some());
    let topic = topic.context("the metadata does not say that the topic is still tiered")?;
    let folder = TopicFolder::new(&topic.name, id.topic).partition(id.index);
    let (named, mut progress) = (newest_manifest(store, &folder).await?, Progress::new());
    for segment in segments {
        let (entry, start) = (Entry::of(segment), segment.base_offset);
        progress.show(&format!("checking {}", folder.folder(entry)));
        let at = (named.segments).partition_point(|it| it.base_offset < start);
        ensure!(
            named.segments.get(at) == Some(segment),
            "its manifest lacks offset {start}"
        );
        let name = folder.record(entry);
        let (index, _) = open_index(&name, &store.get(&name, None).await?, |it| it == segment)?;
        for chunk in &index.chunks {
            let name = folder.part(entry, chunk.part);
            let bytes = store.get(&name, Some(chunk.byte_range())).await?;
            unpack(&name, chunk, bytes.into())?;
        }
    }
    Ok(())
}

async fn newest_manifest(store: &RemoteStore, folder: &PartitionFolder) -> Result<Manifest> {
    let names = store.folders(folder.path()).await?;
    let newest = names.iter().filter_map(|name| Entry::parse(name)).max();
    let newest = newest.filter(|entry| matches!(entry, Entry::Manifest { .. }));
    let name =
        folder.record(newest.with_context(|| format!("{:?} has no manifest", folder.path()))?);
    Ok(open(&name, &store.get(&name, None).await?)?)
}

pub fn connect(url: &str) -> Result<RemoteStore> {
    let store = url.parse().and_then(|at: Location| RemoteStore::open(&at));
    store.map_err(|cause| anyhow!("cannot use --remote-store: {cause}"))
}
