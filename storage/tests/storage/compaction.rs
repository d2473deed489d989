//! Compaction: what it keeps, when it runs, and what may interrupt it.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::rc::Rc;

use futures::task::LocalSpawnExt;
use millrace_proto::batch::{Aborted, Batch, BatchBuilder, Codec, Marker};
use millrace_proto::{
    Entry, Gap, LogIndex, Offset, Payload, ProducerId, ReplicaId, Term, Timestamp,
};
use millrace_storage::disk::FakeDisk;
use millrace_storage::{Applied, Compaction, Need, Pace, Pass};

use crate::harness::{Case, ROOT, partition};
use crate::keyed::{Keyed, Seen, batch, read_all, seen};
use crate::trimming::{finish, segment_count};

const CODECS: [Codec; 5] = [
    Codec::None,
    Codec::Gzip,
    Codec::Snappy,
    Codec::Lz4,
    Codec::Zstd,
];
/// Whatever is dirty is overdue, so the newest segment is compacted too.
const EAGER: Compaction = Compaction {
    min_lag_ms: 0,
    max_lag_ms: 1,
    min_dirty_ratio: 0.5,
    tombstone_ms: 100,
};
const PATIENT: Compaction = Compaction {
    max_lag_ms: i64::MAX,
    ..EAGER
};

/// Does something after each of a pass's reads and writes.
struct Between<F>(F);

impl<F: Fn() -> bool> Pace for Between<F> {
    async fn breathe(&self) {}

    async fn rest(&self, _: usize) -> bool {
        self.0()
    }

    fn expect_passes(&self, count: f64) {
        assert!(count > 1.0 && count.is_finite());
    }
}

impl Keyed {
    /// As a replica with no peers would make it.
    fn pass(&self, rules: Compaction) -> Pass {
        let (horizon, _) = self
            .store
            .compacted_before(partition(0), rules.tombstone_ms)
            .unwrap();
        let (index, end) = self.ends();
        self.store.commit(partition(0), index);
        Pass {
            need: Need {
                rules,
                horizon,
                settled: end,
                awaited: Offset(0),
            },
            applied: Applied {
                index,
                state: index.0.to_le_bytes().to_vec().into(),
            },
            pinned: vec![end - 1],
            aborted: Vec::new(),
            join_ms: i64::MAX,
            spare_bytes: 0,
            key_bytes: 1 << 20,
            seed: (1, 2),
        }
    }

    fn run(&mut self, pass: Pass, between: impl Fn() -> bool + 'static) -> bool {
        let store = self.store.clone();
        let work = async move { store.compact(partition(0), pass, &Between(between)).await };
        finish(&mut self.pool, work) == Some(true)
    }

    fn compact(&mut self, rules: Compaction) -> bool {
        self.run(self.pass(rules), || true)
    }

    fn write(&mut self, time: i64, keys: &[u32], value_bytes: usize) {
        let records = Vec::from_iter(keys.iter().map(|&key| (key, Some(value_bytes))));
        assert!(self.append(batch(Codec::None, time, &records)));
    }

    /// Returns how many became durable.
    fn fill(&mut self, batches: &[Batch]) -> usize {
        batches
            .iter()
            .take_while(|&batch| self.append(batch.clone()))
            .count()
    }
}

/// Three records each, of twenty keys, and a fifth of them tombstones.
fn workload(count: usize) -> Vec<Batch> {
    let mut rng = fastrand::Rng::with_seed(1);
    let batch = |at| {
        let record = |_| (rng.u32(..20), (rng.u8(..5) > 0).then(|| rng.usize(..2500)));
        batch(CODECS[at % 10 % 6 % 5], 1, &[(); 3].map(record))
    };
    (0..count).map(batch).collect()
}

/// Each key's last record, unless that deletes it.
fn table(records: &[Seen]) -> Vec<Seen> {
    let last = BTreeMap::from_iter(records.iter().map(|&record| (record.1, record)));
    let mut live = Vec::from_iter(last.into_values().filter(|record| record.2));
    live.sort_unstable();
    live
}

fn filled() -> (Keyed, Vec<Seen>) {
    let mut keyed = Keyed::new();
    keyed.fill(&workload(40));
    let records = keyed.records();
    (keyed, records)
}

