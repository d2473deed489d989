//! Making the data directory, and keeping other processes out of it.

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};

use super::StartError;

const LOCK_FILE: &str = "lock";
/// From linux/magic.h: tmpfs and ramfs.
const IN_MEMORY: [u32; 2] = [0x0102_1994, 0x8584_58f6];

/// The directory is this process's for as long as the file is open. The kernel frees the lock
/// however the process ends, so none is ever stale.
///
/// The path that it gives is absolute, because glommio cannot open a directory by a relative one.
pub(super) fn claim(dir: &Path) -> Result<(PathBuf, File), StartError> {
    let unusable = |cause| StartError::DataDir {
        path: dir.to_owned(),
        cause,
    };
    let dir = std::path::absolute(dir).map_err(unusable)?;
    create_durably(&dir).map_err(unusable)?;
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
    if rustix::fs::fstatfs(&lock).is_ok_and(|fs| IN_MEMORY.contains(&(fs.f_type as u32))) {
        tracing::warn!(
            ?dir,
            "the data directory is on tmpfs, so its data will not outlive a reboot; give --data-dir a directory on a disk"
        );
    }
    Ok((dir, lock))
}

/// A directory's entry is durable only when its parent is synced.
fn create_durably(dir: &Path) -> io::Result<()> {
    let Some(parent) = dir.parent().filter(|_| !dir.exists()) else {
        return Ok(());
    };
    create_durably(parent)?;
    fs::create_dir_all(dir)?;
    File::open(parent)?.sync_all()
}
