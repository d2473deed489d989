//! One partition's leader epochs, and the marks at the ends of its log.

use std::collections::BTreeMap;

use crate::log::Log;
use crate::timeline::{Sight, find_fall};
use crate::{Event, Marks, Operation, Outcome, Violation, require};

pub fn check_epochs(operations: &[&Operation], log: &Log) -> Result<(), Violation> {
    let mut highest = None;
    for (offset, (record, _)) in &log.records {
        require!(
            record.epoch.is_none() || record.epoch >= highest,
            EpochsAdvance,
            "offset {offset} has epoch {:?}, after {highest:?}",
            record.epoch
        );
        highest = highest.max(record.epoch);
    }

    let mut leaders = BTreeMap::new();
    // A node may have old news of others, but not of itself.
    let mut own_claims = BTreeMap::<_, Vec<_>>::new();
    for &operation in operations {
        let Event::Leader {
            leader,
            epoch,
            told_by,
            ..
        } = operation.event
        else {
            continue;
        };
        let (known, witness) = *leaders.entry(epoch).or_insert((leader, operation));
        require!(
            known == leader,
            EpochsAdvance,
            "epoch {epoch} is node {known}'s to {witness} and node {leader}'s to {operation}"
        );
        if told_by == leader {
            own_claims.entry(leader).or_default().push(Sight {
                operation,
                era: 0,
                number: epoch.into(),
            });
        }
    }
    for (node, claims) in own_claims {
        if let Some((first, second)) = find_fall(claims.clone(), claims) {
            require!(
                false,
                EpochsAdvance,
                "node {node} led in epoch {} to {}, and then in {} to {}",
                first.number,
                first.operation,
                second.number,
                second.operation
            );
        }
    }
    Ok(())
}

pub fn check_marks(operations: &[&Operation], log: &Log) -> Result<(), Violation> {
    let mut seen = Vec::new();
    for &operation in operations {
        if let Event::Marks(marks) = &operation.event {
            let all = [marks.log_start, marks.last_stable, marks.high_watermark];
            require!(
                all.iter().flatten().is_sorted(),
                MarksAdvance,
                "{operation} got the log start, last stable offset and high watermark {all:?}"
            );
            seen.push((operation, marks));
        }
    }
    let check = |name: &str, mark: fn(&Marks) -> Option<i64>, mut floors: Vec<_>| {
        let sights = Vec::from_iter(seen.iter().filter_map(|&(operation, marks)| {
            Some(Sight {
                operation,
                era: marks.epoch?,
                number: mark(marks)?,
            })
        }));
        floors.extend(&sights);
        if let Some((first, second)) = find_fall(floors, sights) {
            require!(
                false,
                MarksAdvance,
                "the {name} had reached {} for {}, and was then {} for {}",
                first.number,
                first.operation,
                second.number,
                second.operation
            );
        }
        Ok(())
    };
    check("log start", |marks| marks.log_start, Vec::new())?;
    check("last stable offset", |marks| marks.last_stable, Vec::new())?;
    check("high watermark", |m| m.high_watermark, written_ends(log))
}

/// Where acknowledged writes end. One that was sent once was acknowledged by the leader of its
/// own epoch.
fn written_ends<'a>(log: &Log<'a>) -> Vec<Sight<'a>> {
    let ends = log.writes.iter().filter_map(|&(operation, write)| {
        let counts = write.outcome == Outcome::Done && write.sends == Some(1);
        let offset = write.offset.filter(|_| counts)?;
        Some(Sight {
            operation,
            era: log.records.get(&offset)?.0.epoch?,
            number: offset + write.values.len() as i64,
        })
    });
    ends.collect()
}