#[test]
fn each_keys_last_record_stays_at_its_offset_in_its_codec_and_its_term() {
    let (mut keyed, written) = filled();
    let (before, files) = (keyed.batches(), segment_count(&keyed.disk));
    assert!(keyed.compact(EAGER));
    assert!(!keyed.compact(EAGER), "nothing is dirty");
    assert!(segment_count(&keyed.disk) < files);

    let mut keyed = keyed.restart();
    let records = keyed.records();
    assert_eq!((records.len(), table(&records)), (20, table(&written)));
    for placed in keyed.batches() {
        let old = &before[placed.offset.0 as usize / 3];
        assert!(placed.batch.crc_matches());
        assert_eq!(
            (placed.epoch, placed.next_offset()),
            (old.epoch, old.next_offset())
        );
        assert_eq!(placed.batch.codec(), old.batch.codec());
    }
    for entry in keyed.entries() {
        let terms = [entry.first_index(), entry.index].map(|index| Term(1 + index.0 / 10));
        assert_eq!(terms, [entry.term; 2]);
    }
    assert_eq!(keyed.ends(), (LogIndex(40), Offset(120)));
}

#[test]
fn power_loss_at_any_point_of_compaction() {
    let batches = workload(40);
    let (_, written) = filled();
    let work = |keyed: &mut Keyed| {
        let mut done = keyed.fill(&batches[..25]);
        if done == 25 && keyed.compact(EAGER) {
            done += keyed.fill(&batches[25..]);
            keyed.now.set(2000);
            _ = done == 40 && keyed.compact(EAGER);
        }
        done
    };
    let mut whole = Keyed::new();
    assert_eq!(work(&mut whole), 40);
    assert!(whole.store.stats().tombstones_dropped > 0);
    for mutation in 0..whole.disk.counts().mutations {
        let _case = Case(format!("a cut in mutation {mutation}"));
        let disk = FakeDisk::new(mutation).with_dir(ROOT);
        disk.cut_power_after(mutation);
        let acknowledged = Keyed::open(&disk).map_or(0, |mut keyed| work(&mut keyed));
        disk.restart();
        let mut keyed = Keyed::open(&disk).unwrap();
        let (records, end) = (keyed.records(), keyed.ends().1.0 as usize);
        assert!(end >= 3 * acknowledged);
        assert_eq!(table(&records), table(&written[..end]));
        let last_gap = keyed.entries().into_iter().rfind(Entry::is_gap);
        assert!(last_gap.map(|gap| gap.index) <= Some(keyed.log(|log| log.applied.index)));
        let files = disk.files().into_iter();
        let segments = files.filter(|(path, _)| path.extension().is_some_and(|e| e == "segment"));
        let stored_bytes: u64 = segments.map(|(_, bytes)| bytes).sum();
        assert!(stored_bytes <= keyed.log(|log| log.size_bytes()) + (16 << 10));
    }
}

#[test]
fn more_keys_than_fit_take_more_passes() {
    let mut keyed = Keyed::new();
    // One batch alone has more.
    let keys = Vec::from_iter(0..100);
    (0..3).for_each(|_| keyed.write(1, &keys, 30));
    let small = |keyed: &Keyed| Pass {
        key_bytes: 1024,
        ..keyed.pass(EAGER)
    };
    let mut passes = 0;
    while keyed.run(small(&keyed), || true) {
        passes += 1;
        assert_eq!(keyed.log(|log| log.compacted()).0, (33 * passes).min(300));
    }
    assert_eq!(keyed.offsets(), Vec::from_iter(200..300));
}

#[test]
fn a_tombstone_stays_for_its_time_after_the_pass_and_the_last_batch_for_good() {
    let mut keyed = Keyed::new();
    keyed.write(1, &[1, 2], 10);
    keyed.append(batch(Codec::Zstd, 5, &[(1, None)]));
    assert!(keyed.compact(EAGER));
    let mut keyed = keyed.restart();
    keyed.now.set(1099);
    assert!(!keyed.compact(EAGER));
    assert_eq!(keyed.records(), [(1, 2, true), (2, 1, false)]);
    keyed.now.set(1100);
    assert!(keyed.compact(EAGER) && !keyed.compact(EAGER));
    assert_eq!(keyed.records(), [(1, 2, true)]);

    let last = keyed.batches().pop().unwrap();
    assert_eq!((last.batch.size(), last.next_offset()), (61, Offset(3)));
    assert_eq!(last.batch.codec(), Ok(Codec::None));
    let (latest, _) = keyed
        .store
        .latest_time(partition(0), Offset(0)..Offset(3))
        .unwrap();
    assert_eq!(latest, Timestamp(1));
    keyed.write(6, &[3], 10);
    assert!(keyed.compact(EAGER));
    assert_eq!(keyed.batches().len(), 2, "it is no longer the last");
}

