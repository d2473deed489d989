//! What the machine allows, with no broker: its disk, and its loopback interface.

mod disk;
mod loopback;

use std::io;
use std::path::PathBuf;

pub use disk::{Bandwidth, Disk, Writes};
pub use loopback::{receive_mib_per_second, round_trip_p50_ms};

const MIB: f64 = (1 << 20) as f64;

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot {action} in {dir:?}: {cause}")]
    Disk {
        action: &'static str,
        dir: PathBuf,
        cause: io::Error,
    },
    #[error("{0:?} is in memory (tmpfs), so it has no disk to measure; give a directory on a disk")]
    InMemory(PathBuf),
    #[error("{0:?} is on a file system without O_DIRECT, which the broker needs too")]
    NotDirect(PathBuf),
    #[error(
        "{dir:?} has {free_mib} MiB free, and measuring needs {needed_mib} MiB so as to leave half of that free"
    )]
    Full {
        dir: PathBuf,
        free_mib: u64,
        needed_mib: u64,
    },
    #[error("cannot measure the loopback interface: {0}")]
    Loopback(io::Error),
}
