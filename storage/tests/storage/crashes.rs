//! Power fails in the middle of every change to the disk, one at a time. What was reported durable
//! must come back, nothing unwritten may, and the store must work on from there.
//!
//! `MILLRACE_CRASH_SEEDS=first..end` runs other random workloads.

use std::rc::Rc;

use fastrand::Rng;
use millrace_storage::{Stats, StorageError};

use crate::harness::workload::{LARGE, MEDIUM, SMALL, Writer};
use crate::harness::{Case, Node, Rig, Step};

#[derive(Clone, Copy, PartialEq)]
enum End {
    Seal,
    Kill,
    PowerLoss,
}

/// One run of the process.
struct Life {
    shards: usize,
    steps: Rc<[Step]>,
    end: End,
}

fn life(shards: usize, steps: Vec<Step>, end: End) -> Life {
    let steps = steps.into();
    Life { shards, steps, end }
}

impl Life {
    fn run(&self, rig: &Rig) -> Option<Result<Vec<Stats>, StorageError>> {
        let (steps, end) = (self.steps.clone(), self.end);
        rig.run(self.shards, async move |node: &Node| {
            node.run(&steps).await?;
            if end == End::Seal {
                node.seal().await?;
            }
            Ok(node.stats())
        })
    }

    fn bury(&self, rig: &Rig) {
        match self.end {
            End::Kill => rig.disk.restart_process(),
            End::Seal | End::PowerLoss => rig.disk.restart(),
        }
    }
}

/// Runs the lives with no fault, and returns the rig and the stats of every store.
fn undisturbed(seed: u64, lives: &[Life]) -> (Rig, Vec<Stats>) {
    let (rig, mut stats) = (Rig::new(seed), Vec::new());
    for life in lives {
        stats.extend(life.run(&rig).unwrap().unwrap());
        life.bury(&rig);
    }
    (rig, stats)
}

/// Runs the lives until the disk stops in the given mutation.
fn stopped_at(seed: u64, lives: &[Life], mutation: u64) -> Rig {
    let rig = Rig::new(seed);
    for life in lives {
        rig.disk
            .cut_power_after(mutation - rig.disk.counts().mutations);
        life.run(&rig).transpose().unwrap();
        if rig.disk.is_powered_off() {
            return rig;
        }
        life.bury(&rig);
    }
    panic!("one seed gave two different runs");
}

/// Recovery is itself cut short, and then a little more work is, before the last check.
fn survives_more(rig: &Rig, seed: u64) {
    let rng = &mut Rng::with_seed(seed);
    for steps in [0, 12] {
        // A kill leaves its last changes visible, for the next power loss to take away.
        match rng.u8(..4) {
            0 => rig.disk.restart_process(),
            _ => rig.disk.restart(),
        }
        rig.disk.cut_power_after(rng.u64(..20 + 4 * steps as u64));
        let steps = Writer::new(rng.u64(..)).random_steps(steps);
        life(rng.usize(1..=2), steps, End::Kill)
            .run(rig)
            .transpose()
            .unwrap();
    }
    rig.disk.restart();
    rig.check(1).unwrap();
}

fn cut_everywhere(seed: u64, lives: &[Life]) -> Vec<Stats> {
    let _case = Case(format!("seed {seed}"));
    let (rig, stats) = undisturbed(seed, lives);
    let mutations = rig.disk.counts().mutations;
    rig.check(1).unwrap();
    for mutation in 0..mutations {
        let _case = Case(format!("a cut in mutation {mutation} of {mutations}"));
        survives_more(&stopped_at(seed, lives, mutation), seed << 32 | mutation);
    }
    stats
}

/// A test that never reached its subject would pass.
#[track_caller]
fn assert_total(stats: &[Stats], count: impl Fn(&Stats) -> u64, at_least: u64) {
    assert!(
        stats.iter().map(count).sum::<u64>() >= at_least,
        "{stats:#?}"
    );
}

#[test]
fn power_loss_while_the_journal_recycles() {
    let steps = Writer::new(1).steady(&[SMALL, MEDIUM, SMALL, MEDIUM], 44);
    let stats = cut_everywhere(1, &[life(1, steps, End::Seal)]);
    assert_total(&stats, |s| s.journal_files_reused, 3);
    assert_total(&stats, |s| s.checkpoints, 3);
    assert_total(&stats, |s| s.flushes, 4);
}

#[test]
fn power_loss_while_large_appends_roll_segments() {
    let mut writer = Writer::new(2);
    let mut steps = Vec::new();
    for _ in 0..7 {
        steps.push(Step::Append(0, writer.batches(&[SMALL])));
        steps.push(Step::Append(0, writer.batches(&[LARGE])));
        steps.push(Step::Append(1, writer.batches(&[LARGE])));
        steps.extend([Step::Settle, Step::Commit(0, 1)]);
    }
    let stats = cut_everywhere(2, &[life(1, steps, End::PowerLoss)]);
    assert_total(&stats, |s| s.direct_writes, 14);
    assert_total(&stats, |s| s.segments_created, 6);
    assert_total(&stats, |s| s.checkpoints, 1);
}

