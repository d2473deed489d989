//! A live group's change of protocol. Its members keep their ids and their partitions.
//!
//! The first member of the new protocol turns a classic group into a consumer group, and the last
//! one to go turns it back. One batch deletes the old kind's records and writes the new kind's.

use std::sync::Arc;

use kafka_protocol::ResponseError;

use super::embedded::{self, Assignment, PROTOCOL_TYPE};
use super::members::Member;
use super::messages::Refusal;
use super::record::{
    Classic, Epoch, Holding, Part, Partitions, Profile, Subscription, TargetEpoch,
};
use super::{Context, Group};
use crate::group::classic::{self, Roster};
use crate::group::limits::{MAX_GROUP_PARTITIONS, MAX_MEMBERS, MAX_WRITE_BYTES};
use crate::group::messages::{MemberView, Protocol, Text};
use crate::group::record::{GroupValue, Record};

/// The epoch of a group that has had no member. Epoch 0 would mean "joining" to its first.
const FIRST_EPOCH: i32 = 1;

/// Their assignments need no data of their own, though librdkafka's may carry some.
const PLAIN_ASSIGNORS: [&str; 4] = ["range", "roundrobin", "sticky", "cooperative-sticky"];

impl Group {
    /// The group that would take the place of a classic one, which may be empty.
    pub fn upgrade(cx: &Context<'_>, old: &classic::Group) -> Result<Self, Refusal> {
        let roster = old.roster();
        let number = match roster.members.is_empty() {
            true => FIRST_EPOCH,
            false => roster.generation.max(FIRST_EPOCH),
        };
        let (topics_hash, assigned_at) = (0, None);
        let epoch = Epoch {
            number,
            topics_hash,
        };
        let target = TargetEpoch {
            number,
            assigned_at,
        };
        let mut group = Self::new(old.id().clone(), epoch, target);
        // A classic group is first written in generation 1.
        if roster.generation > 0 {
            group.changes.push(Record::Group(old.id().clone(), None));
        }
        group.write(Part::Epoch(Some(epoch)));
        group.write(Part::TargetEpoch(Some(target)));
        if !roster.members.is_empty() {
            group.adopt(cx, roster, old.bytes()).map_err(|fault| {
                let message = format!("The classic group cannot change its protocol: {fault}.");
                Refusal::new(ResponseError::GroupIdNotFound, message)
            })?;
        }
        Ok(group)
    }

    fn adopt(
        &mut self,
        cx: &Context<'_>,
        roster: Roster,
        freed_bytes: usize,
    ) -> Result<(), &'static str> {
        let settings = &cx.settings.consumer;
        if !settings.migration.upgrades() {
            return Err("group.consumer.migration.policy does not allow it");
        }
        if *roster.protocol_type != *PROTOCOL_TYPE {
            return Err("its members are not consumers");
        }
        if roster.members.len() > settings.max_members {
            return Err("it is larger than group.consumer.max.size");
        }
        let is_plain = PLAIN_ASSIGNORS.contains(&&*roster.protocol);
        let (mut taken, mut members) = (Partitions::new(), Vec::new());
        for (view, protocols) in roster.members {
            let said = embedded::Subscription::read(&protocols[0].metadata, cx.topics)
                .map_err(|_| "a member's subscription cannot be read")?;
            let mut given = Assignment::read(&view.assignment, cx.topics)
                .map_err(|_| "a member's assignment cannot be read")?;
            if given.has_user_data && !is_plain {
                return Err("its assignor gives members more than partitions");
            }
            given
                .partitions
                .retain(|partition| taken.insert(*partition));
            members.push((view, protocols, said, given.partitions));
        }
        let assigned_count = taken.len();
        for (view, protocols, mut said, mut partitions) in members {
            // In the middle of a cooperative rebalance, it may still read what nobody is assigned.
            let owned = std::mem::take(&mut said.owned).into_iter();
            partitions.extend(owned.filter(|partition| taken.insert(*partition)));
            let id = view.id.clone();
            let profile = Arc::new(profile(view, protocols, said));
            let mut member = Member::new(profile, cx.now.instant, cx.settings);
            let epoch = self.epoch.number;
            member.holding = Arc::new(Holding {
                epoch,
                previous_epoch: epoch,
                assigned: partitions.iter().map(|p| (*p, epoch)).collect(),
                ..Holding::default()
            });
            member.target = Arc::new(partitions);
            self.put(&id, member);
        }
        if roster.is_stable {
            self.inherit_target(cx, assigned_count);
        }
        let fits = taken.len() <= MAX_GROUP_PARTITIONS
            && self.subscriptions_bytes() <= MAX_WRITE_BYTES
            && self.bytes() <= cx.spare_bytes + freed_bytes;
        fits.then_some(()).ok_or("it is too large")
    }

    /// Makes way for a classic group if only classic members are left, and returns whether it has.
    /// They must rebalance, or none would lead, and so none would notice a topic grow.
    pub(super) fn downgrade(&mut self, cx: &Context<'_>) -> bool {
        if self.is_empty()
            || !self.members.all_are_classic()
            || !cx.settings.consumer.migration.downgrades()
            || self.members.len() > cx.settings.max_members.min(MAX_MEMBERS)
        {
            return false;
        }
        let Some(value) = self.as_classic(cx) else {
            return false;
        };
        if value.bytes() > MAX_WRITE_BYTES {
            return false;
        }
        tracing::info!(group = ?self.id, "the group is classic again");
        self.changes.retain(|record| record.value().is_none());
        self.dissolve();
        (self.changes).push(Record::Group(self.id.clone(), Some(value.clone())));
        self.successor = Some(value);
        true
    }

    /// It has no leader, which makes a classic group rebalance, after a restart too.
    fn as_classic(&self, cx: &Context<'_>) -> Option<GroupValue> {
        let (_, first) = self.members.iter().next()?;
        let mut offered = first.profile.classic.as_ref()?.protocols.iter();
        let chosen = &offered
            .find(|p| self.members.all_classic_offer(&p.name))?
            .name;
        let members = self.members.iter().map(|(id, member)| {
            let (profile, assigned) = (&member.profile, member.holding.assigned.keys());
            let classic = profile.classic.as_ref()?;
            let protocol = classic.protocols.iter().find(|p| p.name == *chosen)?;
            Some(MemberView {
                id: id.clone(),
                instance_id: profile.instance_id.clone(),
                client_id: profile.client_id.clone(),
                client_host: profile.client_host.clone(),
                rebalance_timeout: profile.rebalance_timeout,
                session_timeout: classic.session_timeout,
                subscription: protocol.metadata.clone(),
                assignment: Assignment::write(&protocol.metadata, assigned, cx.topics),
            })
        });
        // The group's own epoch may be one that no member has heard of.
        let epochs = self.members.iter().map(|(_, member)| member.holding.epoch);
        Some(GroupValue {
            protocol_type: PROTOCOL_TYPE.into(),
            generation: epochs.max()?,
            protocol: Some(chosen.clone()),
            leader: None,
            written_at: cx.now.wall,
            members: members.collect::<Option<_>>()?,
        })
    }
}

fn profile(view: MemberView, protocols: Vec<Protocol>, said: embedded::Subscription) -> Profile {
    Profile {
        instance_id: view.instance_id,
        rack_id: said.rack_id,
        client_id: view.client_id,
        client_host: view.client_host,
        subscription: Arc::new(Subscription {
            pattern: Text::default(),
            topics: said.topics,
        }),
        rebalance_timeout: view.rebalance_timeout,
        assignor: None,
        classic: Some(Classic {
            session_timeout: view.session_timeout,
            protocols,
        }),
    }
}
