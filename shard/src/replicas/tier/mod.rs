//! Tiered storage: the older part of a log is in a remote store, and only the rest on the disk.
//!
//! - `manifest` is the replicated record of what is where. Readers go by it alone.
//! - `rounds` has a leader `upload` a segment, record it, `publish` the manifest to the store, and
//!   only then let local records go. Each round starts from how things are, so any step may fail.
//! - `read` serves offsets below the local start, through `chunks` and `cache`.

mod bucket;
mod cache;
mod chunks;
mod holdings;
mod manifest;
mod publish;
mod read;
mod rounds;
mod trouble;
mod upload;

use std::ops::Range;
use std::rc::Rc;

use millrace_proto::stored::replica::TierChange;
use millrace_proto::{ClusterId, Offset, PartitionId, Term};
use millrace_storage::Limits;
use millrace_storage::remote::{Entry, Objects, PartitionFolder, RemoteError, TopicFolder};

pub use self::bucket::{Bucket, Counts};
use self::cache::Cache;
pub(super) use self::cache::Lack;
pub use self::holdings::{Basis, Holdings};
pub(super) use self::manifest::Tier;
pub(super) use self::rounds::Progress;
pub use self::trouble::TierStatus;
use self::trouble::Troubles;
use super::catch_up::CatchUp;
use super::replica::Request;
use super::state::State;
use super::{PartitionError, Replicas};
use crate::budget::Budget;
use crate::env::Env;
use crate::sync::Notify;

/// What a shard's uploads may read while it takes writes, beyond what those bring.
const GENTLE_BYTES_PER_SECOND: u64 = 32 << 20;

/// A tiered topic's settings. `None` is no limit.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct TierRules {
    /// If not, nothing more leaves the disk.
    pub copies: bool,
    pub local_ms: Option<i64>,
    pub local_bytes: Option<u64>,
    /// A closed segment is uploaded once it is this old, or has this much after it.
    pub lag_ms: Option<i64>,
    pub lag_bytes: Option<u64>,
}

/// For a topic that is tiered, or once was.
#[derive(Debug, PartialEq)]
pub struct Tiering {
    pub folder: TopicFolder,
    pub cluster: ClusterId,
    /// None if it is tiered no more.
    pub rules: Option<TierRules>,
    /// How far the metadata had been read when these were taken from it.
    pub as_of: Offset,
}

/// Where a restored partition begins.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Origin {
    /// What the store had.
    pub offsets: Range<Offset>,
    /// Its first leader's is above this.
    pub term: Term,
    /// That of its manifest.
    pub serial: u64,
}

/// One shard's dealings with the store.
pub(super) struct Remote<E: Env> {
    bucket: Bucket<E>,
    cache: Cache,
    /// For the parts on their way up and back.
    upload_room: Budget,
    pub pace: CatchUp,
    troubles: Troubles,
    /// A restored partition has a leader, and its readers wait for a round.
    pub needed: Notify,
}

impl<E: Env> Remote<E> {
    pub fn new(env: &E, objects: Option<Rc<dyn Objects>>, limits: &Limits) -> Self {
        Self {
            bucket: Bucket::new(env.clone(), objects),
            cache: Cache::new(limits.remote_bytes),
            upload_room: Budget::new(2 * limits.remote_bytes),
            pace: CatchUp::new(GENTLE_BYTES_PER_SECOND),
            troubles: Troubles::default(),
            needed: Notify::new(),
        }
    }
}

/// A leader's work on its partition, which is good for one term.
struct Job<'a, E: Env> {
    replicas: &'a Replicas<E>,
    id: PartitionId,
    term: Term,
    tiering: Rc<Tiering>,
    folder: PartitionFolder,
}

/// Why a job has ended early.
enum Halt {
    /// Things have changed, or will, and nothing is wrong.
    Overtaken,
    Trouble(String),
}

impl From<RemoteError> for Halt {
    fn from(error: RemoteError) -> Self {
        Self::Trouble(error.to_string())
    }
}

impl From<PartitionError> for Halt {
    fn from(error: PartitionError) -> Self {
        match error {
            PartitionError::Storage => Self::Trouble(error.to_string()),
            _ => Self::Overtaken,
        }
    }
}

impl<E: Env> Job<'_, E> {
    fn bucket(&self) -> &Bucket<E> {
        self.replicas.bucket()
    }

    /// Looks at the committed state, if the term and the settings still hold.
    fn look<T>(&self, look: impl FnOnce(&State, &mut Progress) -> T) -> Result<T, Halt> {
        let mut table = self.replicas.table.borrow_mut();
        let slot = table.slot(self.id)?;
        let is_same = |now: &Rc<Tiering>| now.rules == self.tiering.rules;
        if slot.replica.epoch()? != self.term.into() || !slot.tiering.as_ref().is_some_and(is_same)
        {
            return Err(Halt::Overtaken);
        }
        slot.progress.take_if(|progress| progress.term != self.term);
        let new = || Box::new(Progress::new(self.term, &self.replicas.env));
        let progress = slot.progress.get_or_insert_with(new);
        Ok(look(&slot.replica.state, progress))
    }

    /// Commits a change in this term or never, as the next leader collects what it does not find recorded.
    async fn commit(&self, change: TierChange) -> Result<(), Halt> {
        let change = TierChange {
            serial: self.look(|state, _| state.tier.serial + 1)?,
            ..change
        };
        let request = Request::Tier(self.term, Box::new(change));
        self.replicas.request(self.id, request, false).await?;
        Ok(())
    }
}

impl<E: Env> Replicas<E> {
    pub fn bucket(&self) -> &Bucket<E> {
        &self.remote.bucket
    }

    /// The first offset that is read from the disk, and the end of what the store has, if it has anything.
    pub fn tier_marks(&self, id: PartitionId) -> Result<(Offset, Option<Offset>), PartitionError> {
        let mut table = self.table.borrow_mut();
        let state = &table.slot(id)?.replica.state;
        Ok((state.local_start(), state.tier.end()))
    }

    /// The folders in the partition's that its committed state refers to.
    pub fn remote_segments(&self, id: PartitionId) -> Vec<Entry> {
        let mut table = self.table.borrow_mut();
        let slot = table.slot(id).ok();
        let segments = slot.iter().flat_map(|s| &s.replica.state.tier.segments);
        segments.map(Entry::of).collect()
    }
}
