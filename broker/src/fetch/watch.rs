//! A session's cursors on the shard that owns their partitions, and the reads that answer a round.

use std::cell::{Cell, RefCell};
use std::rc::{Rc, Weak};
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use millrace_proto::batch::Placed;
use millrace_proto::{IdMap, Offset, PartitionId};
use millrace_shard::env::{Env, Lane, timeout};
use millrace_shard::mesh::Reply;
use millrace_shard::replicas::{Fetched, PartitionError, Reach, ReadLimit, WatchGuard, Watcher};

use super::{Answer, Cursor, Nearby, News, Round, WatchId};
use crate::Broker;
use crate::api::partition::error_code;

/// For one answer. The partitions that are left out come first in a later fetch.
const MAX_DISK_READS: usize = 32;
/// A read that takes longer is answered as empty. It is well under clients' request timeouts.
const MAX_DISK_WAIT: Duration = Duration::from_secs(2);

/// A batch from a segment keeps the whole read alive, which is about this large.
const CHUNK_BYTES: usize = 512 << 10;

/// The watches on one shard.
pub struct Watches<E: Env> {
    open: RefCell<IdMap<WatchId, Open<E>>>,
    next_number: Cell<u64>,
}

/// Replicas hold a watch, and it holds their guards. Dropping this breaks that cycle.
struct Open<E: Env>(Rc<Watch<E>>);

impl<E: Env> Drop for Open<E> {
    fn drop(&mut self) {
        self.0.state.take();
    }
}

impl<E: Env> Default for Watches<E> {
    fn default() -> Self {
        Self {
            open: RefCell::default(),
            next_number: Cell::new(0),
        }
    }
}

impl<E: Env> Watches<E> {
    pub(super) fn next_number(&self) -> u64 {
        self.next_number.replace(self.next_number.get() + 1)
    }

    pub(super) fn close(&self, id: WatchId) {
        self.open.borrow_mut().remove(&id);
    }

    pub(super) fn run(&self, broker: &Rc<Broker<E>>, round: Round) {
        let new = || {
            Open(Rc::new_cyclic(|this| Watch {
                this: this.clone(),
                broker: Rc::downgrade(broker),
                state: RefCell::default(),
            }))
        };
        let watch = self
            .open
            .borrow_mut()
            .entry(round.watch)
            .or_insert_with(new)
            .0
            .clone();
        watch.update(round.updates);
        watch.state.borrow_mut().nearby = round.nearby;
        let mut look = watch.look(broker, round.max_bytes);
        let parked = round.later.and_then(|(reply, wanted_bytes)| {
            let missing_bytes = match look.answer.record_bytes {
                _ if look.answer.urgent => return None,
                bytes if bytes >= wanted_bytes => return None,
                // What the disk will give is not known yet.
                _ if !look.disk_reads.is_empty() => 1,
                bytes => wanted_bytes - bytes,
            };
            Some(Parked {
                reply,
                missing_bytes,
                max_bytes: round.max_bytes,
            })
        });
        watch.state.borrow_mut().parked = parked;
        if !round.reads_disk {
            let reads = look.disk_reads.drain(..);
            look.answer.unread_bytes = reads.map(|read| read.limit.max_bytes + CHUNK_BYTES).sum();
        }
        look.send(broker, &watch, round.now);
    }
}

struct Watch<E: Env> {
    this: Weak<Self>,
    broker: Weak<Broker<E>>,
    state: RefCell<State>,
}

#[derive(Default)]
struct State {
    partitions: IdMap<PartitionId, Watched>,
    /// Every partition that is ready, and some that may not be, each with its rank at the last look.
    ready: Vec<(u64, PartitionId)>,
    parked: Option<Parked>,
    nearby: Nearby,
}

struct Watched {
    cursor: Cursor,
    is_queued: bool,
    /// Its last read from disk failed. A read takes its share of the answer beforehand, so such a
    /// partition goes last, or it would keep the others out of every answer.
    read_failed: bool,
    /// None until the first look.
    guard: Option<WatchGuard>,
}

impl Watched {
    fn rank(&self) -> u64 {
        self.cursor.rank | u64::from(self.read_failed) << 63
    }
}

/// A `later` that is yet to be answered.
struct Parked {
    reply: Reply<Answer>,
    /// Zero once the answer is on its way.
    missing_bytes: usize,
    max_bytes: usize,
}