#[test]
fn the_lags_and_the_dirty_ratio_decide_what_is_due() {
    let mut keyed = Keyed::new();
    keyed.roll_after(50);
    for time in [100, 200, 300, 900, 990] {
        keyed.write(time, &[1], 10);
    }
    assert!(!keyed.compact(Compaction {
        min_lag_ms: 901,
        ..PATIENT
    }));
    assert!(keyed.compact(Compaction {
        min_lag_ms: 700,
        ..PATIENT
    }));
    assert_eq!(keyed.offsets(), [2, 3, 4]);
    assert!(!keyed.compact(PATIENT), "one block of two is dirty");
    assert!(keyed.compact(Compaction {
        min_dirty_ratio: 0.49,
        ..PATIENT
    }));
    assert_eq!(keyed.offsets(), [3, 4]);
    assert!(!keyed.compact(Compaction {
        max_lag_ms: 10,
        ..PATIENT
    }));
    assert!(keyed.compact(Compaction {
        max_lag_ms: 9,
        ..PATIENT
    }));
    assert_eq!(keyed.offsets(), [4]);
}

#[test]
fn a_log_is_compacted_just_as_far_as_another_replica_waits_for() {
    let mut keyed = Keyed::new();
    keyed.write(1, &[1, 1, 1, 1], 10);
    let awaited = |keyed: &Keyed| {
        let mut pass = keyed.pass(Compaction {
            min_dirty_ratio: 1.0,
            ..PATIENT
        });
        pass.need.awaited = Offset(2);
        pass
    };
    assert!(!keyed.compact(PATIENT));
    assert!(keyed.run(awaited(&keyed), || true));
    assert_eq!(keyed.offsets(), [1, 2, 3]);
}

#[test]
fn segments_that_expire_are_not_joined_to_later_ones() {
    for (join_ms, files) in [(i64::MAX, 1), (100, 2), (99, 3)] {
        let mut keyed = Keyed::new();
        keyed.roll_after(50);
        (1..=3).for_each(|key| keyed.write(i64::from(key) * 100, &[key], 10));
        assert!(keyed.run(
            Pass {
                join_ms,
                ..keyed.pass(EAGER)
            },
            || true
        ));
        assert_eq!(segment_count(&keyed.disk), files);
    }
}

#[test]
fn a_reader_goes_on_when_its_segment_is_replaced() {
    for stalled_read in 1..12 {
        let (keyed, written) = filled();
        let mut keyed = keyed.restart();
        let (resume, stall) = futures::channel::oneshot::channel::<()>();
        let (stall, count) = (Cell::new(Some(stall)), Cell::new(0));
        keyed.pool.run_until_stalled();
        keyed.disk.set_latency(move || {
            count.set(count.get() + 1);
            let stall = (count.get() == stalled_read).then(|| stall.take().unwrap());
            async move { _ = futures::future::OptionFuture::from(stall).await }
        });
        let reader = keyed
            .pool
            .spawner()
            .spawn_local_with_handle(read_all(keyed.store.clone()));
        keyed.pool.run_until_stalled();
        keyed.compact(EAGER);
        drop(resume);
        let read = seen(&finish(&mut keyed.pool, reader.unwrap()).unwrap());
        assert_eq!(table(&read), table(&written));
        assert_eq!(keyed.store.damaged(), []);
    }
}

#[test]
fn a_full_disk_or_a_trim_or_a_new_log_stops_a_pass_and_leaves_no_file_behind() {
    for (interruption, at_step) in
        (0..3).flat_map(|kind| (20..50).step_by(3).map(move |at| (kind, at)))
    {
        let _case = Case(format!("interruption {interruption} at step {at_step}"));
        let (mut keyed, written) = filled();
        let (store, disk, pass) = (keyed.store.clone(), keyed.disk.clone(), keyed.pass(EAGER));
        let (applied, steps) = (pass.applied.clone(), Rc::new(Cell::new(0)));
        let counted = steps.clone();
        keyed.run(pass, move || {
            match counted.replace(counted.get() + 1) == at_step {
                true if interruption == 0 => disk.set_capacity(Some(disk.bytes_stored())),
                true if interruption == 1 => {
                    _ = store.trim(partition(0), Offset(120), applied.clone())
                }
                true => store.create(partition(0), ReplicaId(2), Default::default()),
                false => {}
            }
            true
        });
        if interruption == 0 {
            keyed.disk.set_capacity(None);
            keyed.store.retry_writes();
            keyed.compact(EAGER);
            assert_eq!(keyed.records().len(), 20);
            assert_eq!(table(&keyed.records()), table(&written));
        } else if steps.get() > at_step {
            assert_eq!((keyed.records(), segment_count(&keyed.disk)), (vec![], 0));
        }
        let files = segment_count(&keyed.disk);
        assert_eq!(segment_count(&keyed.restart().disk), files);
    }
}

