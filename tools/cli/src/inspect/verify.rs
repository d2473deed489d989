//! `millrace inspect` with no command: reads everything, and says what there is and what is wrong.

use std::fmt;
use std::path::Path;

use anyhow::Result;
use millrace_storage::offline::{Draft, Fault, Shard};
use serde::Serialize;

use super::exam::{Exam, Offsets, Problem, describe, relative};
use super::node::Node;
use super::plan::RESTORE;
use super::{Out, count};
use crate::remote::{cell, table};

#[derive(Default, Serialize)]
struct Report {
    whole: bool,
    data_dir: String,
    node: Option<i32>,
    cluster: Option<String>,
    shards: Vec<ShardReport>,
    partitions: Vec<PartitionReport>,
    /// In the manifest, checkpoints and journals.
    damage: Vec<Problem>,
    /// What a node deals with by itself.
    notes: Vec<Problem>,
    advice: Vec<String>,
}

#[derive(Serialize)]
struct ShardReport {
    shard: usize,
    stopped_cleanly: bool,
    partitions: usize,
    journal_files: usize,
    journal_writes: u64,
    whole: bool,
}

#[derive(Serialize)]
struct PartitionReport {
    topic: String,
    topic_id: String,
    partition: i32,
    shard: usize,
    start_offset: i64,
    end_offset: i64,
    records: u64,
    bytes: u64,
    segments: usize,
    peers: Vec<i32>,
    whole: bool,
    damage: Vec<Problem>,
    lost: Vec<Offsets>,
    /// Whether records from `end_offset` on may be lost too.
    end_is_uncertain: bool,
}

pub async fn run(node: &Node, out: Out) -> Result<bool> {
    let (root, identity) = (&node.root, node.directory.layout.identity());
    let mut report = Report {
        data_dir: node.directory.home.path.display().to_string(),
        node: Some(identity.node.0),
        cluster: Some(identity.cluster.to_string()),
        ..Report::default()
    };
    for id in node.shard_ids() {
        match node.shard(id).await? {
            Ok(shard) => report.add_shard(node, &shard).await?,
            Err(fault) => {
                report.damage.push(Problem::new(root, &fault));
                report
                    .advice
                    .push(format!("Shard {id} cannot be read or salvaged: {RESTORE}."));
            }
        }
    }
    report.conclude();
    out.document(&report)?;
    Ok(report.whole)
}

pub fn lost_manifest(root: &Path, fault: &Fault, out: Out) -> Result<bool> {
    out.document(&Report {
        data_dir: root.display().to_string(),
        damage: vec![Problem::new(root, fault)],
        advice: vec![format!(
            "Without its manifest nothing can be read or salvaged: {RESTORE}."
        )],
        ..Report::default()
    })?;
    Ok(false)
}

impl Report {
    async fn add_shard(&mut self, node: &Node, shard: &Shard) -> Result<()> {
        let (root, files) = (&node.root, &shard.journal.files);
        self.shards.push(ShardReport {
            shard: shard.id.0,
            stopped_cleanly: shard.replay_from.is_none(),
            partitions: shard.drafts.len(),
            journal_files: files.len(),
            journal_writes: files.iter().map(|file| file.writes).sum(),
            whole: shard.breaks.is_empty(),
        });
        self.damage.extend(Problem::all(root, &shard.breaks));
        self.notes
            .extend(shard.journal.torn.as_ref().map(|(path, byte)| {
                Problem {
                    file: relative(root, path),
                    byte: Some(*byte),
                    detail:
                        "the last write is incomplete, as after a crash, and a start drops it; \
                if it was damaged later instead, its records are lost"
                            .into(),
                }
            }));
        let headless = files.iter().filter(|file| file.generation.is_none());
        self.notes.extend(headless.filter(|_| shard.replay_from.is_some()).map(|file| Problem {
            file: relative(root, &file.path),
            byte: Some(0),
            detail: "it has no header, as after a crash while it was made, and a start reuses it".into(),
        }));
        for draft in node.selected(shard) {
            self.add_partition(node, shard, draft).await?;
        }
        Ok(())
    }

    async fn add_partition(&mut self, node: &Node, shard: &Shard, draft: &Draft) -> Result<()> {
        let (id, exam) = (draft.log.id, Exam::of(node, draft).await?);
        for mut note in Problem::all(&node.root, &exam.bad_indexes) {
            note.detail += "; the node makes it again";
            self.notes.push(note);
        }
        self.partitions.push(PartitionReport {
            topic: node.topic_name(id),
            topic_id: id.topic.to_string(),
            partition: id.index,
            shard: shard.id.0,
            start_offset: exam.findings.log_start.0,
            end_offset: exam.findings.end.offset.0,
            records: exam.records,
            bytes: exam.bytes,
            segments: draft.parts().count() - 1,
            peers: exam.peers.iter().copied().collect(),
            whole: exam.is_whole() && !draft.is_open_ended,
            damage: Problem::all(&node.root, &exam.faults),
            lost: exam.lost(),
            end_is_uncertain: draft.is_open_ended,
        });
        Ok(())
    }