impl<E: Env> Watcher for Watch<E> {
    fn changed(&self, id: PartitionId, new_bytes: usize) {
        let mut state = self.state.borrow_mut();
        state.enqueue(id);
        let Some(parked) = state
            .parked
            .as_mut()
            .filter(|parked| parked.missing_bytes > 0)
        else {
            return;
        };
        parked.missing_bytes = match new_bytes {
            // The partition may have gone, or have a new leader.
            0 => 0,
            _ => parked.missing_bytes.saturating_sub(new_bytes),
        };
        if parked.missing_bytes == 0
            && let (Some(watch), Some(broker)) = (self.this.upgrade(), self.broker.upgrade())
        {
            // A task runs after the rest of this journal write's commits, and so answers them all.
            broker
                .env
                .clone()
                .spawn(Lane::Client, async move { watch.answer_parked(&broker) });
        }
    }
}

impl State {
    fn enqueue(&mut self, id: PartitionId) {
        if let Some(watched) = self.partitions.get_mut(&id)
            && !std::mem::replace(&mut watched.is_queued, true)
        {
            self.ready.push((0, id));
        }
    }

    fn sort_ready(&mut self) {
        self.ready.retain_mut(|(rank, id)| {
            let watched = self.partitions.get(id);
            watched.inspect(|watched| *rank = watched.rank()).is_some()
        });
        self.ready.sort_unstable_by_key(|&(rank, _)| rank);
        // A partition that left and came back was queued twice.
        self.ready.dedup();
    }
}

impl<E: Env> Watch<E> {
    fn update(&self, updates: Vec<(PartitionId, Option<Cursor>)>) {
        let mut state = self.state.borrow_mut();
        for (id, cursor) in updates {
            let Some(cursor) = cursor else {
                state.partitions.remove(&id);
                continue;
            };
            let new = Watched {
                cursor,
                is_queued: false,
                read_failed: false,
                guard: None,
            };
            state.partitions.entry(id).or_insert(new).cursor = cursor;
            state.enqueue(id);
        }
    }

    fn answer_parked(self: Rc<Self>, broker: &Rc<Broker<E>>) {
        // A new round may have taken its place.
        let due = self
            .state
            .borrow_mut()
            .parked
            .take_if(|parked| parked.missing_bytes == 0);
        if let Some(parked) = due {
            let mut look = self.look(broker, parked.max_bytes);
            look.answer.made_at = Some(broker.env.now());
            look.send(broker, &self, parked.reply);
        }
    }

    /// Reads the ready partitions from memory, and forgets those that are not ready after all.
    fn look(self: &Rc<Self>, broker: &Broker<E>, max_bytes: usize) -> Look {
        let mut look = Look {
            answer: Answer::default(),
            disk_reads: Vec::new(),
            limit: ReadLimit {
                max_bytes,
                at_least_one: true,
            },
            disk_bytes: broker.clients.memory.max_disk_read_bytes,
        };
        let state = &mut *self.state.borrow_mut();
        state.sort_ready();
        state.ready.retain(|&(_, id)| {
            let watched = state
                .partitions
                .get_mut(&id)
                .expect("the others were dropped");
            (watched.guard).get_or_insert_with(|| broker.replicas.watch(id, self.clone()));
            watched.is_queued = look.add(broker, &state.nearby, id, &watched.cursor);
            watched.is_queued
        });
        look
    }
}

/// An answer in the making.
struct Look {
    answer: Answer,
    disk_reads: Vec<DiskRead>,
    /// What is left of the answer's limit.
    limit: ReadLimit,
    /// What is left of the part of it that may come from the disk.
    disk_bytes: usize,
}

struct DiskRead {
    /// Its place in the answer.
    news: usize,
    id: PartitionId,
    offset: Offset,
    reach: Reach,
    limit: ReadLimit,
}

