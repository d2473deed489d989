//! The checkpoint file: every log of a shard, and where in the journal to go on from.
//!
//! The logs need not be from one moment. Each says up to which journal record it is complete, and
//! replay passes over that log's records until then.

use std::path::Path;

use millrace_proto::stored::storage as pb;

use crate::MAX_COUNT;
use crate::disk::Disk;
use crate::error::Result;
use crate::log::Log;
use crate::record_file::{Magic, Reader, Writer};

const MAGIC: &Magic = b"MILLCKPT";
pub(crate) const NAME: &str = "checkpoint";

/// Starts the next checkpoint, to which the caller pushes logs. With no `replay_from` it is a seal:
/// it holds everything, and the journal is not read.
pub(crate) async fn begin<D: Disk>(
    disk: &D,
    shard_dir: &Path,
    replay_from: Option<pb::JournalPosition>,
) -> Result<Writer<D>> {
    let mut writer = Writer::create(disk, &shard_dir.join(NAME), MAGIC).await?;
    writer.push(&pb::CheckpointHead { replay_from }).await?;
    Ok(writer)
}

/// Writes a checkpoint of logs that no journal record has changed yet.
pub(crate) async fn write<'a, D: Disk>(
    disk: &D,
    shard_dir: &Path,
    replay_from: Option<pb::JournalPosition>,
    logs: impl Iterator<Item = &'a Log>,
) -> Result<()> {
    let mut writer = begin(disk, shard_dir, replay_from).await?;
    for log in logs {
        writer.push(&log.store(0)).await?;
    }
    writer.finish().await
}

/// Where to replay from, and each log with the last journal record that it includes.
pub(crate) async fn read<D: Disk>(
    disk: &D,
    shard_dir: &Path,
) -> Result<(Option<pb::JournalPosition>, Vec<(u64, Log)>)> {
    let mut reader = Reader::open(disk, &shard_dir.join(NAME), MAGIC).await?;
    let head: pb::CheckpointHead = reader.expect().await?;
    if (head.replay_from).is_some_and(|from| from.sequence > MAX_COUNT) {
        return Err(reader.damaged("its place in the journal is impossible"));
    }
    let mut logs = Vec::new();
    while let Some(stored) = reader.next::<pb::Log>().await? {
        let sequence = stored.sequence;
        let log = Log::load(stored).map_err(|why| reader.damaged(why.to_string()))?;
        logs.push((sequence, log));
    }
    Ok((head.replay_from, logs))
}
