//! Consumer groups: who owns a partition, and which committed offset stands.

use std::collections::BTreeMap;

use crate::timeline::{Sight, find_fall};
use crate::{Commit, Event, Operation, Outcome, Violation, require};

type Made<'a> = (&'a Operation, &'a Commit);

pub fn check_owners(history: &[Operation]) -> Result<(), Violation> {
    let mut owners = BTreeMap::new();
    // For each group, the generations of its assignments and of its acknowledged commits.
    let mut generations = BTreeMap::<_, (Vec<_>, Vec<_>)>::new();
    for operation in history {
        let sight = |generation: i32| Sight {
            operation,
            era: 0,
            number: generation.into(),
        };
        match &operation.event {
            Event::Assigned {
                group,
                generation,
                member,
                partitions,
            } => {
                let (assigned, _) = generations.entry(group).or_default();
                assigned.push(sight(*generation));
                for partition in partitions {
                    let owner = owners.entry((group, generation, partition));
                    let owner = *owner.or_insert(member);
                    require!(
                        owner == member,
                        OneOwner,
                        "generation {generation} of {group} gave {partition} to {owner} and {member}"
                    );
                }
            }
            Event::Commit(commit) if commit.outcome == Outcome::Done => {
                let (_, committed) = generations.entry(&commit.group).or_default();
                committed.extend(commit.generation.map(sight));
            }
            _ => {}
        }
    }
    for (group, (assigned, committed)) in generations {
        if let Some((newer, older)) = find_fall(assigned, committed) {
            require!(
                false,
                OneOwner,
                "{group} was in generation {} for {}, and then took a commit of {} from {}",
                newer.number,
                newer.operation,
                older.number,
                older.operation
            );
        }
    }
    Ok(())
}

/// In one partition, OffsetFetch gives a commit that no acknowledged one had replaced.
pub fn check_commits(operations: &[&Operation]) -> Result<(), Violation> {
    let mut commits = BTreeMap::<_, Vec<Made>>::new();
    for &operation in operations {
        if let Event::Commit(commit) = &operation.event
            && commit.outcome != Outcome::Failed
        {
            let of_group = commits.entry(&commit.group).or_default();
            of_group.push((operation, commit));
        }
    }
    for &fetch in operations {
        let Event::Committed {
            group,
            offset,
            generation,
            ..
        } = &fetch.event
        else {
            continue;
        };
        let commits = commits.get(group).map_or(&[][..], Vec::as_slice);
        let owed = Vec::from_iter(commits.iter().copied().filter(|(operation, commit)| {
            commit.outcome == Outcome::Done
                && operation.ended < fetch.began
                && (generation.is_none() || commit.generation < *generation)
        }));
        let may_stand = |&made: &Made| {
            Some(made.1.offset) == *offset
                && made.0.began <= fetch.ended
                && !owed.iter().any(|&later| replaces(later, made))
        };
        let latest = owed.iter().max_by_key(|(operation, _)| operation.began);
        require!(
            commits.iter().any(may_stand) || (offset.is_none() && owed.is_empty()),
            CommitsSurvive,
            "{fetch} got the offset {offset:?} for {group}, whose last commit was {:?}",
            latest.map(|(operation, commit)| format!("{} by {operation}", commit.offset))
        );
    }
    Ok(())
}

/// Whether the acknowledged commit `later` must have come after `earlier`.
fn replaces(later: Made, earlier: Made) -> bool {
    let is_fenced = earlier.1.generation.is_some() && earlier.1.generation < later.1.generation;
    is_fenced || (earlier.1.outcome == Outcome::Done && earlier.0.ended < later.0.began)
}