impl Look {
    /// Returns whether the partition is ready.
    fn add<E: Env>(
        &mut self,
        broker: &Broker<E>,
        nearby: &Nearby,
        id: PartitionId,
        cursor: &Cursor,
    ) -> bool {
        let (replicas, marks) = (&broker.replicas, nearby.marks(broker, id, cursor));
        let read_from = marks.ok().and_then(|_| nearby.follower(broker, id));
        let reach = marks.map(|marks| marks.reach(cursor.read_committed));
        let is_at_end = reach.is_ok_and(|reach| reach.end <= cursor.offset);
        if is_at_end && marks.ok() == cursor.told && read_from.is_none() {
            return false;
        }
        let news = self.answer.news.len();
        self.answer.news.push(News {
            slot: cursor.slot,
            rank: cursor.rank,
            marks,
            read_from,
            batches: Vec::new(),
            aborted: Vec::new(),
        });
        let is_spent = self.limit.max_bytes == 0 && !self.limit.at_least_one;
        let Some(reach) = (reach.ok()).filter(|_| !is_at_end && !is_spent && read_from.is_none())
        else {
            self.answer.urgent |= !is_at_end || read_from.is_some();
            return true;
        };
        let max_bytes = cursor.max_bytes.min(self.limit.max_bytes);
        let limit = ReadLimit {
            max_bytes,
            ..self.limit
        };
        let cached = replicas.fetch_cached(id, cursor.offset, reach, limit);
        let is_loading = matches!(&cached, Ok(Some(fetched)) if fetched.is_loading);
        let used_bytes = match cached.transpose() {
            Some(read) => self.answer.fill(news, reach, read),
            None => self.plan(DiskRead {
                news,
                id,
                offset: cursor.offset,
                reach,
                limit,
            }),
        };
        // One that waits for the remote store must not keep a large batch of another's out.
        self.limit.at_least_one &= self.answer.news[news].marks.is_err() || is_loading;
        self.limit.max_bytes = self.limit.max_bytes.saturating_sub(used_bytes);
        true
    }

    /// Returns the bytes that it set aside for the read.
    fn plan(&mut self, mut read: DiskRead) -> usize {
        let bytes = read.limit.max_bytes.min(self.disk_bytes);
        if self.disk_reads.len() == MAX_DISK_READS || (bytes == 0 && !read.limit.at_least_one) {
            self.answer.urgent = true;
            return 0;
        }
        self.disk_bytes -= bytes;
        read.limit.max_bytes = bytes;
        self.disk_reads.push(read);
        bytes
    }

    fn send<E: Env>(mut self, broker: &Rc<Broker<E>>, watch: &Rc<Watch<E>>, reply: Reply<Answer>) {
        if self.disk_reads.is_empty() {
            return reply.send(self.answer);
        }
        let (broker, watch) = (broker.clone(), watch.clone());
        broker.env.clone().spawn(Lane::Client, async move {
            let deadline = broker.env.now() + MAX_DISK_WAIT;
            let was_slow = timeout(&broker.env, deadline, self.read_disk(&broker))
                .await
                .is_none();
            self.answer.urgent |= was_slow;
            for read in &self.disk_reads {
                if let Some(watched) = watch.state.borrow_mut().partitions.get_mut(&read.id) {
                    watched.read_failed = self.answer.news[read.news].marks.is_err();
                }
            }
            reply.send(self.answer);
        });
    }

    async fn read_disk<E: Env>(&mut self, broker: &Broker<E>) {
        let bytes = self
            .disk_reads
            .iter()
            .map(|read| read.limit.max_bytes)
            .sum();
        let _charge = broker.clients.memory.disk_reads.acquire(bytes).await;
        let reads = self.disk_reads.iter().map(async |read| {
            let fetch = (broker.replicas).fetch(read.id, read.offset, read.reach, read.limit);
            (
                read,
                fetch.await.map(|fetched| fetched.detached(CHUNK_BYTES)),
            )
        });
        let mut reads: FuturesUnordered<_> = reads.collect();
        while let Some((read, fetched)) = reads.next().await {
            self.answer.fill(read.news, read.reach, fetched);
        }
    }
}

impl Answer {
    /// Puts a read in its place, and returns its size in bytes.
    fn fill(&mut self, news: usize, reach: Reach, read: Result<Fetched, PartitionError>) -> usize {
        let news = &mut self.news[news];
        match read {
            Ok(fetched) if fetched.is_loading => {
                self.is_loading = true;
                return 0;
            }
            Ok(fetched) => (news.batches, news.aborted) = (fetched.batches, fetched.aborted),
            Err(error) => news.marks = Err(error_code(error)),
        }
        self.urgent |= news.batches.last().map(Placed::next_offset) < Some(reach.end);
        let bytes = news.batches.iter().map(|placed| placed.batch.size()).sum();
        self.record_bytes += bytes;
        bytes
    }
}
