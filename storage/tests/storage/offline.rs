//! Reading past damage, and mending it, with a gap in each hole.

use std::collections::BTreeMap;
use std::path::Path;

use futures::executor::{LocalPool, block_on};
use futures::task::LocalSpawnExt;
use millrace_proto::{LogIndex, Offset, PartitionId, ReplicaId, ShardId, Timestamp};
use millrace_storage::Stored;
use millrace_storage::disk::{BLOCK_BYTES, Disk, FakeDisk};
use millrace_storage::offline::{Directory, Draft, Mending, Piece, Place, gap};

use crate::damage::{files, sealed, unclean};
use crate::harness::{Case, ROOT, Rig};

#[derive(Debug, Default, PartialEq)]
struct Reading {
    entries: BTreeMap<LogIndex, Stored>,
    lost_entries: u64,
    end: Offset,
    is_open_ended: bool,
}

async fn open(disk: &FakeDisk) -> Directory<FakeDisk> {
    Directory::open(disk.clone(), ROOT.as_ref())
        .await
        .unwrap()
        .unwrap()
}

async fn read_log(directory: &Directory<FakeDisk>, draft: &Draft) -> (Reading, Mending) {
    let (mut reading, mut mending) = (Reading::default(), Mending::default());
    reading.is_open_ended = draft.is_open_ended;
    for part in draft.parts() {
        let mut pieces = directory.pieces(draft, part).await.unwrap();
        while let Some(piece) = pieces.next().await.unwrap() {
            let stored = match piece {
                Piece::Whole(stored, _) => stored,
                Piece::Lost(hole) => {
                    let stored = gap(hole.from, hole.to, hole.term);
                    mending.entries.insert(hole.from.index, stored.clone());
                    stored
                }
            };
            reading.end = stored.next_offset();
            match stored.entry.is_gap() {
                true => {
                    reading.lost_entries +=
                        Place::after(&stored).index.0 - Place::of(&stored).index.0
                }
                false => _ = reading.entries.insert(stored.entry.index, stored),
            }
        }
        mending.parts.extend(pieces.faults.first().map(|_| part));
    }
    (reading, mending)
}

/// Each log, and whether any file is damaged.
fn read(disk: &FakeDisk) -> (BTreeMap<PartitionId, Reading>, bool) {
    block_on(async {
        let directory = open(disk).await;
        let shard = directory.shard(ShardId(0)).await.unwrap();
        let (mut logs, mut is_damaged) = (BTreeMap::new(), !shard.breaks.is_empty());
        for (id, draft) in (shard.drafts.iter()).filter(|(id, _)| **id != PartitionId::METADATA) {
            let (reading, mending) = read_log(&directory, draft).await;
            is_damaged |= !mending.parts.is_empty();
            logs.insert(*id, reading);
        }
        (logs, is_damaged)
    })
}

async fn mend(disk: FakeDisk) {
    let directory = open(&disk).await;
    let (mut shard, mut logs) = (directory.shard(ShardId(0)).await.unwrap(), Vec::new());
    for draft in shard.drafts.values_mut() {
        draft.log.replica = draft.log.replica.max(ReplicaId(1));
        let (_, mending) = read_log(&directory, draft).await;
        logs.push(directory.mend(draft, &mending, Timestamp(1)).await.unwrap());
    }
    directory.seal(ShardId(0), logs.iter()).await.unwrap();
    directory.layout.recover(&disk, ShardId(0)).await.unwrap();
}

