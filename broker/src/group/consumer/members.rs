//! A consumer group's members, with the totals that spare a heartbeat a look at all of them.
//!
//! A member is changed by putting in a changed copy. Its parts are shared, so the copy is cheap,
//! and a part has changed only if it is a new allocation.

use std::borrow::Borrow;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::ResponseError;
use millrace_proto::{Instant, PartitionId};

use super::messages::Refusal;
use super::record::{Holding, Partitions, Profile, Progress, Subscription};
use crate::group::classic::protocols_bytes;
use crate::group::limits::Settings;
use crate::group::messages::{Identity, Text};

/// The records that a member has in the log.
pub const RECORDS: usize = 3;
/// What a topic's name counts for beyond its length.
const NAME_BYTES: usize = 16;
/// At least the size of a partition in a record, even if it is the only one of its topic.
const PARTITION_BYTES: usize = 32;
/// A partition counts once in a member's target, and once when the member holds it.
pub const ASSIGNED_BYTES: usize = 2 * PARTITION_BYTES;

#[derive(Clone, Debug)]
pub struct Member {
    pub profile: Arc<Profile>,
    pub target: Arc<Partitions>,
    pub holding: Arc<Holding>,
    pub session_ends: Instant,
    /// What it must do within its rebalance timeout, and when that ends.
    pub duty: Option<(Duty, Instant)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Duty {
    Revoke,
    /// This and the next are for classic members.
    Rejoin,
    Sync,
}

impl Member {
    pub fn new(profile: Arc<Profile>, now: Instant, settings: &Settings) -> Self {
        Self {
            session_ends: now + session_timeout(&profile, settings),
            profile,
            target: Arc::default(),
            holding: Arc::default(),
            duty: None,
        }
    }

    pub fn hear(&mut self, now: Instant, settings: &Settings) {
        self.session_ends = now + session_timeout(&self.profile, settings);
    }

    pub fn charge(&mut self, duty: Duty, now: Instant) {
        self.duty = Some((duty, now + self.profile.rebalance_timeout));
    }

    /// Starts or ends its time for giving partitions up. A classic member has other duties.
    pub fn expect_revocation(&mut self, now: Instant) {
        let holding = &self.holding;
        let revokes = holding.progress == Progress::Revoking && !holding.revoking.is_empty();
        match revokes && self.profile.classic.is_none() {
            true if matches!(self.duty, Some((Duty::Revoke, _))) => {}
            true => self.charge(Duty::Revoke, now),
            false => self.duty = None,
        }
    }

    fn deadline(&self) -> Instant {
        (self.duty).map_or(self.session_ends, |(_, due)| due.min(self.session_ends))
    }
}

fn session_timeout(profile: &Profile, settings: &Settings) -> Duration {
    let classic = profile.classic.as_ref();
    classic.map_or(settings.consumer.session_timeout, |c| c.session_timeout)
}

pub fn names_bytes(names: &BTreeSet<Text>) -> usize {
    names.iter().map(|name| NAME_BYTES + name.len()).sum()
}

/// A member's id, in each of its keys, and its profile.
pub fn profile_bytes(id: &str, profile: &Profile) -> usize {
    let optional = [&profile.instance_id, &profile.rack_id, &profile.assignor];
    let subscription = &profile.subscription;
    let texts = [&profile.client_id, &profile.client_host];
    let texts = texts.into_iter().chain(optional.into_iter().flatten());
    let protocols = profile.classic.as_ref().map_or(&[][..], |c| &c.protocols);
    RECORDS * id.len()
        + texts.map(|text| text.len()).sum::<usize>()
        + subscription.pattern.len()
        + names_bytes(&subscription.topics)
        + protocols.len() * NAME_BYTES
        + protocols_bytes(protocols)
}

/// How many there are of each key. No count is zero.
#[derive(Debug)]
pub struct Tally<K>(BTreeMap<K, usize>);

impl<K> Default for Tally<K> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<K: Ord + Clone> Tally<K> {
    /// Counts one more, or one less.
    pub fn count(&mut self, key: &K, adds: bool) {
        match self.0.get_mut(key) {
            Some(count) if adds => *count += 1,
            Some(1) => drop(self.0.remove(key)),
            Some(count) => *count -= 1,
            None if adds => drop(self.0.insert(key.clone(), 1)),
            None => unreachable!("what is taken out was counted"),
        }
    }

    pub fn of<Q: Ord + ?Sized>(&self, key: &Q) -> usize
    where
        K: Borrow<Q>,
    {
        self.0.get(key).copied().unwrap_or(0)
    }

