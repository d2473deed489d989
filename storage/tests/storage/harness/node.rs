//! One run of a node's storage: it changes the stores and the model alike, and compares them.

use std::cell::RefCell;
use std::future::poll_fn;
use std::rc::Rc;
use std::task::Poll;

use bytes::Bytes;
use futures::executor::LocalSpawner;
use futures::future::try_join_all;
use futures::task::LocalSpawnExt;
use millrace_proto::{
    Entry, LogIndex, Offset, PartitionId, Payload, ReplicaId, ShardId, Term, Timestamp,
};
use millrace_storage::disk::FakeDisk;
use millrace_storage::{
    Append, Applied, ReadLimit, Rolling, Stats, StorageError, Store, Vote, prepare,
};

use super::model::{History, Version, content};
use super::{IDENTITY, ROOT, Rig, Step, partition};

pub struct Node {
    pub stores: Vec<Store<FakeDisk>>,
    rig: Rig,
}

/// The state of a replica that has applied this much.
fn applied(replica: ReplicaId, index: LogIndex) -> Applied {
    let state = Bytes::from(format!("{replica} at {index}"));
    Applied { index, state }
}

impl Node {
    pub(super) async fn open(
        rig: Rig,
        shards: usize,
        spawner: LocalSpawner,
    ) -> Result<Self, StorageError> {
        let layout = prepare(&rig.disk, ROOT.as_ref(), IDENTITY, shards).await?;
        let open = async |shard| {
            let (limits, seed) = (rig.limits.clone(), rig.next_number());
            let (store, tasks) =
                Store::open(&rig.disk, &layout, ShardId(shard), limits, seed).await?;
            for task in tasks {
                spawner.spawn_local(task.future).unwrap();
            }
            Ok(store)
        };
        let stores = try_join_all((0..shards).map(open)).await?;
        Ok(Self { stores, rig })
    }

    pub fn store(&self, log: usize) -> &Store<FakeDisk> {
        &self.stores[partition(log).shard(self.stores.len()).0]
    }

    pub fn stats(&self) -> Vec<Stats> {
        self.stores.iter().map(Store::stats).collect()
    }

    /// Checks that what was recovered is allowed, and makes it the model's new beginning.
    pub(super) async fn check_recovery(&self) -> Result<(), StorageError> {
        let mut logs = 0;
        for (log, history) in self.rig.model.iter().enumerate() {
            let (found, commit) = self.recovered(log).await?;
            logs += usize::from(found.replica.is_some());
            let history = &mut *history.borrow_mut();
            assert!(
                history.allows(&found),
                "log {log} recovered as {}, which is none of {:#?}",
                found.describe(),
                history.describe()
            );
            let is_latest = found.replica == history.latest().replica;
            assert!(
                !is_latest || commit <= history.commit,
                "log {log} made up a commit"
            );
            *history = History::new(found, commit);
        }
        assert_eq!(
            self.stores.iter().map(|s| s.ids().len()).sum::<usize>(),
            logs
        );
        for store in &self.stores {
            self.report_applied(store);
            for id in store.ids() {
                store.set_rolling(id, Rolling::by_size(self.rig.segment_bytes));
            }
        }
        Ok(())
    }

    async fn recovered(&self, log: usize) -> Result<(Version, usize), StorageError> {
        let (store, id) = (self.store(log), partition(log));
        let head = store.with_log(id, |log| {
            assert!(log.applied.index <= log.commit && log.commit <= log.last_index);
            assert_eq!(log.applied, applied(log.replica, log.applied.index));
            (
                log.replica,
                log.vote,
                log.commit,
                log.last_index,
                log.next_offset,
            )
        });
        let Some((replica, vote, commit, last_index, next_offset)) = head else {
            return Ok(Default::default());
        };
        let (mut entries, mut offset) = (Vec::new(), Offset(0));
        while (entries.len() as u64) < last_index.0 {
            let more = store
                .read_entries(id, LogIndex(entries.len() as u64 + 1))
                .await?;
            assert!(!more.is_empty(), "log {log} ends early");
            for stored in more {
                let term = store.with_log(id, |log| log.term_at(stored.entry.index));
                assert_eq!(
                    (stored.offset, term),
                    (offset, Some(Some(stored.entry.term)))
                );
                offset = stored.next_offset();
                entries.push(stored.entry);
            }
        }
        assert_eq!(offset, next_offset);
        let replica = Some(replica);
        Ok((
            Version {
                replica,
                vote,
                entries,
            },
            commit.0 as usize,
        ))
    }

    fn report_applied(&self, store: &Store<FakeDisk>) {
        let model: Rc<[RefCell<History>]> = self.rig.model.clone();
        store.checkpoint_from(move |id: PartitionId, stored| {
            let history = model[id.index as usize].borrow();
            let index = LogIndex(history.commit.min(history.durable_count()) as u64);
            (index > stored).then(|| applied(history.latest().replica.unwrap(), index))
        });
    }

