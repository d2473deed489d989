//! What storage costs: bytes written, writes made, and space kept.

use std::cell::Cell;
use std::rc::Rc;

use millrace_storage::Limits;
use millrace_storage::disk::fake::{Counts, FakeDisk};

use crate::harness::workload::{LARGE, LOGS, MEDIUM, SMALL, Writer};
use crate::harness::{Node, Rig, Step};

/// More turns than any background work of these tests takes.
const QUIET: Step = Step::Pause(3000);

fn bytes_under(disk: &FakeDisk, part: &str) -> u64 {
    let files = disk.files().into_iter();
    files
        .filter(|(path, _)| path.to_str().unwrap().contains(part))
        .map(|(_, bytes)| bytes)
        .sum()
}

/// The disk's counts before and after the steps, on a node that has finished starting.
fn measure(rig: &Rig, steps: Vec<Step>) -> (Counts, Counts) {
    let disk = rig.disk.clone();
    let work = async move |node: &Node| {
        node.run(&[QUIET]).await?;
        let before = disk.counts();
        node.run(&steps).await?;
        node.run(&[Step::Settle, QUIET]).await?;
        Ok((before, disk.counts()))
    };
    rig.run(1, work).unwrap().unwrap()
}

fn full_size(logs: usize) -> Rig {
    let mut rig = Rig::with_logs(0, logs);
    (rig.limits, rig.segment_bytes) = (Limits::for_memory(32 << 20), 1 << 30);
    rig
}

#[test]
fn a_large_append_is_written_once() {
    let (bytes, count) = (1 << 20, 16);
    let (before, after) = measure(&full_size(LOGS), Writer::new(0).steady(&[bytes], count));
    let written = (after.bytes_written - before.bytes_written) as f64;
    let amplification = written / (bytes * count) as f64;
    assert!((1.0..1.02).contains(&amplification), "{amplification}");
}

#[test]
fn small_appends_to_a_thousand_logs_share_one_write() {
    let (rig, mut writer) = (full_size(1000), Writer::new(0));
    let steps = (0..1000).map(|log| Step::Append(log, writer.batches(&[SMALL])));
    let (before, after) = measure(&rig, steps.collect());
    assert_eq!(after.mutations - before.mutations, 1);
    rig.disk.restart();
    rig.check(1).unwrap();
}

#[test]
fn a_flush_gives_way_to_clients_unless_flushing_is_behind() {
    let (mut rig, mut writer) = (full_size(1), Writer::new(0));
    rig.limits = Limits::for_memory(128 << 20);
    let work = async move |node: &Node| {
        let mut gather = async |kib: usize| {
            let append = |_| Step::Append(0, writer.batches(&[50 << 10]));
            for step in (0..kib / 50).map(append) {
                node.run(&[step, Step::Settle]).await?;
            }
            node.run(&[Step::Commit(0, 0), QUIET]).await
        };
        // This leaves the first journal file, which is short, and has the one after next made.
        gather(600).await?;
        let pauses = Rc::new(Cell::new(0));
        let count = pauses.clone();
        node.store(0).give_way_by(move || {
            count.update(|count| count + 1);
            None
        });
        let mut seen = Vec::new();
        for kib in [300, 600, 200] {
            gather(kib).await?;
            seen.push((node.stats()[0].flushes, pauses.get()));
        }
        Ok(seen)
    };
    assert_eq!(rig.run(1, work).unwrap().unwrap(), [(2, 1), (3, 1), (3, 1)]);
}

#[test]
fn a_log_that_never_commits_does_not_pin_the_journal() {
    let (rig, mut writer) = (Rig::with_logs(0, LOGS + 1), Writer::new(0));
    let mut steps = vec![Step::Append(LOGS, writer.batches(&[MEDIUM]))];
    steps.extend(writer.steady(&[MEDIUM], 200));
    measure(&rig, steps);
    let most_bytes = rig.limits.journal_files * rig.limits.journal_file_bytes;
    assert!(bytes_under(&rig.disk, "journal-") <= most_bytes as u64);
    rig.disk.restart();
    rig.check(1).unwrap();
}

#[test]
fn a_removed_log_gives_its_space_back() {
    let rig = Rig::new(0);
    rig.fill(1, Writer::new(0).steady(&[LARGE], 20));
    assert!(bytes_under(&rig.disk, "partitions") > 20 * LARGE as u64);
    measure(&rig, (0..LOGS).map(Step::Remove).collect());
    assert_eq!(bytes_under(&rig.disk, "partitions"), 0);
}

/// Stops at each point between disowning files and deleting them, and starts again.
fn leftovers_after(steps: &[Step], clean: bool, shards: usize) -> Vec<u64> {
    let leftovers = |turns| {
        let rig = Rig::new(u64::from(turns));
        rig.fill(
            1,
            vec![Step::Append(0, Writer::new(0).batches(&[LARGE; 6]))],
        );
        let steps = [steps, &[Step::Settle, Step::Pause(turns)]].concat();
        let work = async move |node: &Node| {
            node.run(&steps).await?;
            if clean { node.seal().await } else { Ok(()) }
        };
        rig.run(1, work).unwrap().unwrap();
        rig.disk.restart();
        rig.run(shards, async |_| Ok(())).unwrap().unwrap();
        bytes_under(&rig.disk, "partitions")
    };
    (0..12).map(leftovers).collect()
}

#[test]
fn files_that_a_stop_left_behind_are_swept_up() {
    let small = || Writer::new(1).batches(&[SMALL]);
    let cases = [
        vec![Step::Remove(0), Step::Append(1, small())],
        vec![Step::Remove(0), Step::Append(0, small())],
        vec![Step::Overwrite(0, 6, small())],
    ];
    for (case, steps) in cases.iter().enumerate() {
        for (clean, shards) in [(false, 1), (true, 1), (false, 2)] {
            let leftovers = leftovers_after(steps, clean, shards);
            assert_eq!(
                leftovers, [0; 12],
                "case {case}, clean: {clean}, {shards} shards"
            );
        }
    }
}