    pub fn keys(&self) -> impl ExactSizeIterator<Item = &K> {
        self.0.keys()
    }
}

#[derive(Debug, Default)]
pub struct Members {
    by_id: BTreeMap<Text, Member>,
    /// Member ids by instance id.
    holders: BTreeMap<Text, Text>,
    deadlines: BTreeSet<(Instant, Text)>,
    held: Tally<PartitionId>,
    /// The topics that members name.
    pub named: Tally<Text>,
    pub patterns: Tally<Text>,
    /// The subscriptions that have a pattern.
    pub patterned: Tally<Arc<Subscription>>,
    /// The assignors that members ask for.
    pub votes: Tally<Text>,
    /// The protocols that classic members offer.
    offers: Tally<Text>,
    classic_count: usize,
    profile_bytes: usize,
    target_count: usize,
}

impl Members {
    /// Adds, replaces or removes a member, and gives the one that had the id.
    pub fn put(&mut self, id: &Text, new: Option<Member>) -> Option<Member> {
        let old = match new.clone() {
            Some(new) => self.by_id.insert(id.clone(), new),
            None => self.by_id.remove(id),
        };
        let both = old.as_ref().zip(new.as_ref());
        let keeps_profile = both.is_some_and(|(a, b)| Arc::ptr_eq(&a.profile, &b.profile));
        let keeps_holding = both.is_some_and(|(a, b)| Arc::ptr_eq(&a.holding, &b.holding));
        for (member, adds) in [(&old, false), (&new, true)] {
            let Some(member) = member else { continue };
            if !keeps_profile {
                self.count_profile(id, &member.profile, adds);
            }
            if !keeps_holding {
                (member.holding.held()).for_each(|partition| self.held.count(partition, adds));
            }
            adjust(&mut self.target_count, member.target.len(), adds);
            let deadline = (member.deadline(), id.clone());
            match adds {
                true => self.deadlines.insert(deadline),
                false => self.deadlines.remove(&deadline),
            };
        }
        old
    }

    fn count_profile(&mut self, id: &Text, profile: &Profile, adds: bool) {
        adjust(&mut self.profile_bytes, profile_bytes(id, profile), adds);
        match &profile.instance_id {
            Some(instance) if adds => drop(self.holders.insert(instance.clone(), id.clone())),
            Some(instance) => drop(self.holders.remove(instance)),
            None => {}
        }
        let subscription = &profile.subscription;
        (subscription.topics.iter()).for_each(|topic| self.named.count(topic, adds));
        if !subscription.pattern.is_empty() {
            self.patterns.count(&subscription.pattern, adds);
            self.patterned.count(subscription, adds);
        }
        (profile.assignor.iter()).for_each(|name| self.votes.count(name, adds));
        if let Some(classic) = &profile.classic {
            adjust(&mut self.classic_count, 1, adds);
            let names = BTreeSet::from_iter(classic.protocols.iter().map(|p| &p.name));
            (names.into_iter()).for_each(|name| self.offers.count(name, adds));
        }
    }

    pub fn get(&self, id: &str) -> Option<&Member> {
        self.by_id.get(id)
    }

    /// The member id that holds the instance id of `who`.
    pub fn holder(&self, who: &Identity) -> Option<&Text> {
        self.holders.get(who.instance_id.as_ref()?)
    }

    pub fn identify(&self, who: &Identity) -> Result<&Member, Refusal> {
        let unknown = |message| Refusal::new(ResponseError::UnknownMemberId, message);
        match self.holder(who) {
            None if who.instance_id.is_some() => {
                Err(unknown("No member of the group has this instance id."))
            }
            Some(holder) if *holder != who.member_id => Err(Refusal::new(
                ResponseError::FencedInstanceId,
                "Another member has taken over this instance id.",
            )),
            _ => (self.get(&who.member_id))
                .ok_or_else(|| unknown("The group has no member with this id.")),
        }
    }

    /// In order of id.
    pub fn iter(&self) -> impl Iterator<Item = (&Text, &Member)> {
        self.by_id.iter()
    }

    /// The earliest first.
    pub fn deadlines(&self) -> impl Iterator<Item = &(Instant, Text)> {
        self.deadlines.iter()
    }

    pub fn len(&self) -> usize {
        self.by_id.len()
    }

    pub fn is_held(&self, partition: &PartitionId) -> bool {
        self.held.of(partition) > 0
    }

    pub fn all_are_classic(&self) -> bool {
        self.classic_count == self.len()
    }

    pub fn all_classic_offer(&self, protocol: &str) -> bool {
        self.offers.of(protocol) == self.classic_count
    }

    pub fn profile_bytes(&self) -> usize {
        self.profile_bytes
    }

    pub fn target_count(&self) -> usize {
        self.target_count
    }

    pub fn assignment_bytes(&self) -> usize {
        (self.target_count + self.held.keys().len()) * PARTITION_BYTES
    }
}

fn adjust(total: &mut usize, amount: usize, adds: bool) {
    match adds {
        true => *total += amount,
        false => *total -= amount,
    }
}
