//! The store on the fake disk: journal records, segment frames and the caches.
//!
//! The fake disk copies whatever is written or read, which is part of these figures.

use std::future::poll_fn;

use bytes::Bytes;
use criterion::{BatchSize, Criterion, Throughput};
use futures::executor::LocalPool;
use futures::task::LocalSpawnExt;
use millrace_proto::batch::{Batch, Codec};
use millrace_proto::{
    ClusterId, Entry, NodeId, Offset, PartitionId, Payload, ReplicaId, ShardId, Term, TopicId,
};
use millrace_storage::disk::FakeDisk;
use millrace_storage::{Append, Identity, Limits, ReadLimit, Store, Vote, prepare};
use uuid::Uuid;

use crate::{BULK, SCATTER, STEADY, batch};

const ROOT: &str = "/data";
const MEMORY_BYTES: usize = 128 << 20;
/// The fake disk is memory, so a store is replaced after this many group commits.
const COMMITS_PER_STORE: usize = 64;
const READ_LIMIT: ReadLimit = ReadLimit {
    max_bytes: 1 << 20,
    at_least_one: true,
};

struct Rig {
    store: Store<FakeDisk>,
    pool: LocalPool,
    ids: Vec<PartitionId>,
}

impl Rig {
    fn new(partitions: i32, limits: Limits) -> Self {
        let (disk, mut pool) = (FakeDisk::new(0).with_dir(ROOT), LocalPool::new());
        let identity = Identity {
            incarnation: 1,
            founder: true,
            cluster: ClusterId(Uuid::from_u128(1)),
            node: NodeId(1),
        };
        let opened = pool.run_until(async {
            let layout = prepare(&disk, ROOT.as_ref(), identity, 1).await?;
            Store::open(&disk, &layout, ShardId(0), limits, 0).await
        });
        let (store, tasks) = opened.expect("the disk is sound");
        for task in tasks {
            let spawned = pool.spawner().spawn_local(task.future);
            spawned.expect("the pool is open");
        }
        let topic = TopicId(Uuid::from_u128(2));
        let ids = Vec::from_iter((0..partitions).map(|index| PartitionId { topic, index }));
        for &id in &ids {
            store.create(id, ReplicaId(1), Bytes::new());
        }
        pool.run_until_stalled();
        Self { store, pool, ids }
    }

    /// Appends the batch to every log, waits for the disk, commits, and lets flushes run.
    fn commit(&mut self, batch: &Batch) {
        let (store, term) = (&self.store, Term(1));
        let index = store.with_log(self.ids[0], |log| log.last_index + 1);
        let index = index.expect("the log exists");
        for &id in &self.ids {
            let payload = Payload::Data(batch.clone());
            let append = Append {
                vote: Some(Vote {
                    term,
                    replica: None,
                }),
                entries: vec![Entry {
                    index,
                    term,
                    payload,
                }],
                token: index.0,
            };
            store.append(id, append);
        }
        let mut durable = Vec::with_capacity(self.ids.len());
        while durable.len() < self.ids.len() {
            (self.pool).run_until(poll_fn(|cx| store.poll_durable(cx, &mut durable)));
        }
        self.ids.iter().for_each(|&id| store.commit(id, index));
        self.pool.run_until_stalled();
    }
}

/// Each iteration is [`COMMITS_PER_STORE`] group commits, and the throughput counts batches.
pub fn append(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("store_append");
    group.sample_size(10);
    for (path, shape, partitions) in [
        ("journal", STEADY, 1),
        ("journal", SCATTER, 100),
        ("segment", BULK, 1),
    ] {
        let batch = batch(shape, Codec::None);
        let batches = COMMITS_PER_STORE as u64 * partitions as u64;
        group.throughput(Throughput::Elements(batches));
        group.bench_function(format!("{path}/{partitions}x{}", shape.0), |bencher| {
            let work = |rig: &mut Rig| {
                (0..COMMITS_PER_STORE).for_each(|_| rig.commit(&batch));
                assert_eq!(rig.store.stats().direct_writes > 0, path == "segment");
            };
            let new = || Rig::new(partitions, Limits::for_memory(MEMORY_BYTES));
            bencher.iter_batched_ref(new, work, BatchSize::PerIteration);
        });
    }
}

/// From the tail in memory, and from segments, where every frame is decoded and its CRC checked.
pub fn read(criterion: &mut Criterion) {
    const BATCHES: i64 = 512;
    let batch = batch(("16x1KiB", 16, 1 << 10), Codec::None);
    let end = Offset(BATCHES * batch.offset_count());
    let usual = Limits::for_memory(MEMORY_BYTES);
    let forgetful = Limits {
        tail_cache_bytes: 0,
        read_cache_bytes: 4 << 20,
        ..usual.clone()
    };
    let mut group = criterion.benchmark_group("store_read");
    group.throughput(Throughput::Bytes(BATCHES as u64 * batch.size() as u64));
    for (source, limits) in [("tail", usual), ("segment", forgetful)] {
        let mut rig = Rig::new(1, limits);
        (0..BATCHES).for_each(|_| rig.commit(&batch));
        group.bench_function(source, |bencher| {
            bencher.iter(|| {
                let (mut next, chunks_before) = (Offset(0), rig.store.stats().chunks_read);
                while next < end {
                    let read = rig.store.read(rig.ids[0], next, end, READ_LIMIT);
                    let batches = rig.pool.run_until(read).expect("the log is whole");
                    next = batches.last().expect("there is more").next_offset();
                }
                let used_disk = rig.store.stats().chunks_read > chunks_before;
                assert_eq!(used_disk, source == "segment");
            });
        });
    }
}
