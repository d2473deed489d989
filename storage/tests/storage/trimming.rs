//! Logs that lose their start, by a trim or a reset, and a disk that fills up.

use std::cell::Cell;
use std::future::poll_fn;
use std::rc::Rc;

use bytes::Bytes;
use futures::FutureExt;
use futures::executor::LocalPool;
use futures::task::LocalSpawnExt;
use millrace_proto::batch::{BatchBuilder, Codec};
use millrace_proto::{Entry, LogIndex, Offset, Payload, ReplicaId, ShardId, Term, Timestamp};
use millrace_storage::disk::FakeDisk;
use millrace_storage::{Append, Applied, Base, Limits, Rolling, Store, prepare};

use crate::harness::{Case, IDENTITY, ROOT, partition};

/// Entry `index` has one record, at offset `index - 1`.
fn entry(index: u64) -> Entry {
    let value = vec![index as u8; [100, 2500, 7000, 300][index as usize % 4]];
    let mut builder = BatchBuilder::new(Codec::None);
    let batch = builder.push(Timestamp(1), None, Some(&value), &[]).finish();
    let term = Term(1 + index / 10);
    Entry {
        index: LogIndex(index),
        term,
        payload: Payload::Data(batch.copy_to(Offset(index as i64 - 1), term.into())),
    }
}

/// Larger than a journal write.
fn applied(index: u64) -> Applied {
    Applied {
        index: LogIndex(index),
        state: Bytes::from(index.to_le_bytes().repeat(2000)),
    }
}

struct Run {
    pool: LocalPool,
    store: Store<FakeDisk>,
}

/// None if the work cannot end.
pub fn finish<T: 'static>(
    pool: &mut LocalPool,
    work: impl Future<Output = T> + 'static,
) -> Option<T> {
    let outcome = Rc::new(Cell::new(None));
    let slot = outcome.clone();
    let work = work.map(move |value| slot.set(Some(value)));
    pool.spawner().spawn_local(work).unwrap();
    pool.run_until_stalled();
    outcome.take()
}

impl Run {
    fn open(disk: &FakeDisk) -> Option<Self> {
        let (mut pool, disk) = (LocalPool::new(), disk.clone());
        let opened = finish(&mut pool, async move {
            let layout = prepare(&disk, ROOT.as_ref(), IDENTITY, 1).await?;
            Store::open(&disk, &layout, ShardId(0), Limits::tiny(), 0).await
        });
        let (store, tasks) = opened?.unwrap();
        for task in tasks {
            pool.spawner().spawn_local(task.future).unwrap();
        }
        if store.ids().is_empty() {
            store.create(partition(0), ReplicaId(1), applied(0).state);
        }
        store.set_rolling(partition(0), Rolling::by_size(u64::MAX));
        Some(Self { pool, store })
    }

    /// Returns whether the entry became durable.
    fn append(&mut self, index: u64) -> bool {
        let append = Append {
            entries: vec![entry(index)],
            ..Append::default()
        };
        self.store.append(partition(0), append);
        self.commit_when_durable(index)
    }

    fn retry(&mut self, index: u64) -> bool {
        self.store.retry_writes();
        self.commit_when_durable(index)
    }

    fn commit_when_durable(&mut self, index: u64) -> bool {
        self.pool.run_until_stalled();
        let durable = poll_fn(|cx| self.store.poll_durable(cx, &mut Vec::new()));
        let is_durable = durable.now_or_never().is_some();
        if is_durable {
            self.store.commit(partition(0), LogIndex(index));
        }
        is_durable
    }

    /// Returns the last entry that was reported durable.
    fn trim_and_reset(&mut self) -> u64 {
        let mut acknowledged = 0;
        for index in (1..=26).chain(41..=44) {
            if index == 41 {
                let base = Base {
                    applied: applied(40),
                    term: entry(40).term,
                    offset: Offset(40),
                };
                self.store.reset(partition(0), base);
            }
            if !self.append(index) {
                break;
            }
            acknowledged = index;
            if let Some(start) = [(1, 1), (18, 13), (24, 24)].iter().find(|t| t.0 == index) {
                self.store
                    .trim(partition(0), Offset(start.1), applied(index));
            }
        }
        acknowledged
    }

