//! One run of a store on the fake disk.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::future::poll_fn;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use futures::executor::{LocalPool, block_on};
use futures::task::LocalSpawnExt;
use millrace_proto::{ClusterId, Entry, NodeId, PartitionId, ShardId, Timestamp};
use millrace_storage::disk::{Disk, FakeDisk, File, Open, whole_blocks};
use millrace_storage::{Append, Identity, Limits, StorageError, Store, Vote, prepare};
use uuid::Uuid;

pub const ROOT: &str = "/data";

pub type Files = BTreeMap<PathBuf, Vec<u8>>;

pub fn files_of(disk: &FakeDisk) -> Files {
    let with_content = |path: PathBuf| (path.clone(), disk.content(&path));
    disk.files().into_keys().map(with_content).collect()
}

pub fn disk_with(files: Files) -> FakeDisk {
    let mut disk = FakeDisk::new(1).with_dir(ROOT);
    for (path, mut content) in files {
        disk = disk.with_dir(path.parent().expect("it is in a directory"));
        let (length, padded) = (content.len(), whole_blocks(content.len()));
        content.resize(padded, 0);
        let write = async {
            let file = disk.open(&path, Open::Create).await?;
            if length > 0 {
                file.write(0, content).await?;
            }
            disk.shrink(&path, (padded - length) as u64).await
        };
        block_on(write).expect("the disk has room");
    }
    disk
}

pub struct Run {
    pub store: Store<FakeDisk>,
    pool: LocalPool,
}

fn finish<T: 'static>(pool: &mut LocalPool, work: impl Future<Output = T> + 'static) -> T {
    let outcome = Rc::new(Cell::new(None));
    let slot = outcome.clone();
    let work = async move { slot.set(Some(work.await)) };
    pool.spawner().spawn_local(work).expect("the pool is there");
    pool.run_until_stalled();
    outcome.take().expect("storage is not stuck")
}

impl Run {
    pub fn open(disk: &FakeDisk) -> Result<Self, StorageError> {
        let identity = Identity {
            cluster: ClusterId(Uuid::from_u128(7)),
            node: NodeId(1),
            incarnation: 1,
            founder: true,
        };
        // Small files, and no checkpoint but at a start or a stop.
        let limits = Limits {
            journal_files: 64,
            direct_bytes: 1500,
            flush_bytes: 600,
            max_segment_bytes: 8 << 10,
            index_interval_bytes: 300,
            ..Limits::tiny()
        };
        let (mut pool, disk) = (LocalPool::new(), disk.clone());
        let (store, tasks) = finish(&mut pool, async move {
            let layout = prepare(&disk, Path::new(ROOT), identity, 1).await?;
            Store::open(&disk, &layout, ShardId(0), limits, 1).await
        })?;
        store.tell_time_by(|| Timestamp(1 << 20));
        for task in tasks {
            pool.spawner()
                .spawn_local(task.future)
                .expect("the pool is there");
        }
        Ok(Self { store, pool })
    }

    /// Runs the store until it is idle, by when `work` must have ended.
    pub fn finish<T: 'static>(
        &mut self,
        work: impl AsyncFnOnce(Store<FakeDisk>) -> T + 'static,
    ) -> T {
        let store = self.store.clone();
        finish(&mut self.pool, async move { work(store).await })
    }

    /// It votes in the last entry's term, and returns once the entries are durable.
    pub fn append(&mut self, id: PartitionId, entries: Vec<Entry>) {
        let vote = entries.last().map(|entry| Vote {
            term: entry.term,
            replica: None,
        });
        self.store.append(
            id,
            Append {
                vote,
                entries,
                token: 0,
            },
        );
        self.finish(async |store| poll_fn(|cx| store.poll_durable(cx, &mut Vec::new())).await);
    }

    pub fn seal(mut self) {
        self.finish(async |store| store.seal().await)
            .expect("no write fails");
    }
}
