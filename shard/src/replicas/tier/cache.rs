//! What has been read from the store, and what is on its way.
//!
//! A load waits its turn for memory, and what it brings is held until a reader has had it, or for a
//! while. Only then can it be pushed out. So any number of readers all make progress.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::Duration;

use futures::FutureExt;
use futures::channel::oneshot;
use futures::future::Shared;
use millrace_proto::batch::{Aborted, Placed};
use millrace_proto::stored::remote::Index;
use millrace_proto::{Instant, Offset, PartitionId};
use millrace_storage::Weighted;

use crate::budget::{Budget, Charge};
use crate::env::{Env, Lane, timeout};
use crate::replicas::{PartitionError, Replicas};

/// How long something that nobody has read keeps other loads from its memory.
const HOLD: Duration = Duration::from_secs(2);
/// How long a failure is given to readers before the store is asked again.
const FAILURE_TIME: Duration = Duration::from_secs(1);
/// A partition counts as being read for one to two of these.
const READER_PERIOD: Duration = Duration::from_secs(30);
/// Loads, waiting ones included. A reader that would add one more asks again with its next fetch.
const MAX_LOADS: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Key {
    pub id: PartitionId,
    /// Tells the segment.
    pub nonce: u64,
    /// Where a chunk's offsets start and end. None for the index.
    pub chunk: Option<(Offset, Offset)>,
}

#[derive(Clone)]
pub(super) enum Item {
    Index(Rc<Index>),
    Chunk(Rc<Piece>),
}

/// A chunk, as it has been read.
pub(super) struct Piece {
    pub key: Key,
    pub batches: Vec<Placed>,
    pub aborted: Vec<Aborted>,
}

/// Why a read has nothing to give.
pub(in crate::replicas) enum Lack {
    /// It ends when it is worth asking again. The partition's watchers are told too.
    Loading(Option<Shared<oneshot::Receiver<()>>>),
    Failed(PartitionError),
}

impl From<PartitionError> for Lack {
    fn from(error: PartitionError) -> Self {
        Self::Failed(error)
    }
}

struct Load {
    outcome: Option<Result<Item, PartitionError>>,
    loaded: Shared<oneshot::Receiver<()>>,
    is_awaited: bool,
    /// Dropped once a reader has had it.
    hold: Option<oneshot::Sender<()>>,
}

pub(super) struct Cache {
    room: Budget,
    loads: RefCell<BTreeMap<Key, Load>>,
    /// What has been let go of.
    recent: RefCell<Weighted<Key, Item>>,
    limit_bytes: usize,
    /// The partitions that have been read since a time, and how many were in the period before.
    readers: RefCell<(Instant, BTreeSet<PartitionId>, usize)>,
}

impl Cache {
    /// It takes twice this much.
    pub fn new(limit_bytes: usize) -> Self {
        Self {
            room: Budget::new(limit_bytes),
            loads: RefCell::default(),
            recent: RefCell::new(Weighted::new(limit_bytes)),
            limit_bytes,
            readers: RefCell::default(),
        }
    }

    pub fn bytes(&self) -> usize {
        self.room.used_bytes() + self.recent.borrow().weight()
    }

    /// How far a reader of the partition may read ahead. With more, the partitions that are being
    /// read would push each other's chunks out unread.
    pub fn share_bytes(&self, id: PartitionId, now: Instant) -> usize {
        let (since, ids, before) = &mut *self.readers.borrow_mut();
        if now.since(*since) >= READER_PERIOD {
            (*since, *before) = (now, std::mem::take(ids).len());
        }
        ids.insert(id);
        self.limit_bytes / 2 / ids.len().max(*before)
    }

    /// Whether so many loads of so much in all may start, for which no reader waits yet.
    pub fn can_spare(&self, bytes: usize, count: usize) -> bool {
        self.room.free_bytes() >= 2 * bytes && self.loads.borrow().len() + count <= MAX_LOADS
    }

    /// The chunk with this offset, if it is on its way or held. Its index may have been pushed out.
    pub fn chunk_at(&self, index: Key, offset: Offset) -> Option<Key> {
        let chunk = Some((offset, Offset(i64::MAX)));
        let key = *self
            .loads
            .borrow()
            .range(index..Key { chunk, ..index })
            .next_back()?
            .0;
        key.chunk
            .is_some_and(|(_, end)| offset < end)
            .then_some(key)
    }

    /// None if it has not been asked for. With `is_needed`, a reader wants it now.
    pub fn get(&self, key: Key, is_needed: bool) -> Option<Result<Item, Lack>> {
        if let Some(item) = self.recent.borrow_mut().get(&key) {
            return Some(Ok(item));
        }
        let mut loads = self.loads.borrow_mut();
        let load = loads.get_mut(&key)?;
        load.is_awaited |= is_needed;
        let Some(outcome) = &load.outcome else {
            return Some(Err(Lack::Loading(Some(load.loaded.clone()))));
        };
        // An index is only a step towards a chunk, and must not keep that from its memory.
        load.hold.take_if(|_| is_needed || key.chunk.is_none());
        Some(outcome.clone().map_err(Lack::Failed))
    }
}

impl<E: Env> Replicas<E> {
    /// Starts a load of about `bytes`. Read-ahead starts only if no reader would wait behind it.
    pub(super) fn load(
        &self,
        (key, bytes): (Key, usize),
        is_needed: bool,
        read: impl AsyncFnOnce(&Self) -> Result<Item, PartitionError> + 'static,
    ) -> Lack {
        let cache = &self.remote.cache;
        let spare = cache
            .can_spare(bytes, 1)
            .then(|| cache.room.try_acquire(bytes));
        let spare = spare.flatten();
        if cache.loads.borrow().len() >= MAX_LOADS || (spare.is_none() && !is_needed) {
            return Lack::Loading(None);
        }
        let ((tell, loaded), (hold, released)) = (oneshot::channel(), oneshot::channel());
        let load = Load {
            outcome: None,
            loaded: loaded.shared(),
            is_awaited: is_needed,
            hold: Some(hold),
        };
        let lack = Lack::Loading(Some(load.loaded.clone()));
        cache.loads.borrow_mut().insert(key, load);
        let this = self.clone();
        self.env.spawn(Lane::Background, async move {
            let room = match spare {
                Some(room) => room,
                None => this.remote.cache.room.acquire(bytes).await,
            };
            let outcome = read(&this).await;
            this.hold(key, (outcome, room), tell, released).await;
        });
        lack
    }

    async fn hold(
        &self,
        key: Key,
        (outcome, mut room): (Result<Item, PartitionError>, Charge),
        tell: oneshot::Sender<()>,
        released: oneshot::Receiver<()>,
    ) {
        let (env, cache) = (&self.env, &self.remote.cache);
        let is_awaited = {
            let mut loads = cache.loads.borrow_mut();
            let load = loads.get_mut(&key).expect("only this task removes it");
            load.outcome = Some(outcome.clone());
            load.is_awaited
        };
        drop(tell);
        if is_awaited {
            self.shared.watchers.tell(key.id, 0);
        }
        match outcome {
            Ok(item) => {
                if let Item::Chunk(piece) = &item {
                    let lists_bytes = piece.batches.capacity() * size_of::<Placed>()
                        + size_of_val(&piece.aborted[..]);
                    room.resize(room.bytes() + lists_bytes);
                }
                timeout(env, env.now() + HOLD, released).await;
                cache.recent.borrow_mut().insert(key, item, room.bytes());
            }
            Err(_) => {
                drop(room);
                env.sleep_until(env.now() + FAILURE_TIME).await;
            }
        }
        cache.loads.borrow_mut().remove(&key);
    }
}
