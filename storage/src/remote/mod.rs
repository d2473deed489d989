//! The store that tiered topics keep their history in, and what its objects hold.
//!
//! Only a description ever changes. An upload is a folder of objects that are each sent
//! in one request, as the parts of a multipart upload cannot be listed, and so not collected.

mod chunk;
mod names;
mod record;

use std::ops::Range;

use bytes::Bytes;
use futures::future::LocalBoxFuture;

pub use self::chunk::{Summed, pack, unpack};
pub use self::names::{Entry, Owner, PartitionFolder, TopicFolder, mark_name};
pub use self::record::{Record, open, open_index, seal, seal_index};

/// No description, manifest or index is larger.
pub const MAX_RECORD_BYTES: u64 = 32 << 20;

/// Each message is one line.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum RemoteError {
    #[error("the object {0:?} is missing")]
    Missing(String),
    #[error("the object {name:?} is damaged: {detail}")]
    Damaged { name: String, detail: String },
    /// The store is down, or has refused the request. That may pass.
    #[error("{0}")]
    Failed(String),
}

impl RemoteError {
    pub fn damaged(name: &str, detail: impl Into<String>) -> Self {
        Self::Damaged {
            name: name.to_owned(),
            detail: detail.into(),
        }
    }
}

pub type Asked<T> = LocalBoxFuture<'static, Result<T, RemoteError>>;

/// Names have `/` between their folders. A request that fails, or is dropped, may yet take effect.
pub trait Objects {
    /// Writes the pieces as one object, whole or not at all, and durably.
    fn put(&self, name: &str, pieces: Vec<Bytes>) -> Asked<()>;

    /// As much of the range as the object has, or with no range all of it, up to [`MAX_RECORD_BYTES`].
    fn get(&self, name: &str, range: Option<Range<u64>>) -> Asked<Bytes>;

    /// Stretches of these lengths, one after another from byte `start`, as far as the object has
    /// each. None shares its memory, so that each is freed alone.
    fn get_run(&self, name: &str, start: u64, lengths: Vec<usize>) -> Asked<Vec<Summed>>;

    /// The names of the folders directly in this one, in any order.
    fn folders(&self, folder: &str) -> Asked<Vec<String>>;

    /// Removes all that is under the folder, if there is anything.
    fn remove(&self, folder: &str) -> Asked<()>;
}
