//! The seeds that every test run covers. `cargo xtask sim --seed SEED --trace` replays one.

use millrace_history::Property;
use millrace_sim::{PlantedBug, run, run_many};

const SEEDS: u64 = 200;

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
    "assignments",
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
];

#[test]
fn the_first_seeds_pass_and_exercise_everything() {
    let (tally, failed) = run_many(0..SEEDS, None, |seed, failure| {
        eprintln!("seed {seed}: {failure}")
    });
    assert_eq!(failed, 0);
    for name in EXERCISED {
        assert!(tally.get(*name) > Some(&0), "no {name} in {tally:#?}");
    }
}

#[test]
fn the_same_seed_gives_the_same_trace() {
    let mut traces = Vec::new();
    for seed in 0..8 {
        let (first, second) = (run(seed, None), run(seed, None));
        assert_eq!(first.trace, second.trace, "seed {seed}");
        assert!(first.history == second.history, "seed {seed}");
        assert!(!traces.contains(&first.trace), "seed {seed}");
        traces.push(first.trace);
    }
}

/// The checker itself must object to some seed: a panic or a stall does not count.
#[track_caller]
fn assert_caught(bug: PlantedBug, property: Property) {
    let found = |seed| {
        let report = run(seed, Some(bug));
        let failure = report.failure?;
        failure.starts_with(&format!("{property:?}:")).then_some(())
    };
    assert!((0..1000).find_map(found).is_some(), "{bug:?} went unseen");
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
fn a_lack_of_deduplication_is_caught() {
    assert_caught(PlantedBug::NoDeduplication, Property::NoDuplicates);
}

#[test]
fn serving_before_the_terms_first_commit_is_caught() {
    assert_caught(PlantedBug::ServeBeforeFirstCommit, Property::MarksAdvance);
}
