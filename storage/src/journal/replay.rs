//! Reading the journal back, and telling its end from damage.
//!
//! A write starts only after the one before is durable. So a write that is missing, while a later
//! one was begun, was once whole and acknowledged: that is damage. With nothing after it, it is the
//! end, torn or not.

use std::path::{Path, PathBuf};

use bytes::Bytes;
use millrace_proto::PartitionId;
use millrace_proto::stored::storage::JournalPosition;

use super::files::{self, Slot};
use super::format::{self, FILE_HEADER_BYTES, FileHeader, Record};
use crate::MAX_COUNT;
use crate::disk::{BLOCK_BYTES, Disk, File, Open, whole_blocks};
use crate::error::{Doing, Result, StorageError};
use crate::log::codec::Invalid;

/// The files that a shard's directory had.
#[derive(Default)]
pub(crate) struct Found {
    /// What a second recovery would need, until there is a new checkpoint.
    pub(super) needed: Vec<Slot>,
    pub(super) free: Vec<Slot>,
    /// The highest in any header.
    pub(super) generation: u64,
}

/// Hands `apply` each record from `start` on, with its sequence number.
pub(crate) async fn replay<D: Disk>(
    disk: &D,
    dir: &Path,
    start: Option<JournalPosition>,
    mut apply: impl FnMut(u64, PartitionId, Record) -> Result<(), Invalid>,
) -> Result<Found> {
    let mut found = Found::default();
    let mut live = Vec::new();
    for name in disk.list(dir).await.doing("list", dir)? {
        let Some(Ok(number)) = name.strip_prefix(files::PREFIX).map(str::parse) else {
            continue;
        };
        let (slot, header, file) = inspect(disk, dir, number).await?;
        found.generation = found.generation.max(header.map_or(0, |h| h.generation));
        match header.filter(|h| start.is_some_and(|start| h.generation >= start.generation)) {
            Some(header) => live.push((slot, header, file)),
            None => found.free.push(slot),
        }
    }
    let Some(start) = start else {
        return Ok(found);
    };
    live.sort_by_key(|(_, header, _)| header.generation);
    let Some((first, ..)) = live.first().filter(|f| f.1.generation == start.generation) else {
        let detail = "the journal file that its checkpoint leads to is missing";
        return Err(StorageError::damaged(dir, detail));
    };

    let mut walk = Walk {
        sequence: start.sequence,
        end: (files::path(dir, first.number), start.byte as usize),
        torn: false,
    };
    for (slot, header, file) in live {
        let path = files::path(dir, slot.number);
        let content = file.read(0, whole_blocks(slot.filled_bytes)).await;
        let content = content.doing("read", &path)?;
        let is_first = header.generation == start.generation;
        let from_byte = if is_first {
            walk.end.1
        } else {
            FILE_HEADER_BYTES
        };
        let before = walk.sequence;
        walk.file(&path, &content, from_byte, header.salt, &mut apply)?;
        if is_first || walk.sequence > before {
            found.needed.push(slot);
        } else {
            found.free.push(slot);
        }
    }
    let records = walk.sequence - start.sequence;
    let (file, byte) = &walk.end;
    tracing::info!(
        records,
        ?file,
        byte,
        "replayed the journal after an unclean stop"
    );
    if walk.torn {
        tracing::warn!(
            ?file,
            byte,
            "dropped the journal's last write, which was incomplete"
        );
    }
    Ok(found)
}

async fn inspect<D: Disk>(
    disk: &D,
    dir: &Path,
    number: u32,
) -> Result<(Slot, Option<FileHeader>, D::File)> {
    let path = files::path(dir, number);
    let file = disk
        .open(&path, Open::Existing)
        .await
        .doing("open", &path)?;
    let blocks = file.read(0, FILE_HEADER_BYTES).await.doing("read", &path)?;
    let header = FileHeader::decode(&blocks, &path)?;
    if header.is_some_and(|header| header.generation > MAX_COUNT) {
        return Err(StorageError::damaged(&path, "its generation is impossible"));
    }
    let size = file.size().await.doing("measure", &path)? as usize;
    let slot = Slot {
        number,
        filled_bytes: header.map_or(0, |_| size),
    };
    Ok((slot, header, file))
}

struct Walk {
    /// The record that comes next.
    sequence: u64,
    /// The file and byte after the last whole write, or of the torn one.
    end: (PathBuf, usize),
    torn: bool,
}

impl Walk {
    fn file(
        &mut self,
        path: &Path,
        content: &Bytes,
        mut byte: usize,
        salt: u64,
        apply: &mut impl FnMut(u64, PartitionId, Record) -> Result<(), Invalid>,
    ) -> Result<()> {
        while byte < content.len() {
            let Some(write) = format::write_at(content, byte, salt) else {
                byte += BLOCK_BYTES;
                continue;
            };
            if write.first != self.sequence {
                let (bad_path, bad_byte) = &self.end;
                let detail = format!(
                    "the write after byte {bad_byte} is unreadable, though a later one was made (byte {byte} of {path:?})"
                );
                return Err(StorageError::damaged(bad_path, detail));
            }
            self.torn = write.body.is_none();
            self.end = (path.to_owned(), byte);
            let Some(mut body) = write.body else {
                byte += BLOCK_BYTES;
                continue;
            };
            let write_bytes = format::write_bytes(body.len());
            for _ in 0..write.count {
                format::take_record(&mut body)
                    .and_then(|(id, record)| apply(self.sequence, id, record))
                    .map_err(|why| StorageError::damaged(path, format!("at byte {byte}, {why}")))?;
                self.sequence += 1;
            }
            byte += write_bytes;
            self.end.1 = byte;
        }
        Ok(())
    }
}