    fn conclude(&mut self) {
        (self.partitions).sort_by(|a, b| (&a.topic, a.partition).cmp(&(&b.topic, b.partition)));
        let is_hit = |p: &&PartitionReport| {
            !p.whole || self.shards.iter().any(|s| s.shard == p.shard && !s.whole)
        };
        let (alone, with_peers): (Vec<_>, Vec<_>) = self
            .partitions
            .iter()
            .filter(is_hit)
            .partition(|p| p.peers.is_empty());
        self.whole = self.damage.is_empty() && alone.is_empty() && with_peers.is_empty();
        if !with_peers.is_empty() {
            let advice = "A replica that has peers is rebuilt from them, once the running node meets the damage.";
            self.advice.push(advice.into());
        }
        if !alone.is_empty() || (!self.whole && self.advice.is_empty()) {
            let advice = "`millrace inspect salvage --dry-run` says what a salvage would keep.";
            self.advice.push(advice.into());
        }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let state = |is_whole| if is_whole { "whole" } else { "DAMAGED" }.to_owned();
        if let (Some(node), Some(cluster)) = (self.node, &self.cluster) {
            writeln!(
                f,
                "Node {node} of cluster {cluster}, in {:?}\n",
                self.data_dir
            )?;
            let header = [
                "SHARD",
                "STOP",
                "PARTITIONS",
                "JOURNAL-FILES",
                "WRITES-TO-REPLAY",
                "JOURNAL",
            ];
            let rows = self.shards.iter().map(|s| {
                let stop = if s.stopped_cleanly {
                    "clean"
                } else {
                    "unclean"
                };
                vec![
                    s.shard.to_string(),
                    stop.to_owned(),
                    s.partitions.to_string(),
                    s.journal_files.to_string(),
                    s.journal_writes.to_string(),
                    state(s.whole),
                ]
            });
            writeln!(f, "{}\n", table(&header, rows))?;
            let header = [
                "TOPIC",
                "PARTITION",
                "SHARD",
                "START",
                "END",
                "RECORDS",
                "BYTES",
                "SEGMENTS",
                "PEERS",
                "STATE",
            ];
            writeln!(
                f,
                "{}\n",
                table(&header, self.partitions.iter().map(PartitionReport::row))
            )?;
        }
        (self.notes.iter()).try_for_each(|note| writeln!(f, "Note: {note}"))?;
        (self.damage.iter()).try_for_each(|problem| writeln!(f, "Damage: {problem}"))?;
        for p in self.partitions.iter().filter(|p| !p.whole) {
            writeln!(f, "{}-{}:", cell(&p.topic), p.partition)?;
            (p.damage.iter()).try_for_each(|problem| writeln!(f, "  {problem}"))?;
            match p.lost.is_empty() {
                true => writeln!(f, "  no record is known to be lost")?,
                false => writeln!(f, "  lost: {}", describe(&p.lost))?,
            }
            if p.end_is_uncertain {
                writeln!(
                    f,
                    "  there may have been records from offset {} on",
                    p.end_offset
                )?;
            }
        }
        if self.whole {
            let records = self.partitions.iter().map(|p| p.records).sum();
            let partitions = count(self.partitions.len() as u64, "partition");
            return writeln!(
                f,
                "All is whole: {} in {partitions}.",
                count(records, "record")
            );
        }
        writeln!(f, "\nThere is damage. {}", self.advice.join(" "))
    }
}

impl PartitionReport {
    fn row(&self) -> Vec<String> {
        let peers = Vec::from_iter(self.peers.iter().map(i32::to_string)).join(",");
        let state = match (self.whole, self.damage.is_empty() && self.lost.is_empty()) {
            (true, _) => "whole",
            (false, true) if self.end_is_uncertain => "UNCERTAIN",
            (false, _) => "DAMAGED",
        };
        vec![
            cell(&self.topic),
            self.partition.to_string(),
            self.shard.to_string(),
            self.start_offset.to_string(),
            self.end_offset.to_string(),
            self.records.to_string(),
            self.bytes.to_string(),
            self.segments.to_string(),
            if peers.is_empty() { "-".into() } else { peers },
            state.to_owned(),
        ]
    }
}
