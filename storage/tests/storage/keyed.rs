//! One log of keyed records, with a clock that moves only when it is told to.

use std::cell::Cell;
use std::future::poll_fn;
use std::rc::Rc;

use bytes::Bytes;
use futures::FutureExt;
use futures::executor::LocalPool;
use futures::task::LocalSpawnExt;
use millrace_proto::batch::{Batch, BatchBuilder, Codec, Placed};
use millrace_proto::{Entry, LogIndex, Offset, Payload, ReplicaId, ShardId, Term, Timestamp};
use millrace_storage::disk::FakeDisk;
use millrace_storage::{Append, Limits, Log, ReadLimit, Rolling, Store, prepare};

use crate::harness::{IDENTITY, ROOT, partition};
use crate::trimming::finish;

/// A record's offset, its key, and whether it has a value.
pub type Seen = (i64, u32, bool);

pub struct Keyed {
    pub disk: FakeDisk,
    pub pool: LocalPool,
    pub store: Store<FakeDisk>,
    pub now: Rc<Cell<i64>>,
}

/// A record for each key, with a value of this size or else with none.
pub fn batch(codec: Codec, time: i64, records: &[(u32, Option<usize>)]) -> Batch {
    let mut builder = BatchBuilder::new(codec);
    for &(key, bytes) in records {
        let value = bytes.map(|bytes| vec![key as u8 | 1; bytes]);
        builder.push(
            Timestamp(time),
            Some(&key.to_be_bytes()),
            value.as_deref(),
            &[],
        );
    }
    builder.finish()
}

pub fn seen(batches: &[Placed]) -> Vec<Seen> {
    let records = batches.iter().flat_map(|placed| {
        placed.batch.records().unwrap().map(|record| {
            let record = record.unwrap();
            let key = u32::from_be_bytes(record.key.unwrap()[..].try_into().unwrap());
            assert!(
                record
                    .value
                    .iter()
                    .flatten()
                    .all(|&byte| byte == key as u8 | 1)
            );
            (
                placed.offset.0 + i64::from(record.offset_delta),
                key,
                record.value.is_some(),
            )
        })
    });
    records.collect()
}

pub async fn read_all(store: Store<FakeDisk>) -> Vec<Placed> {
    let ends = store.with_log(partition(0), |log| (log.start_offset, log.next_offset));
    let ((mut from, end), mut all) = (ends.unwrap(), Vec::new());
    let limit = ReadLimit {
        max_bytes: 3000,
        at_least_one: true,
    };
    while from < end {
        let read = store.read(partition(0), from, end, limit).await.unwrap();
        from = read.last().map_or(end, Placed::next_offset);
        all.extend(read);
    }
    all
}

impl Keyed {
    pub fn new() -> Self {
        Self::open(&FakeDisk::new(0).with_dir(ROOT)).unwrap()
    }

    /// None if the power went first.
    pub fn open(disk: &FakeDisk) -> Option<Self> {
        let (mut pool, own) = (LocalPool::new(), disk.clone());
        let opened = finish(&mut pool, async move {
            let layout = prepare(&own, ROOT.as_ref(), IDENTITY, 1).await?;
            Store::open(&own, &layout, ShardId(0), Limits::tiny(), 0).await
        });
        let ((store, tasks), now) = (opened?.unwrap(), Rc::new(Cell::new(1000)));
        let clock = now.clone();
        store.tell_time_by(move || Timestamp(clock.get()));
        for task in tasks {
            pool.spawner().spawn_local(task.future).unwrap();
        }
        if store.ids().is_empty() {
            store.create(partition(0), ReplicaId(1), Bytes::new());
        }
        let keyed = Self {
            disk: disk.clone(),
            pool,
            store,
            now,
        };
        keyed.roll_after(i64::MAX);
        Some(keyed)
    }

    /// As after `kill -9`.
    pub fn restart(self) -> Self {
        let (disk, now) = (self.disk.clone(), self.now.get());
        drop(self);
        disk.restart();
        let keyed = Self::open(&disk).unwrap();
        keyed.now.set(now);
        keyed
    }

    pub fn roll_after(&self, span_ms: i64) {
        let bytes = u64::MAX;
        self.store
            .set_rolling(partition(0), Rolling { bytes, span_ms });
    }

    pub fn log<T>(&self, look: impl FnOnce(&Log) -> T) -> T {
        self.store.with_log(partition(0), look).unwrap()
    }

    /// Every tenth entry starts a term. Returns whether it became durable.
    pub fn append(&mut self, batch: Batch) -> bool {
        let index = self.log(|log| log.last_index + 1);
        let (term, payload) = (Term(1 + index.0 / 10), Payload::Data(batch));
        self.append_entries(vec![Entry {
            index,
            term,
            payload,
        }])
    }

    pub fn append_entries(&mut self, entries: Vec<Entry>) -> bool {
        let last = entries.last().unwrap().index;
        self.store.append(
            partition(0),
            Append {
                entries,
                ..Append::default()
            },
        );
        self.pool.run_until_stalled();
        let durable = poll_fn(|cx| self.store.poll_durable(cx, &mut Vec::new()));
        let is_durable = durable.now_or_never().is_some();
        if is_durable {
            self.store.commit(partition(0), last);
        }
        is_durable
    }

    pub fn batches(&mut self) -> Vec<Placed> {
        finish(&mut self.pool, read_all(self.store.clone())).unwrap()
    }

    pub fn records(&mut self) -> Vec<Seen> {
        seen(&self.batches())
    }

    pub fn offsets(&mut self) -> Vec<i64> {
        self.records().iter().map(|record| record.0).collect()
    }

    /// All of them, which must follow each other.
    pub fn entries(&mut self) -> Vec<Entry> {
        let (store, mut next) = (self.store.clone(), self.log(|log| log.first_index));
        let read = async move {
            let mut all = Vec::new();
            loop {
                let entries = store.read_entries(partition(0), next).await.unwrap();
                if entries.is_empty() {
                    return all;
                }
                for stored in entries {
                    assert_eq!(stored.entry.first_index(), next);
                    next = stored.entry.index + 1;
                    all.push(stored.entry);
                }
            }
        };
        finish(&mut self.pool, read).unwrap()
    }

    pub fn ends(&self) -> (LogIndex, Offset) {
        self.log(|log| (log.last_index, log.next_offset))
    }
}
