//! The seeds that every test run covers. `cargo xtask sim --seed SEED --trace` replays one.

use millrace_sim::{run, run_many};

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
    "nodes decommissioned",
    "logs trimmed",
    "logs reset",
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
