//! A stopped node's files, read past any damage, and written again without it.
//!
//! - `replay` makes a [`Draft`] of each log from a shard's checkpoint and journal.
//! - `scan` finds the whole frames in a file.
//! - `pieces` puts them in order, with a [`Hole`] for each run of entries that is nowhere.
//! - `mend` writes new segments, with what the caller puts in the holes, and seals the shard.
//!
//! Only `mend` writes. It changes no file that a log owns, so the seal is its one step that counts.

mod mend;
mod pieces;
mod replay;
mod scan;

use std::path::{Path, PathBuf};

use bytes::Bytes;
use millrace_proto::stored::storage::{self as pb, JournalPosition, change};
use millrace_proto::{LogIndex, Offset, PartitionId, ShardId, Term};

pub use self::mend::Mending;
pub use self::pieces::{Part, Pieces, gap};
pub use self::replay::{Draft, Shard};
use crate::disk::{BLOCK_BYTES, Disk, File};
use crate::error::{Doing, Result, StorageError};
use crate::frame::Stored;
use crate::journal::Record;
pub use crate::journal::survey::{Journal, JournalFile, Site};
use crate::journal::survey::{Step, survey};
use crate::{Home, Layout, checkpoint};

/// Where an entry starts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Place {
    pub index: LogIndex,
    pub offset: Offset,
}

impl Place {
    pub fn of(stored: &Stored) -> Self {
        Self {
            index: stored.entry.first_index(),
            offset: stored.offset,
        }
    }

    pub fn after(stored: &Stored) -> Self {
        Self {
            index: stored.entry.index + 1,
            offset: stored.next_offset(),
        }
    }

    fn max(self, other: Self) -> Self {
        Self {
            index: self.index.max(other.index),
            offset: self.offset.max(other.offset),
        }
    }
}

/// Entries of one term that are lost: at least one, and perhaps no offset.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Hole {
    pub from: Place,
    pub to: Place,
    pub term: Term,
}

/// Where a whole frame was found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    Segment { number: u64, byte: u64 },
    Checkpoint,
    Journal,
}

#[derive(Clone, Debug)]
pub enum Piece {
    Whole(Stored, Source),
    Lost(Hole),
}

/// Something that is wrong with a file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fault {
    pub path: PathBuf,
    pub byte: Option<u64>,
    pub detail: String,
}

impl Fault {
    /// Fails with an error that is not damage.
    pub fn of(error: StorageError) -> Result<Self> {
        let (path, detail) = match &error {
            StorageError::Damaged { path, detail } => (path, detail.clone()),
            StorageError::Io { path, .. } if error.is_not_found() => (path, "it is missing".into()),
            StorageError::Io { path, cause, .. } if error.is_damage() => (path, cause.to_string()),
            _ => return Err(error),
        };
        Ok(Self {
            path: path.clone(),
            byte: None,
            detail,
        })
    }
}

/// What a journal record says of its partition.
#[expect(clippy::large_enum_variant, reason = "there is one at a time")]
pub enum Said {
    Entries {
        commit: LogIndex,
        frames: Vec<Stored>,
    },
    Change(change::Kind),
}

/// A data directory. Its caller holds the lock.
pub struct Directory<D> {
    disk: D,
    pub home: Home,
    pub layout: Layout,
}

impl<D: Disk> Directory<D> {
    /// None if no node has started in it.
    pub async fn open(disk: D, root: &Path) -> Result<Option<Self>> {
        let home = Home::find(&disk, root).await?;
        if home.is_new {
            return Ok(None);
        }
        let layout = Layout::read(&disk, &home.path).await?;
        Ok(Some(Self { disk, home, layout }))
    }

    pub fn checkpoint_path(&self, shard: ShardId) -> PathBuf {
        self.layout.shard_dir(shard).join(checkpoint::NAME)
    }

    pub fn segment_path(&self, id: PartitionId, number: u64) -> PathBuf {
        self.layout.segment_path(id, number)
    }

    /// Where replay starts, unless it is a seal, and its logs.
    pub async fn checkpoint(
        &self,
        shard: ShardId,
    ) -> Result<(Option<JournalPosition>, Vec<pb::Log>)> {
        let (start, logs) = checkpoint::read(&self.disk, &self.layout.shard_dir(shard)).await?;
        let logs = logs.iter().map(|(sequence, log)| log.store(*sequence));
        Ok((start, logs.collect()))
    }

    /// Hands `each` the records that a start would replay, each with its write and its sequence
    /// number, and the breaks between them.
    pub async fn journal(
        &self,
        shard: ShardId,
        mut each: impl FnMut(Result<(&Site, u64, PartitionId, Said), Fault>),
    ) -> Result<Journal> {
        let dir = self.layout.shard_dir(shard);
        let (start, _) = checkpoint::read(&self.disk, &dir).await?;
        survey(&self.disk, &dir, start, |step| match step {
            Step::Break(found) => each(Err(replay::fault_of(&found))),
            Step::Record(site, sequence, id, record) => {
                let said = match record {
                    Record::Entries { commit, frames } => Said::Entries {
                        commit,
                        frames: whole_frames(frames).collect(),
                    },
                    Record::Change(kind) => Said::Change(kind),
                };
                each(Ok((site, sequence, id, said)));
            }
        })
        .await
    }
}

fn whole_frames(mut frames: Bytes) -> impl Iterator<Item = Stored> {
    std::iter::from_fn(move || Stored::decode(&mut frames).ok())
}

/// Reads with zeros in place of the blocks that the disk cannot read, and says if it read all.
pub(crate) async fn read_around(
    file: &impl File,
    path: &Path,
    position: u64,
    bytes: usize,
) -> Result<(Bytes, bool)> {
    match file.read(position, bytes).await.doing("read", path) {
        Err(error) if error.is_damage() => {}
        read => return Ok((read?, true)),
    }
    let mut content = Vec::with_capacity(bytes);
    for byte in (position..position + bytes as u64).step_by(BLOCK_BYTES) {
        match file.read(byte, BLOCK_BYTES).await.doing("read", path) {
            Err(error) if error.is_damage() => content.resize(content.len() + BLOCK_BYTES, 0),
            block => content.extend_from_slice(&block?),
        }
    }
    Ok((content.into(), false))
}
