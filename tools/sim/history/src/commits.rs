//! Which committed offset stands.

use std::collections::BTreeMap;

use crate::owners::Protocols;
use crate::transactions::Fates;
use crate::{Commit, Event, Operation, Outcome, Violation, require};

/// A commit that may have taken effect.
#[derive(Clone, Copy)]
struct Made<'a> {
    operation: &'a Operation,
    commit: &'a Commit,
    /// When it was known to have.
    known: Option<u64>,
}

/// In one partition, OffsetFetch gives a commit that no acknowledged one had replaced.
pub fn check_commits(
    operations: &[&Operation],
    fates: &Fates,
    protocols: &Protocols,
) -> Result<(), Violation> {
    let mut commits = BTreeMap::<_, Vec<Made>>::new();
    for made in operations.iter().filter_map(|each| Made::of(each, fates)) {
        commits.entry(&made.commit.group).or_default().push(made);
    }
    for &fetch in operations {
        let Event::Committed {
            group,
            offset,
            generation,
            transaction,
            ..
        } = &fetch.event
        else {
            continue;
        };
        let commits = commits.get(group).map_or(&[][..], Vec::as_slice);
        let owed = Vec::from_iter(commits.iter().filter(|made| {
            made.known.is_some_and(|known| known < fetch.began)
                && (generation.is_none() || made.commit.generation < *generation)
        }));
        let is_classic = protocols.of(group).is_classic();
        let may_stand = |made: &Made| {
            (Some(made.commit.offset), made.commit.transaction) == (*offset, *transaction)
                && made.operation.began <= fetch.ended
                && !owed.iter().any(|later| later.replaces(made, is_classic))
        };
        if commits.iter().any(may_stand) || (offset.is_none() && owed.is_empty()) {
            continue;
        }
        let latest = owed.iter().max_by_key(|made| made.operation.began);
        let last = latest.map(|made| format!("{} by {}", made.commit.offset, made.operation));
        let detail = format!(
            "{fetch} got the offset {offset:?} for {group}, whose last commit was {last:?}"
        );
        if let Some(number) = latest.and_then(|made| made.commit.transaction) {
            require!(false, AllOrNothing, "{detail}, in transaction {number}");
        }
        require!(false, CommitsSurvive, "{detail}");
    }
    Ok(())
}

impl<'a> Made<'a> {
    fn of(operation: &'a Operation, fates: &Fates) -> Option<Self> {
        let Event::Commit(commit) = &operation.event else {
            return None;
        };
        let known = match (commit.outcome, commit.transaction) {
            (Outcome::Failed, _) => return None,
            (_, Some(number)) => Some(fates.committed(number)?.known),
            (Outcome::Done, None) => Some(operation.ended),
            (Outcome::Unknown, None) => None,
        };
        Some(Self {
            operation,
            commit,
            known,
        })
    }

    /// Whether this commit, which took effect, must have come after `earlier`. Under KIP-848 a
    /// member may stay in its epoch after it has given a partition up, so epochs give no order.
    fn replaces(&self, earlier: &Self, is_classic: bool) -> bool {
        let generation = earlier.commit.generation;
        let is_fenced = is_classic && generation.is_some() && generation < self.commit.generation;
        is_fenced || earlier.known.is_some_and(|at| at < self.operation.began)
    }
}
