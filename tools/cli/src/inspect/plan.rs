//! What a salvage would do, and how it is told.

use std::collections::BTreeMap;
use std::fmt;

use anyhow::{Context, Result};
use millrace_broker::metadata::{Catalog, OFFSETS_TOPIC, TRANSACTIONS_TOPIC};
use millrace_objects::RemoteStore;
use millrace_proto::PartitionId;
use millrace_shard::replicas::audit::{Ending, Outcome};
use millrace_storage::offline::{Draft, Shard};
use serde::Serialize;

use super::exam::{Exam, Offsets, Problem, describe};
use super::node::Node;
use super::{count, rescue};
use crate::remote::cell;

pub const RESTORE: &str = "restore the data directory from a copy if the node runs alone. In a cluster of three or more never restore one node: start it, and it is rebuilt, less its partitions that have no other replica";
const FROM_PEERS: &str = "a salvage would make it differ from them. Start the node, and the replica is rebuilt from them once the damage is read. If they are only being filled from this one, cancel that move first";

pub struct Plan {
    pub shards: Vec<ShardPlan>,
    /// The metadata, if it has to be stated afresh.
    pub catalog: Option<Catalog>,
    pub report: Report,
}

pub struct ShardPlan {
    pub shard: Shard,
    /// Of the logs to mend. With a broken journal, that is all of them.
    pub exams: BTreeMap<PartitionId, Exam>,
}

#[derive(Default, Serialize)]
pub struct Report {
    /// False until it has been done.
    pub salvaged: bool,
    journal_damage: Vec<Problem>,
    partitions: Vec<Loss>,
    /// Whether a journal's last write is bad, which a node drops, and whose offsets it uses again.
    last_write_is_dropped: bool,
    /// The names that topics get whose own are lost.
    renamed_topics: Vec<String>,
    pub refused: Vec<String>,
    /// Where the damaged files are.
    pub kept_in: Option<String>,
}

#[derive(Serialize)]
struct Loss {
    topic: String,
    partition: i32,
    damage: Vec<Problem>,
    kept_records: u64,
    lost: Vec<Offsets>,
    /// Offsets below this leave the disk, as the remote store has those that are damaged.
    new_local_start: Option<i64>,
    /// Where the next record goes.
    end_offset: i64,
    /// Whether records may be lost whose offsets will be used again.
    end_is_uncertain: bool,
    transactions: Vec<Transaction>,
    advice: Option<&'static str>,
}

#[derive(Serialize)]
struct Transaction {
    producer: i64,
    first_offset: i64,
    outcome: &'static str,
    #[serde(skip)]
    text: &'static str,
}

impl Plan {
    pub async fn make(node: &Node, store: Option<&RemoteStore>) -> Result<Self> {
        let mut plan = Self {
            shards: Vec::new(),
            catalog: None,
            report: Report::default(),
        };
        let (mut replicas, mut has_all_shards) = (Vec::new(), true);
        for id in node.shard_ids() {
            match node.shard(id).await? {
                Ok(shard) => {
                    replicas.extend(shard.drafts.values().map(|d| (d.log.id, d.log.replica)));
                    plan.add_shard(node, shard, store).await?;
                }
                Err(fault) => {
                    let problem = Problem::new(&node.root, &fault);
                    (plan.report.refused)
                        .push(format!("Shard {id} cannot be read ({problem}): {RESTORE}."));
                    has_all_shards = false;
                }
            }
        }
        // The node would not start anyway, and its metadata could not be made to name every replica.
        if !has_all_shards {
            let refused = plan.report.refused;
            (plan.shards, plan.report) = (
                Vec::new(),
                Report {
                    refused,
                    ..Report::default()
                },
            );
        }
        let lacks_metadata = plan.shards.iter().any(|each| {
            let (id, drafts) = (PartitionId::METADATA, &each.shard.drafts);
            (each.exams.get(&id))
                .is_some_and(|exam| exam.findings.has_holes || drafts[&id].is_open_ended)
        });
        if lacks_metadata {
            let catalog = plan.catalog.insert(node.catalog.clone());
            plan.report.renamed_topics = catalog.adopt(&replicas);
        }
        Ok(plan)
    }

    async fn add_shard(
        &mut self,
        node: &Node,
        shard: Shard,
        store: Option<&RemoteStore>,
    ) -> Result<()> {
        self.report.last_write_is_dropped |= shard.journal.torn.is_some();
        let (is_broken, mut exams) = (!shard.breaks.is_empty(), BTreeMap::new());
        for (&id, draft) in &shard.drafts {
            if !(is_broken || node.is_selected(id) || id == PartitionId::METADATA) {
                continue;
            }
            let exam = Exam::of(node, draft).await?;
            if !is_broken && exam.is_whole() {
                continue;
            }
            if exam.peers.is_empty() {
                exams.insert(id, exam);
                continue;
            }
            let name = format!("{}-{}", cell(&node.topic_name(id)), id.index);
            let peers = Vec::from_iter(exam.peers.iter().map(i32::to_string)).join(", ");
            if is_broken {
                self.report.refused.push(format!(
                    "The journal of shard {} is damaged, and {name} on it has peers (nodes {peers}) to whom it may have promised what it has lost. In a cluster of three or more, start the node, and it is rebuilt from them. That abandons its partitions that have no other replica, whole or not: `millrace inspect` lists them with no peers.",
                    shard.id
                ));
                return Ok(());
            }
            (self.report.refused).push(format!(
                "{name} has peers (nodes {peers}), and {FROM_PEERS}."
            ));
        }
        for (id, exam) in &mut exams {
            if let Some((store, rescue)) = store.zip(exam.findings.rescue.as_ref()) {
                let checked = rescue::check((store, node), *id, &rescue.segments).await;
                checked.with_context(|| {
                    let name = cell(&node.topic_name(*id));
                    format!("the remote store cannot stand in for {name}-{}, so mend it or leave out --remote-store", id.index)
                })?;
                exam.findings.accept_rescue();
            }
            let draft = &shard.drafts[id];
            if !exam.is_whole() || draft.is_open_ended {
                self.report.partitions.push(Loss::new(node, draft, exam));
            }
        }
        (self.report.journal_damage).extend(Problem::all(&node.root, &shard.breaks));
        if is_broken || !exams.is_empty() {
            self.shards.push(ShardPlan { shard, exams });
        }
        Ok(())
    }
}

