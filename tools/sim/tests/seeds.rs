//! The seeds that every test run covers. `cargo xtask sim --seed SEED --trace` replays one.

use millrace_history::Property;
use millrace_sim::{PlantedBug, Setup, run, run_many};

const SEEDS: u64 = 100;
/// Any change to the code changes what each seed does, so a search for something rare goes on.
const MOST_SEEDS: u64 = 500;

const EXERCISED: &[&str] = &[
    "fault BrokenConnections",
    "fault CleanStop",
    "fault ClockJump",
    "fault Crash",
    "fault Pause",
    "fault PowerLoss",
    "fault PowerLossEverywhere",
    "fault SlowDisk",
    "fault SlowLink",
    "deaths in mid-write",
    "shard count changes",
    "repeated requests",
    "writes done",
    "writes failed",
    "writes unknown",
    "large batches",
    "incremental fetches",
    "assignments in classic groups",
    "assignments in KIP-848 groups",
    "assignments in mixed groups, classic",
    "assignments in mixed groups, KIP-848",
    "commits done",
    "journal files reused",
    "segments created",
    "direct writes",
    "chunks read from segments",
    "fault FlippedBits",
    "fault FullDisk",
    "fault Join",
    "fault OneWayPartition",
    "fault Partition",
    "fault Wipe",
    "AlterPartitionReassignments done",
    "DeleteRecords done",
    "ElectLeaders done",
    "IncrementalAlterConfigs done",
    "nodes decommissioned",
    "logs trimmed",
    "logs reset",
    "compactions",
    "gaps sent to followers",
    "tombstones dropped",
    "damaged replicas dropped",
    "transactions committed, KIP-890",
    "transactions committed, old protocol",
    "transactions aborted",
    "transactions abandoned",
    "transactions in doubt",
    "transactions refused a commit",
    "inputs transformed",
    "offsets withheld",
    "aborted transactions listed",
    "producers fenced by a successor",
    "producers fenced by a timeout",
    "stray writes",
    "EndTxn repeated",
    "TxnOffsetCommit repeated",
    "faults aimed at Added",
    "faults aimed at Staged",
    "faults aimed at Ending",
    "faults aimed at Ended",
    "faults aimed between markers",
    "fault StoreDown",
    "fault SlowStore",
    "fault FlakyStore",
    "lies of the remote store",
    "segments uploaded",
    "tiering switched",
    "remote segments read",
    "runs of chunks read",
    "remote segments removed",
    "interrupted uploads collected",
    "topics deleted",
    "deleted topics emptied",
    "records restored",
];

#[test]
fn the_first_seeds_pass_and_exercise_everything() {
    let (mut unmet, mut seeds) = (EXERCISED.to_vec(), 0..SEEDS);
    while !unmet.is_empty() {
        assert!(seeds.start < MOST_SEEDS, "no seed had {unmet:?}");
        let (tally, failed) = run_many(seeds.clone(), Setup::default(), |seed, failure| {
            eprintln!("seed {seed}: {failure}")
        });
        assert_eq!(failed, 0);
        unmet.retain(|name| tally.get(*name).is_none_or(|&count| count == 0));
        seeds = seeds.end..seeds.end + 4;
    }
}

#[test]
fn the_same_seed_gives_the_same_trace() {
    let mut traces = Vec::new();
    for seed in 0..4 {
        let (first, second) = (run(seed, Setup::default()), run(seed, Setup::default()));
        assert_eq!(first.trace, second.trace, "seed {seed}");
        assert!(first.history == second.history, "seed {seed}");
        assert!(!traces.contains(&first.trace), "seed {seed}");
        traces.push(first.trace);
    }
}

/// The checker itself must object to some seed: a panic or a stall does not count. And that seed
/// must pass without the bug, so that the bait is not what it objects to.
#[track_caller]
fn assert_caught(bug: PlantedBug, property: Property) {
    assert_fails(bug, |text| text.starts_with(&format!("{property:?}:")));
}

#[track_caller]
fn assert_fails(bug: PlantedBug, is_expected: impl Fn(&str) -> bool) {
    let bait = Some(bug);
    let failure = |seed, bug| run(seed, Setup { bug, bait }).failure;
    let is_caught = |&seed: &u64| failure(seed, Some(bug)).is_some_and(|text| is_expected(&text));
    let Some(seed) = (0..MOST_SEEDS).find(is_caught) else {
        panic!("{bug:?} went unseen");
    };
    assert_eq!(
        failure(seed, None),
        None,
        "seed {seed} with bait for {bug:?}"
    );
}

#[test]
fn acknowledging_before_the_sync_is_caught() {
    assert_caught(
        PlantedBug::AcknowledgeBeforeSync,
        Property::OneValuePerOffset,
    );
}

#[test]
fn dropping_tombstones_without_the_other_replicas_is_caught() {
    assert_caught(
        PlantedBug::DropTombstonesAlone,
        Property::DeletedStaysDeleted,
    );
}

#[test]
fn an_aborted_read_is_caught() {
    assert_caught(PlantedBug::HideAborts, Property::NoAbortedReads);
}

#[test]
fn a_late_write_that_joins_another_transaction_is_caught() {
    assert_caught(PlantedBug::SkipVerification, Property::NoAbortedReads);
}

#[test]
fn a_lack_of_deduplication_is_caught() {
    assert_caught(PlantedBug::NoDeduplication, Property::NoDuplicates);
}

#[test]
fn serving_before_the_terms_first_commit_is_caught() {
    assert_caught(PlantedBug::ServeBeforeFirstCommit, Property::MarksAdvance);
}

/// The loss is an error for its range, and so stops the readers.
#[test]
fn an_upload_that_is_not_read_back_is_caught() {
    assert_fails(PlantedBug::TrustUploads, |text| {
        text.starts_with("no progress")
    });
}

#[test]
fn records_that_leave_the_disk_before_they_can_be_restored_are_caught() {
    assert_fails(PlantedBug::EvictBeforeManifest, |text| {
        text.contains("had left the disks")
    });
}

#[test]
fn the_objects_of_a_deleted_topic_are_caught() {
    assert_fails(PlantedBug::KeepDeletedTopics, |text| {
        text.contains("which is no topic's")
    });
}
