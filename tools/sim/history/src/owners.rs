//! Who owns a partition in a consumer group.
//!
//! A classic group moves to a new generation as a whole. Under KIP-848 each member has an epoch of
//! its own, and a partition's next owner has it in a higher epoch than its last. A group that
//! changes protocol while it is empty counts from the start again, so there time must give the order.

use std::collections::BTreeMap;

use crate::timeline::{Sight, find_fall};
use crate::{Event, Operation, Outcome, Partition, Protocol, Violation, require};

pub struct Protocols<'a>(BTreeMap<&'a str, Protocol>);

/// The generations of assignments and of acknowledged commits.
#[derive(Default)]
struct Generations<'a> {
    assigned: Vec<Sight<'a>>,
    committed: Vec<Sight<'a>>,
}

impl<'a> Protocols<'a> {
    pub fn gather(history: &'a [Operation]) -> Self {
        let groups = history.iter().filter_map(|each| match &each.event {
            Event::Assigned {
                group, protocol, ..
            } => Some((group.as_str(), *protocol)),
            _ => None,
        });
        Self(groups.collect())
    }

    pub fn of(&self, group: &str) -> Protocol {
        self.0.get(group).copied().unwrap_or_default()
    }
}

pub fn check_owners(history: &[Operation], protocols: &Protocols) -> Result<(), Violation> {
    let mut owners = BTreeMap::new();
    // For each classic group, and for each partition of the others.
    let mut scopes = BTreeMap::<(&String, Option<&Partition>), Generations>::new();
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
                protocol,
            } => {
                let concerned = match protocol {
                    Protocol::Classic => vec![None],
                    _ => partitions.iter().map(Some).collect(),
                };
                for scope in concerned {
                    let scope = scopes.entry((group, scope)).or_default();
                    scope.assigned.push(sight(*generation));
                }
                for partition in partitions.iter().filter(|_| *protocol != Protocol::Mixed) {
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
                let scope = Some(&commit.partition);
                let scope = scope.filter(|_| !protocols.of(&commit.group).is_classic());
                let scope = scopes.entry((&commit.group, scope)).or_default();
                scope.committed.extend(commit.generation.map(sight));
            }
            _ => {}
        }
    }
    for ((group, scope), generations) in scopes {
        let found = match protocols.of(group) {
            Protocol::Mixed => generations.find_replaced_owner(),
            _ => find_fall(generations.assigned, generations.committed),
        };
        if let Some((newer, older)) = found {
            require!(
                false,
                OneOwner,
                "{group}{} was in generation {} for {}, and then took a commit of {} from {}",
                scope.map(|p| format!(", in {p},")).unwrap_or_default(),
                newer.number,
                newer.operation,
                older.number,
                older.operation
            );
        }
    }
    Ok(())
}

impl<'a> Generations<'a> {
    /// An assignment in no lower generation that came between another client's assignment and its
    /// commit, and that commit.
    fn find_replaced_owner(&self) -> Option<(Sight<'a>, Sight<'a>)> {
        self.committed.iter().find_map(|&commit| {
            let (committing, assigned) = (commit.operation, self.assigned.iter());
            let own = assigned
                .clone()
                .map(|each| each.operation)
                .filter(|each| each.client == committing.client && each.began <= committing.ended);
            let since = own.map(|each| each.ended).max()?;
            let mut between = assigned.filter(|each| {
                since < each.operation.began && each.operation.ended < committing.began
            });
            Some((*between.find(|each| each.number >= commit.number)?, commit))
        })
    }
}
