//! What must hold once the faults are over.

use std::collections::BTreeSet;

use crate::log::Log;
use crate::transactions::Fates;
use crate::{Event, FinalLog, Operation, Outcome, Partition, Violation, require};

/// One partition's replicas are alike, and hold all that was not deleted on request, but for what
/// is aborted or `removable` by compaction.
pub fn check_final_logs(
    operations: &[&Operation],
    log: &Log,
    removable: &BTreeSet<i64>,
) -> Result<(), Violation> {
    let (mut finals, mut must_trim, mut may_trim) = (Vec::new(), 0, 0);
    for operation in operations {
        match operation.event {
            Event::Final(ref last) => finals.push(last),
            Event::Trim {
                before, outcome, ..
            } if outcome != Outcome::Failed => {
                may_trim = before.max(may_trim);
                if outcome == Outcome::Done {
                    must_trim = before.max(must_trim);
                }
            }
            Event::Expires { .. } => may_trim = i64::MAX,
            _ => {}
        }
    }
    let Some(&first) = finals.first() else {
        return Ok(());
    };
    let (start, end) = (first.log_start, first.high_watermark);
    let lasting = |replica: &FinalLog| {
        let records = replica.records.iter().copied();
        Vec::from_iter(records.filter(|record| !removable.contains(&record.offset)))
    };
    for other in finals {
        require!(
            (start, end, lasting(first)) == (other.log_start, other.high_watermark, lasting(other)),
            ReplicasAgree,
            "node {} has {} records in {start}..{end}, and node {} has {} in {}..{}",
            first.node,
            first.records.len(),
            other.node,
            other.records.len(),
            other.log_start,
            other.high_watermark
        );
    }
    let kept = BTreeSet::from_iter(first.records.iter().map(|record| record.offset));
    for (offset, (record, witness)) in log.records.range(start.min(may_trim)..) {
        if kept.contains(offset) || removable.contains(offset) || log.is_aborted(record) {
            continue;
        }
        let loss = format!(
            "value {}, at offset {offset} for {witness}, is not in the final log {start}..{end}",
            record.value
        );
        if let Some(number) = log.transaction_of(record) {
            require!(
                log.fates.committed(number).is_some_and(|fate| fate.is_seen),
                TransactionsSurvive,
                "{loss}, although the commit of transaction {number} was acknowledged"
            );
            require!(
                false,
                AllOrNothing,
                "{loss}, although some of transaction {number} was read"
            );
        }
        require!(false, NothingLost, "{loss}");
    }
    require!(
        start >= must_trim,
        MarksAdvance,
        "the log starts at {start}, although a deletion before {must_trim} was acknowledged"
    );
    Ok(())
}

pub fn check_progress(history: &[Operation], fates: &Fates) -> Result<(), Violation> {
    let healed = history.iter().filter_map(|each| match each.event {
        Event::Healed { bound } => Some((each.ended, each.ended.saturating_add(bound))),
        _ => None,
    });
    let healed = healed.max();
    require!(healed.is_some(), Progress, "the faults never ended");
    let (healed, deadline) = healed.unwrap_or_default();

    let [mut partitions, mut written, mut read] = [(); 3].map(|()| BTreeSet::new());
    let [mut groups, mut committed, mut fetched] = [(); 3].map(|()| BTreeSet::new());
    for operation in history {
        let is_after = operation.began >= healed;
        let in_time = |outcome| outcome == Outcome::Done && is_after && operation.ended <= deadline;
        match &operation.event {
            Event::Created {
                topic,
                partitions: count,
            } => partitions.extend((0..*count).map(|index| Partition {
                topic: topic.clone(),
                index,
            })),
            Event::Write(write) => {
                partitions.insert(write.partition.clone());
                written.extend(in_time(write.outcome).then(|| write.partition.clone()));
            }
            Event::Final(last) if is_after => drop(read.insert(last.partition.clone())),
            Event::Commit(commit) => {
                groups.insert(&commit.group);
                let is_known =
                    |number| fates.committed(number).is_some_and(|f| f.known <= deadline);
                let counts = in_time(commit.outcome) && commit.transaction.is_none_or(is_known);
                committed.extend(counts.then_some(&commit.group));
            }
            Event::Committed { group, .. } if is_after => drop(fetched.insert(group)),
            _ => {}
        }
    }
    for partition in &partitions {
        require!(
            written.contains(partition),
            Progress,
            "{partition} took no write in time after healing"
        );
        require!(
            read.contains(partition),
            Progress,
            "{partition} was not read back after healing"
        );
    }
    for group in &groups {
        require!(
            committed.contains(group),
            Progress,
            "{group} took no commit in time after healing"
        );
        require!(
            fetched.contains(group),
            Progress,
            "the offsets of {group} were not read back after healing"
        );
    }
    Ok(())
}
