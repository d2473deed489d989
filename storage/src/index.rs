//! The index file of a closed segment. It holds nothing that the segment does not, so one that is
//! missing or bad is made again.

use std::path::Path;

use millrace_proto::PartitionId;
use millrace_proto::stored::storage as pb;

use crate::Layout;
use crate::disk::{Disk, File};
use crate::error::{Doing, Result, StorageError};
use crate::frame::FrameError;
use crate::record_file::{self, Magic};
use crate::segment::{self, Frames, Point, Segment, block_start};

const MAGIC: &Magic = b"MILLINDX";
const SCAN_BYTES: usize = 1 << 20;
/// A frame that claims to be longer than this is damaged, and is not read into memory.
const MAX_SCAN_BYTES: usize = 1 << 28;

pub(crate) async fn write<D: Disk>(
    disk: &D,
    layout: &Layout,
    id: PartitionId,
    segment: &Segment,
) -> Result<()> {
    let index = pb::Index {
        id: Some(id.store()),
        segment: Some(segment.into()),
    };
    record_file::write_one(disk, &layout.index_path(id, segment.number), MAGIC, &index).await
}

pub(crate) async fn read<D: Disk>(
    disk: &D,
    layout: &Layout,
    id: PartitionId,
    segment: &Segment,
) -> Result<Vec<Point>> {
    let path = layout.index_path(id, segment.number);
    let index: pb::Index = record_file::read_one(disk, &path, MAGIC).await?;
    let key = |s: &Segment| (s.number, s.first_index, s.durable_bytes);
    match index.segment.map(Segment::from) {
        Some(found) if index.id == Some(id.store()) && key(&found) == key(segment) => {
            match segment.is_indexed_by(&found.points) {
                true => Ok(found.points),
                false => Err(StorageError::damaged(
                    &path,
                    "its points do not fit the segment",
                )),
            }
        }
        _ => Err(StorageError::damaged(&path, "it is another segment's")),
    }
}

/// Finds the points by reading the whole segment.
pub(crate) async fn rebuild(
    file: &impl File,
    path: &Path,
    segment: &Segment,
    interval_bytes: usize,
) -> Result<Vec<Point>> {
    let mut found = Segment::empty(segment.number, segment.first_index, segment.base_offset);
    let first_byte = segment::HEADER_BYTES as u64;
    let mut frames = Frames::new(first_byte, found.first_index, found.base_offset);
    let (mut point_due, mut read_bytes, mut at_end) = (0, SCAN_BYTES / 2, false);
    while found.last_index < segment.last_index {
        match frames.next() {
            Ok((byte, stored)) => {
                found.add_frame(&stored, byte, &mut point_due, interval_bytes);
                read_bytes = SCAN_BYTES / 2;
            }
            Err(FrameError::Short) if !at_end && read_bytes < MAX_SCAN_BYTES => {
                read_bytes *= 2;
                let blocks = file.read(block_start(frames.byte), read_bytes).await;
                let blocks = blocks.doing("read", path)?;
                at_end = blocks.len() < read_bytes;
                frames.feed(&blocks);
            }
            Err(why) => {
                let (first, last) = (segment.base_offset, segment.next_offset - 1);
                let detail = format!(
                    "at byte {}, {why}, and it has no index; offsets {first} to {last} cannot be read",
                    frames.byte
                );
                return Err(StorageError::damaged(path, detail));
            }
        }
    }
    if !segment.is_indexed_by(&found.points) {
        let detail = "its frames do not fit its log, and it has no index";
        return Err(StorageError::damaged(path, detail));
    }
    Ok(found.points)
}