impl Loss {
    fn new(node: &Node, draft: &Draft, exam: &Exam) -> Self {
        let (id, findings) = (draft.log.id, &exam.findings);
        let topic = node.topic_name(id);
        let advice = match topic.as_str() {
            _ if id == PartitionId::METADATA => Some(
                "changes to topics, settings, users, ACLs and quotas may be undone; check them before clients connect, and until then start the node with --set log.retention.check.interval.ms=365d --set log.cleaner.enable=false, as a topic may have lost its retention",
            ),
            OFFSETS_TOPIC => Some("groups may go back to offsets that they committed earlier"),
            TRANSACTIONS_TOPIC => Some("transactions may stay open; see `millrace txn`"),
            _ if findings.rescue.as_ref().is_some_and(|it| !it.is_accepted) => {
                Some("some of those had been uploaded; with --remote-store URL they are not lost")
            }
            _ => None,
        };
        let last_added = findings.entries.values().next_back();
        let end = last_added.map_or(findings.end.offset, |last| {
            last.next_offset().max(findings.end.offset)
        });
        Self {
            topic,
            partition: id.index,
            damage: Problem::all(&node.root, &exam.faults),
            kept_records: exam.records,
            lost: exam.lost(),
            new_local_start: (findings.rescue.as_ref().filter(|it| it.is_accepted))
                .map(|it| it.local_start.0),
            end_offset: end.0,
            end_is_uncertain: draft.is_open_ended,
            transactions: findings.endings.iter().map(Transaction::new).collect(),
            advice: advice.filter(|_| !findings.lost.is_empty() || draft.is_open_ended),
        }
    }
}

impl Transaction {
    fn new(ending: &Ending) -> Self {
        let (outcome, text) = match ending.outcome {
            Outcome::Committed => ("committed", "had committed, and gets a marker that says so"),
            Outcome::Aborted => ("aborted", "had aborted, and gets its marker back"),
            Outcome::Unknown => (
                "unknown",
                "may have lost its marker, and is aborted; read_uncommitted still gives its records",
            ),
            Outcome::Undecided => (
                "undecided",
                "may have lost its marker, and there is no room for one; it ends as that producer's next does",
            ),
        };
        Self {
            producer: ending.producer.0,
            first_offset: ending.first.0,
            outcome,
            text,
        }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (self.journal_damage.iter()).try_for_each(|problem| writeln!(f, "{problem}"))?;
        if self.last_write_is_dropped {
            writeln!(
                f,
                "A journal's last write is torn or damaged, and is dropped. If it had been acknowledged, its records are lost and their offsets will be used again."
            )?;
        }
        if !self.journal_damage.is_empty() && self.partitions.is_empty() {
            writeln!(f, "  no record is lost")?;
        }
        self.partitions
            .iter()
            .try_for_each(|loss| write!(f, "{loss}"))?;
        for name in &self.renamed_topics {
            writeln!(
                f,
                "A topic's name and settings are lost. It becomes {name}, with no retention."
            )?;
        }
        (self.refused.iter()).try_for_each(|reason| writeln!(f, "Not salvaged: {reason}"))
    }
}

impl fmt::Display for Loss {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}-{}:", cell(&self.topic), self.partition)?;
        (self.damage.iter()).try_for_each(|problem| writeln!(f, "  {problem}"))?;
        let (kept, end) = (count(self.kept_records, "record"), self.end_offset);
        writeln!(
            f,
            "  keeps {kept} at the same offsets, and goes on at offset {end}"
        )?;
        if let Some(start) = self.new_local_start {
            writeln!(
                f,
                "  reads the offsets below {start} from the remote store, which has them whole"
            )?;
        }
        match self.lost.is_empty() {
            true if self.end_is_uncertain => {}
            true => writeln!(f, "  loses no record")?,
            false => writeln!(f, "  loses {}", describe(&self.lost))?,
        }
        if self.end_is_uncertain {
            writeln!(
                f,
                "  may have had later records, of which there is no trace; their offsets would be used again"
            )?;
        }
        for Transaction {
            producer,
            first_offset,
            text,
            ..
        } in &self.transactions
        {
            writeln!(
                f,
                "  the transaction of producer {producer} from offset {first_offset} {text}"
            )?;
        }
        self.advice
            .map_or(Ok(()), |advice| writeln!(f, "  {advice}"))
    }
}
