//! The seam between storage and the disk.
//!
//! The model: a write is durable when it returns. One that power loss interrupts may leave any
//! subset of its sectors. A change to a directory is durable only after `sync_dir` on it.

pub mod fake;

use std::io;
use std::path::Path;

use bytes::Bytes;

pub use fake::FakeDisk;

/// Every position, length and buffer address of file I/O is a multiple of this.
pub const BLOCK_BYTES: usize = 4096;

/// Rounds a length up to whole blocks.
pub const fn whole_blocks(bytes: usize) -> usize {
    bytes.next_multiple_of(BLOCK_BYTES)
}

/// What a `File` requires of every position and length.
#[track_caller]
pub fn assert_aligned(position: u64, bytes: usize) {
    assert!(
        position.is_multiple_of(BLOCK_BYTES as u64)
            && bytes.is_multiple_of(BLOCK_BYTES)
            && bytes > 0,
        "{bytes} bytes at {position} are not whole blocks"
    );
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Open {
    /// An existing file, to read and write.
    Existing,
    /// An empty file, to read and write. What was under that name is gone.
    Create,
}

pub trait Disk: Clone + 'static {
    type File: File;

    /// Opens a file with `O_DIRECT | O_DSYNC`.
    async fn open(&self, path: &Path, mode: Open) -> io::Result<Self::File>;

    /// Replaces `to`, atomically. Both are files in one directory.
    async fn rename(&self, from: &Path, to: &Path) -> io::Result<()>;

    async fn remove_file(&self, path: &Path) -> io::Result<()>;

    /// Cuts up to `bytes`, which is whole blocks, off the end of a file, and returns its new size.
    async fn shrink(&self, path: &Path, bytes: u64) -> io::Result<u64>;

    /// Makes one directory, in a parent that exists. It is no error if it is there already.
    async fn create_dir(&self, path: &Path) -> io::Result<()>;

    /// Removes a directory and all that is in it. It is no error if it is not there.
    async fn remove_dir(&self, path: &Path) -> io::Result<()>;

    /// The names in a directory, sorted.
    async fn list(&self, path: &Path) -> io::Result<Vec<String>>;

    /// Makes the directory's own entries durable.
    async fn sync_dir(&self, path: &Path) -> io::Result<()>;

    /// The space that this user may still fill, on the file system that holds the directory.
    async fn free_bytes(&self, path: &Path) -> io::Result<u64>;

    /// The size of that file system.
    async fn total_bytes(&self, path: &Path) -> io::Result<u64>;
}

/// An open file. Dropping it closes it.
pub trait File: 'static {
    type Buffer: AsMut<[u8]> + 'static;

    /// An aligned buffer with arbitrary content. `bytes` is whole blocks, and not zero.
    fn buffer(&self, bytes: usize) -> Self::Buffer;

    /// Writes the whole buffer durably, the file's new length included, or fails.
    async fn write(&self, position: u64, buffer: Self::Buffer) -> io::Result<()>;

    /// Reads `bytes`, or fewer where the file ends.
    async fn read(&self, position: u64, bytes: usize) -> io::Result<Bytes>;

    async fn size(&self) -> io::Result<u64>;
}
