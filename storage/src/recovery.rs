//! A shard's logs from its checkpoint and its journal. It changes no file.

use std::collections::BTreeMap;
use std::path::Path;

use millrace_proto::stored::storage::change::Kind;
use millrace_proto::{LogIndex, Offset, PartitionId};

use crate::checkpoint;
use crate::disk::Disk;
use crate::error::{Doing, Result, StorageError};
use crate::journal::Record;
use crate::journal::replay::{Found, replay};
use crate::log::check::require;
use crate::log::codec::Invalid;
use crate::log::{Applied, Extent, Log, Passes};

/// How many partitions a report of damage names.
const NAMED_PARTITIONS: usize = 20;

/// What a shard's files hold.
pub struct Recovered {
    pub(crate) logs: Vec<Log>,
    pub(crate) journal_files: Found,
}

/// Each log, after the last journal record that its checkpoint included.
pub(crate) type Logs = BTreeMap<PartitionId, (u64, Log)>;

pub(crate) async fn recover<D: Disk>(disk: &D, shard_dir: &Path) -> Result<Recovered> {
    // A killed process may have replaced the checkpoint and not synced that. Power loss must not
    // bring the old one back after the journal files that it needs have been reused.
    disk.sync_dir(shard_dir).await.doing("sync", shard_dir)?;
    let (replay_from, logs) = checkpoint::read(disk, shard_dir).await?;
    let mut logs: Logs = logs.into_iter().map(|kept| (kept.1.id, kept)).collect();
    let mut parts = Vec::new();
    let each = |sequence, id, record| {
        let whole = join_state(&mut parts, record);
        whole.map_or(Ok(()), |record| apply(&mut logs, sequence, id, record))
    };
    let replayed = replay(disk, shard_dir, replay_from, each).await;
    match replayed.and_then(|found| check(&logs, shard_dir).map(|()| found)) {
        Ok(journal_files) => Ok(Recovered {
            logs: logs.into_values().map(|(_, log)| log).collect(),
            journal_files,
        }),
        Err(StorageError::Damaged { path, detail }) => Err(StorageError::Damaged {
            path,
            detail: format!("{detail}; {}", at_risk(&logs)),
        }),
        Err(error) => Err(error),
    }
}

/// Gathers the parts of a state, and gives them to the record that follows them.
pub(crate) fn join_state(parts: &mut Vec<u8>, mut record: Record) -> Option<Record> {
    let state = match &mut record {
        Record::Change(Kind::StatePart(part)) => {
            parts.extend_from_slice(part);
            return None;
        }
        Record::Change(Kind::Create(log)) => &mut log.applied_state,
        Record::Change(Kind::Trim(trim)) => &mut trim.applied_state,
        _ => return Some(record),
    };
    parts.extend_from_slice(state);
    *state = std::mem::take(parts).into();
    Some(record)
}

pub(crate) fn apply(
    logs: &mut Logs,
    sequence: u64,
    id: PartitionId,
    record: Record,
) -> Result<(), Invalid> {
    let log = match logs.get_mut(&id) {
        Some((included, _)) if sequence <= *included => return Ok(()),
        Some((_, log)) => Some(log),
        None => None,
    };
    match (record, log) {
        (Record::Change(Kind::Create(stored)), _) => {
            let log = Log::load(stored)?;
            require(log.id == id, "the partition")?;
            logs.insert(id, (sequence, log));
        }
        // The log was removed while the checkpoint was being written.
        (_, None) | (Record::Change(Kind::StatePart(_)), _) => {}
        (Record::Change(Kind::Remove(_)), Some(_)) => drop(logs.remove(&id)),
        (Record::Entries { commit, frames }, Some(log)) => {
            log.load_frames(frames)?;
            log.commit = log.commit.max(commit);
        }
        (Record::Change(Kind::Vote(vote)), Some(log)) => log.vote = vote.into(),
        (Record::Change(Kind::Truncate(cut)), Some(log)) => {
            let (index, offset) = (LogIndex(cut.index), Offset(cut.offset));
            log.check_truncate(index, offset)?;
            log.truncate(index, offset);
        }
        (Record::Change(Kind::Trim(trim)), Some(log)) => {
            let applied = Applied {
                index: LogIndex(trim.applied_index),
                state: trim.applied_state,
            };
            let (index, offset) = (LogIndex(trim.index), Offset(trim.offset));
            log.check_trim((index, offset), applied.index)?;
            log.trim(index, offset, applied);
        }
        (Record::Change(Kind::Swap(segment)), Some(log)) => {
            let segment = segment.into();
            log.check_swap(&segment)?;
            log.swap(segment);
        }
        (Record::Change(Kind::Passes(new)), Some(log)) => log.passes = Passes::load(&new.passes),
        (Record::Change(Kind::Extent(extent)), Some(log)) => {
            log.commit = log.commit.max(LogIndex(extent.commit));
            let extent = Extent::load(extent)?;
            log.check_extent(&extent.segment)?;
            log.extend(extent);
            log.evict(log.flushed());
        }
    }
    logs.get(&id).map_or(Ok(()), |(_, log)| log.check_ends())
}

fn check(logs: &Logs, shard_dir: &Path) -> Result<()> {
    logs.iter().try_for_each(|(id, (_, log))| {
        let detail = |why| format!("in what the journal says of partition {id}, {why}");
        (log.check()).map_err(|why| StorageError::damaged(shard_dir, detail(why)))
    })
}

/// Any log may have had records in an unreadable write.
fn at_risk(logs: &Logs) -> String {
    let named = logs.values().take(NAMED_PARTITIONS);
    let mut ends: Vec<_> = named
        .map(|(_, log)| format!("{} from offset {}", log.id, log.next_offset))
        .collect();
    if logs.len() > NAMED_PARTITIONS {
        ends.push(format!("{} more", logs.len() - NAMED_PARTITIONS));
    }
    format!(
        "acknowledged records may be missing from the shard's partitions ({}); nothing was changed",
        ends.join(", ")
    )
}
