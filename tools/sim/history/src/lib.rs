//! What clients saw of a Kafka cluster, and the check that it was right.
//!
//! A history is a list of [`Operation`]s in any order, timed by one clock. Nothing here knows the
//! broker or the simulator. Offsets may have gaps.

mod compaction;
mod format;
mod groups;
mod healing;
mod log;
mod marks;
mod timeline;

use std::collections::BTreeMap;

pub use format::{
    Commit, Event, FinalLog, Key, Marks, Operation, Outcome, Partition, Read, Record, Write,
    read_lines, write_lines,
};
use log::Log;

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
    /// A partition has one owner in a generation, and a past generation cannot commit.
    OneOwner,
    ReplicasAgree,
    Progress,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{property:?}: {detail}")]
pub struct Violation {
    pub property: Property,
    pub detail: String,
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
    let mut by_partition = BTreeMap::<_, Vec<_>>::new();
    for operation in history {
        if let Some(partition) = operation.event.partition() {
            by_partition.entry(partition).or_default().push(operation);
        }
    }
    for (partition, operations) in &by_partition {
        check_partition(operations).map_err(|violation| Violation {
            detail: format!("in {partition}, {}", violation.detail),
            ..violation
        })?;
    }
    groups::check_owners(history)?;
    healing::check_progress(history)
}

fn check_partition(operations: &[&Operation]) -> Result<(), Violation> {
    let log = Log::gather(operations)?;
    log.check_values()?;
    let removable = compaction::removable(&log);
    compaction::check_last_values(operations, &log)?;
    healing::check_final_logs(operations, &log, &removable)?;
    log.check_write_order()?;
    log.check_reads(&removable)?;
    marks::check_epochs(operations, &log)?;
    marks::check_marks(operations, &log)?;
    groups::check_commits(operations)
}
