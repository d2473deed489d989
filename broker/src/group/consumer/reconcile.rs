//! Moves one member towards its target: first it gives up what it must, and only then does it get
//! the target's epoch, and those of its new partitions that nobody holds.

use std::sync::Arc;

use millrace_proto::{PartitionId, TopicId};

use super::members::Member;
use super::record::{Grants, Holding, Partitions, Progress, Subscription};
use super::{Context, Group};
use crate::group::messages::Text;

impl Group {
    /// `owned` is what the member says that it has, if it says.
    pub(super) fn reconcile(
        &mut self,
        cx: &Context<'_>,
        id: &Text,
        resubscribes: bool,
        owned: Option<&Partitions>,
    ) -> Member {
        let mut member = self.members.get(id).expect("it was admitted").clone();
        let old = &member.holding;
        let new = match old.progress {
            Progress::Stable if old.epoch == self.target.number && !resubscribes => None,
            Progress::Revoking if may_own(owned, &old.revoking) => {
                resubscribes.then(|| self.without_unsubscribed(cx, &member))
            }
            _ => {
                // Whatever it must give up next, it has the whole timeout for.
                member.duty = None;
                Some(self.next_holding(cx, &member, owned))
            }
        };
        if let Some(new) = new.filter(|new| *new != *member.holding) {
            member.holding = Arc::new(new);
        }
        member.expect_revocation(cx.now.instant);
        self.put(id, member.clone());
        member
    }

    fn next_holding(
        &self,
        cx: &Context<'_>,
        member: &Member,
        owned: Option<&Partitions>,
    ) -> Holding {
        let old = &member.holding;
        // The target may be older than the subscription.
        let mut reads = self.reader(cx, &member.profile.subscription);
        let wanted = Partitions::from_iter(member.target.iter().copied().filter(&mut reads));
        let grants = old
            .assigned
            .iter()
            .map(|(partition, epoch)| (*partition, *epoch));
        let (mut assigned, revoking): (Grants, Grants) =
            grants.partition(|(partition, _)| wanted.contains(partition));
        if may_own(owned, &revoking) {
            return Holding {
                epoch: old.epoch,
                previous_epoch: old.epoch,
                progress: Progress::Revoking,
                assigned,
                revoking,
            };
        }
        let epoch = self.target.number;
        for partition in &wanted {
            if !self.members.is_held(partition) || old.revoking.contains_key(partition) {
                assigned.insert(*partition, epoch);
            }
        }
        Holding {
            epoch,
            previous_epoch: old.epoch,
            progress: match assigned.len() == wanted.len() {
                true => Progress::Stable,
                false => Progress::Waiting,
            },
            assigned,
            revoking: Grants::new(),
        }
    }

    /// A client must not be left with a topic that it no longer reads, even while it revokes.
    fn without_unsubscribed(&self, cx: &Context<'_>, member: &Member) -> Holding {
        let mut holding = Holding::clone(&member.holding);
        let mut reads = self.reader(cx, &member.profile.subscription);
        let dropped = holding.assigned.extract_if(.., |p, _| !reads(p));
        holding.revoking.extend(dropped);
        holding
    }

    /// Tells whether a partition is of a subscribed topic. It is quickest on sorted partitions.
    fn reader(
        &self,
        cx: &Context<'_>,
        subscription: &Subscription,
    ) -> impl FnMut(&PartitionId) -> bool {
        let mut last: Option<(TopicId, bool)> = None;
        move |partition| {
            let known = last.filter(|(topic, _)| *topic == partition.topic);
            let verdict = known.unwrap_or_else(|| {
                let name = cx.topics.name(partition.topic);
                let reads = name.is_some_and(|name| self.reads(subscription, name));
                (partition.topic, reads)
            });
            last.insert(verdict).1
        }
    }

    fn reads(&self, subscription: &Subscription, topic: &str) -> bool {
        let matches = self.matches(&subscription.pattern);
        subscription.topics.contains(topic) || matches.is_some_and(|all| all.contains(topic))
    }

    /// Whether a member that waits could now be given all that it waits for.
    pub(super) fn is_done_waiting(&self, member: &Member) -> bool {
        let is_free = |p| member.holding.assigned.contains_key(p) || !self.members.is_held(p);
        member.holding.progress == Progress::Waiting && member.target.iter().all(is_free)
    }
}

/// A member that does not say what it owns may own anything.
fn may_own(owned: Option<&Partitions>, partitions: &Grants) -> bool {
    match owned {
        Some(owned) => partitions.keys().any(|p| owned.contains(p)),
        None => !partitions.is_empty(),
    }
}
