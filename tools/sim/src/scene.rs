//! What the clients and the faults of one run share, outside the simulated network.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use millrace_history::{Event, Operation, Outcome, Partition, Write};
use millrace_proto::Instant;

use crate::Tally;
use crate::bait::Bait;
use crate::store::Store;

/// After the faults, a phase lasts until its clients have finished.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Phase {
    #[default]
    Faults,
    LastAdmin,
    /// Every producer writes to every partition, and every group commits.
    LastWrites,
    /// Every fetcher reaches the last acknowledged record.
    LastReads,
    Audit,
}

impl Phase {
    pub const AFTER_FAULTS: [Self; 4] = [
        Self::LastAdmin,
        Self::LastWrites,
        Self::LastReads,
        Self::Audit,
    ];
}

/// A point in a transaction that a fault may wait for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    /// The coordinator has added a partition.
    Added,
    Staged,
    /// EndTxn is on its way.
    Ending,
    /// EndTxn is answered, and the markers are on their way.
    Ended,
}

/// A transaction at one step, with the ids of the nodes that its client takes for its coordinator
/// and for its partitions' leaders.
pub struct Cue {
    pub step: Step,
    pub coordinator: i32,
    pub leaders: Vec<i32>,
}

#[derive(Default)]
pub struct Scene {
    pub node_count: usize,
    pub has_transactions: bool,
    /// Whether the topics that are not compacted are tiered.
    pub has_tiers: bool,
    pub store: Store,
    pub bait: Bait,
    pub cluster_id: OnceCell<String>,
    /// Each with its transactional id.
    pub producer_ids: RefCell<BTreeMap<i64, Option<&'static str>>>,
    /// The transactional ids for which an InitProducerId may still be on its way.
    pub contested_ids: RefCell<BTreeSet<&'static str>>,
    pub has_a_clock_jumped: Cell<bool>,
    /// The latest step of any transaction.
    pub cue: RefCell<Option<Cue>>,
    pub compacted_topics: RefCell<BTreeSet<String>>,
    /// Tiered, and allowed to lose their oldest records.
    pub switchable_topics: RefCell<BTreeSet<String>>,
    /// The groups that have made a commit since the faults.
    pub finished_groups: RefCell<BTreeSet<&'static str>>,
    /// Where the audit found each log to start.
    pub final_starts: RefCell<BTreeMap<Partition, i64>>,
    phase: Cell<Phase>,
    /// Each that exists, with the end of its acknowledged writes.
    partitions: RefCell<BTreeMap<Partition, i64>>,
    /// The clients at work, each with the phase that waits for it.
    clients: RefCell<BTreeMap<String, Phase>>,
    awaited_count: Cell<usize>,
    last_number: Cell<u64>,
    complaint: OnceCell<String>,
    history: RefCell<Vec<Operation>>,
    tally: RefCell<Tally>,
}

impl Scene {
    pub fn new(node_count: usize, bait: Bait) -> Self {
        Self {
            node_count,
            bait,
            ..Self::default()
        }
    }

    pub fn phase(&self) -> Phase {
        self.phase.get()
    }

    pub fn enter(&self, phase: Phase) {
        tracing::info!(?phase, "a phase begins");
        self.phase.set(phase);
        self.awaited_count.set(self.awaited_clients().len());
    }

    pub fn is_phase_over(&self) -> bool {
        self.awaited_count.get() == 0
    }

    pub fn awaited_clients(&self) -> Vec<String> {
        let clients = self.clients.borrow();
        let awaited = clients.iter().filter(|(_, last)| **last <= self.phase());
        awaited.map(|(name, _)| name.clone()).collect()
    }

    /// Notes the phase that must wait for a client, or with `None` that it has finished.
    pub fn await_client(&self, name: &str, last: Option<Phase>) {
        match last {
            Some(last) => self.clients.borrow_mut().insert(name.to_owned(), last),
            None => self.clients.borrow_mut().remove(name),
        };
        self.awaited_count.set(self.awaited_clients().len());
    }

    pub fn announce(&self, cue: Cue) {
        self.cue.replace(Some(cue));
    }

    pub fn is_at(&self, step: Step) -> bool {
        (self.cue.borrow().as_ref()).is_some_and(|cue| cue.step == step)
    }

    /// Higher than any before it.
    pub fn new_number(&self) -> u64 {
        self.last_number.update(|last| last + 1);
        self.last_number.get()
    }

    pub fn partitions(&self) -> Vec<Partition> {
        self.partitions.borrow().keys().cloned().collect()
    }

    pub fn is_compacted(&self, partition: &Partition) -> bool {
        self.compacted_topics.borrow().contains(&partition.topic)
    }

    pub fn partition_count(&self) -> usize {
        self.partitions.borrow().len()
    }

    pub fn has_partitions(&self) -> bool {
        self.partition_count() > 0
    }

    pub fn acknowledged_end(&self, partition: &Partition) -> i64 {
        self.partitions.borrow()[partition]
    }

    pub fn record(&self, client: &str, during: Range<Instant>, event: Event) {
        tracing::debug!(client, "{event:?}");
        let partitions = &mut *self.partitions.borrow_mut();
        match &event {
            Event::Created {
                topic,
                partitions: count,
            } => partitions.extend((0..*count).map(|index| {
                let topic = topic.clone();
                (Partition { topic, index }, 0)
            })),
            Event::Write(write) => self.note_write(write, partitions),
            Event::Final(log) => {
                (self.final_starts.borrow_mut()).insert(log.partition.clone(), log.log_start);
            }
            _ => {}
        }
        self.count("operations", 1);
        self.history.borrow_mut().push(Operation {
            client: client.to_owned(),
            began: during.start.0.as_micros() as u64,
            ended: during.end.0.as_micros() as u64,
            event,
        });
    }

    fn note_write(&self, write: &Write, ends: &mut BTreeMap<Partition, i64>) {
        let name = match write.outcome {
            Outcome::Done => "writes done",
            Outcome::Failed => "writes failed",
            Outcome::Unknown => "writes unknown",
        };
        self.count(name, 1);
        if let (Some(offset), Some(end)) = (write.offset, ends.get_mut(&write.partition)) {
            *end = (offset + write.values.len() as i64).max(*end);
        }
    }

    pub fn count(&self, name: &str, times: u64) {
        *self.tally.borrow_mut().entry(name.to_owned()).or_default() += times;
    }

    /// Fails the run, for something that no real client would get past.
    pub fn complain(&self, complaint: String) {
        tracing::error!("{complaint}");
        self.complaint.get_or_init(|| complaint);
    }

    pub fn complaint(&self) -> Option<&String> {
        self.complaint.get()
    }

    pub fn take_findings(&self) -> (Vec<Operation>, Tally) {
        (self.history.take(), self.tally.take())
    }
}
