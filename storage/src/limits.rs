//! The sizes that shape one shard's storage. None of them is part of the format.

use crate::disk::{BLOCK_BYTES, whole_blocks};

const KIB: usize = 1024;
const MIB: usize = 1024 * KIB;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Limits {
    /// The journal's entries stay in memory until a segment has them, so its size bounds that
    /// memory. A checkpoint starts when half of the files are in use.
    pub journal_files: usize,
    pub journal_file_bytes: usize,
    /// The most that one group commit writes.
    pub journal_write_bytes: usize,
    /// An append of this size goes straight to its segment. That takes two writes in a row, which
    /// pays only once copying the bytes twice would cost more.
    pub direct_bytes: usize,
    /// A log with this much outside its segments is flushed without waiting for a checkpoint.
    /// The journal waits behind each flush.
    pub flush_bytes: usize,
    /// The most that one segment write takes, unless one entry is larger. Filling its buffer
    /// holds the core.
    pub segment_write_bytes: usize,
    /// Compaction writes this much at a time. The journal waits behind each write.
    pub compaction_write_bytes: usize,
    /// A file is deleted this much at a time while clients write. Where the file system tells the
    /// disk what it frees, the journal waits behind that: nearly a millisecond a MiB on some.
    pub removal_step_bytes: u64,
    /// A log starts a new segment at this size, even if its owner set a greater one.
    pub max_segment_bytes: u64,
    /// The distance between index points, which is also the size of a read.
    pub index_interval_bytes: usize,
    /// A checkpoint carries tails of up to this size, in place of a flush for each.
    pub carry_each_bytes: usize,
    /// The most that a checkpoint carries in all. The longest tails are flushed first.
    pub carry_bytes: usize,
    /// A checkpoint also starts after this much has gone straight to segments, because recovery
    /// reads it again.
    pub checkpoint_direct_bytes: usize,
    /// Memory for entries that stay at hand after they were flushed.
    pub tail_cache_bytes: usize,
    /// Memory for what was read, or read ahead, from segments.
    pub read_cache_bytes: usize,
    /// Segment files that stay open, the least recently used being closed first.
    pub open_files: usize,
    /// What is read from the remote store in one request, unless one batch is larger.
    pub remote_chunk_bytes: usize,
    /// What is written to it in one request. It is at least a chunk.
    pub remote_part_bytes: usize,
    /// Memory for each of four things: parts on their way up, the same on their way back, chunks
    /// that are awaited, and chunks that have been read.
    pub remote_bytes: usize,
}

impl Limits {
    /// Limits under which a store stays within about `memory_bytes`.
    pub fn for_memory(memory_bytes: usize) -> Self {
        let journal_files = 16;
        let journal_file_bytes =
            whole_blocks((memory_bytes / 2 / journal_files).clamp(MIB, 16 * MIB));
        Self {
            journal_files,
            journal_file_bytes,
            journal_write_bytes: 512 * KIB,
            direct_bytes: 128 * KIB,
            flush_bytes: 256 * KIB,
            segment_write_bytes: 2 * MIB,
            compaction_write_bytes: 256 * KIB,
            removal_step_bytes: MIB as u64,
            max_segment_bytes: u64::MAX,
            index_interval_bytes: 512 * KIB,
            carry_each_bytes: 32 * KIB,
            carry_bytes: (memory_bytes / 16).min(32 * MIB),
            checkpoint_direct_bytes: 1024 * MIB,
            tail_cache_bytes: (memory_bytes / 4).min(128 * MIB),
            read_cache_bytes: (memory_bytes / 8).min(128 * MIB),
            open_files: 256,
            remote_chunk_bytes: MIB,
            remote_part_bytes: (memory_bytes / 16).clamp(MIB, 8 * MIB),
            remote_bytes: (memory_bytes / 8).min(32 * MIB),
        }
    }

    /// Limits so small that a few hundred kilobytes exercise every mechanism.
    pub fn tiny() -> Self {
        Self {
            journal_files: 4,
            journal_file_bytes: 8 * BLOCK_BYTES,
            journal_write_bytes: 3 * BLOCK_BYTES,
            direct_bytes: 6 * KIB,
            flush_bytes: 8 * KIB,
            segment_write_bytes: 16 * KIB,
            compaction_write_bytes: 7 * KIB,
            removal_step_bytes: 16 * KIB as u64,
            max_segment_bytes: 24 * KIB as u64,
            index_interval_bytes: 4 * KIB,
            carry_each_bytes: 2 * KIB,
            carry_bytes: 4 * KIB,
            checkpoint_direct_bytes: 64 * KIB,
            tail_cache_bytes: 8 * KIB,
            read_cache_bytes: 32 * KIB,
            open_files: 2,
            remote_chunk_bytes: 3 * KIB,
            remote_part_bytes: 9 * KIB,
            remote_bytes: 24 * KIB,
        }
    }
}
