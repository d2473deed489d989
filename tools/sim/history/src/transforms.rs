//! Consume, transform, produce: the inputs that a group has passed have one output each, and the
//! others have none. At most one group transforms a partition.

use std::collections::{BTreeMap, BTreeSet};

use crate::transactions::Fates;
use crate::{Event, Operation, Partition, Violation, require};

/// An input that is `removable` by compaction may have been gone from the replica that was read.
pub fn check_exactly_once(
    history: &[Operation],
    fates: &Fates,
    removable: &BTreeMap<&Partition, BTreeSet<i64>>,
) -> Result<(), Violation> {
    let (mut outputs, mut groups) = (BTreeMap::new(), BTreeMap::new());
    for operation in history {
        match &operation.event {
            Event::Write(write) if !fates.is_aborted(write.transaction) => {
                for source in &write.sources {
                    let (partition, offset) = (&source.partition, source.offset);
                    if let Some(other) = outputs.insert((partition, offset), operation) {
                        require!(
                            false,
                            ExactlyOnce,
                            "offset {offset} of {partition} was transformed by {other} and by {operation}"
                        );
                    }
                }
            }
            Event::Commit(commit) if commit.transaction.is_some() => {
                groups.insert(&commit.partition, &commit.group);
            }
            _ => {}
        }
    }
    // The last offset that was fetched for each input, and when.
    let mut ends = BTreeMap::new();
    for operation in history {
        if let Event::Committed {
            group,
            partition,
            offset,
            ..
        } = &operation.event
            && groups.get(partition) == Some(&group)
        {
            let end = ends.entry(partition).or_default();
            *end = (operation.began, offset.unwrap_or(0)).max(*end);
        }
    }
    let end_of = |partition| ends.get(partition).map_or(0, |&(_, end)| end);
    for (&(partition, offset), output) in &outputs {
        require!(
            offset < end_of(partition),
            ExactlyOnce,
            "offset {offset} of {partition} was transformed by {output}, and its group ends at {}",
            end_of(partition)
        );
    }
    for operation in history {
        let Event::Final(last) = &operation.event else {
            continue;
        };
        let (partition, end) = (&last.partition, end_of(&last.partition));
        let offsets = last.records.iter().map(|record| record.offset);
        for offset in offsets.filter(|offset| *offset < end) {
            require!(
                outputs.contains_key(&(partition, offset))
                    || removable[partition].contains(&offset),
                ExactlyOnce,
                "offset {offset} of {partition} was never transformed, and its group ends at {end}"
            );
        }
    }
    Ok(())
}