    /// Checks all that the log holds, and returns its first and last index.
    fn check(&mut self) -> (u64, u64) {
        let (id, store) = (partition(0), self.store.clone());
        let ends = store.with_log(id, |log| {
            let (first, last) = (log.first_index.0, log.last_index.0);
            assert_eq!(log.applied, applied(log.applied.index.0));
            assert!((first - 1..=last).contains(&log.applied.index.0));
            assert_eq!(log.start_offset.0 as u64, first - 1);
            for index in (first - 1).max(1)..=last {
                assert_eq!(log.term_at(LogIndex(index)), Some(entry(index).term));
            }
            (first, last)
        });
        let (first, last) = ends.unwrap();
        let read = finish(&mut self.pool, async move {
            for index in first..=last {
                let read = store.read_entries(id, LogIndex(index)).await.unwrap();
                assert!(read[0].entry == entry(index), "entry {index}");
            }
        });
        read.unwrap();
        (first, last)
    }
}

pub fn segment_count(disk: &FakeDisk) -> usize {
    let files = disk.files().into_keys();
    files
        .filter(|path| path.extension().is_some_and(|e| e == "segment"))
        .count()
}

#[test]
fn power_loss_while_a_log_is_trimmed_and_reset() {
    let disk = FakeDisk::new(0).with_dir(ROOT);
    let mut run = Run::open(&disk).unwrap();
    assert_eq!(run.trim_and_reset(), 44);
    assert_eq!(run.check(), (41, 44));
    let mut firsts = Vec::new();
    for mutation in 0..disk.counts().mutations {
        let _case = Case(format!("a cut in mutation {mutation}"));
        let disk = FakeDisk::new(0).with_dir(ROOT);
        disk.cut_power_after(mutation);
        let acknowledged = Run::open(&disk).map_or(0, |mut run| run.trim_and_reset());
        disk.restart();
        let (first, last) = Run::open(&disk).unwrap().check();
        assert!(last >= acknowledged);
        firsts.push(first);
    }
    // A write that is cut may or may not survive, so they come in no strict order.
    firsts.sort_unstable();
    firsts.dedup();
    assert_eq!(firsts.len(), 5, "{firsts:?}");
}

#[test]
fn a_trim_gives_back_whole_segments_and_the_log_numbers_on() {
    let disk = FakeDisk::new(0).with_dir(ROOT);
    let mut run = Run::open(&disk).unwrap();
    assert!((1..=30).all(|index| run.append(index)));
    let before = segment_count(&disk);
    let first = run
        .store
        .trim(partition(0), Offset(15), applied(30))
        .unwrap();
    assert!((2..=16).contains(&first.0));
    assert_eq!(run.check(), (first.0, 30));
    assert!((1..before).contains(&segment_count(&disk)));

    run.store.trim(partition(0), Offset(30), applied(30));
    assert_eq!(run.check(), (31, 30));
    assert_eq!(segment_count(&disk), 0);
    assert!(run.append(31));
    assert_eq!(run.check(), (31, 31));
}

#[test]
fn writes_wait_out_a_full_disk_while_reads_go_on() {
    for spare_bytes in (0..200_000).step_by(8192) {
        let _case = Case(format!("{spare_bytes} bytes to spare"));
        let disk = FakeDisk::new(0).with_dir(ROOT);
        let mut run = Run::open(&disk).unwrap();
        disk.set_capacity(Some(disk.bytes_stored() + spare_bytes));
        // One write may free what another waits for.
        let stuck = (1..200).find(|&index| !run.append(index) && (0..5).all(|_| !run.retry(index)));
        let stuck = stuck.unwrap();
        assert!(run.store.is_out_of_space());
        assert_eq!(run.check(), (1, stuck));

        disk.set_capacity(None);
        assert!(run.retry(stuck) && !run.store.is_out_of_space());
        drop(run);
        disk.restart();
        assert_eq!(Run::open(&disk).unwrap().check(), (1, stuck));
    }
}

#[test]
fn a_reset_keeps_the_size_of_segments() {
    let segments_after_reset = |segment_bytes| {
        let disk = FakeDisk::new(0).with_dir(ROOT);
        let mut run = Run::open(&disk).unwrap();
        run.store
            .set_rolling(partition(0), Rolling::by_size(segment_bytes));
        let base = Base {
            applied: applied(10),
            term: Term(2),
            offset: Offset(10),
        };
        run.store.reset(partition(0), base);
        assert!((11..=40).all(|index| run.append(index)));
        segment_count(&disk)
    };
    assert!(segments_after_reset(8 << 10) > segments_after_reset(u64::MAX));
}
