//! What compaction may take out of a partition whose writes name their keys.

use std::collections::{BTreeMap, BTreeSet};

use crate::log::Log;
use crate::{Event, Operation, Outcome, Violation, require};

/// The offset of each key's last record that was not aborted.
fn last_offsets(log: &Log) -> BTreeMap<u64, i64> {
    let records = log.records.values().map(|(record, _)| record);
    let records = records.filter(|record| !log.is_aborted(record));
    let keyed = records.filter_map(|record| Some((log.key_of(record)?.key, record.offset)));
    keyed.collect()
}

/// The offsets of tombstones, of aborted records, and of the records that a later one replaces.
pub fn removable(log: &Log) -> BTreeSet<i64> {
    let seen = BTreeSet::from_iter(log.records.values().map(|(record, _)| record.value));
    // Such a tombstone may have been stored, have done its work and have gone.
    let unknown = log.writes.iter().filter(|(_, write)| {
        write.outcome == Outcome::Unknown
            || (write.outcome == Outcome::Done && !write.idempotent && write.sends != Some(1))
    });
    let unknown = unknown.filter(|(_, write)| !log.fates.is_aborted(write.transaction));
    let doubtful = unknown.flat_map(|(_, write)| {
        let is_unseen = |value| !write.idempotent || !seen.contains(value);
        let keys = write.keys.iter().zip(&write.values);
        keys.filter(move |(key, value)| key.is_tombstone && is_unseen(value))
    });
    let doubtful = BTreeSet::from_iter(doubtful.map(|(key, _)| key.key));

    let last = last_offsets(log);
    let records = log.records.values().map(|(record, _)| record);
    let removable = records.filter(|record| {
        log.key_of(record).is_some_and(|key| {
            key.is_tombstone
                || log.is_aborted(record)
                || last[&key.key] > record.offset
                || doubtful.contains(&key.key)
        })
    });
    removable.map(|record| record.offset).collect()
}

pub fn check_last_values(operations: &[&Operation], log: &Log) -> Result<(), Violation> {
    let last = last_offsets(log);
    for operation in operations {
        let Event::Final(replica) = &operation.event else {
            continue;
        };
        let keyed = (replica.records.iter()).filter_map(|r| Some((log.key_of(r)?, r.offset)));
        let ends = BTreeMap::from_iter(keyed.map(|(key, offset)| (key.key, (key, offset))));
        for (key, offset) in ends.into_values() {
            require!(
                key.is_tombstone || offset == last[&key.key],
                DeletedStaysDeleted,
                "on node {}, key {} ends at offset {offset}, but had a record at {}",
                replica.node,
                key.key,
                last[&key.key]
            );
        }
    }
    Ok(())
}