#[test]
fn power_loss_while_logs_are_truncated() {
    let mut writer = Writer::new(3);
    let first = vec![
        Step::Append(0, writer.batches(&[SMALL; 3])),
        Step::Settle,
        // In the journal.
        Step::Overwrite(0, 2, writer.batches(&[SMALL, LARGE, LARGE])),
        Step::Settle,
        Step::Commit(0, 2),
        // Inside a segment.
        Step::Overwrite(0, 1, writer.batches(&[LARGE; 5])),
        Step::Settle,
        // Across segments.
        Step::Overwrite(0, 6, writer.batches(&[LARGE])),
        Step::Pause(3),
        // Under a write in flight.
        Step::Overwrite(0, 1, writer.batches(&[LARGE, MEDIUM])),
        Step::Vote(0),
        Step::Settle,
    ];
    // What only a segment had when the process began.
    let second = vec![
        Step::Overwrite(0, 2, writer.batches(&[SMALL])),
        Step::Commit(0, 0),
        Step::Settle,
    ];
    let lives = [life(1, first, End::PowerLoss), life(1, second, End::Seal)];
    assert_total(&cut_everywhere(3, &lives), |s| s.segments_created, 4);
}

#[test]
fn power_loss_while_logs_are_removed_and_made_again() {
    let mut writer = Writer::new(4);
    let mut steps = Vec::new();
    for wait in [Step::Settle, Step::Pause(5), Step::Pause(20), Step::Settle] {
        steps.push(Step::Append(0, writer.batches(&[LARGE, LARGE])));
        steps.push(Step::Append(1, writer.batches(&[SMALL])));
        steps.extend([wait, Step::Remove(0), Step::Remove(1)]);
    }
    steps.extend([Step::Append(0, writer.batches(&[LARGE])), Step::Settle]);
    let stats = cut_everywhere(4, &[life(1, steps, End::Seal)]);
    assert_total(&stats, |s| s.segments_created, 3);
}

#[test]
fn power_loss_while_restarts_go_from_two_shards_to_one_to_three() {
    let mut writer = Writer::new(5);
    let mut steps = || writer.steady(&[SMALL, LARGE, MEDIUM], 5);
    let lives = [
        life(2, steps(), End::PowerLoss),
        life(1, steps(), End::Kill),
        life(3, steps(), End::Seal),
    ];
    let stats = cut_everywhere(5, &lives);
    assert_eq!(stats.len(), 2 + 1 + 3);
    assert_total(&stats, |s| s.direct_writes, 6);
}

#[test]
fn power_loss_at_every_step_of_a_recovery_from_power_loss() {
    let steps = Writer::new(6).steady(&[MEDIUM, SMALL, LARGE], 16);
    let lives = [life(1, steps, End::PowerLoss)];
    let mutations = undisturbed(6, &lives).0.disk.counts().mutations;
    for first in (20..mutations).step_by(7) {
        for second in 0.. {
            let _case = Case(format!("cuts in mutations {first} and then {second}"));
            let rig = stopped_at(6, &lives, first);
            rig.disk.restart();
            rig.disk.cut_power_after(second);
            let recovered = rig.run(1, async |_| Ok(())).transpose().unwrap();
            rig.disk.restart();
            rig.check(1).unwrap();
            if recovered.is_some() {
                break;
            }
        }
    }
}

fn random_lives(seed: u64, count: usize, steps: usize) -> Vec<Life> {
    let (mut writer, mut rng) = (Writer::new(seed), Rng::with_seed(!seed));
    let one = |_| {
        let end = [End::Seal, End::Kill, End::PowerLoss][rng.usize(..3)];
        life(
            [1, 1, 2, 3][rng.usize(..4)],
            writer.random_steps(steps),
            end,
        )
    };
    (0..count).map(one).collect()
}

fn seeds(usual: std::ops::Range<u64>) -> std::ops::Range<u64> {
    std::env::var("MILLRACE_CRASH_SEEDS").map_or(usual, |range| {
        let (first, end) = range.split_once("..").expect("a range such as 0..100");
        first.parse().unwrap()..end.parse().unwrap()
    })
}

#[test]
fn power_loss_anywhere_in_random_workloads() {
    for seed in seeds(0..2) {
        let stats = cut_everywhere(seed, &random_lives(seed, 2, 50));
        assert_total(&stats, |s| s.segments_created, 1);
    }
}

/// These reach states that are too deep to try every cut in.
#[test]
fn long_random_workloads_survive_many_restarts() {
    let mut stats = Vec::new();
    for seed in seeds(0..20) {
        let _case = Case(format!("seed {seed}"));
        let (rig, more) = undisturbed(seed, &random_lives(seed, 6, 200));
        rig.check(2).unwrap();
        stats.extend(more);
    }
    assert_total(&stats, |s| s.journal_files_reused, 10);
    assert_total(&stats, |s| s.chunks_read, 10);
}

#[test]
fn any_failed_write_stops_the_store_and_loses_nothing_reported() {
    let only = life(
        1,
        Writer::new(7).steady(&[MEDIUM, SMALL, LARGE], 30),
        End::Seal,
    );
    let writes = undisturbed(7, std::slice::from_ref(&only))
        .0
        .disk
        .counts()
        .writes;
    for write in 0..writes {
        let _case = Case(format!("write {write} of {writes} fails"));
        let rig = Rig::new(7);
        rig.disk.fail_write_after(write);
        let error = only.run(&rig).unwrap().unwrap_err().to_string();
        assert!(error.starts_with("cannot write \"/data/"), "{error}");
        assert!(error.ends_with("(os error 5)"), "{error}");
        survives_more(&rig, write);
    }
}