#[test]
fn a_gap_from_a_leader_is_committed_wherever_it_is_stored() {
    const FAR: u64 = 5_000_000_000;
    // In the journal, and straight to a segment.
    for value_bytes in [10, 7000] {
        let entry = |index, payload| Entry {
            index: LogIndex(index),
            term: Term(1),
            payload,
        };
        let gap = Gap {
            entries: FAR - 1,
            end: Offset(2 * FAR as i64),
        };
        let mut keyed = Keyed::new();
        keyed.write(1, &[1], 10);
        let data = Payload::Data(batch(Codec::None, 1, &[(2, Some(value_bytes))]));
        keyed.append_entries(vec![entry(FAR, Payload::Gap(gap)), entry(FAR + 1, data)]);
        for _ in 0..2 {
            assert_eq!(keyed.offsets(), [0, gap.end.0]);
            assert_eq!(keyed.entries()[1], entry(FAR, Payload::Gap(gap)));
            keyed = keyed.restart();
            assert!(keyed.log(|log| log.commit.0) >= FAR);
        }
    }
}

#[test]
fn a_pass_stops_when_it_is_told_to_or_would_use_the_spare_room() {
    let (mut keyed, written) = filled();
    assert!(!keyed.run(keyed.pass(EAGER), || false));
    keyed
        .disk
        .set_capacity(Some(keyed.disk.bytes_stored() + (1 << 20)));
    let leaving = |keyed: &Keyed, spare_bytes| Pass {
        spare_bytes,
        ..keyed.pass(EAGER)
    };
    assert!(!keyed.run(leaving(&keyed, 1 << 20), || true));
    assert_eq!(keyed.records(), written);
    assert!(keyed.run(leaving(&keyed, 1 << 19), || true));
}

#[test]
fn a_pass_goes_on_when_retention_takes_the_segment_that_it_is_rewriting() {
    let (mut keyed, _) = filled();
    let (store, disk, pass) = (keyed.store.clone(), keyed.disk.clone(), keyed.pass(EAGER));
    let (applied, has_trimmed) = (pass.applied.clone(), Cell::new(false));
    // This flushes the log, so that the next new file is the pass's own.
    assert!(!keyed.run(keyed.pass(EAGER), || false));
    let files = segment_count(&disk);
    assert!(keyed.run(pass, move || {
        if segment_count(&disk) > files && !has_trimmed.replace(true) {
            store
                .trim(partition(0), Offset(100), applied.clone())
                .unwrap();
        }
        true
    }));
    assert_eq!(keyed.log(|log| log.compacted()), Offset(120));
    assert!(keyed.log(|log| log.start_offset) > Offset(0));
}

#[test]
fn a_pass_stops_at_an_open_transaction_and_leaves_no_trace_of_ended_ones() {
    let write = |producer, key: u32| {
        let (key, value) = (key.to_be_bytes(), [key as u8 | 1]);
        BatchBuilder::new(Codec::Lz4)
            .producer(ProducerId(producer), 0, 0)
            .transactional()
            .push(Timestamp(1), Some(&key), Some(&value), &[])
            .finish()
    };
    let end = |producer, commits| {
        let marker = Marker {
            producer: ProducerId(producer),
            epoch: 0,
            commits,
            coordinator_epoch: 0,
        };
        marker.batch(Timestamp(1))
    };
    let mut keyed = Keyed::new();
    keyed.fill(&[write(1, 5), write(2, 5), end(1, true), end(2, false)]);
    keyed.fill(&[write(2, 6), end(2, true), write(3, 5), write(3, 5)]);
    let compact = |keyed: &mut Keyed| {
        let mut pass = keyed.pass(EAGER);
        pass.need.settled = Offset(6);
        pass.aborted = vec![Aborted {
            producer: ProducerId(2),
            first: Offset(1),
            marker: Offset(3),
        }];
        let ran = keyed.run(pass, || true);
        let left = keyed.batches().into_iter();
        (
            ran,
            Vec::from_iter(left.map(|p| (p.offset.0, p.batch.is_transactional()))),
        )
    };
    let marked = [0, 2, 3, 4, 5, 6, 7].map(|at| (at, ![0, 4].contains(&at)));
    assert_eq!(compact(&mut keyed), (true, marked.to_vec()));
    assert_eq!(compact(&mut keyed), (false, marked.to_vec()));
    keyed.now.set(keyed.now.get() + EAGER.tombstone_ms);
    let bare = vec![(0, false), (4, false), (6, true), (7, true)];
    assert_eq!(compact(&mut keyed), (true, bare.clone()));
    assert_eq!(compact(&mut keyed), (false, bare));
}
