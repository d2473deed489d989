//! What can go wrong with a data directory. Each message is one line, and names its file.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use millrace_proto::{NodeId, PartitionId};

#[derive(Clone, Debug, thiserror::Error)]
pub enum StorageError {
    #[error("cannot {action} {path:?}: {cause}")]
    Io {
        action: &'static str,
        path: PathBuf,
        cause: Arc<io::Error>,
    },
    #[error("{path:?} is damaged: {detail}")]
    Damaged { path: PathBuf, detail: String },
    #[error(
        "{path:?} has format version {version}, and this build reads version {}; run the release that wrote it, or a later one",
        crate::FORMAT_VERSION
    )]
    Version { path: PathBuf, version: u32 },
    #[error(
        "{path:?} is not a Millrace data directory: it holds {example:?} and no manifest; give --data-dir an empty or new directory"
    )]
    Foreign { path: PathBuf, example: String },
    #[error(
        "data directory {path:?} belongs to node {owner}, not to node {node}; start with --node-id {owner}, or give another --data-dir"
    )]
    OtherNode {
        path: PathBuf,
        owner: NodeId,
        node: NodeId,
    },
    #[error("partition {0} is not in this store")]
    NoLog(PartitionId),
}

impl StorageError {
    pub(crate) fn damaged(path: &Path, detail: impl Into<String>) -> Self {
        Self::Damaged {
            path: path.to_owned(),
            detail: detail.into(),
        }
    }

    /// Whether data is wrong or gone, as against a fault that may pass.
    pub fn is_damage(&self) -> bool {
        const EIO: i32 = 5;
        match self {
            Self::Damaged { .. } => true,
            Self::Io { cause, action, .. } => {
                self.is_not_found() || (*action == "read" && cause.raw_os_error() == Some(EIO))
            }
            _ => false,
        }
    }

    /// What the operator can do about it, to follow its message.
    pub fn advice(&self) -> &'static str {
        match self.is_damage() {
            true => "; with the node stopped, `millrace inspect` says what can be salvaged",
            false => "",
        }
    }

    pub(crate) fn is_out_of_space(&self) -> bool {
        use io::ErrorKind::{QuotaExceeded, StorageFull};
        matches!(self, Self::Io { cause, .. } if matches!(cause.kind(), StorageFull | QuotaExceeded))
    }

    pub(crate) fn is_not_found(&self) -> bool {
        matches!(self, Self::Io { cause, .. } if cause.kind() == io::ErrorKind::NotFound)
    }
}

pub(crate) type Result<T, E = StorageError> = std::result::Result<T, E>;

/// Adds to an I/O error what was being done, and to which file.
pub(crate) trait Doing<T> {
    fn doing(self, action: &'static str, path: &Path) -> Result<T>;
}

impl<T> Doing<T> for io::Result<T> {
    fn doing(self, action: &'static str, path: &Path) -> Result<T> {
        self.map_err(|cause| StorageError::Io {
            action,
            path: path.to_owned(),
            cause: Arc::new(cause),
        })
    }
}
