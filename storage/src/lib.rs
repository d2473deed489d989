//! The journal, checkpoint and segments of one shard. Together they are its Raft logs.
//!
//! [`prepare`] claims a data directory for a node, and [`Store::open`] recovers one shard of it.
//! `docs/storage-format.md` describes the files.

mod checkpoint;
pub mod disk;
mod error;
mod frame;
mod index;
mod journal;
mod layout;
mod limits;
mod log;
pub mod offline;
mod pause;
mod record_file;
mod recovery;
pub mod remote;
mod segment;
mod signal;
mod space;
mod store;

pub use error::StorageError;
pub use frame::Stored;
pub use layout::{Home, Identity, Layout, prepare};
pub use limits::Limits;
pub use log::{Applied, Base, Log, TermStart, Vote};
pub use recovery::Recovered;
pub use segment::Rolling;
pub use store::{Append, Compaction, Need, Pace, Pass, ReadLimit, Stats, Store, Task};
pub use store::{CacheUsage, JournalUsage, Lookups, Stretch, Usage, Weighted};

/// The version that every file of a data directory states after its magic number.
pub const FORMAT_VERSION: u32 = 1;
/// A stored count of files or records is damaged if it is above this, so adding to one cannot overflow.
const MAX_COUNT: u64 = 1 << 62;
