//! What clients saw of a Kafka cluster, and the check that it was right.
//!
//! A history is a list of [`Operation`]s in any order, timed by one clock. Nothing here knows the
//! broker or the simulator. Offsets may have gaps.

mod commits;
mod compaction;
mod format;
mod healing;
mod log;
mod marks;
mod owners;
mod timeline;
mod transactions;
mod transforms;

use std::collections::{BTreeMap, BTreeSet};

pub use format::{
    Commit, Event, FinalLog, Key, Marks, Operation, Outcome, Partition, Protocol, Read, Record,
    Source, Transaction, Write, read_lines, write_lines,
};
use log::Log;
use owners::Protocols;
use transactions::Fates;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Property {
    OneValuePerOffset,
    /// An idempotent producer's value is stored once, and another's once for each send at most.
    NoDuplicates,
    /// What was acknowledged or read is there after healing, unless its deletion was asked for or
    /// a later record of its key replaces it.
    NothingLost,
    /// No replica ends with a key's older value, in place of the record or the tombstone that came last.
    DeletedStaysDeleted,
    /// No value is read that failed or that nobody wrote.
    NothingInvented,
    WritesKeepOrder,
    ReadsKeepOrder,
    /// Log start ≤ last stable offset ≤ high watermark, and none goes back.
    MarksAdvance,
    /// An epoch has one leader, and epochs never fall.
    EpochsAdvance,
    CommitsSurvive,
    /// A partition has one owner in a generation, and a past generation cannot commit. Under
    /// KIP-848, an epoch is past for a partition once that has been assigned in a higher one.
    OneOwner,
    /// A transaction shows in all its partitions, with its offsets, or in none.
    AllOrNothing,
    /// `read_committed` and OffsetFetch give nothing of an aborted or open transaction.
    NoAbortedReads,
    /// A transaction whose commit was acknowledged shows.
    TransactionsSurvive,
    /// A producer cannot commit once another has taken its transactional id.
    ZombiesAreFenced,
    /// Each input below its group's offset has one committed output, and no other input has any.
    ExactlyOnce,
    /// After healing, the last stable offset reaches the high watermark.
    NoTransactionHangs,
    ReplicasAgree,
    Progress,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{property:?}: {detail}")]
pub struct Violation {
    pub property: Property,
    pub detail: String,
}

impl Violation {
    fn within(self, partition: &Partition) -> Self {
        let detail = format!("in {partition}, {}", self.detail);
        Self { detail, ..self }
    }
}

macro_rules! require {
    ($holds:expr, $property:ident, $($detail:tt)+) => {
        let holds: bool = $holds;
        if !holds {
            return Err($crate::Violation {
                property: $crate::Property::$property,
                detail: format!($($detail)+),
            });
        }
    };
}
use require;

/// Gives the first violation that it finds. The history must go on to healing and the final reads.
pub fn check(history: &[Operation]) -> Result<(), Violation> {
    let fates = Fates::gather(history)?;
    transactions::check_none_hangs(history)?;
    fates.check_fencing(history)?;
    let protocols = Protocols::gather(history);
    let mut by_partition = BTreeMap::<_, Vec<_>>::new();
    for operation in history {
        if let Some(partition) = operation.event.partition() {
            by_partition.entry(partition).or_default().push(operation);
        }
    }
    let mut removable = BTreeMap::new();
    for (&partition, operations) in &by_partition {
        let offsets = check_log(operations, &fates).map_err(|found| found.within(partition))?;
        removable.insert(partition, offsets);
    }
    for (partition, operations) in &by_partition {
        let checked = commits::check_commits(operations, &fates, &protocols);
        checked.map_err(|found| found.within(partition))?;
    }
    owners::check_owners(history, &protocols)?;
    healing::check_progress(history, &fates)?;
    transforms::check_exactly_once(history, &fates, &removable)
}

/// Gives the offsets that compaction may remove.
fn check_log(operations: &[&Operation], fates: &Fates) -> Result<BTreeSet<i64>, Violation> {
    let log = Log::gather(operations, fates)?;
    log.check_values()?;
    let removable = compaction::removable(&log);
    compaction::check_last_values(operations, &log)?;
    healing::check_final_logs(operations, &log, &removable)?;
    log.check_write_order()?;
    log.check_reads(&removable)?;
    marks::check_epochs(operations, &log)?;
    marks::check_marks(operations, &log)?;
    Ok(removable)
}