/// Mends the damage, and returns how many entries it has cost, and how many logs may be short.
fn check(intact: &BTreeMap<PartitionId, Reading>, rig: &Rig) -> (usize, usize) {
    let (mut found, _) = read(&rig.disk);
    let (mut lost, mut open_ended) = (0, 0);
    for (id, log) in &mut found {
        let was = &intact[id];
        for (index, stored) in &log.entries {
            assert_eq!(was.entries.get(index), Some(stored));
        }
        lost += was.entries.len() - log.entries.len();
        assert!(
            log.end >= was.end || log.is_open_ended,
            "an offset would be used again"
        );
        open_ended += usize::from(std::mem::take(&mut log.is_open_ended));
    }
    assert_eq!(found.len(), intact.len());
    block_on(mend(rig.disk.clone()));
    assert_eq!(read(&rig.disk), (found, false));
    (lost, open_ended)
}

fn flipped(make: fn() -> Rig, path: &Path, byte: usize) -> (Rig, Case) {
    let rig = make();
    rig.disk.flip_bit(path, byte as u64);
    (rig, Case(format!("byte {byte} of {path:?}")))
}

#[test]
fn a_flipped_bit_in_a_segment_costs_one_entry_at_most() {
    let rig = sealed();
    let ((intact, is_damaged), mut total) = (read(&rig.disk), 0);
    assert!(!is_damaged);
    let path = &files(&rig, "0000000001.segment")[0];
    for byte in (0..100)
        .step_by(3)
        .chain((100..rig.disk.content(path).len()).step_by(1499))
    {
        let (rig, _case) = flipped(sealed, path, byte);
        let (lost, open_ended) = check(&intact, &rig);
        assert!(lost <= 1 && open_ended == 0);
        total += lost;
    }
    assert!(total > 20);
}

#[test]
fn a_flipped_bit_in_the_journal_costs_only_entries_of_its_write() {
    let (rig, mut costs) = (unclean(), Vec::new());
    let (intact, _) = read(&rig.disk);
    for path in files(&rig, "journal-") {
        let content = rig.disk.content(&path);
        let blocks = (2 * BLOCK_BYTES..content.len()).step_by(BLOCK_BYTES);
        for start in blocks.filter(|&start| content[start..start + 8] != [0; 8]) {
            // In the write's header, a record's topic and length, and a frame.
            for byte in [14, 40, 54, 75, 150].map(|byte| start + byte) {
                let (rig, _case) = flipped(unclean, &path, byte);
                costs.push(check(&intact, &rig));
            }
        }
    }
    assert!(
        costs.contains(&(0, 0)) && costs.contains(&(1, 0)),
        "{costs:?}"
    );
    assert!(costs.iter().all(|(lost, _)| *lost <= 8), "{costs:?}");
}

#[test]
fn any_journal_file_but_the_last_and_any_segment_may_be_missing() {
    for (make, name) in [(sealed as fn() -> Rig, ".segment"), (unclean, "journal-0")] {
        let rig = make();
        let (intact, _) = read(&rig.disk);
        for path in files(&rig, name) {
            let (rig, _case) = (make(), Case(format!("without {path:?}")));
            block_on(rig.disk.remove_file(&path)).unwrap();
            assert!(read(&rig.disk).1);
            check(&intact, &rig);
        }
    }
}

#[test]
fn power_may_fail_at_any_step_of_a_mending() {
    let path = &files(&unclean(), "journal-0")[0];
    let damaged = || flipped(unclean, path, 3 * BLOCK_BYTES + 150).0;
    let (before, rig) = (read(&damaged().disk), damaged());
    assert!(before.1);
    block_on(mend(rig.disk.clone()));
    let after = read(&rig.disk);
    for step in 0.. {
        let (rig, mut pool) = (damaged(), LocalPool::new());
        rig.disk.cut_power_after(step);
        pool.spawner().spawn_local(mend(rig.disk.clone())).unwrap();
        pool.run_until_stalled();
        if !rig.disk.is_powered_off() {
            return assert!(step > 10);
        }
        drop(pool);
        rig.disk.restart();
        let now = read(&rig.disk);
        assert!(now == before || now == after, "at step {step}");
        block_on(mend(rig.disk.clone()));
        assert_eq!(read(&rig.disk), after, "at step {step}");
    }
}
