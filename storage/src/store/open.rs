//! Recovering a shard's store and starting its tasks.

use std::cell::{Cell, RefCell};
use std::pin::pin;
use std::rc::Rc;

use futures::channel::mpsc;
use futures::future::{Either, LocalBoxFuture, select};
use futures::{FutureExt, Stream, StreamExt, TryStreamExt};
use millrace_proto::{PartitionId, ShardId, Timestamp};

use super::cache::Weighted;
use super::chunks::Chunks;
use super::flush::Reason;
use super::{Inner, Phase, Queues, State, Store};
use crate::disk::Disk;
use crate::error::Result;
use crate::journal::Journal;
use crate::pause::Pauses;
use crate::recovery::Recovered;
use crate::signal::Signal;
use crate::space::Space;
use crate::{Layout, Limits, checkpoint};

/// Large appends to different partitions that are on their way to the disk together.
const DIRECT_WRITES: usize = 16;
/// Background flushes go one at a time, so that the journal has the disk between them.
const FLUSHES: usize = 1;
/// Segment reads in flight, read-ahead included.
const READS: usize = 4;
/// While clients write, as the journal waits behind the reads in flight.
const READS_BESIDE_WRITES: usize = 2;

/// A future that the store's owner must run for as long as it uses the store.
pub struct Task {
    /// Whether acknowledgements wait for it directly.
    pub urgent: bool,
    pub future: LocalBoxFuture<'static, ()>,
}

impl<D: Disk> Store<D> {
    /// Recovers a shard's logs, and starts a new journal after a new checkpoint. `seed` salts that
    /// journal, and should differ from one start to the next.
    pub async fn open(
        disk: &D,
        layout: &Layout,
        shard: ShardId,
        limits: Limits,
        seed: u64,
    ) -> Result<(Self, Vec<Task>)> {
        let recovered = layout.recover(disk, shard).await?;
        Self::start(disk, layout, shard, recovered, limits, seed).await
    }

    /// The second half of [`Self::open`].
    pub async fn start(
        disk: &D,
        layout: &Layout,
        shard: ShardId,
        recovered: Recovered,
        limits: Limits,
        seed: u64,
    ) -> Result<(Self, Vec<Task>)> {
        let shard_dir = layout.shard_dir(shard);
        let Recovered {
            logs,
            journal_files,
        } = recovered;
        let (journal, active) =
            Journal::start(disk, &shard_dir, journal_files, &limits, seed).await?;
        checkpoint::write(disk, &shard_dir, Some(journal.end()), logs.iter()).await?;
        journal.files.release(journal.end().generation);

        let mut state = State::default();
        logs.into_iter().for_each(|log| state.insert(log));
        let (direct, direct_work) = mpsc::unbounded();
        let (flush, flush_work) = mpsc::unbounded();
        let (garbage, garbage_work) = mpsc::unbounded();
        let (loads, load_work) = mpsc::unbounded();
        let store = Self(Rc::new(Inner {
            disk: disk.clone(),
            layout: layout.clone(),
            shard_dir,
            journal,
            state: RefCell::new(state),
            files: RefCell::new(Weighted::new(limits.open_files)),
            chunks: RefCell::new(Chunks::new(limits.read_cache_bytes)),
            limits,
            applied_source: RefCell::default(),
            wall_clock: RefCell::new(Box::new(|| Timestamp::NONE)),
            pauses: Pauses::default(),
            queues: Queues {
                direct,
                flush,
                garbage,
                loads,
            },
            space: Space::default(),
            ended: Signal::default(),
            unblocked: Signal::default(),
        }));
        store.sweep(shard).await?;
        for id in store.ids() {
            store.load_uncommitted(id).await;
        }

        let tasks = vec![
            store.task(true, async |s| s.0.journal.write_forever(active).await),
            store.task(true, async |s| {
                let write = |id| s.write_segment(id, Reason::Direct);
                work_through(direct_work, DIRECT_WRITES, write).await
            }),
            store.task(false, async |s| {
                work_through(flush_work, FLUSHES, |id| s.flush(id)).await
            }),
            store.task(false, async |s| {
                let (in_flight, ended) = (Cell::new(0), Signal::default());
                let has_room =
                    || in_flight.get() < READS_BESIDE_WRITES || s.0.pauses.next().is_none();
                let admitted = load_work.then(async |load| {
                    ended.until(|| has_room().then_some(())).await;
                    in_flight.update(|count| count + 1);
                    load
                });
                work_through(admitted, READS, async |load| {
                    s.load(load).await;
                    in_flight.update(|count| count - 1);
                    ended.raise();
                    Ok(())
                })
                .await
            }),
            store.task(false, async |s| {
                work_through(garbage_work, 1, |garbage| s.collect(garbage)).await
            }),
            store.task(false, async |s| {
                s.0.journal
                    .files
                    .prepare_forever(&s.0.space, &s.0.pauses)
                    .await
            }),
            store.task(false, async |s| s.checkpoint_until_sealed().await),
        ];
        Ok((store, tasks))
    }

    /// Runs `work` until it or any other task fails.
    fn task(&self, urgent: bool, work: impl AsyncFnOnce(&Self) -> Result<()> + 'static) -> Task {
        let store = self.clone();
        let future = async move {
            let (failed, work) = (pin!(store.failed()), pin!(work(&store)));
            if let Either::Right((Err(error), _)) = select(failed, work).await {
                store.0.state.borrow_mut().phase = Phase::Failed(error);
                store.0.ended.raise();
            }
        };
        Task {
            urgent,
            future: future.boxed_local(),
        }
    }

    /// Brings back into the tail the entries that went straight to a segment and may yet be
    /// truncated. If they cannot be read, the replica finds that out when it reads them.
    async fn load_uncommitted(&self, id: PartitionId) {
        let Some((commit, flushed)) = self.with_log(id, |log| (log.commit, log.flushed())) else {
            return;
        };
        let Ok(entries) = self.read_at_open(id, commit, flushed).await else {
            return;
        };
        let mut state = self.0.state.borrow_mut();
        let slot = state.logs.get_mut(&id).expect("nothing is removed yet");
        for stored in entries.into_iter().rev() {
            // A gap is committed, with all before it, whatever the stored commit index says.
            if stored.entry.is_gap() {
                slot.log.commit = stored.entry.index;
                break;
            }
            slot.log.tail.push_front(stored);
        }
        slot.cached = slot.log.before_tail();
    }
}

async fn work_through<T, F: Future<Output = Result<()>>>(
    queue: impl Stream<Item = T>,
    at_once: usize,
    work: impl FnMut(T) -> F,
) -> Result<()> {
    queue.map(Ok).try_for_each_concurrent(at_once, work).await
}