    pub async fn run(&self, steps: &[Step]) -> Result<(), StorageError> {
        for step in steps {
            match step {
                Step::Append(log, payloads) => self.append(*log, false, 0, payloads),
                Step::Overwrite(log, count, payloads) => self.append(*log, true, *count, payloads),
                Step::Vote(log) => self.append(*log, true, 0, &[]),
                Step::Commit(log, lag) => self.commit(*log, *lag),
                Step::Remove(log) => self.remove(*log),
                Step::Read(log) => self.read(*log).await?,
                Step::Pause(turns) => self.pause(*turns).await,
                Step::Settle => self.settle().await,
            }
        }
        Ok(())
    }

    fn append(&self, log: usize, new_term: bool, dropped: usize, payloads: &[Payload]) {
        let (store, id) = (self.store(log), partition(log));
        let mut history = self.rig.model[log].borrow_mut();
        let mut version = history.latest().clone();
        if version.replica.is_none() {
            let replica = ReplicaId(self.rig.next_number());
            store.create(id, replica, applied(replica, LogIndex(0)).state);
            store.set_rolling(id, Rolling::by_size(self.rig.segment_bytes));
            version.replica = Some(replica);
            history.push(None, 0, version.clone());
        }
        if new_term || version.vote == Vote::default() {
            let term = Term(self.rig.next_number());
            version.vote = Vote {
                term,
                replica: version.replica,
            };
        }
        let kept = version
            .entries
            .len()
            .saturating_sub(dropped)
            .max(history.commit);
        let entry = |(payload, index): (&Payload, u64)| Entry {
            index: LogIndex(index),
            term: version.vote.term,
            payload: payload.clone(),
        };
        let entries: Vec<_> = payloads.iter().zip(kept as u64 + 1..).map(entry).collect();
        version.entries.splice(kept.., entries.clone());
        let (vote, token) = (Some(version.vote), self.rig.next_number());
        history.push(Some(token), kept, version);
        store.append(
            id,
            Append {
                vote,
                entries,
                token,
            },
        );
    }

    fn commit(&self, log: usize, lag: usize) {
        let mut history = self.rig.model[log].borrow_mut();
        let count = history.latest().entries.len().saturating_sub(lag);
        if count > history.commit {
            history.commit = count;
            self.store(log)
                .commit(partition(log), LogIndex(count as u64));
        }
    }

    fn remove(&self, log: usize) {
        let mut history = self.rig.model[log].borrow_mut();
        history.push(None, 0, Version::default());
        history.commit = 0;
        self.store(log).remove(partition(log));
    }

    async fn read(&self, log: usize) -> Result<(), StorageError> {
        let (store, id) = (self.store(log), partition(log));
        let history = self.rig.model[log].borrow().clone();
        let (mut batches, mut end) = (Vec::new(), Offset(0));
        for entry in &history.latest().entries[..history.commit] {
            if let Payload::Data(batch) = &entry.payload {
                batches.push((end, batch.max_timestamp(), entry));
                end = end + batch.offset_count();
            }
        }
        let limit = ReadLimit {
            max_bytes: 10_000,
            at_least_one: true,
        };
        let mut rest = &batches[..];
        while let [(offset, ..), ..] = rest {
            let found = store.read(id, *offset, end, limit).await?;
            assert!((1..=rest.len()).contains(&found.len()));
            for (placed, (offset, _, entry)) in found.iter().zip(rest) {
                assert_eq!((placed.offset, placed.epoch), (*offset, entry.term.into()));
                assert!(content(&Payload::Data(placed.batch.clone())) == content(&entry.payload));
            }
            rest = &rest[found.len()..];
        }
        for time in [0, 9_000, 9_900]
            .map(Timestamp)
            .into_iter()
            .filter(|_| end.0 > 0)
        {
            let expected = batches
                .iter()
                .find(|batch| batch.1 >= time)
                .map(|batch| batch.0);
            let found = store.find_time(id, time, Offset(0)..end).await?;
            assert_eq!(found.map(|placed| placed.offset), expected, "at {time:?}");
        }
        Ok(())
    }

    /// Takes reports as they come, until `done`. With the power off, nothing is ever done.
    async fn until(&self, mut done: impl FnMut(&std::task::Context) -> bool) {
        poll_fn(|cx| {
            let mut durable = Vec::new();
            for store in &self.stores {
                while store.poll_durable(cx, &mut durable).is_ready() {}
            }
            for (id, token) in durable {
                self.rig.model[id.index as usize]
                    .borrow_mut()
                    .reported_durable(token);
            }
            if !self.rig.disk.is_powered_off() && done(cx) {
                Poll::Ready(())
            } else {
                Poll::Pending
            }
        })
        .await;
    }

    async fn pause(&self, mut turns: u32) {
        self.until(|cx| {
            cx.waker().wake_by_ref();
            turns = turns.saturating_sub(1);
            turns == 0
        })
        .await;
    }

    async fn settle(&self) {
        self.until(|_| self.rig.model.iter().all(|log| log.borrow().is_settled()))
            .await;
    }

    /// Waits for the first shard's next report, and keeps it from the model.
    pub async fn unheard_write(&self) {
        poll_fn(|cx| self.stores[0].poll_durable(cx, &mut Vec::new())).await;
    }

    pub async fn seal(&self) -> Result<(), StorageError> {
        try_join_all(self.stores.iter().map(Store::seal)).await?;
        self.rig
            .model
            .iter()
            .for_each(|log| log.borrow_mut().sealed());
        Ok(())
    }
}
