//! Making the data directory, and keeping other processes out of it.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use millrace_shard::env::real::is_in_memory;
use rustix::fs::FallocateFlags;

use super::StartError;

pub const LOCK_FILE: &str = "lock";
const SPARE_FILE: &str = "spare";
/// It holds every record, and the keys of the users' passwords.
const OWNER_ONLY: u32 = 0o700;
const BY_UMASK: u32 = 0o777;
/// Room for a start's checkpoints, and too little for clients' writes to be taken again.
pub(super) const SPARE_BYTES: u64 = 32 << 20;

/// The directory is this process's for as long as the file is open. The kernel frees the lock
/// however the process ends, so none is ever stale.
///
/// The path that it gives is absolute, so that messages name files in full.
pub(super) fn claim(dir: &Path) -> Result<(PathBuf, File), StartError> {
    let unusable = |cause| StartError::DataDir {
        path: dir.to_owned(),
        cause,
    };
    let dir = std::path::absolute(dir).map_err(unusable)?;
    create_durably(&dir, OWNER_ONLY).map_err(unusable)?;
    let lock = File::options()
        .create(true)
        .append(true)
        .open(dir.join(LOCK_FILE))
        .map_err(unusable)?;
    match lock.try_lock() {
        Ok(()) => {}
        Err(TryLockError::WouldBlock) => return Err(StartError::Locked(dir)),
        Err(TryLockError::Error(cause)) => return Err(unusable(cause)),
    }
    if is_in_memory(&dir) {
        tracing::warn!(
            ?dir,
            "the data directory is on tmpfs, so its data will not outlive a reboot; give --data-dir a directory on a disk"
        );
    }
    if free_bytes(&dir) < SPARE_BYTES {
        // It may have been used up already.
        _ = fs::remove_file(dir.join(SPARE_FILE));
    }
    Ok((dir, lock))
}

/// Sets space aside, without writing it, so that a node whose disk has filled can start again and
/// be told to delete something. Where that fails, the node does without.
pub(super) fn set_space_aside(dir: &Path) {
    if free_bytes(dir) >= 4 * SPARE_BYTES
        && let Ok(file) = File::options()
            .create(true)
            .append(true)
            .open(dir.join(SPARE_FILE))
    {
        _ = rustix::fs::fallocate(&file, FallocateFlags::empty(), 0, SPARE_BYTES);
    }
}

fn free_bytes(dir: &Path) -> u64 {
    rustix::fs::statvfs(dir).map_or(0, |fs| fs.f_bavail.saturating_mul(fs.f_frsize))
}

/// A directory's entry is durable only when its parent is synced.
fn create_durably(dir: &Path, mode: u32) -> io::Result<()> {
    let Some(parent) = dir.parent().filter(|_| !dir.exists()) else {
        return Ok(());
    };
    create_durably(parent, BY_UMASK)?;
    DirBuilder::new().recursive(true).mode(mode).create(dir)?;
    File::open(parent)?.sync_all()
}
